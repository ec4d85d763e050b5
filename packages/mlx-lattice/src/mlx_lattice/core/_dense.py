"""Conversion to and from dense (batch, x, y, z, channels) grids."""

import math
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import INT32_MAX, as_values

from ._gather import both, compact, gather, gather_plan, within
from ._geometry import IntOrTriple, as_triple
from ._identity import find_or_insert
from ._tensor_layout import Support


def to_grid(
    support: Support, feats: mx.array, spatial_shape: Any, origin: IntOrTriple, batch_size: Any
) -> mx.array:
    map, corner = support.map, as_triple(origin, "origin", least=-INT32_MAX - 1)
    if spatial_shape is None:
        spatial_shape = support.spatial_shape
    if spatial_shape is None:
        known = map.host_coords("to_dense without spatial_shape")[:, 1:].astype(np.int64)
        spatial_shape = ((known - corner).max(axis=0, initial=-1) + 1).tolist()
    shape = support.batches("to_dense", batch_size), *as_triple(spatial_shape, "spatial_shape", 0)
    size = math.prod(shape)
    if size >= INT32_MAX:
        raise ValueError(f"[to_dense] a grid of shape {shape} has too many cells to index.")

    cells = map.table.coords.astype(mx.int64) - mx.array([0, *corner], mx.int64)
    inside = mx.all(within(cells, 0, mx.array(shape) - 1), axis=1)
    if not map.traced and (outside := both(map.is_active, ~inside)).any():
        row = int(mx.argmax(outside))
        raise ValueError(
            f"[to_dense] row {row}, at {map.table.coords[row].tolist()}, lies outside the grid of "
            f"shape {shape[1:]} from origin {corner}. Pass another origin or spatial_shape."
        )
    steps = mx.array([math.prod(shape[axis + 1 :]) for axis in range(4)], mx.int64)
    # A traced row outside the grid gets an index that is out of range, and the result is NaN.
    places = mx.where(map.is_active, mx.where(inside, (cells * steps).sum(1), size), -1)
    return support.guard(gather(gather_plan(places, size).T, feats)).reshape(*shape, feats.shape[1])


def from_grid(
    dense: Any, mask: Any, stride: IntOrTriple, origin: IntOrTriple
) -> tuple[Support, mx.array]:
    grid = as_values(dense, "from_dense", "dense")
    if grid.ndim != 5:
        raise ValueError(
            f"[from_dense] dense must have shape (batch, x, y, z, channels) but has {grid.shape}."
        )
    shape, corner = grid.shape[:4], as_triple(origin, "origin", least=-INT32_MAX - 1)
    if mask is None:
        mask = mx.any(mx.stop_gradient(grid) != 0, axis=-1)
    mask = as_values(mask, "from_dense", "mask")
    if (mask.shape, mask.dtype) != (shape, mx.bool_):
        raise ValueError(
            f"[from_dense] mask must be bool of shape {shape} but is {mask.dtype} {mask.shape}."
        )
    places, count = compact(mask.flatten())
    steps = mx.array([max(math.prod(shape[axis + 1 :]), 1) for axis in range(4)])
    cells = mx.maximum(places, 0)[:, None] // steps % mx.array([max(n, 1) for n in shape])
    if any(corner):
        cells = cells + mx.array([0, *corner], mx.int64)
    map = find_or_insert(None, cells, stride, count, trusted=True)
    extent = None if any(corner) or 0 in shape[1:] else as_triple(shape[1:], "spatial_shape")
    feats = gather(gather_plan(places, mask.size), grid.flatten(0, 3))
    return Support(map, shape[0], extent), feats
