"""The base class, and the checks that its builders share."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_integer, as_shape

from ..._array import SparseArray
from .._arguments import as_columns, as_matrix, is_known_false, require_square, working_type
from .._linear_map import LinearMap


class Preconditioner:
    """An approximate inverse, to pass as the `M` of an iterative solver.

    Build one with a function of this module. Calling it is `solve`.

    Attributes:
        kind: A short name, such as "jacobi".
        shape: ``(n, n)``.
        dtype: The type of the values that it stores.
        nnz: Their number, or -1 if that is unknown.
        is_symmetric: Whether it is known to be symmetric, so False may mean unknown.
        is_positive_definite: Likewise.

    Example:
        >>> M = ms.linalg.preconditioners.jacobi(ms.diags([2.0, 4.0]))
        >>> M.kind, M(mx.ones(2)).tolist()
        ('jacobi', [0.5, 0.25])
    """

    kind: str
    is_symmetric = False
    is_positive_definite = False

    def __init__(
        self, action: LinearMap, size: int, dtype: mx.Dtype, nnz: int, **details: Any
    ) -> None:
        self._map = action
        self.shape = size, size
        self.dtype = dtype
        self.nnz = nnz
        vars(self).update(details)

    def solve(self, x: Any) -> mx.array:
        """Apply the approximate inverse.

        Args:
            x: Finite values, of shape ``(n,)`` or ``(..., n, k)``.

        Returns:
            The approximate solution of A y = x, of shape ``(n,)`` or ``(..., n, k)``.
        """
        columns, restore = as_columns(x, self.shape[0], self.dtype, self.kind, "x")
        if is_known_false(mx.isfinite(mx.abs(columns))):
            raise ValueError(f"[{self.kind}] x must be finite but holds NaN or infinity.")
        return restore(self._map(columns.astype(working_type(columns.dtype, self.dtype))))

    __call__ = solve

    def _is_indefinite(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, nnz={self.nnz})"


def size_of(A_or_shape: Any, operation: str) -> int:
    shape = getattr(A_or_shape, "shape", A_or_shape)
    if not isinstance(shape, Sequence):
        return as_integer(shape, operation, "the size", least=0)
    return require_square(as_shape(shape, operation), operation)


def square_matrix(A: SparseArray, operation: str) -> SparseArray:
    A = as_matrix(A, operation)
    require_square(A.shape, operation)
    return A.astype(working_type(A.dtype))
