"""The three array classes. Their methods are the functions of the operation modules."""

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, NoReturn, Self

import mlx.core as mx

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.tracing import is_traced

from ._base.dtypes import as_floating, to_numpy
from ._base.precision import name_of
from ._base.stored import CLASSES, SparseBase, assemble, from_pattern, shallow_copy
from ._ops import complex_math, convert, elementwise, filter, index, matmul, reduce, scipy


def _elementwise_method(function: Callable[[mx.array], mx.array]) -> Callable[[Any], "SparseArray"]:
    def method(self: "SparseArray") -> "SparseArray":
        return elementwise.map_elements(self, function)

    method.__doc__ = f"The {function.__name__} of each element, after summing duplicates."
    return method


class SparseArray(SparseBase):
    """The base class of COO, CSR and CSC arrays, which defines all their methods.

    An array is values on an immutable pattern. Duplicate entries are summed. Leading axes of `data`
    are a batch of matrices on that one pattern. Every method returns a new array.

    `+`, `-`, `*` and `@` are `add`, `subtract`, `multiply` and `matmul`. `/` divides the stored
    entries by a number or a dense array, `**` is `power`, and `A[rows, columns]` takes integers,
    slices, index arrays and masks. Two integers, or two index arrays that pair up, give dense
    elements. Anything else gives a sparse array with two axes. A row is `A[i, :]`.
    """

    __slots__ = ()

    todense = toarray = convert.todense
    tocoo = convert.tocoo
    tocsr = convert.tocsr
    tocsc = convert.tocsc
    asformat = convert.asformat
    astype = convert.astype
    copy = __copy__ = convert.copy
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

    __pos__ = shallow_copy
    __add__ = __radd__ = elementwise.add
    __sub__ = elementwise.subtract
    __mul__ = __rmul__ = elementwise.multiply
    __truediv__ = elementwise.divide
    power = __pow__ = elementwise.power
    maximum = elementwise.maximum
    minimum = elementwise.minimum
    conj = conjugate = elementwise.conj
    vdot = elementwise.vdot
    __abs__ = _elementwise_method(complex_math.magnitude)
    sqrt = _elementwise_method(mx.sqrt)
    sign = _elementwise_method(complex_math.sign)
    sin = _elementwise_method(mx.sin)
    tanh = _elementwise_method(mx.tanh)
    expm1 = _elementwise_method(complex_math.expm1)
    log1p = _elementwise_method(mx.log1p)

    __matmul__ = matmul.matmul
    __getitem__ = SparseBase.__getitem__  # calls `_index`, unless MLX is walking a tree
    _index = index.getitem  # type: ignore[assignment]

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

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("[indexing] a sparse array is immutable. Add an array, or use with_data.")

    def __reduce__(self) -> tuple[Any, ...]:
        # Through NumPy, because MLX's own pickles narrow float64.
        arrays = map(to_numpy, (self.data, *self.pattern.decompose().arrays))
        return _unpickle, (self.format, self.shape, name_of(self.dtype), *arrays)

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
        shown, pattern, data = 10, self.pattern, self.data
        if not isinstance(data, mx.array) or self.batch_shape or pattern.traced or is_traced(data):
            return repr(self)
        columns = (to_numpy(a[:shown]).astype(str) for a in (pattern.row, pattern.col, data))
        lines = [f"  ({i}, {j})  {value}" for i, j, value in zip(*columns, strict=True)]
        return "\n".join([repr(self), *lines, *(["  ..."] if self.nnz > shown else [])])


def _unpickle(format: str, shape: Any, dtype: str, data: Any, *indices: Any) -> SparseArray:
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
