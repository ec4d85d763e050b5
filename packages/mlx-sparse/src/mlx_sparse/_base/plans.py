"""Linear maps on stored values.

A plan is a builder's `Plan`, or a pattern on which `spmm` with implicit ones gathers or sums. So
every operation built from plans has derivatives of any order and works under `mx.vmap`.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, builders
from mlx_sparse_kernels.arguments import as_indices
from mlx_sparse_kernels.builders import Plan
from mlx_sparse_kernels.tracing import in_transform

from .dtypes import require_count_fits

HostArray: TypeAlias = np.ndarray[Any, Any]
Indices: TypeAlias = mx.array | HostArray


def apply_plan(plan: Plan | Pattern, values: mx.array) -> mx.array:
    """Maps (..., n) to (..., m) for a plan of shape (m, n)."""
    if values.dtype == mx.bool_:
        return apply_plan(plan, values.astype(mx.float32)).astype(mx.bool_)
    if isinstance(plan, Plan):
        return plan.apply(values)
    if values.ndim == 1:
        return kernels.spmm(plan, None, values)
    return kernels.spmm(plan, None, values[..., None]).squeeze(-1)


def flatten_matrix(dense: mx.array) -> mx.array:
    """`reshape` would fix the batch in a shapeless trace; `flatten` errs if vmap maps nothing."""
    return dense.reshape(dense.size) if dense.ndim == 2 else dense.flatten(-2)


def gather_plan(sources: Indices, size: int) -> Pattern:
    """The plan that gives values[..., sources] from `size` values."""
    count = sources.shape[0]
    return Pattern.csr(sources, np.arange(count + 1, dtype=np.int32), (count, size))


def scatter_plan(targets: Indices, size: int) -> Pattern:
    """The plan that adds value p to position targets[p] of `size` zeros."""
    return gather_plan(targets, size).T


def coo_pattern(row: Indices, col: Indices, shape: Sequence[int], index_dtype: mx.Dtype) -> Pattern:
    """For indices that are known to be in range, so that narrowing them cannot wrap."""
    if isinstance(row, np.ndarray) and isinstance(col, np.ndarray):
        return builders.with_index_dtype(Pattern.coo(row, col, shape), index_dtype)
    row, col = (as_indices(i, "coo_array", "an index array") for i in (row, col))
    return Pattern.coo(row.astype(index_dtype), col.astype(index_dtype), shape)


def widest_index(patterns: Sequence[Pattern]) -> mx.Dtype:
    return mx.result_type(*(pattern.index_dtype for pattern in patterns))


def host_coords(pattern: Pattern, operation: str) -> tuple[HostArray, HostArray]:
    """The rows and columns on the host, as int64."""
    pattern.require_readable(operation)
    return np.array(pattern.row, np.int64), np.array(pattern.col, np.int64)


def concat_ranges(starts: HostArray, lengths: HostArray) -> HostArray:
    """Concatenate `range(start, start + length)` for each start and length."""
    shifts = starts - (np.cumsum(lengths) - lengths)
    joined: HostArray = np.repeat(shifts, lengths) + np.arange(lengths.sum())
    return joined


def matches(keys: HostArray, others: HostArray, operation: str) -> tuple[HostArray, HostArray]:
    """Each pair (i, j) with keys[i] == others[j], sorted by i."""
    order = np.argsort(others, kind="stable")
    starts, stops = (np.searchsorted(others[order], keys, side) for side in ("left", "right"))
    counts = stops - starts
    require_count_fits(int(counts.sum()), operation)
    return np.repeat(np.arange(len(keys)), counts), order[concat_ranges(starts, counts)]


def is_hypersparse(extent: int, nnz: int) -> bool:
    """Whether an array with an item for each row or column would far outsize the entries."""
    return extent > max(2**20, 16 * nnz)


def _ones(shape: tuple[int, ...], dtype: mx.Dtype) -> mx.array:
    """An array of ones that takes no memory."""
    return mx.broadcast_to(mx.array(1, dtype), shape)


def eager_on_cpu() -> bool:
    """Where copying beats the general operations, which serve transforms and the GPU better."""
    return mx.default_device() == mx.cpu and not in_transform()


def sum_rows(pattern: Pattern, values: mx.array) -> mx.array:
    """(..., nnz) to (..., m)."""
    return kernels.spmm(pattern, values, _ones(pattern.shape[1:], values.dtype))


def max_rows(pattern: Pattern, values: mx.array) -> mx.array:
    """(..., nnz) to (..., m), with 0 for an empty row."""
    ones = _ones((pattern.shape[1], 1), values.dtype)
    return kernels.segment_max(pattern, values, ones).squeeze(-1)


def broadcast_rows(pattern: Pattern, per_row: mx.array) -> mx.array:
    """(..., m) to (..., nnz): each entry gets its row's value."""
    if eager_on_cpu() and not pattern.traced:
        return builders.spread_rows(pattern).apply(per_row)
    return kernels.sddmm(pattern, per_row[..., None], _ones((pattern.shape[1], 1), per_row.dtype))


def one_row(count: int) -> Pattern:
    """That many entries in a (1, 1) matrix."""
    return Pattern.csr(np.zeros(count, np.int32), np.array([0, count], np.int32), (1, 1))


def as_one_row(pattern: Pattern) -> Pattern:
    """All the entries in a (1, 1) matrix, so that a reduction by row takes them all."""
    return pattern.derived("one row", lambda: one_row(pattern.nnz))


def _may_drift(factors: mx.array, count: int) -> bool:
    """Whether one factor meets so many values that MLX's sum for its gradient could be 0.1% off."""
    return count > 2**14 and factors.shape[-1] == 1 and in_transform()


def multiply_values(values: mx.array, factors: mx.array) -> mx.array:
    """(..., n) times (..., n) or (..., 1), with an accurate gradient."""
    if not _may_drift(factors, values.shape[-1]):
        return values * factors
    x, zero = values[..., None], mx.zeros((1, 1))
    product = kernels.column_combine(factors[..., None], x, zero, mx.stop_gradient(x))
    return product.squeeze(-1).astype(mx.result_type(values, factors))


def broadcast_values(values: mx.array, count: int) -> mx.array:
    """(..., 1) or (..., count) to (..., count), with an accurate gradient."""
    ones, long = _ones((count,), values.dtype), _may_drift(values, count)
    return multiply_values(ones, values) if long else mx.broadcast_arrays(values, ones)[0]


def require_batches_broadcast(parts: Sequence[mx.array], operation: str) -> None:
    try:
        if len(shapes := {part.shape[:-1] for part in parts}) > 1:
            np.broadcast_shapes(*shapes)
    except ValueError:
        listed = ", ".join(str(part.shape[:-1]) for part in parts)
        raise ValueError(f"[{operation}] the batch shapes {listed} do not broadcast.") from None


def join_values(parts: Sequence[mx.array], operation: str) -> mx.array:
    """Concatenates (..., nnz) arrays, broadcasting their batches and promoting their types."""
    long = sum(part.size for part in parts) > 2**12 * len(parts)
    if long and eager_on_cpu() and all(part.ndim == 1 for part in parts):
        return kernels.join_channels(parts)
    # A shapeless trace would fix a tuple of sizes, so arrays carry them. No other trace sums these.
    if batches := [part.sum(-1, keepdims=True) for part in parts if part.ndim > 1]:
        require_batches_broadcast(parts, operation)
        batch = mx.broadcast_arrays(*batches)[0]
        parts = [mx.broadcast_arrays(part, batch)[0] for part in parts]
    return mx.concatenate(list(parts), axis=-1)
