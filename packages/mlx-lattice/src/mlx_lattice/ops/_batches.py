"""Selecting and concatenating the batches of tensors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_size

from ..core._arguments import as_integers
from ..core._gather import gather, gather_plan
from ..core._indices import compact, take_indices, to_numpy
from ..core._join import require_equal_strides
from ..core._segments import as_int32, expand, namespace, offsets_of, rows_of, sort_by_id, take
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor
from ..core._tensor_layout import TensorLayout


def _as_batches(batches: Any, size: int) -> np.ndarray[Any, Any]:
    if isinstance(batches, slice):
        return np.arange(*batches.indices(size))
    chosen = to_numpy(as_integers(batches, None, "select_batches", "batches"))
    if chosen.ndim > 1 or not all(-size <= batch < size for batch in chosen.reshape(-1).tolist()):
        raise ValueError(
            f"[select_batches] batches must be a slice, or one or a list of the tensor's {size} "
            f"batches, but is {batches}."
        )
    return chosen.reshape(-1).astype(np.int64) % max(size, 1)


def select_batches(x: SparseTensor, batches: int | slice | Sequence[int]) -> SparseTensor:
    """Keep some batches of a tensor, and number them from 0 in the order given.

    Args:
        x: A tensor.
        batches: An index, a slice or a list, as for a Python list. A batch may be named twice.

    Returns:
        A tensor with the rows of each chosen batch in turn, in their own order.

    Example:
        >>> x = ml.SparseTensor([[0, 1, 1, 1], [1, 2, 2, 2], [2, 3, 3, 3]], mx.ones((3, 1)))
        >>> ml.ops.select_batches(x, [2, 0]).coords.tolist()
        [[0, 3, 3, 3], [1, 1, 1, 1]]
    """
    operation = "select_batches"
    source = layout_of(x, operation)
    size = source.batches(operation)
    coords, is_active = rows_of(source.map)
    xp, chosen = namespace(coords), _as_batches(batches, size)
    by_batch, counts = sort_by_id(coords[:, 0], is_active, size)
    most = x.capacity * max(Counter(chosen.tolist()).values(), default=0)
    starts, lengths = (take(a, xp.array(chosen)) for a in (offsets_of(counts), counts))
    batch, place, is_used = expand(lengths, most)
    rows = take(by_batch, take(starts, batch) + place)
    renumbered = xp.concatenate([batch[:, None], take(coords, rows)[:, 1:]], axis=1)
    map = source.map.child(x.stride, as_int32(renumbered), as_int32(lengths.sum(keepdims=True)))
    plan = gather_plan(as_int32(xp.where(is_used, rows, -1)), x.capacity)
    layout = TensorLayout(map, len(chosen), source.spatial_shape, source.has_grid)
    return make_tensor(layout, source.guard(gather(plan, features_of(x, operation))))


def cat_batches(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Concatenate tensors along their batches, numbering each one's after those before it.

    Args:
        tensors: With equal strides and channels. Empty batches that they declare are counted.

    Returns:
        A tensor with the active rows of each in turn. If all have a spatial shape, it has the
        largest along each axis.

    Example:
        >>> x = ml.SparseTensor([[0, 1, 1, 1], [1, 2, 2, 2]], mx.ones((2, 1)))
        >>> ml.ops.cat_batches([x, x]).batch_indices.tolist()
        [0, 1, 2, 3]
    """
    operation = "cat_batches"
    if isinstance(tensors, SparseTensor) or not (tensors := list(tensors)):
        raise ValueError(f"[{operation}] needs a list of at least one tensor.")
    layouts = [layout_of(x, operation) for x in tensors]
    if len(widths := {x.channels for x in tensors}) > 1:
        raise ValueError(f"[{operation}] the tensors must have equal channels but have {widths}.")
    blocks, parts, batches = [], [], 0
    for x, layout in zip(tensors, layouts, strict=True):
        require_equal_strides(operation, layouts[0], layout)
        blocks.append(layout.map.table.coords + mx.array([batches] + [0] * layout.map.axes))
        parts.append(layout.guard(features_of(x, operation)))
        batches = as_size(batches + layout.batches(operation), operation, "batches", strict=True)
    rows, count = compact(mx.concatenate([layout.map.is_active for layout in layouts]))
    first, *others = (layout.map for layout in layouts)
    map = first.child(first.stride, take_indices(mx.concatenate(blocks), rows), count, *others)
    feats = mx.concatenate(parts)
    result = TensorLayout(map, batches)
    if all(layout.spatial_shape for layout in layouts):
        shape = np.max([layout.spatial_shape or () for layout in layouts], axis=0)
        result = result.with_default_shape(tuple(shape.tolist()), None)
    return make_tensor(result, gather(gather_plan(rows, len(feats)), feats))
