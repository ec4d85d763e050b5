"""Building tensors from lists of coordinates, and operations on sets of coordinates."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels

from ..core._arguments import as_coords, as_features, require_choice
from ..core._coordinate_map import CoordinateMap
from ..core._gather import compact, gather_plan, take_indices
from ..core._geometry import IntOrTriple, as_triple
from ..core._identity import CoordinateManager, check_batches
from ..core._records import CoordinateSet
from ..core._tensor import SparseTensor, on_support
from ..core._tensor_layout import as_counts, declared_support
from ._pooling import reduce_rows

#: The pooling mode of each way to merge rows.
REDUCTIONS = {"mean": "avg", "sum": "sum"}


def sparse_from_coordinates(
    coords: Any,
    feats: Any,
    *,
    stride: IntOrTriple = 1,
    batch_counts: Sequence[int] | None = None,
    duplicate_reduction: str = "none",
) -> SparseTensor:
    """A tensor from (N, 4) coordinates that may repeat.

    Args:
        batch_counts: The rows of each batch, before any are merged.
        duplicate_reduction: "mean" or "sum" merges repeats, by first appearance. With "none"
            they are an error.
    """
    operation = "sparse_from_coordinates"
    require_choice(operation, "duplicate_reduction", duplicate_reduction, ["none", *REDUCTIONS])
    coords = as_coords(coords, operation)
    feats = as_features(feats, len(coords), operation)
    if duplicate_reduction == "none":
        return SparseTensor(coords, feats, stride, batch_counts=batch_counts)
    table = kernels.hash_coordinates(coords)
    stride = as_triple(stride, "stride")
    map = CoordinateMap(CoordinateManager(), table, stride, valid=check_batches(table))
    counts = None if batch_counts is None else as_counts(batch_counts)
    support = declared_support(map, batch_size=None if counts is None else len(counts))
    if counts is not None and not map.traced:
        column = np.asarray(coords)[:, 0].astype(np.int64)
        if counts != (found := tuple(np.bincount(column, minlength=len(counts)).tolist())):
            raise ValueError(f"batch_counts is {counts}, but the batch column gives {found}.")
    plan = gather_plan(table.inverse, table.capacity).T
    return on_support(support, reduce_rows(plan, feats, REDUCTIONS[duplicate_reduction]))


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    *,
    stride: IntOrTriple = 1,
    duplicate_reduction: str = "none",
) -> SparseTensor:
    """One tensor from lists of (n, 3) coordinates and (n, C) features, a batch for each item."""
    operation = "sparse_collate"
    if len(coords) != len(feats) or len(coords) == 0:
        raise ValueError(
            f"[{operation}] needs as many coordinate arrays as feature arrays, and at least one, "
            f"but got {len(coords)} and {len(feats)}."
        )
    blocks, rows = [], []
    for batch, (cells, values) in enumerate(zip(coords, feats, strict=True)):
        cells = as_coords(cells, operation, f"coords[{batch}]", width=3)
        if cells.dtype == mx.uint64:
            cells = mx.minimum(cells, 2**62).astype(mx.int64)  # still refused, and not wrapped
        blocks.append(mx.concatenate([mx.full((len(cells), 1), batch, mx.int32), cells], axis=1))
        rows.append(as_features(values, len(cells), operation, f"feats[{batch}]"))
    if len(widths := {values.shape[1] for values in rows}) > 1:
        raise ValueError(f"[{operation}] all feats must have equal channels but have {widths}.")
    return sparse_from_coordinates(
        mx.concatenate(blocks),
        mx.concatenate(rows),
        stride=stride,
        batch_counts=[len(block) for block in blocks],
        duplicate_reduction=duplicate_reduction,
    )


def _hashed(coords: Any, operation: str, stride: IntOrTriple = 1) -> kernels.CoordinateTable:
    active_rows = None
    if isinstance(coords, CoordinateSet | SparseTensor):
        coords, active_rows = coords.coords, coords.active_rows
    return kernels.hash_coordinates(
        as_coords(coords, operation), active_rows=active_rows, stride=as_triple(stride, "stride")
    )


def _as_map(coords: Any, operation: str) -> CoordinateMap:
    return CoordinateMap(CoordinateManager(), _hashed(coords, operation), (1, 1, 1))


def downsample_coords(coords: Any, stride: IntOrTriple = 2) -> CoordinateSet:
    """The distinct floor(coords / stride), by first appearance.

    Here and in the other set operations, coordinates are an (N, 4) array, in which rows may repeat,
    or a `CoordinateSet` or a tensor, whose padding is left out.
    """
    table = _hashed(coords, "downsample_coords", stride)
    return CoordinateSet(table.coords, table.active_rows)


def union_coords(lhs: Any, rhs: Any) -> CoordinateSet:
    """The distinct rows of lhs, and then those that only rhs has."""
    map = _as_map(lhs, "union_coords").joined(_as_map(rhs, "union_coords"), "outer")
    return CoordinateSet(map.coords, map.active_rows)


def intersection_coords(lhs: Any, rhs: Any) -> CoordinateSet:
    """The distinct rows of lhs that rhs has too."""
    map = _as_map(lhs, "intersection_coords").joined(_as_map(rhs, "intersection_coords"), "inner")
    return CoordinateSet(map.coords, map.active_rows)


def _lookup(table: kernels.CoordinateTable, queries: Any, operation: str) -> mx.array:
    if not isinstance(queries, CoordinateSet | SparseTensor):
        return table.lookup(as_coords(queries, operation, "queries"))
    found = _lookup(table, queries.coords, operation)
    return mx.where(mx.arange(found.size) < queries.active_rows, found, -1)


def lookup_coords(coords: Any, queries: Any) -> mx.array:
    """For each (M, 4) query, the first row of `coords` that equals it, or -1."""
    table = _hashed(coords, "lookup_coords")
    found = _lookup(table, queries, "lookup_coords")
    # Distinct rows are numbered by first appearance, so each first one is a new maximum.
    inverse = table.inverse
    if inverse.size == 0:
        return found
    before = mx.concatenate([mx.array([-1]), mx.cummax(inverse)[:-1]])
    first_rows, _ = compact(inverse > before)
    return mx.where(found >= 0, take_indices(first_rows, found), -1)


inverse_map = lookup_coords


def contains_coords(coords: Any, queries: Any) -> mx.array:
    """For each (M, 4) query, whether `coords` holds it."""
    table = _hashed(coords, "contains_coords")
    return _lookup(table, queries, "contains_coords") >= 0
