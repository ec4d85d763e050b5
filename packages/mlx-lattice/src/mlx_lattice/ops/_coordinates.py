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
    """Find the coarse cells that hold a set of coordinates.

    Args:
        coords: ``(N, 1 + ndim)`` integers, which may repeat; or a `CoordinateSet` or a tensor,
            whose padding is left out.
        stride: One integer, or one for each axis.
        ndim: The number of spatial axes; by default that of a set or a tensor, or else 3.

    Returns:
        A `CoordinateSet` of the distinct ``floor(coords / stride)``, in order of first appearance.
        The batch index is not divided.

    Example:
        >>> ml.ops.downsample_coords([[0, 2, 0, 0], [0, 3, 1, 1], [0, -1, 0, 0]]).coords.tolist()
        [[0, 1, 0, 0], [0, -1, 0, 0]]
    """
    operation = "downsample_coords"
    table = _hashed(coords, ndim_of_sets(operation, ndim, coords), operation, stride)
    return CoordinateSet(table.coords, table.active_rows)


def union_coords(lhs: Any, rhs: Any, *, ndim: int | None = None) -> CoordinateSet:
    """Find the coordinates that are in either of two sets.

    Args:
        lhs, rhs: ``(N, 1 + ndim)`` integers, which may repeat; or a `CoordinateSet` or a tensor,
            whose padding is left out.
        ndim: The number of spatial axes; by default that of a set or a tensor, or else 3.

    Returns:
        A `CoordinateSet` with the distinct rows of `lhs`, and then those that only `rhs` has.

    Example:
        >>> ml.ops.union_coords([[0, 5], [0, 1]], [[0, 1], [0, 2]], ndim=1).coords.tolist()
        [[0, 5], [0, 1], [0, 2]]
    """
    return _join("union_coords", lhs, rhs, "outer", ndim)


def intersection_coords(lhs: Any, rhs: Any, *, ndim: int | None = None) -> CoordinateSet:
    """Find the coordinates that are in both of two sets.

    Args:
        lhs, rhs: ``(N, 1 + ndim)`` integers, which may repeat; or a `CoordinateSet` or a tensor,
            whose padding is left out.
        ndim: The number of spatial axes; by default that of a set or a tensor, or else 3.

    Returns:
        A `CoordinateSet` with those rows, in the order of `lhs`.

    Example:
        >>> ml.ops.intersection_coords([[0, 5], [0, 1]], [[0, 1], [0, 2]], ndim=1).coords.tolist()
        [[0, 1]]
    """
    return _join("intersection_coords", lhs, rhs, "inner", ndim)


def _lookup(table: kernels.CoordinateTable, queries: Any, operation: str) -> mx.array:
    if not isinstance(queries, CoordinateSet | SparseTensor):
        return table.lookup(as_coords(queries, operation, "queries", 1 + table.ndim))
    found = _lookup(table, queries.coords, operation)
    return mx.where(mx.arange(found.size) < queries.active_rows, found, -1)


def lookup_coords(coords: Any, queries: Any, *, ndim: int | None = None) -> mx.array:
    """Find the row of each query among coordinates.

    Args:
        coords: ``(N, 1 + ndim)`` integers, which may repeat; or a `CoordinateSet` or a tensor,
            whose padding is left out.
        queries: Likewise, with M rows.
        ndim: The number of spatial axes; by default that of a set or a tensor, or else 3.

    Returns:
        An int32 array of shape ``(M,)``, with the first row that equals each query, or -1.

    Example:
        >>> ml.ops.lookup_coords([[0, 5], [0, 1]], [[0, 1], [0, 2]], ndim=1).tolist()
        [1, -1]
    """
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
        source: ``(N, 1 + ndim)`` integers, which may repeat; or a `CoordinateSet` or a tensor,
            whose padding is left out.
        target: Likewise, with M rows.
        ndim: The number of spatial axes; by default that of a set or a tensor, or else 3.
        coords: Another name for `source`.
        queries: Another name for `target`.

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
    """Tell whether each query is among coordinates.

    Args:
        coords: ``(N, 1 + ndim)`` integers, which may repeat; or a `CoordinateSet` or a tensor,
            whose padding is left out.
        queries: Likewise, with M rows.
        ndim: The number of spatial axes; by default that of a set or a tensor, or else 3.

    Returns:
        A boolean array of shape ``(M,)``.

    Example:
        >>> ml.ops.contains_coords([[0, 5], [0, 1]], [[0, 1], [0, 2]], ndim=1).tolist()
        [True, False]
    """
    operation = "contains_coords"
    table = _hashed(coords, ndim_of_sets(operation, ndim, coords, queries), operation)
    return _lookup(table, queries, operation) >= 0
