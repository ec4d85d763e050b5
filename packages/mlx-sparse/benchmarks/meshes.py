"""Matrices of partial differential equations, for the direct solvers."""

import functools
import itertools

import numpy as np
import scipy.sparse as sp


def _along(axis: int, line: sp.sparray, sides: tuple[int, ...]) -> sp.sparray:
    parts = [line if i == axis else sp.eye_array(n) for i, n in enumerate(sides)]
    return functools.reduce(sp.kron, parts)


def diffusion(*sides: int) -> sp.csr_array:
    """Finite volumes, with a conductivity between 1 and 100 on each face."""
    rng = np.random.default_rng(0)
    lines = [sp.eye_array(n + 1, n) - sp.eye_array(n + 1, n, k=-1) for n in sides]
    gradient = sp.vstack([_along(axis, line, sides) for axis, line in enumerate(lines)])
    conductivity = sp.diags_array(100 ** rng.random(gradient.shape[0]))
    matrix = sp.csr_array(gradient.T @ conductivity @ gradient)
    matrix.eliminate_zeros()
    return matrix


def convection(*sides: int) -> sp.csr_array:
    """Diffusion and a steady flow, by upwind differences."""
    lines = [sp.eye_array(n) - sp.eye_array(n, k=-1) for n in sides]
    flow = sum(40 / (1 + axis) * _along(axis, line, sides) for axis, line in enumerate(lines))
    matrix = sp.csr_array(diffusion(*sides) + flow)
    matrix.eliminate_zeros()
    return matrix


def _brick_stiffness(poisson_ratio: float = 0.3) -> np.ndarray:
    corners = np.array(list(itertools.product((-1, 1), repeat=3)))
    lame = poisson_ratio / (0.5 - poisson_ratio)
    stiffness = np.zeros((8, 3, 8, 3))
    for point in corners / np.sqrt(3):
        hats = 1 + corners * point
        slopes = corners * hats.prod(1, keepdims=True) / hats / 8
        outer = np.einsum("ai,bj->aibj", slopes, slopes)
        stiffness += lame * outer + outer.transpose(0, 3, 2, 1)
        stiffness += np.einsum("ab,ij->aibj", slopes @ slopes.T, np.eye(3))
    return stiffness.reshape(24, 24)


def elasticity(*bricks: int) -> sp.csr_array:
    """A beam of trilinear bricks, clamped at one end. As assembled: symmetric up to rounding."""
    nodes = np.arange(np.prod(np.add(bricks, 1))).reshape(np.add(bricks, 1))
    corners = np.lib.stride_tricks.sliding_window_view(nodes, (2, 2, 2)).reshape(-1, 8)
    unknowns = (3 * corners[..., None] + np.arange(3)).reshape(-1, 24)
    moduli = np.random.default_rng(0).uniform(1, 2, len(unknowns))
    values = np.multiply.outer(moduli, _brick_stiffness())
    rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
    matrix = sp.csr_array((values.ravel(), (rows.ravel(), columns.ravel())))
    clamped = 3 * nodes[0].size
    return matrix[clamped:, clamped:]
