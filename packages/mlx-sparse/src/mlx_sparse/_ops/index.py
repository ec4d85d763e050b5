"""A[rows, columns], as a plan that gathers the chosen values."""

import math
from typing import Any, TypeAlias

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern, builders

from .._base.dtypes import require_count_fits
from .._base.plans import (
    HostArray,
    apply_plan,
    concat_ranges,
    coo_pattern,
    gather_plan,
    host_coords,
    is_hypersparse,
    matches,
)
from .._base.stored import SparseArray, from_pattern, issparse, result_of
from .convert import has_duplicates, sorted_as
from .filter import read_mask

_AxisIndex: TypeAlias = "range | HostArray"

# Sorting along the other axis costs about as much as this many scans of all the entries.
_SCANS_PER_SORT = 4


def _lacks_offsets(pattern: Pattern) -> bool:
    """Whether it is COO with too many rows to compress, so that flat positions are searched."""
    return pattern.format == "coo" and is_hypersparse(pattern.shape[0], pattern.nnz)


def _sorted_entries(pattern: Pattern) -> tuple[HostArray, HostArray]:
    """The sorted flat positions and the entry at each, so that a lookup costs what it finds."""

    def build() -> tuple[HostArray, HostArray]:
        row, col = host_coords(pattern, "indexing")
        cells = row * pattern.shape[1] + col
        entries = np.argsort(cells, kind="stable")
        return cells[entries], entries.astype(np.int32)

    return pattern.derived("sorted entries", build)


def _as_axis_index(index: Any, size: int, axis: int) -> _AxisIndex:
    if isinstance(index, slice):
        return range(*index.indices(size))
    if index is None or issparse(index):
        raise IndexError(f"[indexing] a sparse array cannot be indexed by {index!r}.")
    chosen = read_mask(index, "indexing") if isinstance(index, mx.array) else np.asarray(index)
    if chosen.dtype == bool:
        if chosen.shape != (size,):
            raise IndexError(f"[indexing] a mask must have shape ({size},) but has {chosen.shape}.")
        return np.flatnonzero(chosen)
    if chosen.size and chosen.dtype.kind not in "iu":
        raise IndexError(f"[indexing] an index must be an integer, slice or mask but is {index!r}.")
    least, most = (int(chosen.min()), int(chosen.max())) if chosen.size else (0, -1)
    if least < -size or most >= size:
        outside = most if most >= size else least
        raise IndexError(f"[indexing] {outside} is out of bounds for axis {axis} of size {size}.")
    wide: HostArray = chosen.astype(np.int64, copy=False)
    return np.where(wide < 0, wide + size, wide) if least < 0 else wide


def _locate(indices: HostArray, index: _AxisIndex) -> tuple[HostArray, HostArray]:
    """Each pair (i, place) with indices[i] == index[place]."""
    if isinstance(index, range):
        # A step beyond the axis selects one element, and might not fit in int64.
        places, remainders = np.divmod(indices - index.start, index.step if len(index) > 1 else 1)
        found = np.flatnonzero((remainders == 0) & (places >= 0) & (places < len(index)))
        return found, places[found]
    return matches(indices, index, "indexing")


def _select_by_search(
    source: Pattern, rows: _AxisIndex, columns: _AxisIndex
) -> tuple[Pattern, Pattern]:
    """As `_select_listed`, but slower and with no memory for empty rows."""
    cells, entries = _sorted_entries(source)
    width = max(source.shape[1], 1)
    if isinstance(rows, range):
        bounds = [min(rows[0], rows[-1]), max(rows[0], rows[-1]) + 1] if rows else [0, 0]
        first, last = np.searchsorted(cells, np.array(bounds) * width)
        found, row = _locate(cells[first:last] // width, rows)
        found += first
    else:
        starts, stops = (np.searchsorted(cells, (rows + step) * width) for step in (0, 1))
        require_count_fits(int((stops - starts).sum()), "indexing")
        found = concat_ranges(starts, stops - starts)
        row = np.repeat(np.arange(len(rows)), stops - starts)
    kept, col = _locate(cells[found] % width, columns)
    pattern = coo_pattern(row[kept], col, (len(rows), len(columns)), source.index_dtype)
    return pattern, gather_plan(entries[found[kept]], source.nnz)


def _select_listed(
    source: Pattern, rows: _AxisIndex, columns: _AxisIndex
) -> tuple[Pattern, "builders.Plan | Pattern"]:
    """Select from COO. Entries are sorted as in the source, but rows from a list follow it."""
    if _lacks_offsets(source) or any(isinstance(i, range) and i.step < 0 for i in (rows, columns)):
        return _select_by_search(source, rows, columns)
    if isinstance(columns, range) or (columns[1:] > columns[:-1]).all():
        pattern, plan = builders.select(source, rows, columns)
        return builders.as_coo(pattern), plan
    places = np.argsort(columns, kind="stable")
    rising = columns[places]
    if (rising[1:] == rising[:-1]).any() and has_duplicates(source, "csr"):
        return _select_by_search(source, rows, columns)
    pattern, plan = builders.select(source, rows, rising)
    row, col = np.asarray(pattern.row), places.astype(np.int32).take(np.asarray(pattern.col))
    return coo_pattern(row, col, pattern.shape, source.index_dtype), plan


def _looks_up_columns(pattern: Pattern, rows: int, columns: int) -> bool:
    """Whether a selection of this many rows and columns should read the pattern by column."""
    if pattern.format == "csc":
        return not _looks_up_columns(pattern.T, columns, rows)
    (m, n), nnz = pattern.shape, pattern.nnz
    if 16 * columns * m >= rows * n or is_hypersparse(n, nnz):
        return False
    # A few columns cost a scan of the rows each time, until sorting by column has become cheaper.
    scans = pattern.derived("column scans", lambda: [0.0])
    scans[0] += rows / m
    return scans[0] > _SCANS_PER_SORT


def _submatrix(a: SparseArray, rows: _AxisIndex, columns: _AxisIndex) -> SparseArray:
    """Every chosen row crossed with every chosen column."""
    source = a.pattern
    source.require_readable("indexing")
    plan: builders.Plan | Pattern
    if source.format != "coo":
        by_column = _looks_up_columns(source, len(rows), len(columns))
        pattern, plan = builders.select(source, rows, columns, "csc" if by_column else "csr")
    elif len(columns) * a.shape[0] < len(rows) * a.shape[1]:
        pattern, plan = _select_listed(source.T, columns, rows)
        pattern = pattern.T
    else:
        pattern, plan = _select_listed(source, rows, columns)
    values = apply_plan(plan, a.data)
    whole = pattern.shape == a.shape
    result = result_of(pattern, values, a) if whole else from_pattern(pattern, values)
    return result if source.format == "coo" else sorted_as(result, source.format)


def element_plan(pattern: Pattern, row: HostArray, col: HostArray) -> Pattern:
    """A CSR plan of shape (len(row), nnz), whose row i lists the entries at (row[i], col[i])."""
    pattern.require_readable("indexing")
    if not _lacks_offsets(pattern):
        return builders.find_entries(pattern, row, col)
    cells, entries = _sorted_entries(pattern)
    wanted = row.astype(np.int64) * pattern.shape[1] + col
    starts, stops = (np.searchsorted(cells, wanted, side) for side in ("left", "right"))
    indptr = np.concatenate([[0], np.cumsum(stops - starts)])
    found = entries[concat_ranges(starts, stops - starts)]
    return Pattern.csr(found, indptr, (len(wanted), pattern.nnz))


def _elements(a: SparseArray, row: HostArray, col: HostArray) -> mx.array:
    """The dense array of the elements (row[i], col[i])."""
    try:
        shape = np.broadcast_shapes(row.shape, col.shape)
    except ValueError:
        raise IndexError(f"[indexing] {row.shape} and {col.shape} do not broadcast.") from None
    require_count_fits(math.prod(shape), "indexing", "dense elements")
    row, col = (np.broadcast_to(index, shape).ravel() for index in (row, col))
    found = apply_plan(element_plan(a.pattern, row, col), a.data)
    return mx.unflatten(found, -1, shape) if shape else found.squeeze(-1)


def _split_key(key: Any) -> tuple[Any, Any]:
    parts = list(key) if type(key) is tuple else [key]
    dots = [i for i, part in enumerate(parts) if part is Ellipsis]
    if len(dots) > 1 or len(parts) - len(dots) > 2:
        raise IndexError(f"[indexing] a sparse array has two axes but got {len(parts)} indices.")
    at = dots[0] if dots else len(parts)
    parts[at : at + 1] = [slice(None)] * (2 - len(parts) + len(dots))
    return parts[0], parts[1]


def getitem(a: SparseArray, key: Any) -> Any:
    if getattr(key, "shape", None) == a.shape and not issparse(key):
        mask = read_mask(key, "indexing") if isinstance(key, mx.array) else key
        if mask.dtype == bool:
            return _elements(a, *np.nonzero(mask))
    if type(key) is not tuple and hasattr(key, "__index__") and np.ndim(key) == 0:
        raise IndexError(f"[indexing] needs an index for each axis. For a row, write A[{key}, :].")
    rows, columns = (
        _as_axis_index(i, a.shape[axis], axis) for axis, i in enumerate(_split_key(key))
    )
    if not isinstance(rows, range) and not isinstance(columns, range):
        crossed = rows.shape[1:] == (1,) and columns.ndim > 0 and columns.size == columns.shape[-1]
        if not crossed and (rows.ndim == columns.ndim == 0 or min(rows.ndim, columns.ndim) > 0):
            return _elements(a, rows, columns)
        rows, columns = (rows.ravel(), columns.ravel()) if crossed else (rows, columns)
    if any(np.ndim(index) > 1 for index in (rows, columns) if not isinstance(index, range)):
        raise IndexError("[indexing] that index would give more than two axes.")
    rows, columns = (c if isinstance(c, range) else c.ravel() for c in (rows, columns))
    return _submatrix(a, rows, columns)
