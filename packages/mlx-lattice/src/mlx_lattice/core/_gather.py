"""Differentiable gathers and segment reductions of feature rows."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import widen
from mlx_sparse_kernels.tracing import in_transform

from ._arguments import as_floating
from ._indices import fix_shape, take_indices


def gather_plan(rows: mx.array, sources: int) -> kernels.Pattern:
    """The pattern that gathers those rows, with zeros for -1. Its transpose sums segments."""
    return kernels.map_neighbors(rows[:, None], sources).pattern


def gather(plan: kernels.Pattern, feats: mx.array, fill: float = 0) -> mx.array:
    """Apply a plan with at most one entry in each row to features of any type."""
    if mx.issubdtype(feats.dtype, mx.inexact):
        gathered = kernels.spmm(plan, None, feats)
    else:  # floating point would round large integers
        entries = kernels.segment_argmax(plan, None, mx.zeros((plan.shape[1], 1)))
        picked = take_indices(fix_shape(feats), take_indices(plan.col, entries[:, 0]))
        gathered = mx.where(entries >= 0, picked, mx.zeros((), feats.dtype))
    if isinstance(fill, mx.array) or fill != 0:  # an array needs its gradient even at zero
        return mx.where(row_counts(plan) > 0, gathered, broadcast_rows(fill, gathered))
    return gathered


def needs_accurate_sums() -> bool:
    """Whether MLX might differentiate a broadcast with its CPU sum, which drifts by percents."""
    return in_transform() and mx.default_device() == mx.Device(mx.cpu)


def broadcast_rows(vector: Any, matrix: mx.array) -> Any:
    """A number or (C,) vector, ready to combine with the matrix, with an accurate gradient."""
    if not (isinstance(vector, mx.array) and vector.ndim < 2 and needs_accurate_sums()):
        return vector
    zeros = mx.zeros((len(matrix), vector.size), vector.dtype)
    return scale_and_shift(zeros, None, vector.reshape(vector.size))


def scale_and_shift(x: mx.array, scale: mx.array | None, shift: mx.array | None) -> mx.array:
    """x * scale + shift for (C,) vectors, with accurate gradients where x is a real matrix."""
    vectors = [vector for vector in (scale, shift) if vector is not None]
    if vectors and x.ndim == 2 and mx.issubdtype(dtype := mx.result_type(x, *vectors), mx.floating):
        return kernels.channel_affine(x.astype(dtype), scale, shift)
    x = x if scale is None else x * scale
    return x if shift is None else x + shift


def reduce_rows(pattern: kernels.Pattern, feats: mx.array, mode: str) -> mx.array:
    """The "sum", "avg" or "max" of the feature rows that each row of the pattern lists, or 0."""
    feats = as_floating(feats)
    if mode == "max":
        return kernels.segment_max(pattern, None, feats)
    if mode == "sum":
        return kernels.spmm(pattern, None, feats)
    sums = kernels.spmm(pattern, None, widen(feats))
    return (sums / mx.maximum(row_counts(pattern), 1)).astype(feats.dtype)


def row_counts(plan: kernels.Pattern) -> mx.array:
    """float32 (rows, 1): the entries in each row."""
    return plan.derived("counts", lambda: kernels.spmm(plan, None, mx.ones((plan.shape[1], 1))))


def stored_mask(pattern: kernels.Pattern) -> mx.array:
    """Which entries belong to a row. The others pad a traced kernel map."""
    return mx.arange(pattern.nnz) < pattern.indptr[-1]
