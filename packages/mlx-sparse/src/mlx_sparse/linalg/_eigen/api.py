"""A few eigenvalues or singular values of a large matrix."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import require_choice
from mlx_sparse_kernels.tracing import in_transform

from ..._base.precision import get_default_dtype, warn
from .._operator import Operator
from .arnoldi import SCORES
from .derivatives import differentiable_pairs, phases
from .driver import Search
from .host import to_mlx
from .problem import Problem
from .singular import Triplets, differentiable_triplets, find_triplets


def eigsh(
    A: Operator,
    k: int = 6,
    M: Operator | None = None,
    *,
    which: str = "LM",
    sigma: float | None = None,
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0.0,
    return_eigenvectors: bool = True,
) -> Any:
    """Find k eigenpairs of a Hermitian matrix: A v = value v, or A v = value M v.

    Values and vectors have first derivatives in A and M. Where a repeated value leaves a loss
    without one, differentiating raises `ValueError`.

    Args:
        A: A sparse array or a `LinearOperator` of shape ``(n, n)``.
        k: How many, from 1 to n - 1.
        M: A Hermitian positive definite sparse array of that shape, such as a mass matrix. With
            `sigma` it may be semidefinite.
        which: Largest or smallest in magnitude ("LM", "SM") or in value ("LA", "SA").
        sigma: Factor A - sigma M, and apply `which` to 1 / (value - sigma). With "LM", that finds
            the values nearest to sigma, and is the fast way to small or interior ones.
        v0: The first vector; by default a fixed random one.
        ncv: The size of the basis; by default max(2 k + 1, 20), which grows in a slow search.
        maxiter: The most restarts.
        tol: The residual to reach, relative to each value. Zero means the precision of A.
        return_eigenvectors: If False, give the values alone.

    Returns:
        The values ``(k,)`` in ascending order, and vectors ``(n, k)`` with V^H M V = I. Their signs
        follow a fixed rule, and not the start.

    Raises:
        ConvergenceError: If any value did not converge. It holds those that did.

    Example:
        >>> K, M = ms.diags([2.0, 12.0, 40.0]), ms.diags([2.0, 3.0, 4.0])
        >>> values, modes = ms.linalg.eigsh(K, 2, M=M, sigma=0)
        >>> values.tolist(), modes.shape
        ([1.0, 4.0], (3, 2))
    """
    require_choice(which, ("LM", "SM", "LA", "SA"), "eigsh", "which")
    problem = Problem("eigsh", A, M)
    search = Search(problem, k, v0, ncv, maxiter, tol)
    found = search.eigenpairs(which, sigma, hermitian=True)
    order = np.argsort(found.values)
    values, vectors = found.values[order], (found.vectors * phases(found.vectors))[:, order]
    if in_transform():
        # Values on both sides of zero or of sigma can tie for the last place.
        distances = np.abs(values - (0 if sigma is None else float(sigma)))
        edges = np.flatnonzero(np.isclose(distances, distances[order.argmax()], 1e-5, 0))
        pair = differentiable_pairs(problem, values, vectors, edges, search.tol, search.solve)
    else:
        pair = to_mlx(values, problem.real_dtype), to_mlx(vectors, problem.dtype)
    return pair if return_eigenvectors else pair[0]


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
    """Find k eigenvalues and eigenvectors of a square matrix.

    Differentiating them raises. For a Hermitian matrix, `eigsh` has derivatives and keeps float64.

    Args:
        A: A sparse array or a `LinearOperator` of shape ``(n, n)``.
        k: How many, from 1 to n - 1.
        which: Largest or smallest in magnitude ("LM", "SM"), in real part ("LR", "SR") or in
            imaginary part ("LI", "SI"; its magnitude if A is real).
        sigma: Factor A - sigma I, and apply `which` to 1 / (value - sigma). It may be complex.
        v0, ncv, maxiter, tol, return_eigenvectors: As in `eigsh`.

    Returns:
        The values ``(k,)``, the best match first, and the vectors ``(n, k)``. Both are complex64.

    Raises:
        ConvergenceError: If any value did not converge. It holds those that did.

    Example:
        >>> A = ms.diags([[1.0, 2.0, 3.0, 4.0], [1.0, 1.0, 1.0]], [0, 1])
        >>> values, vectors = ms.linalg.eigs(A, 2)
        >>> [round(value, 3) for value in values.real.tolist()]
        [4.0, 3.0]
    """
    require_choice(which, tuple(SCORES), "eigs", "which")
    problem = Problem("eigs", A)
    found = Search(problem, k, v0, ncv, maxiter, tol).eigenpairs(which, sigma, hermitian=False)
    if get_default_dtype() == problem.dtype == mx.float64:
        warn("eigs", "MLX has no complex128, so the results are complex64. eigsh keeps float64.")
    refusal = "have no derivative here. Use mx.stop_gradient on them."
    values = problem.constant(found.values, mx.complex64, f"eigenvalues {refusal}")
    if not return_eigenvectors:
        return values
    return values, problem.constant(found.vectors, mx.complex64, f"eigenvectors {refusal}")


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
    """Find the k largest or smallest singular values, and their vectors.

    All three results have first derivatives. Where a repeated or zero value leaves a loss without
    one, differentiating raises `ValueError`.

    Args:
        A: A sparse array or a `LinearOperator` of shape ``(m, n)``.
        k: How many, from 1 to min(m, n) - 1.
        which: "LM" for the largest, or "SM" for the smallest.
        v0: The first vector, of shape ``(min(m, n),)``.
        ncv, maxiter, tol: As in `eigsh`.
        return_singular_vectors: False for s alone, or "u" or "vh" to leave None for the other.

    Returns:
        U ``(m, k)``, s ``(k,)`` and Vh ``(k, n)``, the best match first.

    Example:
        >>> U, s, Vh = ms.linalg.svds(ms.diags([3.0, -5.0, 1.0]), 2)
        >>> s.tolist()
        [5.0, 3.0]
    """
    require_choice(which, ("LM", "SM"), "svds", "which")
    if return_singular_vectors not in (True, False):
        require_choice(return_singular_vectors, ("u", "vh"), "svds", "return_singular_vectors")
    problem = Problem("svds", A)
    search = Search(problem, k, v0, ncv, maxiter, tol)
    found = find_triplets(search, which)
    if which == "SM":
        found = Triplets(*(part[..., ::-1] for part in found))
    if in_transform():
        U, s, V = differentiable_triplets(search, found)
    else:
        U, V = to_mlx(found.U, problem.dtype), to_mlx(found.V, problem.dtype)
        s = to_mlx(found.s, problem.real_dtype)
    if not return_singular_vectors:
        return s
    if problem.shape[0] < problem.shape[1]:
        U, V = V, U
    only = return_singular_vectors
    return None if only == "vh" else U, s, None if only == "u" else mx.conj(V.T)
