"""Voxelization of points, and interpolation from voxels back to points."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import MAX_COORDINATES, as_values, require_choice
from mlx_sparse_kernels.tracing import all_of, is_traced

from ..core._arguments import as_array, as_floating, as_integers, require_shape
from ..core._coordinate_map import CoordinateMap
from ..core._gather import broadcast_rows, gather_plan, row_counts
from ..core._geometry import OR_PER_AXIS, IntOrSizes, as_ndim, as_sizes
from ..core._identity import find_or_insert
from ..core._in_place import alias
from ..core._indices import take_indices, to_numpy
from ..core._records import PointVoxelMap, SparseQuantization
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor
from ..core._tensor_layout import declared_layout
from ._collate import merge_features, merged_map

PerAxis: TypeAlias = float | Sequence[float] | mx.array

INTERPOLATIONS = ("linear", "nearest")

# The least sum of weights that normalized interpolation divides by.
_LEAST_TOTAL = 1e-12


class _PointCells(NamedTuple):
    coords: mx.array  # int64 (N, 1 + ndim)
    fractions: mx.array  # (N, ndim): the position within the cell
    is_active: mx.array
    valid: mx.array | None  # for each point, if traced


def _as_points(points: Any, ndim: int, operation: str) -> mx.array:
    array = as_values(points, operation, "points", double=True)
    require_shape(array, ("N", as_ndim(ndim, operation)), operation, "points")
    if array.dtype == mx.complex64:
        raise ValueError(f"[{operation}] points must be real but are complex.")
    if len(array) > MAX_COORDINATES:
        raise OverflowError(
            f"[{operation}] takes at most {MAX_COORDINATES} points but got {len(array)}."
        )
    return array


def active_mask(size: int, active_rows: Any, operation: str) -> mx.array:
    if active_rows is None:
        return mx.ones(size, mx.bool_)
    active = as_integers(active_rows, None, operation, "active_rows")
    if active.size != 1 or not (is_traced(active) or 0 <= int(active.reshape(())) <= size):
        raise ValueError(
            f"[{operation}] active_rows must be one integer from 0 to {size} but is {active_rows}."
        )
    return mx.arange(size) < active.reshape(1)


def _per_axis(
    value: Any, points: mx.array, operation: str, name: str, positive: bool = False
) -> Any:
    """A number, or one for each axis, to broadcast against the points. A bad traced one is NaN."""
    numbers, lowest = as_values(value, operation, name, double=True), 0 if positive else -mx.inf
    fits = numbers.shape in ((), points.shape[1:]) and numbers.dtype != mx.complex64
    numbers = numbers.astype(points.dtype)
    if fits and is_traced(numbers):
        numbers = mx.where(all_of(numbers > lowest, numbers < mx.inf), numbers, mx.nan)
    elif not (fits and all(lowest < number < mx.inf for number in to_numpy(numbers).flat)):
        kind, or_more = "positive" if positive else "finite", OR_PER_AXIS[points.shape[1]]
        raise ValueError(
            f"[{operation}] {name} must be one {kind} number{or_more} but is {value!r}."
        )
    return numbers if isinstance(value, int | float) else broadcast_rows(numbers, points)


def _locate(
    operation: str,
    points: Any,
    voxel_size: Any,
    origin: Any,
    batch_indices: Any,
    active_rows: Any,
    ndim: int,
) -> _PointCells:
    with mx.stream(mx.Device(mx.cpu)):
        points = _as_points(points, ndim, operation)
    count = points.shape[0]
    if batch_indices is None:
        batch_indices = mx.zeros(count, mx.int32)
    batch_indices = as_integers(batch_indices, (count,), operation, "batch_indices")
    is_active = active_mask(count, active_rows, operation)
    narrow = points.dtype in (mx.float32, mx.float16, mx.bfloat16)
    dtype = mx.float32 if narrow else mx.float64
    # Only the CPU has float64, and only its division is sure to round as NumPy's does.
    with mx.stream(mx.Device(mx.cpu)):
        if active_rows is not None:
            # NaN in padding would reach the gradient of the size, even times zero.
            points = mx.where(is_active[:, None], points, 0)
        points = points.astype(dtype)
        size = _per_axis(voxel_size, points, operation, "voxel_size", positive=True)
        positions = (points - _per_axis(origin, points, operation, "origin")) / size
        cells = mx.floor(mx.stop_gradient(positions))
        fits = all_of(cells >= -(2.0**31), cells < 2.0**31)  # false for NaN too
        fractions = mx.where(fits, positions - cells, 0).astype(mx.float32)
        cells = mx.where(fits, cells, 0).astype(mx.int64)
    coords = mx.concatenate([batch_indices[:, None].astype(mx.int64), cells], axis=1)
    valid = mx.logical_or(mx.all(fits, axis=1), ~is_active)
    if is_traced(valid):
        return _PointCells(coords, fractions, is_active, valid)
    if not to_numpy(valid).all():
        row = int(mx.argmin(valid))
        raise ValueError(
            f"[{operation}] points must be finite, not NaN, and their cells must fit in int32, but "
            f"point {row} is {mx.take(points, row, axis=0, stream=mx.cpu).tolist()}."
        )
    return _PointCells(coords, fractions, is_active, None)


def voxelize(
    points: Any,
    feats: Any,
    voxel_size: PerAxis = 1.0,
    *,
    batch_indices: Any = None,
    origin: PerAxis = 0.0,
    active_rows: Any = None,
    reduction: str = "mean",
    stride: IntOrSizes = 1,
    batch_size: int | None = None,
    ndim: int = 3,
) -> SparseTensor:
    """Merge points into voxels.

    A point lies in the cell ``floor((point - origin) / voxel_size)``. That is computed in float32
    for float32 or half points, and otherwise in float64, so NumPy's survey coordinates in the
    millions keep their cells. A point that is not finite, or whose cell does not fit in int32, is
    an error. The result is differentiable in `feats`.

    Args:
        points: ``(N, ndim)`` positions.
        feats: ``(N, C)`` features.
        voxel_size: One positive number, or one for each axis.
        batch_indices: ``(N,)`` integers, the cloud of each point; by default all 0.
        origin: The low corner of cell 0: one number, or one for each axis.
        active_rows: An array of one integer. The points from this one on are ignored.
        reduction: How a voxel combines its points' features: "mean", "sum" or "max".
        stride: The stride of the result. It does not change the cells.
        batch_size: Declares the number of batch elements, which cannot be counted under a trace.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A tensor with a row for each occupied voxel, in order of first appearance.

    Example:
        >>> points = [[0.1, 0.1, 0.1], [1.2, 0.0, 0.0], [0.4, 0.3, 0.2]]
        >>> x = ml.ops.voxelize(points, [[1.0], [5.0], [3.0]], voxel_size=0.5)
        >>> x.coords.tolist(), x.feats.tolist()
        ([[0, 0, 0, 0], [0, 2, 0, 0]], [[2.0], [5.0]])
    """
    located = _locate("voxelize", points, voxel_size, origin, batch_indices, active_rows, ndim)
    map = merged_map("voxelize", located.coords, stride, active_rows, located.valid)
    merged = merge_features("voxelize", map.table.inverse, map.capacity, feats, reduction)
    return make_tensor(declared_layout("voxelize", map, batch_size=batch_size), merged)


def sparse_quantize(
    points: Any,
    voxel_size: PerAxis = 1.0,
    *,
    batch_indices: Any = None,
    origin: PerAxis = 0.0,
    active_rows: Any = None,
    ndim: int = 3,
) -> SparseQuantization:
    """Find the voxel of each point, to reuse for several sets of features or labels.

    Args:
        points: ``(N, ndim)`` positions.
        voxel_size, batch_indices, origin, active_rows, ndim: As in `voxelize`.

    Returns:
        A `SparseQuantization`, with the occupied voxels in order of first appearance. Its
        `inverse_rows` take one value for each voxel back to the points.

    Example:
        >>> points = [[0.1, 0.1, 0.1], [1.2, 0.0, 0.0], [0.4, 0.3, 0.2]]
        >>> cells = ml.ops.sparse_quantize(points, 0.5)
        >>> cells.inverse_rows.tolist(), cells.counts.tolist()
        ([0, 1, 0], [2, 1])
    """
    located = _locate(
        "sparse_quantize", points, voxel_size, origin, batch_indices, active_rows, ndim
    )
    map = merged_map("sparse_quantize", located.coords, 1, active_rows, located.valid)
    counts = row_counts(gather_plan(map.table.inverse, map.capacity).T)[:, 0].astype(mx.int32)
    coords, active = alias(map.coords), alias(map.active_rows)
    return SparseQuantization(coords, active, map.table.inverse, counts, map)


def voxelize_with_quantization(
    quantization: SparseQuantization,
    feats: Any,
    *,
    active_rows: Any = None,
    reduction: str = "mean",
    stride: IntOrSizes = 1,
    template: SparseTensor | None = None,
) -> SparseTensor:
    """Merge the features of points into the voxels that `sparse_quantize` found.

    Args:
        quantization: The result of `sparse_quantize` for N points.
        feats: ``(N, C)`` features.
        active_rows: An array of one integer. The points from this one on are ignored, but their
            voxels stay.
        reduction: "mean", "sum" or "max".
        stride: The stride of the result. It does not change the cells.
        template: A tensor on the same voxels, whose key, stride and batch size the result takes.

    Returns:
        A tensor with C channels. All results for one quantization and stride share their coordinate
        key.

    Example:
        >>> points = [[0.1, 0.1, 0.1], [1.2, 0.0, 0.0], [0.4, 0.3, 0.2]]
        >>> cells = ml.ops.sparse_quantize(points, 0.5)
        >>> ml.ops.voxelize_with_quantization(cells, [[1.0], [5.0], [3.0]]).feats.tolist()
        [[2.0], [5.0]]
    """
    operation = "voxelize_with_quantization"
    coords, ndim = quantization.coords, np.shape(quantization.coords)[-1] - 1
    map = find_or_insert(operation, None, coords, 1, quantization.active_rows, ndim=ndim)
    voxels = quantization.inverse_rows
    voxels = mx.where(active_mask(len(voxels), active_rows, operation), voxels, -1)
    merged = map.guard(merge_features(operation, voxels, map.capacity, feats, reduction))
    if template is None:
        map = map.with_stride(as_sizes(stride, ndim, operation, "stride"))
        return make_tensor(declared_layout(operation, map), merged)
    layout = layout_of(template, operation)
    layout.map.require_axes(ndim, operation)
    same = mx.array_equal(layout.map.table.coords, map.table.coords)
    if layout.map.capacity == map.capacity and is_traced(same):
        merged = merged * mx.where(same, 1.0, mx.nan).astype(merged.dtype)
    elif not same:
        raise ValueError(f"[{operation}] the template must have the quantization's coordinates.")
    return make_tensor(layout, merged)


def majority_labels(
    quantization: SparseQuantization, labels: Any, *, ignore_label: int | None = None
) -> mx.array:
    """Find the most frequent label among the points of each voxel.

    Args:
        quantization: The result of `sparse_quantize` for N points.
        labels: ``(N,)`` integers. The lowest wins a tie.
        ignore_label: A label that is not counted, so a voxel gets it only if it holds no other.
            Padding rows get it too, or -1 without one, and so does every voxel if traced points are
            invalid.

    Returns:
        An integer array with one label for each voxel.

    Example:
        >>> cells = ml.ops.sparse_quantize([[0.1, 0, 0], [0.2, 0, 0], [0.3, 0, 0], [5, 0, 0]])
        >>> ml.ops.majority_labels(cells, [-1, -1, 7, 2], ignore_label=-1).tolist()
        [7, 2]
    """
    voxels = quantization.inverse_rows
    labels = as_integers(labels, voxels.shape, "majority_labels", "labels")
    # Hashing (voxel, label) in order of label numbers the candidates of a voxel in that order, and
    # a tie goes to the lowest number. Padding points fall in voxel -1, which is never read.
    order = mx.argsort(labels)
    labels = take_indices(labels.astype(mx.int64), order)
    pairs = mx.stack([take_indices(voxels, order), labels], axis=1)
    table = kernels.hash_coordinates(pairs, ndim=1)
    counted = mx.ones(labels.shape) if ignore_label is None else labels != ignore_label
    pair_plan = gather_plan(table.inverse, table.capacity).T
    counts = kernels.spmm(pair_plan, None, counted[:, None].astype(mx.float32))
    pair_voxels = mx.where(mx.arange(table.capacity) < table.active_rows, table.coords[:, 0], -1)
    candidates = gather_plan(pair_voxels, len(quantization.coords)).T
    argmax = kernels.segment_argmax(candidates, None, counts)[:, 0]
    chosen = take_indices(table.coords[:, 1], take_indices(candidates.col, argmax))
    has_label = argmax >= 0
    if quantization._map is not None:
        # Labels cannot be NaN, so invalid traced points leave every voxel without a label.
        has_label = all_of(has_label, quantization._map.guard(mx.array(0.0)) == 0)
    return mx.where(has_label, chosen, -1 if ignore_label is None else ignore_label)


def _map_points(map: CoordinateMap, located: _PointCells, interpolation: str) -> PointVoxelMap:
    require_choice(interpolation, INTERPOLATIONS, "devoxelize", "interpolation")
    count, corners = len(located.coords), 2**map.axes
    if interpolation == "nearest":
        own = map.table.lookup(located.coords)[:, None]
        rows = mx.pad(own, [(0, 0), (0, corners - 1)], constant_values=-1)
        weights = mx.ones((count, corners))
    else:
        # The corners of a cell, x fastest.
        steps = mx.array(
            [[0, *(c >> axis & 1 for axis in range(map.axes))] for c in range(corners)]
        )
        rows = map.table.lookup((located.coords[:, None] + steps).flatten(0, 1))
        rows = rows.reshape(count, corners)
        fractions = located.fractions[:, None]
        sides = mx.where(steps[:, 1:] > 0, fractions, 1 - fractions)
        weights = functools.reduce(mx.multiply, (sides[..., axis] for axis in range(map.axes)))
    rows = mx.where(located.is_active[:, None], rows, -1)
    weights = mx.where(rows >= 0, weights, 0)
    if located.valid is not None:
        # A bad traced point reads row 0 with a weight of NaN.
        rows = mx.where(located.valid[:, None], rows, 0)
        weights = mx.where(located.valid[:, None], weights, mx.nan)
    return PointVoxelMap(rows, map.guard(weights))


def build_point_voxel_map(
    points: Any,
    voxel_coords: Any,
    voxel_active_rows: Any = None,
    voxel_size: PerAxis = 1.0,
    *,
    batch_indices: Any = None,
    point_active_rows: Any = None,
    origin: PerAxis = 0.0,
    interpolation: str = "linear",
    ndim: int = 3,
) -> PointVoxelMap:
    """Find the voxels and weights of `devoxelize`, to reuse for several sets of features.

    Args:
        points: ``(N, ndim)`` positions.
        voxel_coords: ``(M, 1 + ndim)`` distinct integers.
        voxel_active_rows: An array of one integer. The voxels from this one on are padding.
        voxel_size, batch_indices, point_active_rows, origin, interpolation: As in `devoxelize`.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A `PointVoxelMap`, for `interpolate_point_features`.

    Example:
        >>> found = ml.ops.build_point_voxel_map([[0.25]], [[0, 0], [0, 1]], ndim=1)
        >>> found.rows.tolist(), found.weights.tolist()
        ([[0, 1]], [[0.75, 0.25]])
    """
    operation = "build_point_voxel_map"
    located = _locate(operation, points, voxel_size, origin, batch_indices, point_active_rows, ndim)
    map = find_or_insert(operation, None, voxel_coords, 1, voxel_active_rows, ndim=ndim)
    return _map_points(map, located, interpolation)


def interpolate_point_features(
    voxel_feats: Any, point_voxel_map: PointVoxelMap, *, normalize: bool = False
) -> mx.array:
    """Interpolate voxel features at points, with the weights of `build_point_voxel_map`.

    Args:
        voxel_feats: ``(M, C)`` features.
        point_voxel_map: The voxels and weights of N points.
        normalize: Divide by the sum of the weights present, as in `devoxelize`.

    Returns:
        An array of shape ``(N, C)``.

    Example:
        >>> found = ml.ops.build_point_voxel_map([[0.25]], [[0, 0], [0, 1]], ndim=1)
        >>> ml.ops.interpolate_point_features([[0.0], [8.0]], found).tolist()
        [[2.0]]
    """
    operation = "interpolate_point_features"
    feats = as_floating(as_array(voxel_feats, ("N", "C"), operation, "voxel_feats"))
    rows, weights = point_voxel_map
    require_shape(weights, rows.shape, operation, "the map's weights")
    if normalize:
        weights = mx.where(rows >= 0, weights, 0)
        totals = weights.sum(axis=1, keepdims=True)
        # Without any weight the result is 0, and a tiny divisor would overflow its derivatives.
        weights = weights / mx.where(totals == 0, 1, mx.maximum(totals, _LEAST_TOTAL))
    relation = kernels.map_neighbors(mx.stop_gradient(rows), len(feats))
    pattern, flat = relation.pattern, weights.flatten()
    slots = pattern.row * rows.shape[1] + relation.taps
    values = mx.take_along_axis(flat, slots, axis=0) if pattern.nnz else flat[:0]
    return kernels.spmm(pattern, values, feats).astype(feats.dtype)


def devoxelize(
    points: Any,
    voxels: SparseTensor,
    voxel_size: PerAxis = 1.0,
    *,
    batch_indices: Any = None,
    point_active_rows: Any = None,
    origin: PerAxis = 0.0,
    interpolation: str = "linear",
    point_voxel_map: PointVoxelMap | None = None,
    normalize: bool = False,
) -> mx.array:
    """Interpolate the features of voxels at points.

    With ``u = (point - origin) / voxel_size``, voxel c sits at ``u = c``, and an absent voxel
    counts as zero. To interpolate between the centers of the cells instead, add half a voxel to
    `origin`. The tensor's stride plays no part, so scale `voxel_size` to read a coarser level.

    Args:
        points: ``(N, ndim)`` positions.
        voxels: A tensor with C channels.
        voxel_size, origin: One number, or one for each axis, as given to `voxelize`.
        batch_indices: ``(N,)`` integers, the cloud of each point; by default all 0.
        point_active_rows: An array of one integer. The points from this one on get zeros.
        interpolation: "linear" blends the corners ``floor(u) + {0, 1}``, and is differentiable in
            the points, `voxel_size` and `origin` too. "nearest" reads ``floor(u)``, where
            `voxelize` put the point.
        point_voxel_map: The result of `build_point_voxel_map`, to use in place of the points.
        normalize: Divide by the sum of the weights of the voxels present, or by 1e-12 if that is
            less, so that a constant stays constant up to the edge of a surface. A point with no
            voxel still gets zeros.

    Returns:
        An array of shape ``(N, C)``.

    Example:
        >>> voxels = ml.SparseTensor([[0, 0, 0]], [[8.0]], ndim=2)
        >>> ml.ops.devoxelize([[0.5, 0.5]], voxels).tolist()
        [[2.0]]
        >>> ml.ops.devoxelize([[0.5, 0.5]], voxels, normalize=True).tolist()
        [[8.0]]
    """
    map = layout_of(voxels, "devoxelize").map
    if point_voxel_map is None:
        cells = _locate(
            "devoxelize", points, voxel_size, origin, batch_indices, point_active_rows, map.axes
        )
        point_voxel_map = _map_points(map, cells, interpolation)
    feats = features_of(voxels, "devoxelize")
    return interpolate_point_features(feats, point_voxel_map, normalize=normalize)
