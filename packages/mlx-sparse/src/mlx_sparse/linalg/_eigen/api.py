"""A few eigenvalues or singular values of a large matrix."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import require_choice

from ..._base.precision import get_default_dtype, warn
from .._operator import Operator
from .driver import SCORES, EigenProblem


def eigsh(
    A: Operator,
    k: int = 6,
    *,
    which: str = "LM",
    sigma: float | None = None,
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0.0,
    return_eigenvectors: bool = True,
) -> Any:
    """k eigenvalues of a Hermitian matrix, ascending, and their eigenvectors as columns.

    The values have first derivatives. Differentiating twice, or through the vectors, raises.

    Args:
        A: A sparse array or a `LinearOperator`.
        k: How many, from 1 to n - 1.
        which: Largest or smallest in magnitude ("LM", "SM") or in value ("LA", "SA").
        sigma: Factor A - sigma I, and apply `which` to 1 / (value - sigma). With "LM", that finds
            the values nearest to sigma, and is the fast way to small or interior ones.
        v0: The first vector; by default a fixed random one.
        ncv: The size of the basis; by default max(2 k + 1, 20).
        maxiter: The most restarts.
        tol: The residual to reach, relative to each value. Zero means the precision of A.
        return_eigenvectors: If False, give the values alone.

    Raises:
        ConvergenceError: If any value did not converge. It holds those that did.
    """
    require_choice(which, ("LM", "SM", "LA", "SA"), "eigsh", "which")
    problem = EigenProblem("eigsh", A, k, v0, ncv, maxiter, tol)
    found = problem.eigenpairs(which, sigma, hermitian=True)
    order = np.argsort(found.values)
    vectors = found.vectors[:, order]
    values = problem.differentiable(found.values[order], vectors, vectors)
    if not return_eigenvectors:
        return values
    return values, problem.constant(vectors, problem.dtype, "eigenvectors")


def eigs(
    A: Operator,
    k: int = 6,
    *,
    which: str = "LM",
    sigma: complex | None = None,
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0.0,
    return_eigenvectors: bool = True,
) -> Any:
    """k eigenvalues of a square matrix, the best match first, and their eigenvectors. See `eigsh`.

    Both are complex64, and differentiating them raises. `which` may also ask for the largest or
    smallest real part ("LR", "SR") or imaginary part ("LI", "SI"; its magnitude if A is real).
    """
    require_choice(which, tuple(SCORES), "eigs", "which")
    problem = EigenProblem("eigs", A, k, v0, ncv, maxiter, tol)
    found = problem.eigenpairs(which, sigma, hermitian=False)
    if get_default_dtype() == problem.dtype == mx.float64:
        warn("eigs", "MLX has no complex128, so the results are complex64. eigsh keeps float64.")
    values = problem.constant(found.values, mx.complex64, "eigenvalues")
    if not return_eigenvectors:
        return values
    return values, problem.constant(found.vectors, mx.complex64, "eigenvectors")


def svds(
    A: Operator,
    k: int = 6,
    *,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0.0,
    return_singular_vectors: bool | str = True,
) -> Any:
    """The k largest ("LM") or smallest ("SM") singular values, the best match first. See `eigsh`.

    Gives U (m, k), s and Vh (k, n). `return_singular_vectors` may be False for s alone, or "u" or
    "vh" to leave None in place of the other. `v0` has the length of the shorter side. s has first
    derivatives.
    """
    require_choice(which, ("LM", "SM"), "svds", "which")
    if return_singular_vectors not in (True, False):
        require_choice(return_singular_vectors, ("u", "vh"), "svds", "return_singular_vectors")
    problem = EigenProblem("svds", A, k, v0, ncv, maxiter, tol)
    wide = problem.shape[0] < problem.shape[1]
    with problem.high_precision() as (action, dtype):
        tall = action.H if wide else action
        gram = tall.H.compose(tall)
        if which == "LM":
            pairs = problem.largest_of_gram(gram, dtype)
        else:
            pairs = problem.run(gram, dtype, "SA", hermitian=True)
        advice = "Raise maxiter or ncv."
        problem.require_converged(pairs, problem.on_host(gram, dtype), advice, gram=True)
        # The square roots of the eigenvalues would have only half the digits of a small value.
        U, s, Wh = np.linalg.svd(problem.on_host(tall, dtype)(pairs.vectors), full_matrices=False)
        V = pairs.vectors @ Wh.conj().T
        problem.require_resolved(U, s, V, tall, dtype)
    if wide:
        U, V = V, U
    if which == "SM":
        U, s, V = U[:, ::-1], s[::-1], V[:, ::-1]
    values = problem.differentiable(s, U, V)
    if not return_singular_vectors:
        return values
    left, right = (problem.constant(a, problem.dtype, "singular vectors") for a in (U, V.conj().T))
    only = return_singular_vectors
    return None if only == "vh" else left, values, None if only == "u" else right
