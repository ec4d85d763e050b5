"""From points to voxels."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels

from ..core._geometry import IntOrTriple, as_triple
from ..core._manager import CoordinateManager, CoordinateMap, check_batches
from ..core._support import Support
from ..core.tensor import SparseTensor, on_support
from ._pooling import reduce_rows


def voxelize(
    points: Any,
    feats: Any,
    voxel_size: float | Sequence[float] = 1.0,
    *,
    batch_indices: Any = None,
    origin: float | Sequence[float] = 0.0,
    active_rows: Any = None,
    reduction: str = "mean",
    stride: IntOrTriple = 1,
) -> SparseTensor:
    """Merge points into the cells floor((point - origin) / voxel_size), by first appearance.

    The result is differentiable in `feats`.

    Args:
        points: (N, 3). The cell is computed in float64 for float64 points, NumPy's included, and
            otherwise in float32.
        feats: (N, C).
        batch_indices: (N,) integers; by default all 0.
        active_rows: An array of one integer. The points from this one on are ignored.
        reduction: "mean" or "sum".
        stride: A label for the result. It does not change the cells.
    """
    if reduction not in ("mean", "sum"):
        raise ValueError(f'[voxelize] reduction must be "mean" or "sum" but is {reduction!r}.')
    points = _as_points(points)
    count = points.shape[0]
    feats = kernels.as_values(feats, "voxelize", "feats")
    if feats.ndim != 2 or feats.shape[0] != count:
        raise ValueError(f"[voxelize] feats must have shape ({count}, C) but has {feats.shape}.")
    if batch_indices is None:
        batch_indices = mx.zeros(count, mx.int32)
    batch_indices = kernels.as_indices(batch_indices, "voxelize", "batch_indices")
    if batch_indices.shape != (count,):
        raise ValueError(
            f"[voxelize] batch_indices must have shape ({count},) but has {batch_indices.shape}."
        )

    cells, in_range = _cells(points, voxel_size, origin)
    coords = mx.concatenate([batch_indices[:, None].astype(mx.int64), cells], axis=1)
    table = kernels.hash_coordinates(coords, active_rows=active_rows)
    is_padding = table.inverse < 0
    valid = _check_points(points, in_range | is_padding)
    in_batches = check_batches(table)
    if in_batches is not None:
        valid = in_batches if valid is None else valid & in_batches
    map = CoordinateMap(CoordinateManager(), table, as_triple(stride, "stride"), valid=valid)

    # Padding goes to a spare voxel that is dropped, so that whatever it holds reaches nothing.
    voxels = mx.where(is_padding, table.capacity, table.inverse)
    plan = kernels.Pattern.coo(voxels, mx.arange(count), (table.capacity + 1, count))
    merged = reduce_rows(plan, feats, "avg" if reduction == "mean" else "sum")
    return on_support(Support(map), merged[:-1])


def _as_points(points: Any) -> mx.array:
    if isinstance(points, np.ndarray) and points.dtype == np.float64:
        points = mx.array(points, dtype=mx.float64)
    array = kernels.as_values(points, "voxelize", "points")
    if array.ndim != 2 or array.shape[1] != 3 or array.dtype == mx.complex64:
        raise ValueError(
            f"[voxelize] points must be real with shape (N, 3) but are {array.dtype} {array.shape}."
        )
    return array


def _per_axis(value: Any, name: str, dtype: mx.Dtype, *, positive: bool = False) -> mx.array:
    numbers = np.asarray(value, np.float64)
    lowest = 0 if positive else -np.inf
    if numbers.shape not in ((), (3,)) or not np.all((lowest < numbers) & (numbers < np.inf)):
        kind = "positive" if positive else "finite"
        raise ValueError(f"[voxelize] {name} must be one {kind} number or three but is {value!r}.")
    return mx.array(numbers, dtype=dtype)


def _cells(points: mx.array, voxel_size: Any, origin: Any) -> tuple[mx.array, mx.array]:
    """Each point's cell, and whether that fits in int32, which no NaN or infinity does."""
    dtype = mx.float64 if points.dtype == mx.float64 else mx.float32
    size = _per_axis(voxel_size, "voxel_size", dtype, positive=True)
    # Only the CPU has float64, and only its division is sure to round as NumPy's does.
    with mx.stream(mx.Device(mx.cpu)):
        shifted = mx.stop_gradient(points).astype(dtype) - _per_axis(origin, "origin", dtype)
        cells = mx.floor(shifted / size)
        fits = (cells >= -(2.0**31)) & (cells < 2.0**31)
        return mx.where(fits, cells, 0).astype(mx.int64), mx.all(fits, axis=1)


def _check_points(points: mx.array, acceptable: mx.array) -> mx.array | None:
    """Raises unless every point is acceptable; if traced, says lazily whether they are."""
    valid = mx.all(acceptable)
    if kernels.is_traced(valid):
        return valid
    if not valid:
        row = int(mx.argmin(acceptable))
        raise ValueError(
            f"[voxelize] points must be finite and their cells must fit in int32, but point {row} "
            f"is {mx.take(points, row, axis=0, stream=mx.cpu).tolist()}."
        )
    return None
