"""A[rows, columns], as a plan that gathers the chosen values."""

import math
from typing import Any, TypeAlias

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern

from .._base.dtypes import require_count_fits
from .._base.plans import (
    HostArray,
    apply_plan,
    concat_ranges,
    coo_pattern,
    gather_plan,
    host_coords,
    matches,
)
from .._base.stored import SparseArray, from_pattern, issparse, result_of
from .filter import read_mask

_AxisIndex: TypeAlias = "range | HostArray"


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
    outside = (chosen >= size) | (chosen < -size if chosen.dtype.kind == "i" else False)
    if outside.any():
        raise IndexError(
            f"[indexing] {chosen[outside][0]} is out of bounds for axis {axis} of size {size}."
        )
    return np.where(chosen < 0, chosen.astype(np.int64) + size, chosen.astype(np.int64))


def _locate(indices: HostArray, index: _AxisIndex) -> tuple[HostArray, HostArray]:
    """Each pair (i, place) with indices[i] == index[place]."""
    if isinstance(index, range):
        # A step beyond the axis selects one element, and might not fit in int64.
        places, remainders = np.divmod(indices - index.start, index.step if len(index) > 1 else 1)
        found = np.flatnonzero((remainders == 0) & (places >= 0) & (places < len(index)))
        return found, places[found]
    return matches(indices, index, "indexing")


def _submatrix(a: SparseArray, rows: _AxisIndex, columns: _AxisIndex) -> SparseArray:
    """Every chosen row crossed with every chosen column."""
    cells, entries = _sorted_entries(a.pattern)
    width = max(a.shape[1], 1)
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
    pattern = coo_pattern(row[kept], col, (len(rows), len(columns)), a.index_dtype)
    values = apply_plan(gather_plan(entries[found[kept]], a.nnz), a.data)
    whole = pattern.shape == a.shape
    result = result_of(pattern, values, a) if whole else from_pattern(pattern, values)
    return result.asformat(a.format)


def _elements(a: SparseArray, row: HostArray, col: HostArray) -> mx.array:
    """The dense array of the elements (row[i], col[i])."""
    try:
        shape = np.broadcast_shapes(row.shape, col.shape)
    except ValueError:
        raise IndexError(f"[indexing] {row.shape} and {col.shape} do not broadcast.") from None
    require_count_fits(math.prod(shape), "indexing", "dense elements")
    cells, entries = _sorted_entries(a.pattern)
    wanted = np.ravel(row * a.shape[1] + col)
    starts, stops = (np.searchsorted(cells, wanted, side) for side in ("left", "right"))
    indptr = np.concatenate([[0], np.cumsum(stops - starts)])
    plan = Pattern.csr(entries[concat_ranges(starts, stops - starts)], indptr, (len(wanted), a.nnz))
    found = apply_plan(plan, a.data)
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
    # Looking up the axis with the smaller selected fraction touches fewer entries.
    if len(columns) * a.shape[0] < len(rows) * a.shape[1]:
        return _submatrix(a.T, columns, rows).T
    return _submatrix(a, rows, columns)
