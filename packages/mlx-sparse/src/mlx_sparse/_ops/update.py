"""`A.at[rows, columns].set(values)` and `.add(values)`, as plans over the stored values."""

import math
from typing import Any, NamedTuple, TypeAlias

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.tracing import all_of, is_traced

from .._base.dtypes import as_floating, as_operand, require_count_fits, to_numpy
from .._base.masks import as_numbers, is_mask, mask_on
from .._base.plans import (
    HostArray,
    apply_plan,
    broadcast_rows,
    broadcast_values,
    coo_pattern,
    gather_plan,
    host_coords,
    is_hypersparse,
)
from .._base.stored import SparseArray, from_pattern, issparse, result_of, shallow_copy
from . import elementwise, filter, index
from .compare import require_mask_of, stream_for
from .convert import canonical
from .scipy import sparse_or_none

# The chosen rows or columns. A traced mask stays an MLX array.
_Axis: TypeAlias = "range | HostArray | mx.array"


class _Pairs(NamedTuple):
    """The positions (row[i], col[i]). Both arrays have the shape of the selection."""

    row: HostArray
    col: HostArray


class _Block(NamedTuple):
    """Every chosen row crossed with every chosen column."""

    rows: _Axis
    columns: _Axis
    is_column: bool = False  # chosen by one integer, so that a vector of values runs down it


def _as_axis(chosen: Any, size: int, axis: int) -> Any:
    if isinstance(chosen, mx.array) and chosen.dtype == mx.bool_ and is_traced(chosen):
        if chosen.shape != (size,):
            raise IndexError(f"[at] a mask must have shape ({size},) but has {chosen.shape}.")
        return chosen
    return index._as_axis_index(chosen, size, axis)


def _take(chosen: "range | HostArray", places: HostArray) -> HostArray:
    if not isinstance(chosen, range):
        return chosen.take(places)
    # A step beyond the axis selects one element, and might not fit in int64.
    taken: HostArray = chosen.start + places * (chosen.step if len(chosen) > 1 else 1)
    return taken


def _read(chosen: _Axis) -> HostArray:
    if isinstance(chosen, range):
        return _take(chosen, np.arange(len(chosen)))
    return (
        np.flatnonzero(filter.read_mask(chosen, "at")) if isinstance(chosen, mx.array) else chosen
    )


def _select(a: SparseArray, key: Any) -> "_Pairs | _Block | SparseArray":
    if issparse(key):
        require_mask_of(a, key, "at")
        return key
    if isinstance(key, mx.array | np.ndarray) and key.ndim == 2:
        mask = filter.read_mask(key, "at") if isinstance(key, mx.array) else key
        if mask.dtype == bool:
            if mask.shape != a.shape:
                raise IndexError(f"[at] a mask must have shape {a.shape} but has {mask.shape}.")
            return _Pairs(*np.nonzero(mask))
    rows, columns = (
        _as_axis(i, a.shape[axis], axis) for axis, i in enumerate(index._split_key(key))
    )
    if not isinstance(rows, range) and not isinstance(columns, range):
        rows, columns = _read(rows), _read(columns)
        if rows.shape[1:] == (1,) and columns.shape[:-1] in ((), (1,)) and columns.ndim:
            return _Block(rows.ravel(), columns.ravel())
        try:
            return _Pairs(*np.broadcast_arrays(rows, columns))
        except ValueError:
            raise IndexError(f"[at] {rows.shape} and {columns.shape} do not broadcast.") from None
    if any(getattr(chosen, "ndim", 1) > 1 for chosen in (rows, columns)):
        raise IndexError("[at] that index would give more than two axes.")
    axes = (c.ravel() if isinstance(c, np.ndarray) else c for c in (rows, columns))
    return _Block(next(axes), next(axes), getattr(columns, "ndim", 1) == 0)


def _in_rows(pattern: Pattern, rows: _Axis) -> mx.array | None:
    """Whether each entry lies in a chosen row, or None if all rows are chosen."""
    size = pattern.shape[0]
    if isinstance(rows, mx.array):
        return broadcast_rows(pattern, rows.astype(mx.float32)) > 0
    if isinstance(rows, range):
        if len(rows) in (0, size):
            return None if rows else mx.array(False)
        (low, high), row = sorted((rows[0], rows[-1])), pattern.row
        inside = mx.logical_and(row >= low, row <= high)
        step = abs(rows.step) if len(rows) > 1 else 1
        return inside if step == 1 else mx.logical_and(inside, (row - low) % step == 0)
    if is_hypersparse(size, pattern.nnz):
        inside_on_host: HostArray = np.isin(host_coords(pattern, "at")[0], rows)
        return mx.array(inside_on_host)
    marks = np.zeros(size, np.float32)
    marks[rows] = 1
    return broadcast_rows(pattern, mx.array(marks)) > 0


def _clear(a: SparseArray, block: _Block) -> SparseArray:
    """Turn the entries in the block into stored zeros. A product would keep NaN."""
    pattern = a.pattern
    inside = all_of(_in_rows(pattern, block.rows), _in_rows(pattern.T, block.columns))
    cleared = mx.where(True if inside is None else mx.stop_gradient(inside), 0, a.data)
    return a.with_data(pattern.guard(cleared))


def _last_of_each(keys: "range | HostArray") -> "HostArray | slice":
    """Where each distinct key occurs for the last time."""
    if isinstance(keys, range) or (keys[1:] > keys[:-1]).all():
        return slice(None)
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def _write(
    a: SparseArray, row: HostArray, col: HostArray, values: mx.array | None, add: bool
) -> SparseArray:
    """Put (..., k) values at k positions, distinct unless they are added. None only clears them."""
    a.pattern.require_readable("at")
    a = canonical(a, a.pattern.format)
    found = index.element_plan(a.pattern, row, col)
    all_stored = found.nnz == len(row)
    new = apply_plan(found.T, values) if values is not None and all_stored else 0
    if not add:
        a = a.with_data(mx.where(apply_plan(found.T, mx.ones(len(row), mx.bool_)), new, a.data))
    if values is None or all_stored:
        return a.with_data(a.data + new) if add else a
    changes = from_pattern(coo_pattern(row, col, a.shape, a.index_dtype), values)
    return _in_format_of(a, elementwise.add(a, changes))


def _in_format_of(a: SparseArray, total: SparseArray) -> SparseArray:
    total = total.asformat(a.format)
    return result_of(total.pattern, total.data, a)


def _require_fit(a: SparseArray, given: tuple[int, ...], selection: tuple[int, ...]) -> None:
    wanted = (*a.batch_shape, *selection)
    sizes = zip(given[::-1], wanted[::-1], strict=False)
    if len(given) > len(wanted) or any(n not in (1, m) for n, m in sizes):
        raise ValueError(f"[at] the values must broadcast to shape {wanted} but have {given}.")


def _write_dense(a: SparseArray, pairs: _Pairs, values: mx.array, add: bool) -> SparseArray:
    shape = pairs.row.shape
    require_count_fits(math.prod(shape), "at")
    own = values.shape[max(values.ndim - len(shape), 0) :]
    if values.ndim == len(own):
        flat = values.reshape(values.size)
    else:
        flat = values.flatten(-len(own)) if own else values[..., None]
    sources = np.broadcast_to(np.arange(math.prod(own), dtype=np.int32).reshape(own), shape).ravel()
    row, col = pairs.row.ravel(), pairs.col.ravel()
    if not add:
        last = _last_of_each(row * a.shape[1] + col)
        row, col, sources = row[last], col[last], sources[last]
    return _write(a, row, col, apply_plan(gather_plan(sources, math.prod(own)), flat), add)


def _write_sparse(a: SparseArray, block: _Block, b: SparseArray, add: bool) -> SparseArray:
    rows, columns = _unmasked(block)
    if b.shape != (len(rows), len(columns)):
        raise ValueError(
            f"[at] sparse values must have shape {len(rows), len(columns)} but have {b.shape}."
        )
    _require_fit(a, (*b.batch_shape, *b.shape), b.shape)
    if not add:
        a, last = _clear(a, block), [_last_of_each(chosen) for chosen in (rows, columns)]
        if not all(isinstance(kept, slice) for kept in last):
            b = b[last[0], :][:, last[1]]
            rows, columns = (
                chosen if isinstance(kept, slice) else _take(chosen, kept)
                for chosen, kept in zip((rows, columns), last, strict=True)
            )
    row, col = host_coords(b.pattern, "at")
    placed = coo_pattern(_take(rows, row), _take(columns, col), a.shape, a.index_dtype)
    return _in_format_of(a, elementwise.add(a, from_pattern(placed, b.data)))


def _unmasked(block: _Block) -> "list[range | HostArray]":
    """The rows and the columns. A range stays one, as it may be too long to list."""
    return [c if isinstance(c, range) else _read(c) for c in (block.rows, block.columns)]


def _block_shape(block: _Block) -> tuple[int, ...]:
    return tuple(map(len, _unmasked(block)))


def _require_no_fill(a: SparseArray, shape: tuple[int, ...], values: mx.array) -> None:
    """A few values that are repeated may fill some rows or a small block, but not the array."""
    limit = max(2**20, 4 * (a.nnz + min(sum(a.shape), 2**24)), values.size)
    if math.prod(shape) > limit:
        raise ValueError(
            f"[at] the values would be repeated to fill a dense block of shape {shape}, but the "
            f"limit is {limit} entries. Only a Python or NumPy 0 stores nothing. To change just "
            "the stored entries, index with a mask such as A != 0."
        )


def _under_mask(a: SparseArray, mask: SparseArray, value: mx.array, add: bool) -> SparseArray:
    """Write one value. That needs no count of the true elements, so the mask may be traced."""
    pattern, old, marks = elementwise.on_union(a, as_numbers(mask, a), "at")
    new = broadcast_values(value.reshape(1), pattern.nnz)
    chosen = mx.stop_gradient(marks).astype(mx.bool_)
    return _in_format_of(a, from_pattern(pattern, mx.where(chosen, old + new if add else new, old)))


def _update(a: SparseArray, key: Any, given: Any, add: bool) -> SparseArray:
    where = _select(a, key)
    if (b := sparse_or_none(given, a.dtype)) is not None:
        if not isinstance(where, _Block):
            raise TypeError("[at] sparse values need a block: index with a slice, or with np.ix_.")
        return _write_sparse(a, where, b.with_data(_as_values(b.data, a)), add)
    values = _as_values(given, a)
    # An MLX zero is stored like any value, or its gradient would silently be lost.
    zero = _is_host_zero(given)
    if not isinstance(where, _Pairs | _Block):
        if values.ndim == 0:
            return _under_mask(a, where, values, add)
        row, col = (to_numpy(i).astype(np.int64) for i in where.nonzero())
        where = _Pairs(row, col)
    if isinstance(where, _Pairs):
        _require_fit(a, values.shape, where.row.shape)
        # Index arrays that broadcast against each other select more than they hold.
        if 0 in where.row.strides and 0 in where.col.strides:
            _require_no_fill(a, where.row.shape, values)
        if zero:
            return _write(a, where.row.ravel(), where.col.ravel(), None, add)
        return _write_dense(a, where, values, add)
    if values.ndim:
        values = values[:, None] if where.is_column and values.ndim == 1 else values
        _require_fit(a, values.shape, _block_shape(where))
    if zero:
        return shallow_copy(a) if add else _clear(a, where)
    _require_no_fill(a, _block_shape(where), values)
    crossed = np.broadcast_arrays(_read(where.rows)[:, None], _read(where.columns))
    return _write_dense(a, _Pairs(*crossed), values, add)


def _as_values(given: Any, a: SparseArray) -> mx.array:
    return as_floating(as_operand(given, a.dtype, "at", "values"), "at", "values", a.dtype)


def _is_host_zero(given: Any) -> bool:
    if type(given) in (list, tuple):
        return all(map(_is_host_zero, given))
    return not isinstance(given, mx.array) and not np.any(given)


class Update:
    """The elements that `A.at[key]` selects."""

    __slots__ = ("_array", "_key")

    def __init__(self, array: SparseArray, key: Any) -> None:
        self._array, self._key = array, key

    def _apply(self, values: Any, add: bool) -> SparseArray:
        a = self._array
        with stream_for(a, values):
            if not is_mask(a):
                return _update(a, self._key, values, add)
            result = _update(a.with_data(a.data.astype(mx.float32)), self._key, values, add)
            return mask_on(result.pattern, result.data)

    def set(self, values: Any) -> SparseArray:
        """Return the array with these values in place of the selected elements."""
        return self._apply(values, False)

    def add(self, values: Any) -> SparseArray:
        """Return the array with these values added to the selected elements."""
        return self._apply(values, True)


class Indexer:
    """What `A.at` gives."""

    __slots__ = ("_array",)
    __iter__ = None  # or Python would iterate by indexing

    def __init__(self, array: SparseArray) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Update:
        return Update(self._array, key)
