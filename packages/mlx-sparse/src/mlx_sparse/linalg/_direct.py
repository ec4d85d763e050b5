"""Direct solves."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, overload

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import require_choice

from .._array import SparseArray
from .._base.stored import issparse, require_sparse
from ._arguments import as_columns, require_square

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
        """x with A x = b; or with the transpose of A for trans="T", and its adjoint for "H"."""
        require_choice(trans, ("N", "T", "H"), "solve", "trans")
        columns, restore = as_columns(b, self.shape[trans != "N"], self.dtype, "solve")
        return restore(solve_columns(self._factors, columns, trans))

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


def _factor(A: object, method: Any, operation: str) -> kernels.Factorization:
    matrix = require_sparse(A, operation)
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


def _solve(factors: kernels.Factorization, b: Any, operation: str, *position: int) -> mx.array:
    columns, restore = as_columns(b, factors.shape[0], factors.dtype, operation)
    x = factors.solve(columns)
    factors.check(operation, position)
    return restore(x)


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
        A: A sparse array of shape (m, n), whose values may be a batch; or a list of sparse arrays.
        b: (m,) or (..., m, k), broadcast as by `numpy.linalg.solve`. For a list of matrices, a list
            with one right-hand side for each, or one array for all.
        method: "auto" chooses by the matrix. "klu" suits circuits and needs SuiteSparse. "lu" suits
            any square matrix. "cholesky" is for a positive definite one, and "ldl" for any
            symmetric or Hermitian one; a lone triangle stands for the Hermitian matrix. "qr" gives
            the least-squares solution, or the shortest one if m < n.

    Returns:
        (..., n) or (..., n, k); a list for a list of matrices.

    Raises:
        FactorizationError: For the first matrix of the batch that is singular, is not finite or
            does not suit the method. Under `mx.compile` or `mx.vmap`, its solution is NaN instead.
    """
    if issparse(A) or not isinstance(A, Sequence):
        return _solve(_factor(A, method, "spsolve"), b, "spsolve")
    sides = b if isinstance(b, list | tuple) else [b] * len(A)
    if len(sides) != len(A):
        raise ValueError(f"[spsolve] got {len(A)} matrices but {len(sides)} right-hand sides.")
    return [
        _solve(_factor(matrix, method, "spsolve"), side, "spsolve", index)
        for index, (matrix, side) in enumerate(zip(A, sides, strict=True))
    ]


def spsolve_triangular(
    A: SparseArray, b: Any, *, lower: bool = True, unit_diagonal: bool = False, analyzed: Any = None
) -> mx.array:
    """Solve with the lower or upper triangle of A. Entries that are ignored get a zero derivative.

    `unit_diagonal` ignores the stored diagonal and takes ones. `analyzed` is ignored, as the
    pattern caches its own analysis.
    """
    require_square(require_sparse(A, "spsolve_triangular").shape, "spsolve_triangular")
    triangle = "lower" if lower else "upper"
    factors = kernels.factor(A.pattern, A.data, triangle, unit_diagonal=unit_diagonal)
    return _solve(factors, b, "spsolve_triangular")


def slogdet(A: SparseArray, *, method: str = "auto") -> tuple[mx.array, mx.array]:
    """The sign of the determinant and the logarithm of its modulus: 0 and -inf if A is singular.

    The derivative is the inverse at the stored positions, which selected inversion finds for about
    two factorizations. A second derivative costs two solves for each row.
    """
    require_square(require_sparse(A, "slogdet").shape, "slogdet")
    factors = _factor(A, method, "slogdet")
    result = factors.slogdet()
    with suppress(kernels.SingularMatrixError):
        factors.check("slogdet")
    return result
