"""The positions of the largest and smallest elements, and reductions that skip NaN."""

import math
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, builders
from mlx_sparse_kernels.arguments import widen

from .._base.dtypes import as_axis
from .._base.masks import as_numbers, keeping_masks
from .._base.plans import as_one_row, host_coords, is_hypersparse
from .._base.stored import SparseArray
from . import reduce
from .compare import mask_where
from .convert import canonical, deduplicate
from .elementwise import map_elements


def _flat_places(pattern: Pattern) -> tuple[mx.array, mx.array]:
    """For entries sorted by row: their flat positions, and the first position not among them."""
    row, col = host_coords(pattern, "argmax")
    places = row * pattern.shape[1] + col
    gap = int(np.count_nonzero(places == np.arange(len(places))))
    return mx.array(places), mx.array([gap], mx.int64)


def _first_gaps(pattern: Pattern) -> mx.array:
    """For each row of canonical CSR, the first column that it does not store."""
    indices, indptr = np.asarray(pattern.indices), np.asarray(pattern.indptr)
    starts, gaps = indptr[:-1], np.zeros(pattern.shape[0], np.int32)
    # Column k is a row's k-th entry up to the gap and never after it, so the gap is bisected.
    rows = np.flatnonzero(indptr[1:] > starts)
    rows = rows[indices[starts[rows]] == 0]
    low, high = np.ones(len(rows), np.int64), (indptr[1:] - starts)[rows].astype(np.int64)
    while len(open_ := np.flatnonzero(low < high)):
        middle = (low[open_] + high[open_]) // 2
        before = indices[starts[rows[open_]] + middle] == middle
        low[open_[before]], high[open_[~before]] = middle[before] + 1, middle[~before]
    gaps[rows] = low
    return mx.array(gaps)


def _arg_largest(a: SparseArray, axis: Any, out: None, explicit: bool, name: str) -> mx.array:
    reduce._require_no_out(out, name)
    a.pattern.require_readable(name)
    a = a.with_data(mx.stop_gradient(a.data))
    if axis is None:
        listed = a.format == "coo" or is_hypersparse(a.shape[0], a.nnz)
        a, size = canonical(a, "coo" if listed else "csr"), math.prod(a.shape)
    else:
        a = canonical(a if as_axis(axis, name) == 1 else a.T, "csr")
        size = a.shape[1]
    if size == 0:
        raise ValueError(f"[{name}] cannot reduce over an axis of length 0.")
    pattern = a.pattern
    if axis is None:
        groups = as_one_row(pattern)
        places, gaps = pattern.derived("flat places", lambda: _flat_places(pattern))
    else:
        groups, places = pattern, pattern.indices.astype(mx.int32)
        gaps = pattern.derived("first gaps", lambda: _first_gaps(pattern))
    if a.nnz == 0:
        found = mx.zeros((*a.batch_shape, groups.shape[0]), gaps.dtype)
    else:
        ones = mx.broadcast_to(mx.array(1, a.dtype), (groups.shape[1], 1))
        winners = kernels.segment_argmax(groups, a.data, ones).squeeze(-1)
        entries = mx.maximum(winners, 0)
        found = mx.where(winners < 0, 0, places[entries])
        if not explicit:
            best = mx.take_along_axis(a.data, entries, -1)
            loses = mx.logical_or(best < 0, mx.logical_and(best == 0, gaps < found))
            # An empty row has its gap at 0, so the entry that stands in for it does not matter.
            found = mx.where(mx.logical_and(loses, gaps < mx.array(size, gaps.dtype)), gaps, found)
    return mx.stop_gradient(found.squeeze(-1) if axis is None else found)


def argmax(
    a: SparseArray, axis: int | None = None, out: None = None, *, explicit: bool = False
) -> mx.array:
    """Find the position of the largest element: the first of a tie, or the first NaN.

    Args:
        axis: 0 for each column, 1 for each row, or None for one position in the flattened matrix.
        out: Must be None. It is there so that `np.argmax(A)` works.
        explicit: Leave out the zeros that are not stored. Where nothing is stored, the result is 0.

    Returns:
        int32 of shape ``(..., n)`` or ``(..., m)``, or int64 of shape ``(...)`` without an axis.

    Example:
        >>> ms.csr_array([[1.0, 5.0], [-2.0, 0.0]]).argmax(axis=1).tolist()
        [1, 1]
    """
    return _arg_largest(as_numbers(a), axis, out, explicit, "argmax")


def argmin(
    a: SparseArray, axis: int | None = None, out: None = None, *, explicit: bool = False
) -> mx.array:
    """Find the position of the smallest element: the first of a tie, or the first NaN.

    Args:
        axis, out, explicit: As in `argmax`.

    Returns:
        int32 of shape ``(..., n)`` or ``(..., m)``, or int64 of shape ``(...)`` without an axis.

    Example:
        >>> ms.csr_array([[1.0, 5.0], [-2.0, 0.0]]).argmin().item()
        2
    """
    return _arg_largest(-as_numbers(a), axis, out, explicit, "argmin")


def _replace_nan(a: SparseArray, value: float) -> SparseArray:
    return map_elements(as_numbers(a), lambda values: mx.where(mx.isnan(values), value, values))


def _nan_largest(a: SparseArray, axis: Any, out: None, explicit: bool, name: str) -> mx.array:
    reduce._require_no_out(out, name)
    if a.dtype == mx.complex64:
        raise TypeError(f"[{name}] the values must be real but are complex64.")
    if reduce._can_pick_at_once(a.data) and reduce._reduced_axis(axis, name) is not None:
        pattern, values, _ = deduplicate(a)
        groups, _ = reduce._groups(pattern, axis, name)
        plan = builders.largest_entries(groups, values, explicit=explicit, skip_nan=True)
        return plan.apply(values)
    best = reduce._largest(_replace_nan(a, -math.inf), axis, explicit, name)
    size = reduce._group_size(a.pattern, axis, name)
    if size > a.nnz and not explicit:
        return best
    nans = reduce.sum(mask_where(a, mx.isnan), axis)
    if not explicit:
        return mx.where(nans == size, math.nan, best)
    others = reduce.sum(mask_where(a, lambda values: mx.equal(values, values)), axis)
    return mx.where(mx.logical_and(nans > 0, others == 0), math.nan, best)


@keeping_masks
def nanmax(
    a: SparseArray, axis: Any = None, out: None = None, *, explicit: bool = False
) -> mx.array:
    """Find the largest element that is not NaN, or NaN if there is no other.

    Args:
        axis, out, explicit: As in `max`.

    Returns:
        A dense array of shape ``(..., n)``, ``(..., m)`` or ``(...)``.

    Example:
        >>> ms.csr_array([[np.nan, 3.0], [np.nan, 0.0]]).nanmax(axis=1).tolist()
        [3.0, 0.0]
    """
    return _nan_largest(a, axis, out, explicit, "nanmax")


@keeping_masks
def nanmin(
    a: SparseArray, axis: Any = None, out: None = None, *, explicit: bool = False
) -> mx.array:
    """Find the smallest element that is not NaN, or NaN if there is no other.

    Args:
        axis, out, explicit: As in `max`.

    Returns:
        A dense array of shape ``(..., n)``, ``(..., m)`` or ``(...)``.

    Example:
        >>> ms.csr_array([[np.nan, 3.0]]).nanmin().item()
        3.0
    """
    return 0 - _nan_largest(-as_numbers(a), axis, out, explicit, "nanmin")


def nansum(a: SparseArray, axis: Any = None) -> mx.array:
    """Sum the elements that are not NaN.

    Args:
        axis: As in `sum`.

    Returns:
        A dense array of shape ``(..., n)``, ``(..., m)`` or ``(...)``.

    Example:
        >>> ms.csr_array([[np.nan, 3.0, 1.0]]).nansum().item()
        4.0
    """
    return reduce.sum(_replace_nan(a, 0), axis)


def nanmean(a: SparseArray, axis: Any = None) -> mx.array:
    """Average the elements that are not NaN, counting the zeros that are not stored.

    Args:
        axis: As in `sum`.

    Returns:
        A dense array of shape ``(..., n)``, ``(..., m)`` or ``(...)``.

    Example:
        >>> ms.csr_array([[np.nan, 3.0, 0.0]]).nanmean().item()
        1.5
    """
    a = as_numbers(a)
    size = reduce._group_size(a.pattern, axis, "nanmean")
    totals = nansum(a.with_data(widen(a.data)), axis)
    counts = mx.array(size, mx.int64) - reduce.sum(mask_where(a, mx.isnan), axis)
    return (totals / counts.astype(totals.dtype)).astype(a.dtype)
