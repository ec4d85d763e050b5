"""What every operation needs of an array: its values, its pattern, and a way to make another."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, TypeGuard, TypeVar

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern

from .dtypes import as_operand, as_stored_values

if TYPE_CHECKING:
    from .._array import SparseArray

_A = TypeVar("_A", bound="SparseBase")

# Filled by _array, which imports the operations that need it.
CLASSES: dict[str, type[SparseArray]] = {}


class SparseBase(kernels.Container):
    """Values on a pattern."""

    __slots__ = ()
    advice = "Use its data, nnz or shape, or call todense()."

    @property
    def data(self) -> mx.array:
        """The stored values, of shape (..., nnz)."""
        values, pattern = kernels.unpack(self)
        # In a custom jvp rule, MLX gives None for the tangent of a constant.
        return mx.zeros(pattern.nnz) if values is None else values

    @data.setter
    def data(self, values: mx.array) -> None:
        # `A.data *= 2` edits the array in place and then assigns it back.
        if values is not self.data:
            raise AttributeError("Sparse arrays are immutable. Write A = A.with_data(values).")

    @property
    def pattern(self) -> Pattern:
        """The positions of the stored entries. Arrays on one pattern share its cached plans."""
        pattern: Pattern = kernels.unpack(self)[1]
        return pattern

    @property
    def format(self) -> str:
        """One of "coo", "csr" and "csc"."""
        return self.pattern.format

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns, without the batch."""
        return self.pattern.shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of `data`, which are a batch of matrices on one pattern."""
        return self.data.shape[:-1]

    @property
    def ndim(self) -> int:
        """Always 2, even for a batch."""
        return 2

    @property
    def nnz(self) -> int:
        """The number of stored entries, counting zeros and repeats."""
        return self.pattern.nnz

    size = nnz

    @property
    def dtype(self) -> mx.Dtype:
        """The type of the values."""
        return self.data.dtype

    @property
    def index_dtype(self) -> mx.Dtype:
        """int64 if any index array that it came from had 64 bits, and otherwise int32."""
        return self.pattern.index_dtype

    @property
    def sorted_indices(self) -> bool:
        """Whether the entries rise by row and then column; for CSC, the reverse."""
        return self.pattern.sorted_indices

    has_sorted_indices = sorted_indices

    @property
    def has_canonical_format(self) -> bool:
        """Whether the entries are sorted and none is repeated."""
        return self.pattern.canonical

    @property
    def T(self) -> SparseArray:
        """The transpose, at no cost. That of CSR is CSC."""
        return from_pattern(self.pattern.T, self.data)

    def with_data(self, values: Any) -> Self:
        """Other values, of shape (..., nnz), on the same pattern."""
        if not isinstance(values, mx.array):
            values = as_operand(values, self.dtype, "with_data", "data")
        return assemble(type(self), self.pattern, values, "with_data")


def assemble(cls: type[_A], pattern: Pattern, values: Any, operation: str) -> _A:
    return kernels.pack(cls, as_stored_values(values, pattern.nnz, operation), pattern)


def from_pattern(pattern: Pattern, values: Any) -> SparseArray:
    """Values of shape (..., nnz) on a pattern of the kernel package, in that pattern's format."""
    if not isinstance(pattern, Pattern):
        raise TypeError(f"[from_pattern] needs a Pattern but got {type(pattern).__name__}.")
    return assemble(CLASSES[pattern.format], pattern, values, "from_pattern")


def issparse(x: object) -> TypeGuard[SparseArray]:
    """Whether x is one of this package's arrays."""
    return isinstance(x, SparseBase)


def require_sparse(x: object, operation: str) -> SparseArray:
    if not issparse(x):
        raise TypeError(f"[{operation}] needs a sparse array but got {type(x).__name__}.")
    return x


def require_single(a: SparseArray, operation: str) -> None:
    if a.batch_shape:
        raise ValueError(
            f"[{operation}] needs one matrix but got a batch of shape {a.batch_shape}. "
            "Pick a member with A.with_data(A.data[i])."
        )
