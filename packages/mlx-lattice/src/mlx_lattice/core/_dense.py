"""Conversion to and from dense (batch, *axes, channels) grids."""

import math
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import INT32_MAX
from mlx_sparse_kernels.tracing import all_of

from ._arguments import as_array, as_mask
from ._gather import gather, gather_plan
from ._geometry import IntOrSizes, as_ndim, as_sizes
from ._identity import find_or_insert
from ._indices import compact, in_grid
from ._tensor_layout import TensorLayout


def to_grid(
    layout: TensorLayout, feats: mx.array, spatial_shape: Any, origin: IntOrSizes, batch_size: Any
) -> mx.array:
    map = layout.map
    corner = as_sizes(origin, map.axes, "to_dense", "origin", least=-INT32_MAX - 1)
    if spatial_shape is None:
        spatial_shape = layout.spatial_shape
        # From another origin, the tensor's own shape may be too small.
        if spatial_shape is None or (any(corner) and not map.traced):
            known = map.host_coords("to_dense without spatial_shape")[:, 1:].astype(np.int64)
            needed = (known - corner).max(axis=0, initial=-1) + 1
            spatial_shape = np.maximum(needed, spatial_shape or 0).tolist()
    extents = as_sizes(spatial_shape, map.axes, "to_dense", "spatial_shape", least=0)
    shape = layout.batches("to_dense", batch_size), *extents
    size = math.prod(shape)
    if size >= INT32_MAX:
        raise ValueError(f"[to_dense] a grid of shape {shape} has too many cells to index.")

    cells = map.table.coords.astype(mx.int64) - mx.array([0, *corner], mx.int64)
    inside = in_grid(cells, shape)
    if not map.traced and (outside := all_of(map.is_active, ~inside)).any():
        row = int(mx.argmax(outside))
        raise ValueError(
            f"[to_dense] row {row}, at {map.table.coords[row].tolist()}, lies outside the grid of "
            f"shape {shape[1:]} from origin {corner}. Pass another origin or spatial_shape."
        )
    steps = mx.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], mx.int64)
    # A traced row outside the grid gets an index that is out of range, and the result is NaN.
    indices = mx.where(map.is_active, mx.where(inside, (cells * steps).sum(1), size), -1)
    return layout.guard(gather(gather_plan(indices, size).T, feats)).reshape(*shape, feats.shape[1])


def from_grid(
    dense: Any, mask: Any, stride: IntOrSizes, origin: IntOrSizes, ndim: int
) -> tuple[TensorLayout, mx.array]:
    ndim = as_ndim(ndim, "from_dense")
    grid = as_array(dense, ("batch", *"xyzt"[:ndim], "channels"), "from_dense", "dense")
    shape, corner = grid.shape[:-1], as_sizes(origin, ndim, "from_dense", "origin", -INT32_MAX - 1)
    if mask is None:
        mask = mx.any(mx.stop_gradient(grid) != 0, axis=-1)
    mask = as_mask(mask, shape, "from_dense")
    indices, count = compact(mask.flatten())
    steps = mx.array([max(math.prod(shape[axis + 1 :]), 1) for axis in range(len(shape))])
    cells = mx.maximum(indices, 0)[:, None] // steps % mx.array([max(n, 1) for n in shape])
    if any(corner):
        cells = cells + mx.array([0, *corner], mx.int64)
    map = find_or_insert("from_dense", None, cells, stride, count, trusted=True, ndim=ndim)
    extent = None if any(corner) or 0 in shape[1:] else shape[1:]
    feats = gather(gather_plan(indices, mask.size), grid.flatten(0, ndim))
    return TensorLayout(map, shape[0], extent), feats
