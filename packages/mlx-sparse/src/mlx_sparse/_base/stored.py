"""The base class of sparse arrays, and the functions that build one from values and a pattern."""

from typing import TYPE_CHECKING, Any, Self, TypeGuard, TypeVar
from weakref import ref

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.builders import same_entries

from .dtypes import as_operand, as_stored_values

if TYPE_CHECKING:
    from .._array import SparseArray as SparseArray
else:
    SparseArray = "SparseArray"  # a forward reference, for the operations that become its methods

_A = TypeVar("_A", bound="SparseBase")

# Filled by _array, which imports the operations that need it.
CLASSES: dict[str, type[SparseArray]] = {}


class SparseBase(kernels.Container):
    """Values on a pattern."""

    __slots__ = ()
    advice = "Use its data, nnz or shape, take a row with A[i, :], or call todense()."

    @property
    def data(self) -> mx.array:
        """The stored values, of shape (..., nnz). An in-place edit changes this array alone."""
        values, pattern = kernels.unpack(self)
        # In a custom jvp rule, MLX gives None for the tangent of a constant.
        return mx.zeros(pattern.nnz) if values is None else values

    @data.setter
    def data(self, values: mx.array) -> None:
        # `A.data *= 2` edits the array in place and then assigns it back.
        if values is not self.data:
            raise AttributeError("[data] cannot be assigned. Write A = A.with_data(values).")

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
        """The number of stored entries, counting zeros and duplicates."""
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
        """Whether the entries are sorted by row and then column; for CSC, the reverse."""
        return self.pattern.sorted_indices

    has_sorted_indices = sorted_indices

    @property
    def has_canonical_format(self) -> bool:
        """Whether the entries are sorted and have no duplicates."""
        return self.pattern.canonical

    @property
    def T(self) -> SparseArray:
        """The transpose, at no cost. That of CSR is CSC."""
        pattern = self.pattern.T
        return kernels.pack(CLASSES[pattern.format], self.data.__copy__(), pattern)

    def with_data(self, values: Any) -> Self:
        """Return an array with these values, of shape (..., nnz), on the same pattern."""
        if not isinstance(values, mx.array):
            values = as_operand(values, self.dtype, "with_data", "data")
        return assemble(type(self), self.pattern, values, "with_data")


def assemble(cls: type[_A], pattern: Pattern, values: Any, operation: str) -> _A:
    return kernels.pack(cls, as_stored_values(values, pattern.nnz, operation), pattern)


def from_pattern(pattern: Pattern, values: Any) -> SparseArray:
    """Build an array from a `mlx_sparse_kernels.Pattern` and values of shape (..., nnz)."""
    if not isinstance(pattern, Pattern):
        raise TypeError(f"[from_pattern] needs a Pattern but got {type(pattern).__name__}.")
    return assemble(CLASSES[pattern.format], pattern, values, "from_pattern")


def shallow_copy(a: _A) -> _A:
    """Another array on the same memory. An in-place edit of either leaves the other alone."""
    return kernels.pack(type(a), a.data.__copy__(), a.pattern)


def _history(pattern: Pattern) -> list[ref[Pattern]]:
    """For a result's pattern: its replacement, then its ancestors. Weak, as their caches own it."""
    return pattern.derived("history", list)


def result_of(pattern: Pattern, values: mx.array, *operands: SparseArray) -> SparseArray:
    """Build an operation's result, on an operand's or a recent ancestor's pattern if that is equal.

    So a loop such as `A = (A + B).tocsc()` returns to patterns whose plans are already cached.
    """
    if not pattern.traced:
        if not (history := _history(pattern)):
            direct = [a.pattern for a in operands]
            older = [weak() for p in direct for q in (p, p.T) for weak in _history(q)[1:]]
            recent = [p for p in (*direct, *older) if p is not None and p != pattern][:8]
            alike = [p for p in recent if p.nnz == pattern.nnz]
            # For `A = (A + B).T`. With one operand it would test each conversion for symmetry.
            alike += [p.T for p in alike if len(direct) > 1]
            equal = next((p for p in alike if same_entries(p, pattern)), pattern)
            history[:] = [ref(p) for p in (equal, *(p.T for p in direct), *recent)]
        pattern = history[0]() or pattern
    return kernels.pack(CLASSES[pattern.format], values.__copy__(), pattern)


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
            "Select one with A.with_data(A.data[i])."
        )
