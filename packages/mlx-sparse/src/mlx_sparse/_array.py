"""The three array classes. Their methods are the functions of the operation modules."""

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, NoReturn, Self

import mlx.core as mx

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.tracing import is_traced

from ._base.dtypes import as_floating, name_of, to_numpy
from ._base.stored import CLASSES, SparseBase, assemble, from_pattern
from ._ops import complex_math, convert, elementwise, filter, index, matmul, reduce, scipy


def _of_elements(function: Callable[[mx.array], mx.array]) -> Callable[[Any], "SparseArray"]:
    def method(self: "SparseArray") -> "SparseArray":
        return elementwise.map_elements(self, function)

    method.__doc__ = f"The {function.__name__} of each element, after adding up repeated entries."
    return method


class SparseArray(SparseBase):
    """What COO, CSR and CSC arrays share, which is every method.

    An array is values on an immutable pattern. Repeated entries add up. Leading axes of `data` are
    a batch of matrices on that one pattern. No method changes the array that it is called on.

    `+`, `-`, `*` and `@` are `add`, `subtract`, `multiply` and `matmul`. `/` divides the stored
    entries by a number or a dense array, `**` is `power`, and `A[rows, columns]` takes integers,
    slices, index arrays and masks.
    """

    __slots__ = ()

    todense = toarray = convert.todense
    tocoo = convert.tocoo
    tocsr = convert.tocsr
    tocsc = convert.tocsc
    asformat = convert.asformat
    astype = convert.astype
    copy = convert.copy
    reshape = convert.reshape
    transpose = convert.transpose
    sort_indices = convert.sort_indices
    sum_duplicates = canonicalize = convert.sum_duplicates
    to_scipy = scipy.to_scipy

    eliminate_zeros = filter.eliminate_zeros
    nonzero = filter.nonzero
    count_nonzero = filter.count_nonzero

    sum = reduce.sum
    mean = reduce.mean
    max = reduce.max
    min = reduce.min
    row_sums = reduce.row_sums
    col_sums = column_sums = reduce.col_sums
    row_norms = reduce.row_norms
    col_norms = column_norms = reduce.col_norms
    diagonal = reduce.diagonal
    trace = reduce.trace

    __add__ = __radd__ = elementwise.add
    __sub__ = elementwise.subtract
    __mul__ = __rmul__ = elementwise.multiply
    __truediv__ = elementwise.divide
    power = __pow__ = elementwise.power
    maximum = elementwise.maximum
    minimum = elementwise.minimum
    conj = conjugate = elementwise.conj
    vdot = elementwise.vdot
    __abs__ = _of_elements(complex_math.magnitude)
    sqrt = _of_elements(mx.sqrt)
    sign = _of_elements(complex_math.sign)
    sin = _of_elements(mx.sin)
    tanh = _of_elements(mx.tanh)
    expm1 = _of_elements(complex_math.expm1)
    log1p = _of_elements(mx.log1p)

    __matmul__ = matmul.matmul

    @property
    def H(self) -> "SparseArray":
        """The conjugate transpose."""
        return self.conj().T

    @property
    def real(self) -> Self:
        """The real parts, on the same pattern."""
        return self.with_data(self.data.real)

    @property
    def imag(self) -> Self:
        """The imaginary parts, on the same pattern."""
        return self.with_data(self.data.imag)

    def multiply(self, other: Any) -> "SparseArray":
        """The elementwise product; see `mlx_sparse.multiply`."""
        return elementwise.multiply(self, other)

    def dot(self, other: Any) -> Any:
        """The matrix product, as in SciPy. `vdot` is the inner product."""
        return self * other if isinstance(other, Number) else self @ other

    def __rmatmul__(self, other: Any) -> Any:
        return matmul.matmul(other, self)

    def __rsub__(self, other: Any) -> Any:
        return elementwise.subtract(other, self)

    def __neg__(self) -> Self:
        return self.with_data(-self.data)

    def __pos__(self) -> Self:
        return self

    def __getitem__(self, key: Any) -> Any:
        """Integers, slices, index arrays and masks, on both axes.

        Two integers, or two index arrays that pair up, give dense elements. Anything else gives a
        sparse array with two axes. A row is `A[i, :]`: MLX's tree functions need `A[0]`.
        """
        if type(key) is int and key == 0:
            return super().__getitem__(0)
        return index.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            "Sparse arrays are immutable. Add an array of the changes, or use A.with_data(values)."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Through NumPy, because MLX's own pickles narrow float64.
        arrays = map(to_numpy, (self.data, *self.pattern.decompose().arrays))
        return _unpickle, (self.format, self.shape, name_of(self.dtype), *arrays)

    def __copy__(self) -> "SparseArray":
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> "SparseArray":
        return self.copy()

    def __repr__(self) -> str:
        if not isinstance(self.data, mx.array):
            return super().__repr__()  # an optimizer's state
        batch = f", batch_shape={self.batch_shape}" if self.batch_shape else ""
        details = f"shape={self.shape}, nnz={self.nnz}, dtype={name_of(self.dtype)}{batch}"
        return f"{type(self).__name__}({details})"

    def __str__(self) -> str:
        """The summary, and the first entries if they can be read."""
        shown = 10
        if (
            not isinstance(self.data, mx.array)
            or self.batch_shape
            or self.pattern.traced
            or is_traced(self.data)
        ):
            return repr(self)
        row, col, data = (
            to_numpy(a[:shown]) for a in (self.pattern.row, self.pattern.col, self.data)
        )
        lines = [
            f"  ({i}, {j})  {value}" for i, j, value in zip(row, col, data.astype(str), strict=True)
        ]
        return "\n".join([repr(self), *lines, *(["  ..."] if self.nnz > shown else [])])


def _unpickle(
    format: str, shape: tuple[int, int], dtype: str, data: Any, *indices: Any
) -> SparseArray:
    """Stored pickles name this function and pass it these arguments."""
    pattern = getattr(Pattern, format)(*indices, shape)
    return from_pattern(pattern, as_floating(data, "unpickling", "data", dtype))


class COOArray(SparseArray):
    """Entry p holds `data[..., p]` at `(row[p], col[p])`. See `coo_array`."""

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
        return assemble(cls, Pattern.coo(row, col, shape), data, "coo_array")

    @property
    def row(self) -> mx.array:
        """The row of each stored entry."""
        return self.pattern.row

    @property
    def col(self) -> mx.array:
        """The column of each stored entry."""
        return self.pattern.col

    @property
    def coords(self) -> tuple[mx.array, mx.array]:
        """The pair of `row` and `col`."""
        return self.row, self.col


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
        return assemble(cls, pattern, data, f"{pattern.format}_array")

    @property
    def indices(self) -> mx.array:
        """The column of each stored entry in CSR, or its row in CSC."""
        return self.pattern.indices

    @property
    def indptr(self) -> mx.array:
        """Where each row of CSR, or each column of CSC, starts among the stored entries."""
        return self.pattern.indptr


class CSRArray(_CompressedArray):
    """Row i holds the entries from `indptr[i]` to `indptr[i + 1]`. See `csr_array`."""

    __slots__ = ()


class CSCArray(_CompressedArray):
    """Column j holds the entries from `indptr[j]` to `indptr[j + 1]`. See `csc_array`."""

    __slots__ = ()


CLASSES.update(coo=COOArray, csr=CSRArray, csc=CSCArray)
