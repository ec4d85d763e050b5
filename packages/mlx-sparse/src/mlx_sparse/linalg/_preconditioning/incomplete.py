"""Incomplete factorizations without fill."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ..._array import SparseArray
from ..._creation.blocks import tril, triu
from .._arguments import as_number, is_known_false
from .base import Preconditioner, square_matrix
from .exact import inverse_map


class ILU0Preconditioner(Preconditioner):
    """An incomplete LU factorization without fill, as `ilu0` returns it.

    Attributes:
        L: The lower factor as CSR, which stores its diagonal of ones.
        U: The upper factor as CSR.
        nnz_L: The number of entries of L.
        nnz_U: The number of entries of U.
        shift: What was added to the diagonal.

    Example:
        >>> M = ms.linalg.preconditioners.ilu0(ms.csr_array([[2.0, 1.0], [4.0, 5.0]]))
        >>> M.L.todense().tolist(), M.U.todense().tolist()
        ([[1.0, 0.0], [2.0, 1.0]], [[2.0, 1.0], [0.0, 3.0]])
    """

    kind = "ilu0"
    L: SparseArray
    U: SparseArray
    nnz_L: int
    nnz_U: int
    shift: float


class IC0Preconditioner(Preconditioner):
    """An incomplete Cholesky factorization without fill, as `ichol0` returns it.

    Attributes:
        L: The lower factor as CSR. `L @ L.H` approximates A.
        nnz_L: The number of its entries.
        shift: What was added to the diagonal.

    Example:
        >>> M = ms.linalg.preconditioners.ichol0(ms.csr_array([[4.0, 2.0], [2.0, 10.0]]))
        >>> M.L.todense().tolist()
        [[2.0, 0.0], [1.0, 3.0]]
    """

    kind = "ichol0"
    is_symmetric = is_positive_definite = True
    L: SparseArray
    nnz_L: int
    shift: float


def _on_diagonal(A: SparseArray) -> mx.array:
    return mx.equal(A.pattern.row, A.pattern.col)


def _incomplete(A: SparseArray, shift: Any, operation: str) -> SparseArray:
    rows = A.tocsr(canonical=True)
    shifted = rows.data + as_number(shift, operation, "shift") * _on_diagonal(rows).astype(A.dtype)
    values = kernels.incomplete_lu(rows.pattern, shifted)
    if is_known_false(mx.isfinite(mx.abs(values))) or rows.nnz < rows.shape[0]:
        raise kernels.FactorizationError(
            f"[{operation}] a pivot is missing, zero or not finite. Every diagonal entry must be "
            "stored; a positive shift may help. linalg.spilu pivots, and needs neither."
        )
    return rows.with_data(values)


def ilu0(
    A: SparseArray, *, shift: float = 0.0, check: bool = True, reuse_analysis: bool = False
) -> ILU0Preconditioner:
    """Build a preconditioner by incomplete LU factorization on the pattern of A.

    Args:
        A: A sparse array of shape ``(n, n)`` that stores its whole diagonal.
        shift: Added to the diagonal before factoring.
        check, reuse_analysis: Ignored, as pivots are always checked and analyses always reused.

    Returns:
        An `ILU0Preconditioner`.

    Raises:
        FactorizationError: If a pivot is missing, zero or not finite. A positive shift may help, or
            `linalg.spilu`, which pivots.

    Example:
        >>> A = ms.diags([-2.0, 4.0, -1.0], [-1, 0, 1], shape=(50, 50))  # has no fill to drop
        >>> M = ms.linalg.preconditioners.ilu0(A)
        >>> ms.linalg.gmres(A, mx.ones(50), M=M, return_info=True)[1].iterations
        1
    """
    factors = _incomplete(square_matrix(A, "ilu0"), shift, "ilu0")
    L, U = tril(factors, format="csr"), triu(factors, format="csr")
    L = L.with_data(mx.where(_on_diagonal(L), 1, L.data))
    lower = inverse_map(kernels.factor(L.pattern, L.data, "lower"))
    action = inverse_map(kernels.factor(U.pattern, U.data, "upper")).compose(lower)
    return ILU0Preconditioner(
        action, A.shape[0], L.dtype, L.nnz + U.nnz, L=L, U=U, nnz_L=L.nnz, nnz_U=U.nnz, shift=shift
    )


def ichol0(A: SparseArray, *, shift: float = 0.0, check: bool = True) -> IC0Preconditioner:
    """Build a preconditioner by incomplete Cholesky factorization on the pattern of A.

    Args:
        A: A Hermitian positive definite sparse array of shape ``(n, n)``. It may store both
            triangles or either one.
        shift: Added to the diagonal before factoring.
        check: Raise `ValueError` if two stored triangles do not mirror each other.

    Returns:
        An `IC0Preconditioner`.

    Raises:
        NotPositiveDefiniteError: If a pivot is negative. That can happen to a positive definite A
            too, and a positive shift then helps.
        FactorizationError: If a pivot is missing, zero or not finite.

    Example:
        >>> A = ms.diags([-1.0, 3.0, -1.0], [-1, 0, 1], shape=(50, 50))  # has no fill to drop
        >>> M = ms.linalg.preconditioners.ichol0(A)
        >>> ms.linalg.cg(A, mx.ones(50), M=M, return_info=True)[1].iterations
        1
    """
    matrix = square_matrix(A, "ichol0")
    below, above = tril(matrix, -1, format="csr"), triu(matrix, 1, format="csr")
    if check and below.nnz and above.nnz:
        gaps, size = mx.abs((below - above.H).data), mx.max(mx.abs(matrix.data))
        if is_known_false(~(gaps > 1e-4 * size)):
            raise ValueError("[ichol0] A must be Hermitian, but its two triangles differ.")
    whole = tril(matrix, format="csr") + below.H if below.nnz else matrix + above.H
    # For a Hermitian matrix U = D L^H, so the factor is L sqrt(D).
    factors = _incomplete(whole, shift, "ichol0")
    pivots = mx.real(factors.diagonal())
    if is_known_false(pivots > 0):
        raise kernels.NotPositiveDefiniteError(
            "[ichol0] a pivot is not positive. If A is positive definite, a positive shift helps."
        )
    L = tril(factors, format="csr")
    roots = mx.take(mx.sqrt(pivots), L.pattern.col, axis=-1)
    L = L.with_data(mx.where(_on_diagonal(L), 1, L.data) * roots)
    lower = inverse_map(kernels.factor(L.pattern, L.data, "lower"))
    return IC0Preconditioner(
        lower.H.compose(lower), A.shape[0], L.dtype, L.nnz, L=L, nnz_L=L.nnz, shift=shift
    )
