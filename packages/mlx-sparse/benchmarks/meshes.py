"""Matrices of partial differential equations, for the direct solvers and multigrid."""

import functools
import itertools

import numpy as np
import scipy.sparse as sp


def _along(axis: int, line: sp.sparray, sides: tuple[int, ...]) -> sp.sparray:
    parts = [line if i == axis else sp.eye_array(n) for i, n in enumerate(sides)]
    return functools.reduce(sp.kron, parts)


def _gradient(sides: tuple[int, ...]) -> sp.csr_array:
    """The difference across each face of a grid of cells. Those at the rim lead to ground."""
    lines = [sp.eye_array(n + 1, n) - sp.eye_array(n + 1, n, k=-1) for n in sides]
    gradient = sp.csr_array(sp.vstack([_along(i, line, sides) for i, line in enumerate(lines)]))
    gradient.eliminate_zeros()
    return gradient


def _finite_volumes(gradient: sp.csr_array, conductivity: np.ndarray) -> sp.csr_array:
    matrix = sp.csr_array(gradient.T @ sp.diags_array(conductivity) @ gradient)
    matrix.sum_duplicates()
    return matrix


def diffusion(*sides: int) -> sp.csr_array:
    """Finite volumes, with a conductivity between 1 and 100 on each face."""
    gradient = _gradient(sides)
    return _finite_volumes(gradient, 100 ** np.random.default_rng(0).random(gradient.shape[0]))


def jumps(*sides: int, block: int = 8) -> sp.csr_array:
    """Finite volumes, with a conductivity between 1 and 10,000 in each block of cells."""
    blocks = 1e4 ** np.random.default_rng(0).random([-(-n // block) for n in sides])
    cells = blocks[np.ix_(*(np.arange(n) // block for n in sides))].ravel()
    gradient = _gradient(sides)
    return _finite_volumes(gradient, abs(gradient).sum(1) / (abs(gradient) @ (1 / cells)))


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


def rigid_body_modes(*bricks: int) -> np.ndarray:
    """The three translations and three rotations of that beam, one in each column."""
    points = np.indices(np.add(bricks, 1), float)[:, 1:].reshape(3, -1).T
    moves = [np.broadcast_to(axis, points.shape) for axis in np.eye(3)]
    turns = [np.cross(axis, points) for axis in np.eye(3)]
    return np.stack(moves + turns, axis=-1).reshape(-1, 6)
