"""From the rows of each batch to one feature vector, and back."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_values

from ..core._arguments import require_choice
from ..core._gather import gather, row_counts
from ..core._tensor import SparseTensor, features_of, on_support, support_of
from ..core._tensor_layout import count_batches
from ._algebra import combine
from ._pooling import MODES, reduce_rows


def global_pool(x: SparseTensor, *, mode: str = "sum", batch_size: int | None = None) -> mx.array:
    """A dense (batches, C) array: the "sum", "avg" or "max" of the rows of each batch.

    An empty batch gives 0 for the first two. For "max" it is an error, or NaN if traced.

    Args:
        batch_size: By default the tensor's own, or else its largest batch index plus one.
    """
    require_choice("global_pool", "mode", mode, MODES)
    support = support_of(x)
    batches = support.batches("global_pool", batch_size)
    plan = support.batch_plan(batches).T
    pooled = support.guard(reduce_rows(plan, features_of(x), mode))
    if mode != "max":
        return pooled
    if support.traced:
        return pooled * mx.where(row_counts(plan) > 0, 1.0, mx.nan).astype(pooled.dtype)
    if 0 in (counts := count_batches(support.map, batches)):
        raise ValueError(
            f"[global_max_pool] batch {counts.index(0)} is empty, and so has no maximum."
        )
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
    """Give each row the (batches, C) values of its batch, as a global pool returns them.

    Args:
        mode: "copy" replaces the features; "add", "mul" and "cat" combine them with the values.
    """
    require_choice("broadcast", "mode", mode, BROADCAST_MODES)
    support, values = support_of(x), as_values(values, "broadcast", "values")
    if values.ndim != 2:
        raise ValueError(f"[broadcast] values must have shape (batches, C) but has {values.shape}.")
    spread = gather(support.batch_plan(support.batches("broadcast", len(values))), values)
    if mode != "copy":
        spread = combine("broadcast", mode, support.map, features_of(x), spread)
    return on_support(support, spread)
