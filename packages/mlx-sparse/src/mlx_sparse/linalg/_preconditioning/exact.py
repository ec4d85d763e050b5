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
    """The result of `exact` or `from_factorized`. `solver` holds the factors."""

    kind = "exact"
    solver: FactorizedSolve
    method: str


def inverse_map(factors: kernels.Factorization) -> LinearMap:
    def action(trans: str) -> Callable[[Arrays, mx.array], mx.array]:
        return lambda parts, x: solve_columns(factors.with_arrays(parts), x, trans).astype(x.dtype)

    return LinearMap(action("N"), action("H"), factors.arrays)


def from_factorized(solver: FactorizedSolve) -> ExactFactorPreconditioner:
    """Solves with the result of `factorized`, `splu` or `cholesky`, often of a nearby matrix."""
    if not isinstance(solver, FactorizedSolve):
        raise TypeError(f"[from_factorized] needs a factorization but got {type(solver).__name__}.")
    factors, size = solver._factors, require_square(solver.shape, "from_factorized")
    nnz = -1 if factors.traced else solver.nnz
    M = ExactFactorPreconditioner(inverse_map(factors), size, solver.dtype, nnz, solver=solver)
    M.method = solver.method
    M.is_symmetric = M.is_positive_definite = M.method == "cholesky"
    return M


def exact(A: SparseArray, *, method: str = "auto") -> ExactFactorPreconditioner:
    """Solves with a complete factorization of A."""
    return from_factorized(factorized(A, method=method))
