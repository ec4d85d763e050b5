"""The three array classes."""

from collections.abc import Sequence
from typing import Any, Self, TypeGuard, TypeVar

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern

from ._values import as_stored_values

_INT32_MAX = 2**31 - 1
_A = TypeVar("_A", bound="SparseArray")


class SparseArray(kernels.Container):
    """What COO, CSR and CSC arrays share: values on an immutable pattern.

    Leading axes of `data` are a batch of matrices on that one pattern. Repeated entries add up.
    """

    __slots__ = ()
    advice = "Use its data, nnz or shape, or call todense()."

    @property
    def data(self) -> mx.array:
        """The stored values, of shape (..., nnz)."""
        return kernels.unpack(self)[0]

    @property
    def pattern(self) -> Pattern:
        pattern: Pattern = kernels.unpack(self)[1]
        return pattern

    @property
    def format(self) -> str:
        return self.pattern.format

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.data.shape[:-1]

    @property
    def ndim(self) -> int:
        return 2

    @property
    def nnz(self) -> int:
        """The number of stored entries, counting zeros and repeats."""
        return self.pattern.nnz

    @property
    def dtype(self) -> mx.Dtype:
        return self.data.dtype

    @property
    def index_dtype(self) -> mx.Dtype:
        return self.pattern.index_dtype

    @property
    def has_canonical_format(self) -> bool:
        """Whether the entries are sorted and none is repeated."""
        return self.pattern.canonical

    @property
    def T(self) -> "SparseArray":
        """The transpose, at no cost. That of CSR is CSC."""
        return from_pattern(self.pattern.T, self.data)

    def with_data(self, values: Any) -> Self:
        """Other values, of shape (..., nnz), on the same pattern."""
        return _build(type(self), self.pattern, values, "with_data")

    def todense(self) -> mx.array:
        """The dense (..., m, n) array."""
        data, pattern = kernels.unpack(self)
        rows, columns = pattern.shape
        if rows * columns > _INT32_MAX:
            raise OverflowError(
                f"[todense] a dense matrix may have {_INT32_MAX} elements, "
                f"but this one has shape {pattern.shape}."
            )

        def plan() -> Pattern:
            cells = pattern.row * columns + pattern.col
            return Pattern.coo(cells, mx.arange(pattern.nnz), (rows * columns, pattern.nnz))

        flat = kernels.spmm(pattern.derived("todense", plan), None, pattern.guard(data)[..., None])
        return flat.reshape(*data.shape[:-1], rows, columns)

    def __matmul__(self, other: Any) -> mx.array:
        data, pattern = kernels.unpack(self)
        return kernels.spmm(pattern, data, kernels.as_values(other, "matmul", "the right operand"))

    def __repr__(self) -> str:
        batch = f", batch_shape={self.batch_shape}" if self.batch_shape else ""
        dtype = str(self.dtype).removeprefix("mlx.core.")
        return f"{type(self).__name__}(shape={self.shape}, nnz={self.nnz}, dtype={dtype}{batch})"


class COOArray(SparseArray):
    """Entry p holds data[..., p] at (row[p], col[p]). See `coo_array`."""

    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        row: Any = None,
        col: Any = None,
        shape: Sequence[int] | None = None,
        has_canonical_format: bool = False,
    ) -> Self:
        if shape is None:
            return super().__new__(cls, data)
        return _build(cls, Pattern.coo(row, col, shape), data, "coo_array")

    @property
    def row(self) -> mx.array:
        return self.pattern.row

    @property
    def col(self) -> mx.array:
        return self.pattern.col


class _CompressedArray(SparseArray):
    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        indices: Any = None,
        indptr: Any = None,
        shape: Sequence[int] | None = None,
        sorted_indices: bool = False,
        has_canonical_format: bool = False,
    ) -> Self:
        if shape is None:
            return super().__new__(cls, data)
        compress = Pattern.csr if issubclass(cls, CSRArray) else Pattern.csc
        pattern = compress(indices, indptr, shape)
        return _build(cls, pattern, data, f"{pattern.format}_array")

    @property
    def indices(self) -> mx.array:
        return self.pattern.indices

    @property
    def indptr(self) -> mx.array:
        return self.pattern.indptr

    @property
    def sorted_indices(self) -> bool:
        return self.pattern.sorted_indices


class CSRArray(_CompressedArray):
    """Row i holds the entries from indptr[i] to indptr[i + 1]. See `csr_array`."""

    __slots__ = ()


class CSCArray(_CompressedArray):
    """Column j holds the entries from indptr[j] to indptr[j + 1]. See `csc_array`."""

    __slots__ = ()


CLASSES: dict[str, type[SparseArray]] = {"coo": COOArray, "csr": CSRArray, "csc": CSCArray}


def _build(cls: type[_A], pattern: Pattern, values: Any, operation: str) -> _A:
    return kernels.pack(cls, as_stored_values(values, pattern.nnz, operation), pattern)


def from_pattern(pattern: Pattern, values: Any) -> SparseArray:
    """Values of shape (..., nnz) on a pattern of the kernel package, in that pattern's format."""
    if not isinstance(pattern, Pattern):
        raise TypeError(f"[from_pattern] needs a Pattern but got {type(pattern).__name__}.")
    return _build(CLASSES[pattern.format], pattern, values, "from_pattern")


def issparse(x: object) -> TypeGuard[SparseArray]:
    """Whether x is one of this package's arrays."""
    return isinstance(x, SparseArray)


def todense(array: SparseArray) -> mx.array:
    """The same as `array.todense()`."""
    if not issparse(array):
        raise TypeError(f"[todense] needs a sparse array but got {type(array).__name__}.")
    return array.todense()
