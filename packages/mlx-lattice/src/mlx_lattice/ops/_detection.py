"""The first and last steps of a LiDAR detector's sparse stage."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import INT32_MAX, as_size, widen
from mlx_sparse_kernels.tracing import all_of

from ..core._arguments import as_array, as_floating, as_integers
from ..core._coordinate_map import CoordinateMap
from ..core._gather import gather, gather_plan
from ..core._geometry import IntOrSizes, as_sizes
from ..core._in_place import allow_in_place
from ..core._indices import compact, take_indices
from ..core._segments import (
    as_int32,
    as_readable,
    namespace,
    offsets_of,
    rows_of,
    sort_by_id,
    stable_argsort,
    take,
)
from ..core._tensor import SparseTensor, layout_of, make_tensor
from ..core._tensor_layout import TensorLayout, declared_layout
from ._collate import merged_map
from ._voxelize import active_mask

_AXES = "xyz"


@allow_in_place
class HardVoxels(NamedTuple):
    """The result of `hard_voxelize`.

    Attributes:
        voxels: A tensor on the grid, with the mean of each voxel's kept points.
        points: (capacity, max_points, F): the kept points of each voxel, and then zeros.
        counts: int32 (capacity,): the number of kept points.

    Example:
        >>> found = ml.ops.hard_voxelize([[0.5, 0.5, 0.5]], 1, (0, 0, 0, 4, 4, 4), max_points=2)
        >>> found.points.tolist(), found.counts.tolist()
        ([[[0.5, 0.5, 0.5], [0.0, 0.0, 0.0]]], [1])
    """

    voxels: SparseTensor
    points: mx.array
    counts: mx.array


def _columns(axes: str, operation: str, pillars: bool = False) -> list[int]:
    """For each coordinate column, its place among x, y and z."""
    if not isinstance(axes, str) or "".join(sorted(axes)) not in (
        _AXES,
        "xy" if pillars else _AXES,
    ):
        raise ValueError(f'[{operation}] axes must be an order such as "zyx" but is {axes!r}.')
    return [_AXES.index(axis) for axis in axes]


def _grid(voxel_size: Any, point_range: Any) -> tuple[Any, Any, Any]:
    """The low corner, the size of a voxel and the number of voxels, along x, y and z."""
    size, corners = np.array(voxel_size, np.float64), np.array(point_range, np.float64)
    if size.shape not in ((), (len(_AXES),)) or not np.all((size > 0) & (size < np.inf)):
        raise ValueError(
            f"[hard_voxelize] voxel_size must be one positive number or three but is {voxel_size}."
        )
    if corners.shape == (2 * len(_AXES),) and np.isfinite(corners).all():
        low, high = np.split(corners, 2)
        shape = np.round((high - low) / size)
        if np.all((shape >= 1) & (shape <= INT32_MAX)):
            return low, size, shape.astype(np.int64)
    raise ValueError(
        "[hard_voxelize] point_range must be the least x, y and z and then the greatest, from 1 to "
        f"{INT32_MAX} voxels apart, but is {point_range}."
    )


def _first_of_each_batch(map: CoordinateMap, most: int) -> tuple[mx.array, mx.array]:
    """The rows with fewer than `most` of their batch before them, as `compact` gives them."""
    coords, is_active = rows_of(map)
    xp = namespace(coords)
    batches = xp.where(is_active, coords[:, 0], INT32_MAX)
    order = stable_argsort(batches)
    earlier = xp.arange(len(order)) - most
    kept = xp.logical_or(earlier < 0, take(batches, take(order, earlier)) < take(batches, order))
    return compact(mx.array(xp.logical_and(take(kept, stable_argsort(order)), is_active)))


def hard_voxelize(
    points: Any,
    voxel_size: float | Sequence[float],
    point_range: Sequence[float],
    *,
    max_points: int,
    max_voxels: int | None = None,
    batch_indices: Any = None,
    active_rows: Any = None,
    batch_size: int | None = None,
    axes: str = "zyx",
) -> HardVoxels:
    """Voxelize the points within a range, with caps on points and voxels, as spconv does.

    The grid has round((high - low) / voxel_size) cells, and a point lies in the cell
    floor((point - low) / voxel_size), computed in float32. Points outside it, or NaN, are skipped.
    Voxels are numbered by first appearance. The result is differentiable in the points.

    Args:
        points: (N, F): x, y and z, and then any other features.
        voxel_size: One number, or one for each of x, y and z.
        point_range: The least x, y and z, and then the greatest.
        max_points: Each voxel keeps this many of its first points.
        max_voxels: Each batch keeps this many of its first voxels; by default all.
        batch_indices: (N,) integers; by default all 0.
        active_rows: An array of one integer. The points from this one on are ignored.
        batch_size: The number of batches; by default it is counted before any point is skipped.
        axes: The order of the coordinate columns. Detectors use "zyx". With "yx" or "xy" the voxels
            are pillars, in a 2D tensor: z decides only whether a point is within the range.

    Returns:
        The voxels as a tensor, their points, and their counts.

    Example:
        >>> points = [[1.5, 0.5, 0.5], [9.0, 0.0, 0.0], [1.0, 0.0, 0.0], [1.9, 0.9, 0.9]]
        >>> voxels, _, counts = ml.ops.hard_voxelize(points, 1, (0, 0, 0, 4, 4, 4), max_points=2)
        >>> voxels.coords.tolist(), voxels.feats.tolist(), counts.tolist()
        ([[0, 0, 0, 1]], [[1.25, 0.25, 0.25]], [2])
    """
    operation = "hard_voxelize"
    points = as_floating(as_array(points, ("N", "F"), operation, "points"))
    (total, width), columns = points.shape, _columns(axes, operation, pillars=True)
    if width < len(_AXES) or points.dtype == mx.complex64:
        raise ValueError(
            f"[{operation}] points must be real and start with x, y and z, but have shape "
            f"{points.shape} and type {points.dtype}."
        )
    low, size, shape = _grid(voxel_size, point_range)
    slots = as_size(max_points, operation, "max_points", least=1, strict=True)
    is_active = active_mask(total, active_rows, operation)
    if batch_indices is None:
        batch_indices, batch_size = (
            mx.zeros(total, mx.int32),
            1 if batch_size is None else batch_size,
        )
    batches = as_integers(batch_indices, (total,), operation, "batch_indices").astype(mx.int64)
    if batch_size is None and namespace(named := as_readable(batches * is_active)) is np:
        batch_size = max(int(named.max(initial=0)), 0) + 1

    # Only the CPU's division is sure to round as spconv's does.
    with mx.stream(mx.Device(mx.cpu)):
        positions = mx.stop_gradient(points)[:, : len(_AXES)].astype(mx.float32)
        cells = mx.floor((positions - mx.array(low)) / mx.array(size))
        inside = all_of(cells >= 0, cells < 2.0**31)  # false for NaN too
        cells = mx.where(inside, cells, 0).astype(mx.int64)
    inside = all_of(mx.all(all_of(inside, cells < mx.array(shape)), axis=1), is_active)
    rows, count = compact(inside)
    coords = mx.concatenate([batches[:, None], mx.take(cells, mx.array(columns), axis=1)], axis=1)
    map = merged_map(operation, take_indices(coords, rows), 1, count)

    voxel_of = as_readable(map.table.inverse)
    order, counts = sort_by_id(voxel_of, voxel_of >= 0, map.capacity)
    starts, counts = as_int32(offsets_of(counts)[:-1]), as_int32(counts)
    if max_voxels is not None:
        most = as_size(max_voxels, operation, "max_voxels", strict=True)
        kept, count = _first_of_each_batch(map, most)
        map, starts = map.subset(kept, count), take_indices(starts, kept)
        counts = mx.where(kept >= 0, take_indices(counts, kept), 0)
    if map.capacity * slots > INT32_MAX:
        raise OverflowError(
            f"[{operation}] {map.capacity} voxels times {slots} points overflow int32."
        )
    counts, places = mx.minimum(counts, slots), mx.arange(slots)
    sources = take_indices(take_indices(rows, as_int32(order)), starts[:, None] + places)
    plan = gather_plan(mx.where(places < counts[:, None], sources, -1).flatten(), total)
    kept_points = map.guard(gather(plan, points)).reshape(map.capacity, slots, width)
    means = widen(kept_points).sum(axis=1) / mx.maximum(counts, 1)[:, None]
    batch_size = declared_layout(operation, map, batch_size=batch_size).batch_size
    layout = TensorLayout(
        map, batch_size, as_sizes(shape[columns], len(columns), operation, "the grid")
    )
    return HardVoxels(make_tensor(layout, means.astype(points.dtype)), kept_points, counts)


def height_compression(
    x: SparseTensor,
    *,
    spatial_shape: IntOrSizes | None = None,
    batch_size: int | None = None,
    axes: str = "zyx",
) -> mx.array:
    """Make a dense bird's-eye view, by stacking the cells of each column in its channels.

    Args:
        x: A 3D tensor with C channels, on a grid of height D.
        spatial_shape: By default the tensor's own; see `SparseTensor.to_dense`.
        batch_size: By default the tensor's own.
        axes: What the coordinate columns are. Detectors use "zyx".

    Returns:
        (batches, H, W, C * D), as `mlx.nn.Conv2d` takes. H and W are the other two axes in their
        own order, and channel c at height d is channel c * D + d, as in OpenPCDet.

    Example:
        >>> x = ml.SparseTensor([[0, 1, 0, 0]], [[5.0, 6.0]], spatial_shape=(2, 1, 1))
        >>> ml.ops.height_compression(x).tolist()
        [[[[0.0, 5.0, 0.0, 6.0]]]]
    """
    layout_of(x, "height_compression").map.require_axes(3, "height_compression")
    height = 1 + _columns(axes, "height_compression").index(_AXES.index("z"))
    return mx.moveaxis(x.to_dense(spatial_shape, batch_size=batch_size), height, -1).flatten(-2)
