"""Complete factorizations as preconditioners."""

from collections.abc import Callable

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ..._array import SparseArray
from .._arguments import require_square
from .._direct import FactorizedSolve, factorized, solve_columns
from .._linear_map import Arrays, LinearMap
from .base import Preconditioner


class ExactFactorPreconditioner(Preconditioner):
    """A direct solve as a preconditioner, as `exact` and `from_factorized` return it.

    Attributes:
        solver: The factorization.
        method: Its method, such as "cholesky".

    Example:
        >>> ms.linalg.preconditioners.exact(ms.diags([2.0, 4.0])).method
        'cholesky'
    """

    kind = "exact"
    solver: FactorizedSolve
    method: str


def inverse_map(factors: kernels.Factorization) -> LinearMap:
    def action(trans: str) -> Callable[[Arrays, mx.array], mx.array]:
        return lambda parts, x: solve_columns(factors.with_arrays(parts), x, trans).astype(x.dtype)

    return LinearMap(action("N"), action("H"), factors.arrays)


def from_factorized(solver: FactorizedSolve) -> ExactFactorPreconditioner:
    """Build a preconditioner from a factorization, often that of a nearby matrix.

    Args:
        solver: The result of `factorized`, `splu` or `cholesky` for a square matrix.

    Returns:
        An `ExactFactorPreconditioner` that shares the factors.

    Example:
        >>> M = ms.linalg.preconditioners.from_factorized(ms.linalg.splu(ms.diags([2.0, 4.0])))
        >>> M(mx.ones(2)).tolist()
        [0.5, 0.25]
    """
    if not isinstance(solver, FactorizedSolve):
        raise TypeError(f"[from_factorized] needs a factorization but got {type(solver).__name__}.")
    factors, size = solver._factors, require_square(solver.shape, "from_factorized")
    nnz = -1 if factors.traced else solver.nnz
    M = ExactFactorPreconditioner(inverse_map(factors), size, solver.dtype, nnz, solver=solver)
    M.method = solver.method
    M.is_symmetric = M.is_positive_definite = M.method == "cholesky"
    return M


def exact(A: SparseArray, *, method: str = "auto") -> ExactFactorPreconditioner:
    """Build a preconditioner that solves with a complete factorization.

    Args:
        A: A sparse array of shape ``(n, n)``, often a simpler matrix than the one to be solved.
        method: As in `spsolve`.

    Returns:
        An `ExactFactorPreconditioner`.

    Example:
        >>> A = ms.diags([-1.0, 3.0, -1.0], [-1, 0, 1], shape=(50, 50))
        >>> M = ms.linalg.preconditioners.exact(A)
        >>> ms.linalg.cg(A, mx.ones(50), M=M, return_info=True)[1].iterations
        1
    """
    return from_factorized(factorized(A, method=method))
