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
    """A factored matrix, or a batch of them, as `factorized` returns it.

    Calling it is `solve`. Solves reuse the factors, and are differentiable in the matrix and in the
    right-hand side. It cannot be pickled.

    Example:
        >>> solve = ms.linalg.factorized(ms.diags([4.0, 16.0]))
        >>> solve.method, solve(mx.ones(2)).tolist()
        ('cholesky', [0.25, 0.0625])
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
        """Solve A x = b with the factors.

        Args:
            b: Of shape ``(m,)`` or ``(..., m, k)``. It may be sparse.
            trans: "N" for A, "T" for its transpose or "H" for its conjugate transpose. The last two
                swap m and n.

        Returns:
            A dense array of shape ``(n,)`` or ``(..., n, k)``.

        Warns:
            PrecisionWarning: As `spsolve` does, but only for the first solution that is not zero.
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
        """Compute the determinant's sign and the logarithm of its modulus from the factors.

        Returns:
            Two arrays of shape `batch_shape`, as from `linalg.slogdet`.
        """
        return self._factors.slogdet()

    def __repr__(self) -> str:
        backend = "" if self._factors.traced else f", backend={self.backend!r}"
        return f"{type(self).__name__}(shape={self.shape}, method={self.method!r}{backend})"


class SparseLU(FactorizedSolve):
    """An LU factorization, as `splu` returns it.

    Example:
        >>> lu = ms.linalg.splu(ms.csr_array([[1.0, 1.0], [0.0, 2.0]]))
        >>> lu.solve(mx.array([1.0, 5.0]), trans="T").tolist()
        [1.0, 2.0]
    """


class SparseCholesky(FactorizedSolve):
    """A Cholesky factorization, as `cholesky` returns it.

    Example:
        >>> sign, logarithm = ms.linalg.cholesky(ms.diags([2.0, 3.0])).slogdet()
        >>> round(mx.exp(logarithm).item())
        6
    """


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
    """Factor a matrix once, to solve with many right-hand sides.

    Factoring runs on the CPU in double precision, in an order that reduces fill. The pattern keeps
    its analysis, so give it new values with `with_data`. The pattern must not depend on the inputs
    of `mx.compile` or `mx.vmap`. `ms.compile` makes inputs of its arguments' patterns, so there
    close over A and pass its values.

    An assembled matrix is often symmetric only up to rounding. Then "auto" factors its symmetric
    part, and iterative refinement gives the solution of the matrix as given. If that would converge
    slowly, LU is used. "auto" never mirrors a lone triangle, and its derivative does not depend on
    the choice.

    The matrices of a batch are factored in parallel. Four or more with little fill, such as
    circuits, share the pivots of the middle one, and are factored and solved eight at a time in
    SIMD lanes. This is the back end "circuit-lu", which "auto" prefers, and which "lu" takes
    without SuiteSparse. A matrix is factored alone if those pivots give it a multiplier above 10⁴,
    or if it may be singular. "klu" reuses the first one's pivots, up to a multiplier of 1000.

    LDLᵀ and LU accept small pivots to save fill, which can make the factors grow. So they are tried
    on one plain and one transposed system, unless those of "klu" or "circuit-lu" have grown by less
    than 10⁴. If the backward error is above 10⁻¹⁰ (10⁻⁸ for LDLᵀ), a supernodal solver factors the
    matrix again, in the end with strict partial pivoting. Solutions are refined if that error is
    above 10⁻¹³, and in float64 always, except in lanes whose factors have grown by at most 64. If
    even strict pivoting leaves more than 10⁻¹⁰, every solution is checked, and one that refinement
    cannot repair is NaN.

    Args:
        A: A sparse array of shape ``(m, n)``, whose values may be a batch.
        method: As in `spsolve`.

    Returns:
        A `FactorizedSolve`. Call it with a right-hand side.

    Raises:
        FactorizationError: As `spsolve` does.

    Example:
        >>> step = ms.linalg.factorized(ms.eye(2) + ms.diags([1.0, 3.0]))  # implicit Euler
        >>> step(step(mx.ones(2))).tolist()
        [0.25, 0.0625]
    """
    return FactorizedSolve(_checked(_factor(A, method, "factorized"), "factorized"))


def splu(A: SparseArray) -> SparseLU:
    """Compute the LU factorization of a square matrix.

    This is `factorized` with `method="lu"`. The factors themselves are private.

    Args:
        A: A sparse array of shape ``(n, n)``, whose values may be a batch.

    Returns:
        A `SparseLU`, with `solve` and `slogdet`.

    Raises:
        SingularMatrixError: If A is singular.

    Example:
        >>> lu = ms.linalg.splu(ms.csr_array([[0.0, 2.0], [4.0, 0.0]]))
        >>> lu.solve(mx.ones(2)).tolist()
        [0.25, 0.5]
    """
    return SparseLU(_checked(_factor(A, "lu", "splu"), "splu"))


def cholesky(A: SparseArray, *, upper: bool = False) -> SparseCholesky:
    """Compute the Cholesky factorization of a Hermitian positive definite matrix.

    This is `factorized` with `method="cholesky"`.

    Args:
        A: A sparse array of shape ``(n, n)``, whose values may be a batch. It may store both
            triangles or either one. With one, the derivative of an entry off the diagonal has both
            mirrored terms.
        upper: Ignored, as the factors are private.

    Returns:
        A `SparseCholesky`, with `solve` and `slogdet`.

    Raises:
        NotPositiveDefiniteError: If a pivot is not positive, the diagonal is not real, or two
            stored triangles differ by more than 10⁻⁴ of the diagonal. For a singular matrix, the
            error is a `SingularMatrixError` too.

    Example:
        >>> lower = ms.csr_array([[4.0, 0.0], [2.0, 5.0]])
        >>> ms.linalg.cholesky(lower).solve(mx.array([6.0, 7.0])).tolist()
        [1.0, 1.0]
    """
    return SparseCholesky(_checked(_factor(A, "cholesky", "cholesky"), "cholesky"))


@overload
def spsolve(A: SparseArray, b: Any, *, method: str = "auto") -> mx.array: ...
@overload
def spsolve(A: list[SparseArray], b: Any, *, method: str = "auto") -> list[mx.array]: ...
def spsolve(A: Any, b: Any, *, method: str = "auto") -> Any:
    """Solve A x = b by factoring A in double precision.

    Derivatives of any order reuse the factors. For a cotangent g of x, the backward pass solves Aᴴ
    y = g. Then b gets y, and the entry at (i, j) gets -y[i] conj(x[j]). Least squares adds the term
    of the residual. `factorized` says how the factors are made and checked.

    Args:
        A: A sparse array of shape ``(m, n)``, whose values may be a batch; a SciPy matrix; or a
            list of these. Half types widen to float32.
        b: ``(m,)`` or ``(..., m, k)``, broadcast as by `numpy.linalg.solve`; or a sparse array. For
            a list of matrices, a list with one right-hand side for each, or one array for all.
        method: "auto" chooses by the matrix. "klu" suits circuits and needs SuiteSparse. "lu" suits
            any square matrix. "cholesky" is for a positive definite one, and "ldl" for any
            symmetric or Hermitian one; a lone triangle stands for the Hermitian matrix. "qr" gives
            the least-squares solution, or the shortest one if m < n.

    Returns:
        ``(..., n)`` or ``(..., n, k)``; a list for a list of matrices. As in SciPy, a sparse b with
        one column gives a vector, and any other gives a CSC array. Under a transform that array
        stores its zeros too, as they may have derivatives.

    Warns:
        PrecisionWarning: If A is in single precision, and rounding it may have changed the solution
            by more than 1%. The estimate is of `2⁻²⁴ ‖ |A⁻¹| |A| |x| ‖ / ‖x‖`, so the units of rows
            and columns do not matter. It costs one to three more solves, and is skipped under
            `mx.compile` or `mx.vmap`.

    Raises:
        FactorizationError: For the first matrix of the batch that is singular, is not finite or
            does not suit the method. To raise, the call factors at once and waits. Under
            `mx.compile` or `mx.vmap` nothing waits, and that matrix's solution is NaN instead.

    Example:
        >>> A, b = ms.csr_array([[2.0, 1.0], [0.0, 4.0]]), mx.array([4.0, 8.0])
        >>> ms.linalg.spsolve(A, b).tolist()
        [1.0, 2.0]
        >>> mx.grad(lambda A: ms.linalg.spsolve(A, b)[0])(A).data.tolist()
        [-0.5, -1.0, 0.25]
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
    """Solve A x = b with the lower or upper triangle of A.

    Entries that are ignored get a zero derivative. No `PrecisionWarning` is given, as its estimate
    would cost as much as the solve.

    Args:
        A: A sparse array of shape ``(n, n)``, whose values may be a batch.
        b: Of shape ``(n,)`` or ``(..., n, k)``, or a sparse array.
        lower: Use the lower triangle, or if False the upper one.
        unit_diagonal: Ignore the stored diagonal and take ones.
        analyzed: Ignored, as the pattern caches its own analysis.

    Returns:
        x, as from `spsolve`.

    Raises:
        SingularMatrixError: If the diagonal has a zero.

    Example:
        >>> A = ms.csr_array([[2.0, 9.0], [1.0, 4.0]])  # the 9 is ignored
        >>> ms.linalg.spsolve_triangular(A, mx.array([2.0, 9.0])).tolist()
        [1.0, 2.0]
    """
    A = as_matrix(A, "spsolve_triangular", b)
    require_square(A.shape, "spsolve_triangular")
    triangle = "lower" if lower else "upper"
    factors = kernels.factor(A.pattern, A.data, triangle, unit_diagonal=unit_diagonal)
    # An estimate would cost as much as the solve.
    x: mx.array = _solve(factors, b, "spsolve_triangular", estimate=False)[0]
    return x


def slogdet(A: SparseArray, *, method: str = "auto") -> tuple[mx.array, mx.array]:
    """Compute the sign of the determinant and the logarithm of its modulus.

    The gradient is the inverse at the stored positions, which selected inversion finds for the cost
    of about two factorizations. Factors that are not supernodal are first made again. A second
    derivative costs 2 n solves.

    Args:
        A: A sparse array of shape ``(n, n)``, whose values may be a batch.
        method: As in `spsolve`.

    Returns:
        The sign and the logarithm, each with the batch's shape. They are 0 and -inf if A is
        singular.

    Example:
        >>> sign, logarithm = ms.linalg.slogdet(ms.diags([2.0, -3.0]))
        >>> round((sign * mx.exp(logarithm)).item())
        -6
    """
    A = as_matrix(A, "slogdet")
    require_square(A.shape, "slogdet")
    factors = _factor(A, method, "slogdet")
    result = factors.slogdet()
    with suppress(kernels.SingularMatrixError):
        factors.check("slogdet")
    return result
