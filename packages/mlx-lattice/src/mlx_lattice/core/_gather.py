"""Index arithmetic that gives exact sizes where it can read them, and padding where it cannot."""

from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.tracing import evaluate, is_traced

from ._arguments import as_integers


def both(a: mx.array, b: mx.array | None) -> mx.array:
    """a and b, where None is true. Under mx.vmap, `a & b` is wrong if only one side is mapped."""
    return a if b is None else mx.logical_and(a, b)


def within(values: mx.array, low: Any, high: Any) -> mx.array:
    """low <= values <= high."""
    return both(values >= low, values <= high)


def leading_mask(size: int, active_rows: Any, operation: str) -> mx.array:
    """Which of `size` rows come before the padding."""
    if active_rows is None:
        return mx.ones(size, mx.bool_)
    active = as_integers(active_rows, operation, "active_rows")
    if active.size != 1 or not (is_traced(active) or 0 <= int(active.reshape(())) <= size):
        raise ValueError(
            f"[{operation}] active_rows must be one integer from 0 to {size} but is {active_rows}."
        )
    return mx.arange(size) < active.reshape(1)


def on_host(array: mx.array) -> np.ndarray[Any, Any]:
    """Reads what may depend on features, without cutting an outer derivative's graph."""
    evaluate(array)
    return np.asarray(array)


def compact(mask: mx.array, most: int | None = None) -> tuple[mx.array, mx.array]:
    """The positions where the mask is true, and their number as an array (1,).

    For a traced mask, -1 pads the positions to `most`, by default the mask's length.
    """
    mask = mx.stop_gradient(mask)
    if not is_traced(mask):
        found = np.flatnonzero(on_host(mask)).astype(np.int32)
        return mx.array(found), mx.array([found.size], mx.int32)
    rows = mx.sort(mx.where(mask, mx.arange(mask.size), mask.size))[:most]
    return mx.where(rows < mask.size, rows, -1), mask.sum(keepdims=True).astype(mx.int32)


def take_indices(source: mx.array, rows: mx.array) -> mx.array:
    """source[rows] for integer structure. What a row of -1 gives is arbitrary."""
    if source.shape[0] == 0:
        return mx.zeros((*rows.shape, *source.shape[1:]), source.dtype)
    return mx.take(source, mx.clip(rows, 0, source.shape[0] - 1), axis=0)


def gather_plan(rows: mx.array, sources: int) -> kernels.Pattern:
    """The pattern that gathers those rows, with zeros for -1. Its transpose sums segments."""
    return kernels.map_neighbors(rows[:, None], sources).pattern


def gather(plan: kernels.Pattern, feats: mx.array) -> mx.array:
    """Applies a plan with at most one entry in each row to features of any type."""
    if mx.issubdtype(feats.dtype, mx.inexact):
        return kernels.spmm(plan, None, feats)
    # Labels and masks would not survive a trip through floating point.
    entries = kernels.segment_argmax(plan, None, mx.zeros((plan.shape[1], 1)))
    picked = take_indices(feats, take_indices(plan.col, entries[:, 0]))
    return mx.where(entries >= 0, picked, mx.zeros((), feats.dtype))


def row_counts(plan: kernels.Pattern) -> mx.array:
    """float32 (rows, 1): the entries in each row."""
    return plan.derived("counts", lambda: kernels.spmm(plan, None, mx.ones((plan.shape[1], 1))))


def stored_mask(pattern: kernels.Pattern) -> mx.array:
    """Which entries are real. A traced kernel map has surplus ones, which belong to no row."""
    return mx.arange(pattern.nnz) < pattern.indptr[-1]


def as_floating(feats: mx.array) -> mx.array:
    return feats if mx.issubdtype(feats.dtype, mx.inexact) else feats.astype(mx.float32)


def widened(feats: mx.array) -> mx.array:
    """In the type that sums are kept in."""
    return feats.astype(mx.result_type(feats.dtype, mx.float32))
