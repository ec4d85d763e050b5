"""Global pooling over each batch, and broadcasting back to its rows."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import require_choice

from ..core._arguments import as_array
from ..core._gather import gather, reduce_rows, row_counts
from ..core._join import combine
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor
from ..core._tensor_layout import count_batches
from ._pooling import MODES


def global_pool(x: SparseTensor, *, mode: str = "sum", batch_size: int | None = None) -> mx.array:
    """Reduce the rows of each batch by "sum", "avg" or "max", to a dense (batches, C) array.

    An empty batch gives 0 for the first two. For "max" it is an error, or NaN if traced.

    Args:
        batch_size: By default the tensor's own, or else its largest batch index plus one.
    """
    require_choice(mode, MODES, "global_pool", "mode")
    layout = layout_of(x, "global_pool")
    batches = layout.batches("global_pool", batch_size)
    plan = layout.batch_plan(batches).T
    pooled = layout.guard(reduce_rows(plan, features_of(x, "global_pool"), mode))
    if mode != "max":
        return pooled
    if layout.traced:
        return pooled * mx.where(row_counts(plan) > 0, 1.0, mx.nan).astype(pooled.dtype)
    if 0 in (counts := count_batches(layout.map, batches)):
        raise ValueError(f"[global_max_pool] batch {counts.index(0)} is empty and has no maximum.")
    return pooled


def global_sum_pool(x: SparseTensor, *, batch_size: int | None = None) -> mx.array:
    """The sum of each batch; see `global_pool`."""
    return global_pool(x, mode="sum", batch_size=batch_size)


def global_avg_pool(x: SparseTensor, *, batch_size: int | None = None) -> mx.array:
    """The mean of each batch; see `global_pool`."""
    return global_pool(x, mode="avg", batch_size=batch_size)


def global_max_pool(x: SparseTensor, *, batch_size: int | None = None) -> mx.array:
    """The maximum of each batch; see `global_pool`."""
    return global_pool(x, mode="max", batch_size=batch_size)


BROADCAST_MODES = ("copy", "add", "mul", "cat")


def broadcast(x: SparseTensor, values: Any, *, mode: str = "copy") -> SparseTensor:
    """Broadcast (batches, C) values, such as a global pool's, to the rows of each batch.

    Args:
        mode: "copy" replaces the features; "add", "mul" and "cat" combine them with the values.
    """
    require_choice(mode, BROADCAST_MODES, "broadcast", "mode")
    layout = layout_of(x, "broadcast")
    values = as_array(values, ("batches", "C"), "broadcast", "values")
    feats = gather(layout.batch_plan(layout.batches("broadcast", len(values))), values)
    if mode != "copy":
        feats = combine("broadcast", mode, layout.map, features_of(x, "broadcast"), feats)
    return make_tensor(layout, feats)
