"""Pruning, cropping and top-k selection of a tensor's rows."""

import math
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX
from mlx_sparse_kernels.tracing import all_of, is_traced

from ..core._arguments import as_counts, as_integers, as_mask
from ..core._coordinate_map import CoordinateMap
from ..core._gather import gather, gather_plan
from ..core._geometry import IntOrSizes, as_sizes
from ..core._indices import compact, take_indices, to_numpy, within
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor
from ..core._tensor_layout import count_batches


def _select(x: SparseTensor, rows: mx.array, map: CoordinateMap) -> SparseTensor:
    source = layout_of(x)
    feats = gather(gather_plan(rows, x.capacity), features_of(x, "prune"))
    return make_tensor(source.with_map(map, source.spatial_shape), feats)


def _select_mask(x: SparseTensor, mask: mx.array) -> SparseTensor:
    map = layout_of(x).map
    rows, count = compact(all_of(mask, map.is_active))
    return _select(x, rows, map.subset(rows, count))


def prune(x: SparseTensor, rows: Any) -> SparseTensor:
    """Keep the rows with the given indices.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        rows: ``(M,)`` distinct indices of active rows. Any others are an error.

    Returns:
        A tensor with those M rows, in the given order.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.prune(x, [2, 0]).coords.tolist()
        [[0, 2, 0, 0], [0, 0, 0, 0]]
    """
    source = layout_of(x, "prune").map
    rows = mx.stop_gradient(as_integers(rows, ("N",), "prune", "rows"))
    in_range = within(rows, 0, source.active_rows - 1)
    coords = take_indices(source.table.coords, rows)
    table = kernels.hash_coordinates(coords, keep_capacity=True, ndim=source.axes)
    distinct = mx.all(table.active_rows == rows.size)
    valid = None
    if is_traced(in_range, distinct):
        valid = all_of(mx.all(in_range), distinct)
    elif not to_numpy(mx.all(in_range)):
        raise ValueError(
            f"[prune] rows must name one of the {source.active_rows.item()} active rows, but one "
            f"is {rows[mx.argmin(in_range)].item()}."
        )
    elif not distinct:
        repeat = rows[mx.argmax(table.inverse != mx.arange(rows.size))].item()
        raise ValueError(f"[prune] rows must be distinct, but {repeat} is a duplicate.")
    map = CoordinateMap(source.manager, table, source.stride, parents=[source], valid=valid)
    return _select(x, rows, map)


def prune_mask(x: SparseTensor, mask: Any) -> SparseTensor:
    """Keep the rows where a mask is true.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        mask: ``(N,)`` booleans. Selecting a padding row is an error, or is ignored if the mask or
            the coordinates are traced.

    Returns:
        A tensor with those rows, in their own order.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.prune_mask(x, x.feats[:, 0] > 1).feats.tolist()
        [[2.0], [4.0]]
    """
    map, mask = layout_of(x, "prune_mask").map, as_mask(mask, (x.capacity,), "prune_mask")
    if not (map.traced or is_traced(mask)) and to_numpy(mask)[map.count :].any():
        raise ValueError(f"[prune_mask] mask selects padding; only {map.count} rows are active.")
    return _select_mask(x, mask)


def crop(x: SparseTensor, *, min_coord: IntOrSizes, max_coord: IntOrSizes) -> SparseTensor:
    """Keep the rows inside a box, both corners included.

    Args:
        x: A tensor.
        min_coord, max_coord: A corner, in units of the tensor's stride: one integer, or one for
            each axis.

    Returns:
        A tensor with those rows, in their own order. Their coordinates are not shifted.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.crop(x, min_coord=(1, 0, 0), max_coord=2).coords.tolist()
        [[0, 1, 0, 0], [0, 2, 0, 0]]
    """
    map = layout_of(x, "crop").map
    low = as_sizes(min_coord, map.axes, "crop", "min_coord", least=-INT32_MAX - 1)
    high = as_sizes(max_coord, map.axes, "crop", "max_coord", least=-INT32_MAX - 1)
    if np.any(np.greater(low, high)):
        raise ValueError(f"[crop] min_coord {low} must not exceed max_coord {high}.")
    cells = map.table.coords[:, 1:]
    return _select_mask(x, mx.all(within(cells, mx.array(low), mx.array(high)), axis=1))


def topk_rows(x: SparseTensor, counts: Sequence[int], *, rho: float = 1.0) -> mx.array:
    """Find the rows with the highest scores in each batch element.

    Args:
        x: A tensor whose channel 0 holds the scores. Its coordinates must not be traced.
        counts: The number of rows to find in each batch element. One with fewer gives them all.
        rho: Scales each count, to ``int(count * rho)``.

    Returns:
        An int32 array of row indices for `prune`, sorted by batch element and then by ascending
        score.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.topk_rows(x, [2]).tolist()
        [1, 2]
    """
    layout, wanted = layout_of(x, "topk_rows"), as_counts(counts, "topk_rows", "counts")
    if not 0 <= rho < math.inf:
        raise ValueError(f"[topk_rows] rho must be finite and not negative but is {rho}.")
    if x.channels == 0:
        raise ValueError("[topk_rows] needs a channel of scores, but x has none.")
    column = layout.map.host_coords("topk_rows")[:, 0].astype(np.int64)
    batches = layout.batches("topk_rows")
    if len(wanted) < batches or layout.batch_size not in (None, len(wanted)):
        raise ValueError(
            f"[topk_rows] counts needs a number for each of {batches} batches but is {wanted}."
        )
    sizes = count_batches(layout.map, len(wanted))
    ranks = [
        rank
        for end, size, count in zip(np.cumsum(sizes).tolist(), sizes, wanted, strict=True)
        for rank in range(end - min(size, int(count * rho)), end)
    ]
    if not ranks:
        return mx.zeros(0, mx.int32)
    by_score = mx.argsort(mx.stop_gradient(features_of(x))[: column.size, 0]).astype(mx.int32)
    by_batch = mx.argsort(mx.array(column * column.size)[by_score] + mx.arange(column.size))
    return by_score[by_batch[mx.array(ranks)]]
