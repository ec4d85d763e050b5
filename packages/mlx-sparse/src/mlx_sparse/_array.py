"""The three array classes. Their methods are the functions of the operation modules."""

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, NoReturn, Self

import mlx.core as mx

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.tracing import is_traced

from ._base.dtypes import as_floating, to_numpy
from ._base.masks import as_numbers, keeping_masks, mask_on
from ._base.precision import name_of
from ._base.stored import CLASSES, SparseBase, assemble, from_pattern, shallow_copy
from ._ops import (
    compare,
    convert,
    elementwise,
    extrema,
    filter,
    matmul,
    reduce,
    scipy,
    ufuncs,
    update,
)


def _elementwise_method(name: str) -> Callable[[Any], "SparseArray"]:
    def method(self: "SparseArray") -> "SparseArray":
        return ufuncs.apply(self, name)

    method.__doc__ = f"""Apply NumPy's `{name}` to each stored element, after summing duplicates.

    Returns:
        A sparse array on the same positions.

    Example:
        >>> A = ms.csr_array([[0.0, 0.25]])
        >>> np.allclose(np.{name}(A).todense(), np.{name}([[0.0, 0.25]]))
        True
    """
    return method


def _operator(function: Callable[..., "SparseArray"], symbol: str) -> Callable[[Any, Any], Any]:
    def method(self: "SparseArray", other: Any) -> "SparseArray":
        return function(self, other, symbol)

    return method


class SparseArray(SparseBase):
    """The base class of COO, CSR and CSC arrays, which defines all their methods.

    An array is values, `data`, on a `pattern` that never changes. Duplicate entries are summed.
    Leading axes of `data` are a batch of matrices on that one pattern, written ``...`` in the
    shapes below. No method changes its array. Build one with `csr_array` or another constructor.

    `+`, `-`, `*` and `@` are `add`, `subtract`, `multiply` and `matmul`. `/` divides the stored
    entries by a number or a dense array, and `**` is `power`. NumPy's ufuncs of one argument work
    if they map 0 to 0, and `isnan`, `isinf` and `signbit` give masks. Those behind the operators
    work too, as do `maximum` and `minimum`.

    `A[rows, columns]` takes integers, slices, index arrays and masks. Two integers, or two index
    arrays that pair up, give dense elements. Anything else gives a sparse array with two axes. A
    row is `A[i, :]`; `A[i]`, `len(A)` and iteration raise. A selection costs only the rows of CSR,
    or the columns of CSC, that it touches. COO and unsorted arrays are sorted once first.

    A comparison gives a mask: an array of booleans on the pattern of its operands. Masks combine
    with `&`, `|` and `^`, and select elements in `A[mask]`. They stay masks when sliced, stacked or
    converted, and when two are added or multiplied. In other arithmetic they count as 0 and 1. A
    comparison that is true of zeros raises, as its result would be dense.

    Example:
        >>> A = ms.csr_array([[2.0, 0.0], [-1.0, 3.0]])
        >>> (A @ mx.ones(2)).tolist()
        [2.0, 2.0]
        >>> A[A > 0].tolist()
        [2.0, 3.0]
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
    argmax = extrema.argmax
    argmin = extrema.argmin
    nanmax = extrema.nanmax
    nanmin = extrema.nanmin
    nansum = extrema.nansum
    nanmean = extrema.nanmean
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
    __matmul__ = matmul.matmul
    __truediv__ = elementwise.divide
    power = __pow__ = elementwise.power
    maximum = elementwise.maximum
    minimum = elementwise.minimum
    conj = conjugate = elementwise.conj
    vdot = elementwise.vdot

    __abs__ = _elementwise_method("absolute")
    __round__ = ufuncs.round_to
    sqrt = _elementwise_method("sqrt")
    sign = _elementwise_method("sign")
    expm1 = _elementwise_method("expm1")
    log1p = _elementwise_method("log1p")
    sin = _elementwise_method("sin")
    tan = _elementwise_method("tan")
    arcsin = _elementwise_method("arcsin")
    arctan = _elementwise_method("arctan")
    sinh = _elementwise_method("sinh")
    tanh = _elementwise_method("tanh")
    arcsinh = _elementwise_method("arcsinh")
    arctanh = _elementwise_method("arctanh")
    floor = _elementwise_method("floor")
    ceil = _elementwise_method("ceil")
    rint = _elementwise_method("rint")
    trunc = _elementwise_method("trunc")
    deg2rad = _elementwise_method("deg2rad")
    rad2deg = _elementwise_method("rad2deg")
    __array_ufunc__ = ufuncs.array_ufunc  # type: ignore[assignment]

    __lt__ = _operator(compare.compare, "<")
    __le__ = _operator(compare.compare, "<=")
    __gt__ = _operator(compare.compare, ">")
    __ge__ = _operator(compare.compare, ">=")
    __eq__ = compare.equal  # type: ignore[assignment]
    __ne__ = _operator(compare.compare, "!=")
    __and__ = __rand__ = _operator(compare.combine, "&")
    __or__ = __ror__ = _operator(compare.combine, "|")
    __xor__ = __rxor__ = _operator(compare.combine, "^")
    __invert__ = compare.invert

    __getitem__ = SparseBase.__getitem__  # calls `_index`, unless MLX is walking a tree
    _index = keeping_masks(compare.getitem)  # type: ignore[assignment]

    @property
    def at(self) -> update.Indexer:
        """Update elements: `A.at[key].set(values)` and `A.at[key].add(values)` give a new array.

        The key is anything that `A[key]` takes. The values broadcast to the selection and take the
        type of A. A block of rows and columns also takes a sparse array of its shape. If a position
        is selected twice, `set` keeps the last value and `add` adds both.

        Selected positions become stored entries, unless the values are zeros from Python or NumPy:
        then the pattern gains nothing, and `set` leaves stored zeros. Repeating a few values over
        a block far larger than A raises. The result has A's format, and derivatives in A and in
        the values.

        Example:
            >>> A, fixed = ms.csr_array([[2.0, -1.0], [-1.0, 2.0]]), [0]
            >>> A.at[fixed, :].set(0).at[fixed, fixed].set(1).todense().tolist()
            [[1.0, 0.0], [-1.0, 2.0]]
        """
        return update.Indexer(self)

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
        """Multiply elementwise, as `*` and `mlx_sparse.multiply` do.

        Args:
            other: A number, or a dense or sparse array that broadcasts with ``(m, n)``.

        Returns:
            A sparse array in the same format.
        """
        return elementwise.multiply(self, other)

    def dot(self, other: Any) -> Any:
        """Compute the matrix product, as SciPy's `dot` does. `vdot` is the inner product.

        Args:
            other: Dense of shape ``(n,)`` or ``(..., n, k)``, sparse of shape ``(n, k)``, or a
                number.

        Returns:
            `A @ other`, or `A * other` for a number.
        """
        return self * other if isinstance(other, Number) else self @ other

    def __rmatmul__(self, other: Any) -> Any:
        return matmul.matmul(other, self)

    def __rsub__(self, other: Any) -> Any:
        return elementwise.subtract(other, self)

    def __neg__(self) -> Self:
        return self.with_data(-as_numbers(self).data)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError(
            "[indexing] a sparse array is immutable. For `A[i, j] = v`, write "
            "A = A.at[i, j].set(v), and for `A[i, j] += v`, A = A.at[i, j].add(v)."
        )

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
    if dtype == "bool":
        return mask_on(pattern, mx.array(data))
    return from_pattern(pattern, as_floating(data, "unpickling", "data", dtype))


class COOArray(SparseArray):
    """A sparse array in coordinate format, which lists the row and column of each entry.

    `coo_array` builds one from more kinds of input. The methods are those of `SparseArray`.

    Args:
        data: The values, of shape ``(..., nnz)``.
        row: The row of each entry, of shape ``(nnz,)``.
        col: The column of each entry, of shape ``(nnz,)``.
        shape: ``(m, n)``. It must be given.
        has_canonical_format: Ignored, as it is read from the indices.

    Example:
        >>> ms.COOArray([3.0, 4.0], [0, 1], [1, 0], (2, 2)).todense().tolist()
        [[0.0, 3.0], [4.0, 0.0]]
    """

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
    """A sparse array in compressed sparse row format.

    `csr_array` builds one from more kinds of input. The methods are those of `SparseArray`.

    Args:
        data: The values, of shape ``(..., nnz)``.
        indices: The column of each entry, of shape ``(nnz,)``.
        indptr: Of shape ``(m + 1,)``. Row i holds the entries `indptr[i]:indptr[i + 1]`.
        shape: ``(m, n)``. It must be given.
        sorted_indices, has_canonical_format: Ignored, as they are read from the indices.

    Example:
        >>> ms.CSRArray([3.0, 4.0], [0, 1], [0, 2, 2], (2, 2)).todense().tolist()
        [[3.0, 4.0], [0.0, 0.0]]
    """

    __slots__ = ()


class CSCArray(_CompressedArray):
    """A sparse array in compressed sparse column format.

    `csc_array` builds one from more kinds of input. The methods are those of `SparseArray`.

    Args:
        data: The values, of shape ``(..., nnz)``.
        indices: The row of each entry, of shape ``(nnz,)``.
        indptr: Of shape ``(n + 1,)``. Column j holds the entries `indptr[j]:indptr[j + 1]`.
        shape: ``(m, n)``. It must be given.
        sorted_indices, has_canonical_format: Ignored, as they are read from the indices.

    Example:
        >>> ms.CSCArray([3.0, 4.0], [0, 1], [0, 2, 2], (2, 2)).todense().tolist()
        [[3.0, 0.0], [4.0, 0.0]]
    """

    __slots__ = ()


CLASSES.update(coo=COOArray, csr=CSRArray, csc=CSCArray)
