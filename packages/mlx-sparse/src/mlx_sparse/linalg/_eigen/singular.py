"""Singular triplets, from the eigenvectors of A^H A for the side of A that is shorter."""

import math
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .arnoldi import Iteration
from .complement import Complement
from .derivatives import (
    Spectrum,
    attach_values,
    attach_vectors,
    change_of,
    except_columns,
    margins,
    phases,
)
from .driver import Search
from .host import Host, HostOperator, norms, random_vector, to_mlx
from .problem import scrambled


class Triplets(NamedTuple):
    """A V = U diag(s), with s descending, for whichever of A and A^H is tall."""

    U: Host
    s: Host
    V: Host
    # The norms of A^H U - V diag(s).
    residuals: Host
    # Which values are zero but for rounding.
    is_zero: Host


def _is_wide(search: Search) -> bool:
    return search.problem.shape[0] < search.problem.shape[1]


def _tall(search: Search) -> HostOperator:
    return search.problem.A.H if _is_wide(search) else search.problem.A


def _norm(gram: HostOperator, size: int) -> float:
    """An estimate of the largest singular value, from below."""
    trial = random_vector(np.random.default_rng(2), size, False)
    for _ in range(3):
        trial = gram(trial / (norms(trial) or 1))
    return math.sqrt(norms(trial))


def _null_vectors(A: HostOperator, others: Host, V: Host, target: float) -> Host:
    """Orthonormal u with A^H u = 0, one for each column of V that the left vectors `others` lack.

    They are the residuals of least-squares problems with random right-hand sides.
    """
    count = V.shape[1] - others.shape[1]
    space = Complement(A.gram(), None, V, V, None)
    U: Host = random_vector(np.random.default_rng(6), (len(others), count), np.iscomplexobj(V))
    for attempt in range(5):
        U = np.linalg.qr(np.hstack([others, U]))[0][:, -count:]
        b = A.adjoint(U)
        if attempt == 4 or norms(b).max() <= 4 * target:
            break
        U = U - A(space.solve(np.zeros(count), b, np.full(count, target))[0])
    return U


def _decompose(
    A: HostOperator, vectors: Host, roots: Host, precision: float
) -> tuple[Host, Host, Host, Host, Host]:
    """U, s and V for A on the span of these eigenvectors of A^H A; A^H U; and A^H A times them."""
    images = A(vectors)
    if math.sqrt(100 * A.rounding / precision) * roots.max() < roots.min():
        # With digits to spare, the images are likely orthogonal already. That saves a dense SVD,
        # whose BLAS threads would go on spinning beside ours.
        U = images / roots
        back = A.adjoint(U)
        overlaps = np.einsum("ij,ik->jk", vectors.conj(), back) / roots[:, None]
        if np.abs(overlaps - np.eye(len(roots))).max() <= precision:
            order = np.argsort(-roots, kind="stable")
            return U[:, order], roots[order], vectors[:, order], back[:, order], back * roots
    # The square roots of the eigenvalues would have only half the digits of a small value.
    U, s, Wh = np.linalg.svd(images, full_matrices=False)
    back = A.adjoint(U)
    return U, s, vectors @ Wh.conj().T, back, (back * s) @ Wh


def find_triplets(search: Search, which: str) -> Triplets:
    problem, A = search.problem, _tall(search)
    gram = A.gram()

    def rounding_of_values(V: Host) -> Host:
        return 4 * problem.precision * norms(A(scrambled(V)))

    def noise(squares: Host, V: Host, known: Host) -> Host:
        errors = gram(scrambled(V))
        sizes = norms(errors)
        if known.size:
            # A^H magnifies the errors of A v most along the deflated vectors, which are removed.
            sizes = norms(errors - known @ (known.conj().T @ errors))
            sizes += norms(A(scrambled(V))) * np.sqrt(np.abs(squares))
        of_products = 2 * A.rounding * sizes
        total: Host = rounding_of_values(V) ** 2 + of_products
        return total

    iteration = Iteration(lambda v, _: gram(v), True, problem.is_complex, noise)
    if which == "LM":
        pairs = search.largest(iteration, "LA", A.rounding)
    else:
        pairs = search.run(iteration, "SA")
    roots = np.sqrt(np.abs(pairs.values))
    largest = roots.max() if which == "LM" else max(roots.max(), _norm(gram, len(pairs.vectors)))

    U, s, V, back, squared = _decompose(A, pairs.vectors, roots, problem.precision)
    errors = norms(squared - pairs.vectors * pairs.values)
    is_accurate = errors <= problem.allowed_error(search.tol) * largest**2
    search.require_converged(pairs._replace(values=roots), is_accurate, "Raise maxiter or ncv.")

    residuals, is_zero = norms(back - V * s), s <= A.rounding**0.75 * largest
    if s[-1] <= 8 * problem.precision * largest:
        is_zero |= s <= rounding_of_values(V)
    # Each value is checked on its own scale. Its error is of the second order in its residual.
    allowed = max(10 * search.tol, problem.precision ** (1 / 3)) * s + 10 * A.rounding * largest
    if (residuals > allowed)[is_zero].any():
        # The vector A v / s means nothing where s is zero.
        U[:, is_zero] = _null_vectors(A, U[:, ~is_zero], V, problem.precision * largest)
        residuals = norms(A.adjoint(U) - V * s)
        allowed[is_zero] = problem.allowed_error(search.tol) * largest
    if not (good := residuals <= allowed).all():
        raise problem.failure(
            f"{search.k - good.sum()} of {search.k} values are too small beside the largest, "
            f"{largest:.1e}, to be found in this precision.",
            s[good],
            V[:, good],
        )
    factors = phases(V)
    return Triplets(U * factors, s, V * factors, residuals, is_zero)


def differentiable_triplets(search: Search, found: Triplets) -> tuple[mx.array, mx.array, mx.array]:
    """U, s and V with their derivatives. The least wanted value comes last."""
    problem, (U, s, V, residuals, is_zero) = search.problem, found
    action, wide = problem.maps()[0], _is_wide(search)
    A = action.H if wide else action
    widths = margins(problem, s, *((V, U) if wide else (U, V)), residuals)
    widths = np.where(is_zero, np.maximum(widths, s), widths)
    space = Complement(_tall(search).gram(), None, V, V, None)
    # The margin of s^2, and no less than the rounding of the products with A^H A.
    squares = widths * (2 * s + widths) + is_zero * 16 * _tall(search).rounding * problem.size**2
    spectrum = Spectrum(problem, s**2, space, squares, np.array([len(s) - 1]), search.tol, s)

    fixed_U, fixed_V = to_mlx(U, problem.dtype), to_mlx(V, problem.dtype)
    product = A(fixed_V)
    right = attach_vectors(spectrum, A.H(product), fixed_V, fixed_V)
    # U is A V / s, less the change that would spoil its orthonormality among the copies of a value.
    change = change_of(A(right)) * to_mlx(1 / np.where(is_zero, np.inf, s), problem.real_dtype)
    overlaps = (mx.conj(fixed_U.T) @ change) * mx.array(spectrum.copies)
    left = fixed_U + (change - fixed_U @ (overlaps + mx.conj(overlaps.T)) / 2)
    fault = "is zero but for rounding, so it has no derivative, and neither has its longer vector."
    values = except_columns(spectrum, attach_values(spectrum, U, product), is_zero, fault)
    return except_columns(spectrum, left, is_zero, fault), values, right
