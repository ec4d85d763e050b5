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
        """The stored values, of shape ``(..., nnz)``.

        They can be edited in place, as in `A.data *= 2`, but assigning another array raises; use
        `with_data`. An edit changes this array alone. It reaches neither the arrays that it was
        computed from, nor those computed from it, nor a factorization, even where they share
        memory, as `A.T` does. There are three exceptions:

        - `asarray(A)`, `csr_array(A)` and the like return A itself if it needs no conversion.
        - `aslinearoperator(A)` and `aspreconditioner(A)` hold A, and so see its edits.
        - A write through a NumPy view, `np.asarray(A.data)[:] = 0`, bypasses MLX and reaches every
          array on that memory. Call `copy` first.
        """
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
        """The positions of the stored entries, which never change.

        A pattern caches the index work of up to 32 uses of each operation, for all arrays that
        share it. `with_data` keeps the pattern, and so do rebuilding from `indices` and `indptr`,
        and any result that has the same entries as its operand.
        """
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
        """Put other values on the same pattern.

        Nothing is sorted or checked again, and solvers reuse their analysis of the pattern.

        Args:
            values: Of shape ``(..., nnz)``, in the order of `data`. Leading axes are a batch.

        Returns:
            A new array in the same format.

        Example:
            >>> ms.eye(2).with_data([3.0, 4.0]).todense().tolist()
            [[3.0, 0.0], [0.0, 4.0]]
        """
        if not isinstance(values, mx.array):
            values = as_operand(values, self.dtype, "with_data", "data")
        return assemble(type(self), self.pattern, values, "with_data")


def assemble(cls: type[_A], pattern: Pattern, values: Any, operation: str) -> _A:
    return kernels.pack(cls, as_stored_values(values, pattern.nnz, operation), pattern)


def from_pattern(pattern: Pattern, values: Any) -> SparseArray:
    """Build a sparse array from a pattern and its values.

    Args:
        pattern: A `mlx_sparse_kernels.Pattern` of shape ``(m, n)``, such as `A.pattern`.
        values: Of shape ``(..., nnz)``, in the pattern's order. Leading axes are a batch.

    Returns:
        An array in the pattern's format, which shares the pattern.

    Example:
        >>> pattern = kernels.Pattern.coo([0, 1], [1, 0], (2, 2))
        >>> ms.from_pattern(pattern, [3.0, 4.0]).todense().tolist()
        [[0.0, 3.0], [4.0, 0.0]]
    """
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
            views = [(p, p.T) for p in direct]
            older = [weak() for both in views for p in both for weak in _history(p)[1:]]
            recent = [p for p in (*direct, *older) if p is not None and p != pattern][:8]
            alike = [p for p in recent if p.nnz == pattern.nnz]
            # For `A = (A + B).T`. With one operand it would test each conversion for symmetry.
            alike += [p.T for p in alike if len(direct) > 1]
            equal = next((p for p in alike if same_entries(p, pattern)), pattern)
            history[:] = [ref(p) for p in (equal, *(flipped for _, flipped in views), *recent)]
        pattern = history[0]() or pattern
    return kernels.pack(CLASSES[pattern.format], values.__copy__(), pattern)


def issparse(x: object) -> TypeGuard[SparseArray]:
    """Tell whether an object is one of this package's sparse arrays.

    A sparse array is an instance of `tuple`, so a function that recurses into tuples must test this
    first. `mlx.utils.tree_map` needs no such care.

    Args:
        x: Any object.

    Returns:
        True for a COO, CSR or CSC array. False for anything else, SciPy's arrays included.

    Example:
        >>> ms.issparse(ms.eye(2)), ms.issparse(mx.eye(2))
        (True, False)
    """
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
