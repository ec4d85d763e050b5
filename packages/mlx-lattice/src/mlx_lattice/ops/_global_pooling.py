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
    """Reduce all rows of each batch element to one.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        mode: "sum", "avg" or "max". An empty batch element gives 0 for the first two. For "max" it
            is an error, or NaN if the coordinates are traced.
        batch_size: The number of batch elements; by default the tensor's own. Traced coordinates
            need it, here or where the tensor is built.

    Returns:
        A dense array of shape ``(batch_size, C)``.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.ops.global_pool(x, mode="avg").tolist()
        [[2.0], [5.0]]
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
    """Sum the rows of each batch element.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        batch_size: The number of batch elements; by default the tensor's own. Traced coordinates
            need it, here or where the tensor is built.

    Returns:
        A dense array of shape ``(batch_size, C)``, with zeros for an empty batch element.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.ops.global_sum_pool(x, batch_size=3).tolist()
        [[4.0], [5.0], [0.0]]
    """
    return global_pool(x, mode="sum", batch_size=batch_size)


def global_avg_pool(x: SparseTensor, *, batch_size: int | None = None) -> mx.array:
    """Average the rows of each batch element.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        batch_size: The number of batch elements; by default the tensor's own. Traced coordinates
            need it, here or where the tensor is built.

    Returns:
        A dense array of shape ``(batch_size, C)``, with zeros for an empty batch element.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.ops.global_avg_pool(x).tolist()
        [[2.0], [5.0]]
    """
    return global_pool(x, mode="avg", batch_size=batch_size)


def global_max_pool(x: SparseTensor, *, batch_size: int | None = None) -> mx.array:
    """Take the maximum of each channel over the rows of each batch element.

    An empty batch element is an error, or gives NaN if the coordinates are traced.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        batch_size: The number of batch elements; by default the tensor's own. Traced coordinates
            need it, here or where the tensor is built.

    Returns:
        A dense array of shape ``(batch_size, C)``.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.ops.global_max_pool(x).tolist()
        [[3.0], [5.0]]
    """
    return global_pool(x, mode="max", batch_size=batch_size)


BROADCAST_MODES = ("copy", "add", "mul", "cat")


def broadcast(x: SparseTensor, values: Any, *, mode: str = "copy") -> SparseTensor:
    """Give each row the values of its batch element, such as those of a global pool.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        values: An array of shape ``(batch_size, D)``. For "add" and "mul", D is C.
        mode: "copy" replaces the features; "add", "mul" and "cat" combine them with the values.

    Returns:
        A tensor on the coordinates of `x`, with D channels, or C + D for "cat".

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.ops.broadcast(x, ml.ops.global_max_pool(x), mode="cat").feats.tolist()
        [[1.0, 3.0], [3.0, 3.0], [5.0, 5.0]]
    """
    require_choice(mode, BROADCAST_MODES, "broadcast", "mode")
    layout = layout_of(x, "broadcast")
    values = as_array(values, ("batches", "C"), "broadcast", "values")
    feats = gather(layout.batch_plan(layout.batches("broadcast", len(values))), values)
    if mode != "copy":
        feats = combine("broadcast", mode, layout.map, features_of(x, "broadcast"), feats)
    return make_tensor(layout, feats)
