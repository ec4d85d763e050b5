"""Operations on sets of coordinates."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ..core._arguments import as_coords
from ..core._coordinate_map import CoordinateMap, MapRegistry
from ..core._geometry import IntOrTriple, as_triple
from ..core._indices import compact, take_indices
from ..core._records import CoordinateSet
from ..core._tensor import SparseTensor


def _hashed(coords: Any, operation: str, stride: IntOrTriple = 1) -> kernels.CoordinateTable:
    active_rows = None
    if isinstance(coords, CoordinateSet | SparseTensor):
        coords, active_rows = coords.coords, coords.active_rows
    coords, stride = as_coords(coords, operation), as_triple(stride, operation, "stride")
    return kernels.hash_coordinates(coords, active_rows=active_rows, stride=stride)


def _join(operation: str, lhs: Any, rhs: Any, join: str) -> CoordinateSet:
    a, b = (CoordinateMap(MapRegistry(), _hashed(c, operation), (1, 1, 1)) for c in (lhs, rhs))
    map = a.joined(b, join)
    return CoordinateSet(map.coords, map.active_rows)


def downsample_coords(coords: Any, stride: IntOrTriple = 2) -> CoordinateSet:
    """The distinct floor(coords / stride), by first appearance.

    Here and in the other set operations, coordinates are an (N, 4) array, in which rows may repeat,
    or a `CoordinateSet` or a tensor, whose padding is left out.
    """
    table = _hashed(coords, "downsample_coords", stride)
    return CoordinateSet(table.coords, table.active_rows)


def union_coords(lhs: Any, rhs: Any) -> CoordinateSet:
    """The distinct rows of lhs, and then those that only rhs has."""
    return _join("union_coords", lhs, rhs, "outer")


def intersection_coords(lhs: Any, rhs: Any) -> CoordinateSet:
    """The distinct rows of lhs that rhs has too."""
    return _join("intersection_coords", lhs, rhs, "inner")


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
    return _lookup(_hashed(coords, "contains_coords"), queries, "contains_coords") >= 0
