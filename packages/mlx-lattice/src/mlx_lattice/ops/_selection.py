"""Keeping some of a tensor's rows."""

import math
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX, as_values
from mlx_sparse_kernels.tracing import is_traced

from ..core._arguments import as_integers
from ..core._coordinate_map import CoordinateMap
from ..core._gather import both, compact, gather, gather_plan, on_host, take_indices, within
from ..core._geometry import IntOrTriple, as_triple
from ..core._tensor import SparseTensor, features_of, on_support, support_of
from ..core._tensor_layout import as_counts, count_batches


def _select(x: SparseTensor, rows: mx.array, map: CoordinateMap) -> SparseTensor:
    source = support_of(x)
    feats = gather(gather_plan(rows, x.capacity), features_of(x))
    return on_support(source.narrowed_to(map, source.spatial_shape), feats)


def _keep(x: SparseTensor, mask: mx.array) -> SparseTensor:
    map = support_of(x).map
    rows, count = compact(both(mask, map.is_active))
    return _select(x, rows, map.subset(rows, count))


def prune(x: SparseTensor, rows: Any) -> SparseTensor:
    """The given distinct, active rows, in the given order."""
    source, rows = support_of(x).map, mx.stop_gradient(as_integers(rows, "prune", "rows"))
    if rows.ndim != 1:
        raise ValueError(f"[prune] rows must have one axis but has shape {rows.shape}.")
    in_range = within(rows, 0, source.active_rows - 1)
    table = kernels.hash_coordinates(take_indices(source.table.coords, rows), keep_capacity=True)
    distinct = mx.all(table.active_rows == rows.size)
    valid = None
    if is_traced(in_range, distinct):
        valid = both(mx.all(in_range), distinct)
    elif not on_host(mx.all(in_range)):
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
    """The rows where the (capacity,) mask is true.

    Choosing a padding row is an error. Under a trace, where that cannot be seen, it is ignored.
    """
    map, mask = support_of(x).map, as_values(mask, "prune_mask", "mask")
    if (mask.shape, mask.dtype) != ((x.capacity,), mx.bool_):
        raise ValueError(
            f"[prune_mask] mask must be bool of shape ({x.capacity},) but is {mask.dtype} "
            f"{mask.shape}."
        )
    if not (map.traced or is_traced(mask)) and on_host(mask)[map.count :].any():
        raise ValueError(f"[prune_mask] mask chooses padding; only {map.count} rows are active.")
    return _keep(x, mask)


def crop(x: SparseTensor, *, min_coord: IntOrTriple, max_coord: IntOrTriple) -> SparseTensor:
    """The rows inside a box, both corners included, in units of x's stride."""
    low = as_triple(min_coord, "min_coord", least=-INT32_MAX - 1)
    high = as_triple(max_coord, "max_coord", least=-INT32_MAX - 1)
    if np.any(np.greater(low, high)):
        raise ValueError(f"[crop] min_coord {low} must not exceed max_coord {high}.")
    cells = support_of(x).map.table.coords[:, 1:]
    return _keep(x, mx.all(within(cells, mx.array(low), mx.array(high)), axis=1))


def topk_rows(x: SparseTensor, counts: Sequence[int], *, rho: float = 1.0) -> mx.array:
    """For each batch in turn, the rows of its int(count * rho) largest values in channel 0.

    They come in ascending order of that value. A batch with fewer rows gives all that it has.
    """
    support, wanted = support_of(x), as_counts(counts)
    if not 0 <= rho < math.inf:
        raise ValueError(f"[topk_rows] rho must be finite and not negative but is {rho}.")
    if x.channels == 0:
        raise ValueError("[topk_rows] needs a channel of scores, but x has none.")
    column = support.map.host_coords("topk_rows")[:, 0].astype(np.int64)
    batches = support.batches("topk_rows")
    if len(wanted) < batches or support.batch_size not in (None, len(wanted)):
        raise ValueError(
            f"[topk_rows] counts needs a number for each of {batches} batches but is {wanted}."
        )
    sizes = count_batches(support.map, len(wanted))
    places = [
        place
        for end, size, count in zip(np.cumsum(sizes).tolist(), sizes, wanted, strict=True)
        for place in range(end - min(size, int(count * rho)), end)
    ]
    if not places:
        return mx.zeros(0, mx.int32)
    by_score = mx.argsort(mx.stop_gradient(features_of(x))[: column.size, 0]).astype(mx.int32)
    by_batch = mx.argsort(mx.array(column * column.size)[by_score] + mx.arange(column.size))
    return by_score[by_batch[mx.array(places)]]
