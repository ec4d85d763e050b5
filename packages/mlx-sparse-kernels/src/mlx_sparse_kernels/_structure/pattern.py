"""The positions of a sparse matrix's stored entries."""

import weakref
from collections.abc import Sequence
from typing import Any, Literal

import mlx.core as mx
import numpy as np

from .. import _ext
from .._arguments import (
    StreamOrDevice,
    as_indices,
    as_shape,
    require_choice,
    require_type,
    require_vector,
)
from .._tracing import FrozenArray, all_of, array_id
from .base import Parts, Structure
from .cache import Cache
from .index_checks import Checked, check_indptr, check_range, import_indices

Format = Literal["coo", "csr", "csc"]

_TRANSPOSED: dict[Format, Format] = {"coo": "coo", "csr": "csc", "csc": "csr"}

# How entries are ordered by row and then column, as `ordering_of` gives it.
UNSORTED, SORTED, CANONICAL = range(3)

# Finds a live pattern by its index arrays. Each pattern keeps those alive, so no id is stale.
_live: "weakref.WeakValueDictionary[tuple[Any, ...], Pattern]" = weakref.WeakValueDictionary()


def _key(compressed: bool, outer: mx.array, inner: mx.array, shape: Sequence[int]) -> Any:
    return compressed, array_id(outer), array_id(inner), *shape


class Pattern(Structure):
    """Where the entries of an (m, n) matrix are stored, in the order of their values.

    Build one with `coo`, `csr` or `csc`. Indices may be unsorted, and duplicates are summed.
    They are checked once, and building from the same MLX arrays again returns the same pattern
    for as long as it is alive. Traced indices cannot be checked in time to raise: if they are bad,
    results are NaN.

    Example:
        >>> pattern = kernels.Pattern.csr([0, 2, 1], [0, 2, 3], (2, 3))
        >>> pattern.row.tolist(), pattern.T.format
        ([0, 0, 1], 'csc')
    """

    # A pattern is stored by row. CSC, like any transpose, is a view with `_base` set.
    _base: "Pattern | None"
    _sparsity: _ext.PatternView
    _format: Format
    _shape: tuple[int, int]
    _index_dtype: mx.Dtype
    _outer: mx.array  # row offsets, or the row of each entry
    _inner: mx.array
    _public: tuple[FrozenArray, FrozenArray] | None
    _sources: tuple[mx.array, ...]
    _view: "weakref.ref[Pattern] | None"
    _view_cache: Cache
    _entry_order: int | None  # of the entries as stored, if known
    _max_degree: int | None = None  # a bound on the entries of any row or column, if known

    def __init__(self) -> None:
        raise TypeError("Build a Pattern with Pattern.coo, Pattern.csr or Pattern.csc.")

    @staticmethod
    def coo(
        row: Any, col: Any, shape: Sequence[int], *, stream: StreamOrDevice = None
    ) -> "Pattern":
        """Build a pattern whose entry p is at (row[p], col[p]).

        Args:
            row: (nnz,) integers.
            col: (nnz,) integers.
            shape: (m, n).
            stream: The stream or device to run on.

        Returns:
            A COO pattern.
        """
        rows, columns = as_shape(shape, "coo")
        if (imported := _from_numpy("coo", row, col, (rows, columns), "coo")) is not None:
            return imported
        row, col = as_indices(row, "coo", "row"), as_indices(col, "coo", "col")
        if (known := _live.get(_key(False, row, col, (rows, columns)))) is not None:
            return known
        if (known := _live.get(_key(False, col, row, (columns, rows)))) is not None:
            return known.T
        require_vector(row, "coo", "row")
        require_vector(col, "coo", "col", row.size)
        outer = check_range(row, 0, rows - 1, "coo", "row", stream)
        inner = check_range(col, 0, columns - 1, "coo", "col", stream)
        return _from_checked("coo", (row, col), outer, inner, (rows, columns))

    @staticmethod
    def csr(
        indices: Any, indptr: Any, shape: Sequence[int], *, stream: StreamOrDevice = None
    ) -> "Pattern":
        """Build a pattern whose row i holds the columns indices[indptr[i]:indptr[i + 1]].

        Args:
            indices: (nnz,) integers.
            indptr: (m + 1,) integers that rise from 0 to nnz.
            shape: (m, n).
            stream: The stream or device to run on.

        Returns:
            A CSR pattern.
        """
        return _compressed("csr", indices, indptr, as_shape(shape, "csr"), stream)

    @staticmethod
    def csc(
        indices: Any, indptr: Any, shape: Sequence[int], *, stream: StreamOrDevice = None
    ) -> "Pattern":
        """Build a pattern whose column j holds the rows indices[indptr[j]:indptr[j + 1]].

        Args:
            indices: (nnz,) integers.
            indptr: (n + 1,) integers that rise from 0 to nnz.
            shape: (m, n).
            stream: The stream or device to run on.

        Returns:
            A CSC pattern.
        """
        rows, columns = as_shape(shape, "csc")
        return _compressed("csc", indices, indptr, (columns, rows), stream).T

    @property
    def format(self) -> Format:
        """One of "coo", "csr" and "csc"."""
        return self._format

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return self._shape

    @property
    def nnz(self) -> int:
        """The number of stored entries."""
        return self._inner.size

    @property
    def index_dtype(self) -> mx.Dtype:
        """int64 if it was built from any 64-bit array, and otherwise int32."""
        return self._index_dtype

    @property
    def T(self) -> "Pattern":
        """The transpose, at no cost, with its entries in the same order. CSR becomes CSC."""
        if self._base is not None:
            return self._base
        view = self._view() if self._view else None
        if view is None:
            # Held weakly, so that no cycle delays freeing. Its cache is kept here instead.
            view = object.__new__(Pattern)
            view.__dict__.update(self.__dict__)
            view._base, view._cache = self, self._view_cache
            view._sparsity = self._sparsity.transpose()
            view._format, view._shape = _TRANSPOSED[self._format], (self._shape[1], self._shape[0])
            self._view = weakref.ref(view)
        return view

    @property
    def indptr(self) -> mx.array:
        """The offsets of the rows of CSR or the columns of CSC."""
        return self._compressed_arrays("indptr")[0]

    @property
    def indices(self) -> mx.array:
        """The columns of CSR or the rows of CSC."""
        return self._compressed_arrays("indices")[1]

    @property
    def row(self) -> mx.array:
        """The row of each entry, in any format."""
        if self._base is not None:
            return self._base.col
        if self._format == "coo":
            return self._arrays()[0]
        expand = self._sparsity.expand_rows
        return self.derived("row", lambda: FrozenArray(expand().astype(self._index_dtype))).array

    @property
    def col(self) -> mx.array:
        """The column of each entry, in any format."""
        return self._arrays()[1] if self._base is None else self._base.row

    @property
    def sorted_indices(self) -> bool:
        """Whether entries are sorted by row, then column (the reverse in CSC). False if traced."""
        return self._ordering() >= SORTED

    @property
    def canonical(self) -> bool:
        """Whether entries are sorted and have no duplicates. False if traced."""
        return self._ordering() == CANONICAL

    def compress(
        self, format: Literal["csr", "csc"] = "csr", *, stream: StreamOrDevice = None
    ) -> tuple["Pattern", mx.array]:
        """Sort the entries into a compressed format.

        Duplicates are kept, in order. A pattern that is already sorted in that format is returned
        itself.

        Args:
            format: "csr" or "csc".
            stream: The stream or device to run on.

        Returns:
            The pattern, and the (nnz,) order for which `values[..., order]` are the values on it.
        """
        if format == "csc":
            pattern, order = self.T.compress("csr", stream=stream)
            return pattern.T, order
        require_choice(format, ("csr", "csc"), "compress", "format")

        def build() -> tuple[Pattern, mx.array]:
            if not self.traced:
                result, order = self._sort_by_row()
                return result, mx.arange(self.nnz, stream=mx.cpu) if order is None else order
            indptr, indices, order = self._sparsity.sorted_by_row(stream)
            return unchecked_pattern("csr", indptr, indices, self._shape, like=self), order

        pattern, order = self.derived("compress", build)
        return pattern, _ext.alias(order)

    def __repr__(self) -> str:
        return f"Pattern({self._format}, shape={self._shape}, nnz={self.nnz})"

    def __reduce__(self) -> tuple[Any, ...]:
        build, arrays, constants = self.decompose()
        return build, (*arrays, *constants)

    def decompose(self) -> Parts:
        arrays = (self.row, self.col) if self._format == "coo" else (self.indices, self.indptr)
        return Parts(getattr(Pattern, self._format), arrays, (self._shape,))

    def _stored(self) -> "Pattern":
        """This pattern or its transpose, whichever is not a view."""
        return self if self._base is None else self._base

    def _own_arrays(self) -> tuple[mx.array, mx.array]:
        """The private arrays for its rows and for its columns."""
        return (self._outer, self._inner) if self._base is None else (self._inner, self._outer)

    def _listed_view(self) -> _ext.PatternView:
        """For COO, a view that is not transposed."""
        return _ext.PatternView(*self._own_arrays(), False, *self._shape)

    def _ordering(self) -> int:
        if self.traced:
            return 0
        if self._base is not None and self._format == "coo":
            return self.derived("ordering", lambda: _ext.entry_order(self._listed_view()))
        stored = self._stored()
        if stored._entry_order is None:
            stored._entry_order = _ext.entry_order(stored._sparsity)
        return stored._entry_order

    def _sort_by_row(self) -> tuple["Pattern", mx.array | None]:
        """Sorted CSR, and where each entry came from unless none moved. For a readable pattern."""
        if self._format == "csr" and self.sorted_indices:
            return self, None
        if self._format == "coo" and self.sorted_indices:
            indptr, indices = _ext.compress_sorted_rows(self._listed_view()), self._own_arrays()[1]
            known: int | None = self._ordering()
            order = None
        else:
            indptr, indices, order = _ext.compress_entries(self._sparsity)
            known = CANONICAL if self._stored()._entry_order == CANONICAL else None
        shape = self._shape
        return unchecked_pattern("csr", indptr, indices, shape, like=self, entry_order=known), order

    def _compressed_arrays(self, name: str) -> tuple[mx.array, mx.array]:
        if self._format == "coo":
            raise AttributeError(f"COO has row and col, but no {name}.")
        return self._stored()._arrays()

    def _arrays(self) -> tuple[mx.array, mx.array]:
        self.require_usable()
        if self._public is None:
            # Copies, since a NumPy view could write to them and the kernels do not check theirs.
            most = max(self.nnz, *self._shape)
            copies = (_ext.check_indices(a, 0, most, None)[0] for a in (self._outer, self._inner))
            self._publish(*(copy.astype(self._index_dtype) for copy in copies))
        assert self._public is not None
        return self._public[0].array, self._public[1].array

    def _publish(self, outer: mx.array, inner: mx.array) -> None:
        if not self.traced:
            mx.eval(outer, inner)
        self._public = FrozenArray(outer), FrozenArray(inner)
        _live[_key(self._format != "coo", outer, inner, self._shape)] = self


def unchecked_pattern(
    format: Literal["coo", "csr"],
    outer: mx.array,
    inner: mx.array,
    shape: tuple[int, int],
    *,
    like: Pattern | None = None,
    parents: Sequence[Structure] = (),
    valid: mx.array | None = None,
    entry_order: int | None = None,
) -> Pattern:
    """Build a pattern without validation, on private arrays that are known to be valid."""
    pattern = object.__new__(Pattern)
    parents = parents if like is None else [like, *parents]
    Structure.__init__(pattern, [outer, inner], parents=parents, valid=valid)
    pattern._sparsity = _ext.PatternView(outer, inner, format == "csr", *shape)
    pattern._format, pattern._shape = format, shape
    pattern._index_dtype = mx.int32 if like is None else like._index_dtype
    pattern._outer, pattern._inner = outer, inner
    pattern._entry_order = entry_order
    pattern._base = pattern._view = pattern._public = None
    pattern._view_cache = Cache()
    return pattern


def same_entries(first: Pattern, second: Pattern) -> bool:
    """Tell whether two patterns store the same entries in the same way.

    Args:
        first: Of any format.
        second: Likewise.

    Returns:
        Whether formats, shapes, index types and indices are all equal. False if either is traced.

    Example:
        >>> pattern = kernels.Pattern.coo([0], [1], (2, 2))
        >>> kernels.builders.same_entries(pattern, kernels.Pattern.coo([1], [0], (2, 2)).T)
        True
    """

    def kind(p: Pattern) -> tuple[Any, ...]:
        require_type(p, Pattern, "same_entries", "each pattern")
        return p.format, p.shape, p.nnz, p.index_dtype

    if kind(first) != kind(second) or first.traced or second.traced:
        return False
    pairs = zip(first._own_arrays(), second._own_arrays(), strict=True)
    return all(a is b or _ext.same_indices(a, b) for a, b in pairs)


def first_equal(result: Pattern, operands: Sequence[Pattern]) -> Pattern:
    """The operand that has exactly the result's entries, with its plans, or else the result."""
    return next((operand for operand in operands if same_entries(operand, result)), result)


def _from_numpy(
    format: Literal["coo", "csr"], outer: Any, inner: Any, shape: tuple[int, int], operation: str
) -> Pattern | None:
    """A pattern with one copy of valid NumPy indices. None leaves the rest to the general path."""
    if not (isinstance(outer, np.ndarray) and isinstance(inner, np.ndarray)):
        return None
    compressed = format == "csr"
    if outer.size != (shape[0] + 1 if compressed else inner.size):
        return None
    if (columns := import_indices(inner, shape[1] - 1, operation)) is None:
        return None
    high = inner.size if compressed else shape[0] - 1
    if (rows := import_indices(outer, high, operation, offsets=compressed)) is None:
        return None
    pattern = unchecked_pattern(format, rows, columns, shape)
    if 8 in (outer.itemsize, inner.itemsize):
        pattern._index_dtype = mx.int64
    return pattern


def _from_checked(
    format: Literal["coo", "csr"],
    sources: tuple[mx.array, mx.array],
    outer: Checked,
    inner: Checked,
    shape: tuple[int, int],
) -> Pattern:
    valid = all_of(outer.valid, inner.valid)
    pattern = unchecked_pattern(format, outer.array, inner.array, shape, valid=valid)
    if any(source.dtype.size == 8 for source in sources):
        pattern._index_dtype = mx.int64
    pattern._sources = tuple(_ext.alias(source) for source in sources)
    _live[_key(format != "coo", *sources, shape)] = pattern
    # Traced sources may be out of range, so `indices` must return the checked copies.
    if not pattern.traced and all(source.dtype == pattern._index_dtype for source in sources):
        pattern._publish(*sources)
    return pattern


def _compressed(
    operation: str, indices: Any, indptr: Any, shape: tuple[int, int], stream: StreamOrDevice
) -> Pattern:
    if (imported := _from_numpy("csr", indptr, indices, shape, operation)) is not None:
        return imported
    indices = as_indices(indices, operation, "indices")
    indptr = as_indices(indptr, operation, "indptr")
    if (known := _live.get(_key(True, indptr, indices, shape))) is not None:
        return known
    require_vector(indices, operation, "indices")
    require_vector(indptr, operation, "indptr", shape[0] + 1)
    outer = check_indptr(indptr, indices.size, operation, stream)
    inner = check_range(indices, 0, shape[1] - 1, operation, "indices", stream)
    return _from_checked("csr", (indptr, indices), outer, inner, shape)
