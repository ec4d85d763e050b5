"""Building tensors from coordinates that may repeat, and from lists of clouds."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import require_choice
from mlx_sparse_kernels.tracing import all_of

from ..core._arguments import as_array, as_coords, as_counts
from ..core._coordinate_map import CoordinateMap
from ..core._gather import gather_plan, reduce_rows
from ..core._geometry import IntOrSizes, as_ndim, as_sizes
from ..core._identity import CoordinateManager, check_batches
from ..core._tensor import SparseTensor, make_tensor
from ..core._tensor_layout import declared_layout, require_counts

#: The pooling mode of each reduction of duplicates.
REDUCTIONS = {"mean": "avg", "sum": "sum", "max": "max"}


def merged_map(
    operation: str, coords: mx.array, stride: Any, active_rows: Any = None, valid: Any = None
) -> CoordinateMap:
    """The map of the distinct coordinates. `valid` flags each row, if they are traced."""
    table = kernels.hash_coordinates(coords, active_rows=active_rows, ndim=coords.shape[1] - 1)
    valid = all_of(check_batches(table, operation), None if valid is None else mx.all(valid))
    stride = as_sizes(stride, table.ndim, operation, "stride")
    return CoordinateMap(CoordinateManager(), table, stride, valid=valid)


def merge_features(operation: str, rows: mx.array, size: int, feats: Any, mode: str) -> mx.array:
    """Reduce the features that `rows` sends to each of `size` rows."""
    require_choice(mode, REDUCTIONS, operation, "reduction")
    feats = as_array(feats, (len(rows), "C"), operation, "feats")
    return reduce_rows(gather_plan(rows, size).T, feats, REDUCTIONS[mode])


def sparse_from_coordinates(
    coords: Any,
    feats: Any,
    *,
    stride: IntOrSizes = 1,
    batch_counts: Sequence[int] | None = None,
    duplicate_reduction: str = "none",
    ndim: int = 3,
) -> SparseTensor:
    """Build a tensor from integer coordinates that may hold duplicates.

    Args:
        coords: ``(N, 1 + ndim)`` integers, with the batch index first.
        feats: ``(N, C)`` features.
        stride: The size of a cell on the finest grid.
        batch_counts: The rows of each batch element, before any are merged.
        duplicate_reduction: "mean", "sum" or "max" merges duplicates. With "none" they are an
            error.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A tensor with the distinct coordinates, in order of first appearance.

    Example:
        >>> coords, feats = [[0, 5, 5, 5], [0, 1, 1, 1], [0, 5, 5, 5]], [[1.0], [2.0], [4.0]]
        >>> ml.ops.sparse_from_coordinates(coords, feats, duplicate_reduction="sum").feats.tolist()
        [[5.0], [2.0]]
    """
    operation = "sparse_from_coordinates"
    require_choice(duplicate_reduction, ["none", *REDUCTIONS], operation, "duplicate_reduction")
    coords = as_coords(coords, operation, width=1 + as_ndim(ndim, operation))
    feats = as_array(feats, (len(coords), "C"), operation, "feats")
    if duplicate_reduction == "none":
        return SparseTensor(coords, feats, stride, batch_counts=batch_counts, ndim=ndim)
    map = merged_map(operation, coords, stride)
    counts = None if batch_counts is None else as_counts(batch_counts, operation)
    layout = declared_layout(operation, map, batch_size=None if counts is None else len(counts))
    if counts is not None and not map.traced:
        column = np.asarray(coords)[:, 0].astype(np.int64)
        found = np.bincount(column, minlength=len(counts))
        require_counts(counts, tuple(found.tolist()), operation)
    merged = merge_features(operation, map.table.inverse, map.capacity, feats, duplicate_reduction)
    return make_tensor(layout, merged)


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    *,
    stride: IntOrSizes = 1,
    duplicate_reduction: str = "none",
    ndim: int = 3,
) -> SparseTensor:
    """Put several voxelized clouds into one batch.

    Args:
        coords: For each cloud, ``(n, ndim)`` integers without a batch index. A cloud may be empty.
        feats: For each cloud, ``(n, C)`` features.
        stride: The size of a cell on the finest grid.
        duplicate_reduction: "mean", "sum" or "max" merges duplicates within a cloud. With "none"
            they are an error.
        ndim: The number of spatial axes, from 1 to 4.

    Returns:
        A tensor with one batch element for each cloud, in order.

    Example:
        >>> coords = [[[1, 2, 3]], [[1, 2, 3], [4, 5, 6]]]
        >>> ml.ops.sparse_collate(coords, [mx.ones((1, 8)), mx.ones((2, 8))]).coords.tolist()
        [[0, 1, 2, 3], [1, 1, 2, 3], [1, 4, 5, 6]]
    """
    operation = "sparse_collate"
    if len(coords) != len(feats) or len(coords) == 0:
        raise ValueError(
            f"[{operation}] needs as many coordinate arrays as feature arrays, and at least one, "
            f"but got {len(coords)} and {len(feats)}."
        )
    blocks, rows = [], []
    for batch, (cells, values) in enumerate(zip(coords, feats, strict=True)):
        cells = as_coords(cells, operation, f"coords[{batch}]", width=as_ndim(ndim, operation))
        if cells.dtype == mx.uint64:
            cells = mx.minimum(cells, 2**62).astype(mx.int64)  # out of range, not wrapped
        blocks.append(mx.concatenate([mx.full((len(cells), 1), batch, mx.int32), cells], axis=1))
        rows.append(as_array(values, (len(cells), "C"), operation, f"feats[{batch}]"))
    if len(widths := {values.shape[1] for values in rows}) > 1:
        raise ValueError(f"[{operation}] all feats must have equal channels but have {widths}.")
    return sparse_from_coordinates(
        mx.concatenate(blocks),
        mx.concatenate(rows),
        stride=stride,
        batch_counts=[len(block) for block in blocks],
        duplicate_reduction=duplicate_reduction,
        ndim=ndim,
    )
