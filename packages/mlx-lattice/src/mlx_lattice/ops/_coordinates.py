"""Operations on sets of coordinates."""

from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels

from ..core._arguments import as_coords
from ..core._coordinate_map import CoordinateMap, MapRegistry
from ..core._geometry import IntOrSizes, as_ndim, as_sizes
from ..core._indices import compact, take_indices
from ..core._records import CoordinateSet
from ..core._tensor import SparseTensor


def ndim_of_sets(operation: str, ndim: int | None, *sets: Any) -> int:
    """The given number of axes; else that of the first tensor or `CoordinateSet`; else 3."""
    if ndim is None:
        known = (np.shape(s.coords) for s in sets if isinstance(s, CoordinateSet | SparseTensor))
        ndim = next((shape[1] - 1 for shape in known if len(shape) == 2), 3)
    return as_ndim(ndim, operation)


def _hashed(
    coords: Any, ndim: int, operation: str, stride: IntOrSizes = 1
) -> kernels.CoordinateTable:
    active_rows = None
    if isinstance(coords, CoordinateSet | SparseTensor):
        coords, active_rows = coords.coords, coords.active_rows
    coords = as_coords(coords, operation, width=1 + ndim)
    stride = as_sizes(stride, ndim, operation, "stride")
    return kernels.hash_coordinates(coords, active_rows=active_rows, stride=stride, ndim=ndim)


def _join(operation: str, lhs: Any, rhs: Any, join: str, ndim: int | None) -> CoordinateSet:
    ndim = ndim_of_sets(operation, ndim, lhs, rhs)
    a, b = (
        CoordinateMap(MapRegistry(), _hashed(c, ndim, operation), (1,) * ndim) for c in (lhs, rhs)
    )
    map = a.joined(b, join)
    return CoordinateSet(map.coords, map.active_rows)


def downsample_coords(
    coords: Any, stride: IntOrSizes = 2, *, ndim: int | None = None
) -> CoordinateSet:
    """The distinct floor(coords / stride), by first appearance.

    Here and in the other set operations, coordinates are an (N, 1 + ndim) array, in which rows may
    repeat, or a `CoordinateSet` or a tensor, whose padding is left out. By default `ndim` is that
    of such an operand, or else 3.
    """
    operation = "downsample_coords"
    table = _hashed(coords, ndim_of_sets(operation, ndim, coords), operation, stride)
    return CoordinateSet(table.coords, table.active_rows)


def union_coords(lhs: Any, rhs: Any, *, ndim: int | None = None) -> CoordinateSet:
    """The distinct rows of lhs, and then those that only rhs has."""
    return _join("union_coords", lhs, rhs, "outer", ndim)


def intersection_coords(lhs: Any, rhs: Any, *, ndim: int | None = None) -> CoordinateSet:
    """The distinct rows of lhs that rhs has too."""
    return _join("intersection_coords", lhs, rhs, "inner", ndim)


def _lookup(table: kernels.CoordinateTable, queries: Any, operation: str) -> mx.array:
    if not isinstance(queries, CoordinateSet | SparseTensor):
        return table.lookup(as_coords(queries, operation, "queries", 1 + table.ndim))
    found = _lookup(table, queries.coords, operation)
    return mx.where(mx.arange(found.size) < queries.active_rows, found, -1)


def lookup_coords(coords: Any, queries: Any, *, ndim: int | None = None) -> mx.array:
    """For each query, the first row of `coords` that equals it, or -1."""
    operation = "lookup_coords"
    table = _hashed(coords, ndim_of_sets(operation, ndim, coords, queries), operation)
    found = _lookup(table, queries, operation)
    # Distinct rows are numbered by first appearance, so each first one is a new maximum.
    inverse = table.inverse
    if inverse.size == 0:
        return found
    before = mx.concatenate([mx.array([-1]), mx.cummax(inverse)[:-1]])
    first_rows, _ = compact(inverse > before)
    return mx.where(found >= 0, take_indices(first_rows, found), -1)


def inverse_map(
    source: Any = None,
    target: Any = None,
    *,
    ndim: int | None = None,
    coords: Any = None,
    queries: Any = None,
) -> mx.array:
    """Find each row of the target in the source: `lookup_coords` by another name.

    Args:
        source: (N, 1 + ndim) integers, a `CoordinateSet` or a tensor. Also called ``coords``.
        target: Likewise, with M rows. Also called ``queries``.

    Returns:
        int32 (M,): the first equal row of the source, or -1.

    Example:
        >>> ml.ops.inverse_map(source=[[0, 1, 0, 0], [0, 2, 0, 0]], target=[[0, 2, 0, 0]]).tolist()
        [1]
    """
    if (source is None) == (coords is None) or (target is None) == (queries is None):
        raise TypeError("[inverse_map] takes one source and one target.")
    source, target = coords if source is None else source, queries if target is None else target
    return lookup_coords(source, target, ndim=ndim)


def contains_coords(coords: Any, queries: Any, *, ndim: int | None = None) -> mx.array:
    """For each query, whether `coords` holds it."""
    operation = "contains_coords"
    table = _hashed(coords, ndim_of_sets(operation, ndim, coords, queries), operation)
    return _lookup(table, queries, operation) >= 0
