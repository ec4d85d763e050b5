"""Direct solves."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, overload

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import require_choice
from mlx_sparse_kernels.tracing import in_transform

from .._array import SparseArray
from .._base.stored import issparse
from .._creation.blocks import hstack
from .._creation.constructors import as_block, fromdense
from ._arguments import as_columns, as_matrix, require_square, sparse_right_side
from ._condition import rounding_error, warn_if_inaccurate

_METHODS = ("auto", "klu", "lu", "cholesky", "ldl", "qr")
_ALIASES = {
    **dict.fromkeys(("chol", "spd", "posdef", "positive_definite"), "cholesky"),
    **dict.fromkeys(("least_squares", "cholesky_ata", "normal_equations"), "qr"),
    "ldlt": "lu",
}
_METHOD_OF_BACKEND = {
    "klu": "klu",
    "cholmod": "cholesky",
    "supernodal-cholesky": "cholesky",
    "supernodal-ldl": "ldl",
}
_BLOCK_ELEMENTS = 2**21


def solve_columns(factors: kernels.Factorization, b: mx.array, trans: str = "N") -> mx.array:
    """Solve with the matrix ("N"), its transpose ("T") or its adjoint ("H")."""
    if trans == "H":
        return mx.conj(factors.solve(mx.conj(b), transpose=True))
    return factors.solve(b, transpose=trans == "T")


class FactorizedSolve:
    """A factored matrix or batch. Build one with `factorized`.

    Calling it is `solve`. Solves are differentiable in the matrix and reuse the factors.
    """

    def __init__(self, factors: kernels.Factorization) -> None:
        self._factors = factors
        self._estimated = False

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of one matrix."""
        return self._factors.shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of the matrix's values."""
        return self._factors.batch_shape

    @property
    def dtype(self) -> mx.Dtype:
        """The type of the matrix, and at least float32."""
        return self._factors.dtype

    @property
    def rhs_size(self) -> int:
        """The number of rows of b."""
        return self.shape[0]

    @property
    def solution_size(self) -> int:
        """The number of rows of x."""
        return self.shape[1]

    @property
    def backend(self) -> str:
        """What did the factoring, such as "supernodal-cholesky", "supernodal-lu" or "klu".

        If the matrices of a batch differ, their names are joined by "+".
        """
        return self._factors.backend

    @property
    def method(self) -> str:
        """The method asked for, or what "auto" chose if that is known and the same for all."""
        asked = self._factors.method
        if asked != "auto" or self._factors.traced or "+" in self.backend:
            return asked
        return _METHOD_OF_BACKEND.get(self.backend, "lu")

    @property
    def nnz(self) -> int:
        """The number of entries in the factors of one matrix."""
        return self._factors.nnz

    def solve(self, b: Any, trans: str = "N") -> mx.array:
        """x with A x = b; or with the transpose of A for trans="T", and its adjoint for "H".

        The first solution that is not zero is checked for a `PrecisionWarning`.
        """
        require_choice(trans, ("N", "T", "H"), "solve", "trans")
        columns, restore = as_columns(b, self.shape[trans != "N"], self.dtype, "solve")
        x = solve_columns(self._factors, columns, trans)
        if not self._estimated:
            side, solution = (mx.conj(columns), mx.conj(x)) if trans == "H" else (columns, x)
            error = rounding_error(self._factors, side, solution, trans != "N")
            self._estimated = error > 0
            warn_if_inaccurate(error, self.dtype, "solve")
        return restore(x)

    __call__ = solve

    def slogdet(self) -> tuple[mx.array, mx.array]:
        """As `linalg.slogdet`, from these factors."""
        return self._factors.slogdet()

    def __repr__(self) -> str:
        backend = "" if self._factors.traced else f", backend={self.backend!r}"
        return f"{type(self).__name__}(shape={self.shape}, method={self.method!r}{backend})"


class SparseLU(FactorizedSolve):
    """The result of `splu`."""


class SparseCholesky(FactorizedSolve):
    """The result of `cholesky`."""


def _factor(A: object, method: Any, operation: str, b: Any = None) -> kernels.Factorization:
    matrix = as_matrix(A, operation, b)
    if isinstance(method, str):
        method = _ALIASES.get(method.lower(), method.lower())
    require_choice(method, _METHODS, operation, "method")
    if method == "auto" and matrix.shape[0] != matrix.shape[1]:
        method = "qr"
    if method != "qr":
        require_square(matrix.shape, operation)
    return kernels.factor(matrix.pattern, matrix.data, method)


def _checked(factors: kernels.Factorization, operation: str) -> kernels.Factorization:
    factors.check(operation)
    return factors


def _solve_dense(
    factors: kernels.Factorization,
    b: Any,
    operation: str,
    position: tuple[int, ...],
    estimate: bool,
) -> tuple[mx.array, float]:
    columns, restore = as_columns(b, factors.shape[0], factors.dtype, operation)
    x = factors.solve(columns)
    # Before the check, so that one evaluation serves both.
    error = rounding_error(factors, columns, x) if estimate else 0
    factors.check(operation, position)
    return restore(x), error


def _solve(
    factors: kernels.Factorization, b: Any, operation: str, *position: int, estimate: bool = True
) -> tuple[Any, float]:
    """The solution, and the estimate of what single precision did to it."""
    if (sparse := sparse_right_side(b, factors.dtype)) is None:
        return _solve_dense(factors, b, operation, position, estimate)
    if sparse.shape[0] != factors.shape[0]:
        raise ValueError(
            f"[{operation}] b must have {factors.shape[0]} rows but has shape {sparse.shape}."
        )
    if (width := sparse.shape[1]) == 1:
        x, error = _solve_dense(factors, sparse.todense(), operation, position, estimate)
        return x.squeeze(-1), error
    # A few columns at a time, so that the solution is never dense as a whole.
    columns, blocks, error = sparse.tocsc(), [], 0.0
    step = max(8, _BLOCK_ELEMENTS // max(*factors.shape, 1))
    for first in range(0, max(width, 1), step):
        part = columns if width <= step else columns[:, first : first + step]
        x, found = _solve_dense(factors, part.todense(), operation, position, estimate)
        # A zero that is dropped would have no derivative.
        blocks.append(as_block(x, operation) if in_transform() else fromdense(x))
        error = max(error, found)
        if not in_transform():
            mx.eval(blocks[-1])
    return hstack(blocks, format="csc"), error


def factorized(A: SparseArray, *, method: str = "auto") -> FactorizedSolve:
    """Factor A once, for many solves. `method` is as for `spsolve`."""
    return FactorizedSolve(_checked(_factor(A, method, "factorized"), "factorized"))


def splu(A: SparseArray) -> SparseLU:
    """The LU factorization of a square matrix, with a fill-reducing ordering."""
    return SparseLU(_checked(_factor(A, "lu", "splu"), "splu"))


def cholesky(A: SparseArray, *, upper: bool = False) -> SparseCholesky:
    """The Cholesky factorization of a Hermitian positive definite matrix.

    A may store both triangles or either one. `upper` is ignored, as the factors are private.
    """
    return SparseCholesky(_checked(_factor(A, "cholesky", "cholesky"), "cholesky"))


@overload
def spsolve(A: SparseArray, b: Any, *, method: str = "auto") -> mx.array: ...
@overload
def spsolve(A: list[SparseArray], b: Any, *, method: str = "auto") -> list[mx.array]: ...
def spsolve(A: Any, b: Any, *, method: str = "auto") -> Any:
    """Solve A x = b by factoring A in double precision.

    Args:
        A: A sparse array of shape (m, n), whose values may be a batch; a SciPy matrix; or a list
            of these.
        b: (m,) or (..., m, k), broadcast as by `numpy.linalg.solve`; or a sparse array. For a list
            of matrices, a list with one right-hand side for each, or one array for all.
        method: "auto" chooses by the matrix. "klu" suits circuits and needs SuiteSparse. "lu" suits
            any square matrix. "cholesky" is for a positive definite one, and "ldl" for any
            symmetric or Hermitian one; a lone triangle stands for the Hermitian matrix. "qr" gives
            the least-squares solution, or the shortest one if m < n.

    Returns:
        (..., n) or (..., n, k); a list for a list of matrices. As in SciPy, a sparse b with one
        column gives a vector, and any other gives a CSC array. Under a transform that array stores
        its zeros too, as they may have derivatives.

    Warns:
        PrecisionWarning: If A is in single precision, and rounding it may have changed the solution
            by more than 1%. Not under `mx.compile` or `mx.vmap`.

    Raises:
        FactorizationError: For the first matrix of the batch that is singular, is not finite or
            does not suit the method. Under `mx.compile` or `mx.vmap`, its solution is NaN instead.
    """
    if issparse(A) or not isinstance(A, Sequence):
        factors = _factor(A, method, "spsolve", b)
        x, error = _solve(factors, b, "spsolve")
        warn_if_inaccurate(error, factors.dtype, "spsolve")
        return x
    sides = b if isinstance(b, list | tuple) and not issparse(b) else [b] * len(A)
    if len(sides) != len(A):
        raise ValueError(f"[spsolve] got {len(A)} matrices but {len(sides)} right-hand sides.")
    solved = [
        _solve(_factor(matrix, method, "spsolve", side), side, "spsolve", index)
        for index, (matrix, side) in enumerate(zip(A, sides, strict=True))
    ]
    for x, error in sorted(solved, key=lambda pair: pair[1])[-1:]:
        warn_if_inaccurate(error, x.dtype, "spsolve")
    return [x for x, _ in solved]


def spsolve_triangular(
    A: SparseArray, b: Any, *, lower: bool = True, unit_diagonal: bool = False, analyzed: Any = None
) -> mx.array:
    """Solve with the lower or upper triangle of A. Entries that are ignored get a zero derivative.

    `unit_diagonal` ignores the stored diagonal and takes ones. `analyzed` is ignored, as the
    pattern caches its own analysis.
    """
    A = as_matrix(A, "spsolve_triangular", b)
    require_square(A.shape, "spsolve_triangular")
    triangle = "lower" if lower else "upper"
    factors = kernels.factor(A.pattern, A.data, triangle, unit_diagonal=unit_diagonal)
    # An estimate would cost as much as the solve.
    x: mx.array = _solve(factors, b, "spsolve_triangular", estimate=False)[0]
    return x


def slogdet(A: SparseArray, *, method: str = "auto") -> tuple[mx.array, mx.array]:
    """The sign of the determinant and the logarithm of its modulus: 0 and -inf if A is singular.

    The derivative is the inverse at the stored positions, which selected inversion finds for about
    two factorizations. A second derivative costs two solves for each row.
    """
    A = as_matrix(A, "slogdet")
    require_square(A.shape, "slogdet")
    factors = _factor(A, method, "slogdet")
    result = factors.slogdet()
    with suppress(kernels.SingularMatrixError):
        factors.check("slogdet")
    return result
