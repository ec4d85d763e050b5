"""Neighbors among integer coordinates: those of tensors, which are cached, and plain ones."""

import functools
import math
from numbers import Real
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX, as_size

from ..core._cells import Cells, as_cells
from ..core._gather import gather
from ..core._join import require_equal_strides
from ..core._neighbors import NeighborRelation, found_relation, source_plan
from ..core._tensor import SparseTensor, features_of, layout_of


class _Reach(NamedTuple):
    radius: float
    most: int | None


def _nearest(operation: str, k: int) -> _Reach:
    return _Reach(math.inf, as_size(k, operation, "k", least=1, strict=True))


def _within(operation: str, radius: float, most: int | None) -> _Reach:
    if not (isinstance(radius, Real) and float(radius) >= 0):
        raise ValueError(f"[{operation}] radius must be a number from 0 up but is {radius!r}.")
    if most is not None:
        most = as_size(most, operation, "max_neighbors", least=1, strict=True)
    return _Reach(float(radius), most)


@functools.lru_cache(32)
def _cells_in_ball(radius: float, axes: int) -> int:
    """The number of lattice points within the radius of one, up to INT32_MAX."""
    unit_volume = math.pi ** (axes / 2) / math.gamma(axes / 2 + 1)
    if radius > (INT32_MAX / unit_volume) ** (1 / axes) + axes:
        return INT32_MAX
    largest = math.floor(radius * radius)
    # What is left of the squared radius after each axis, and in how many ways.
    left, ways = np.array([largest + (math.sqrt(largest + 1) <= radius)]), np.ones(1)
    for _ in range(axes - 1):
        steps = np.arange(math.floor(radius) + 1)
        after, weights = left[:, None] - steps**2, ways[:, None] * np.where(steps, 2, 1)
        left, inverse = np.unique(after[after >= 0], return_inverse=True)
        ways = np.bincount(inverse, weights[after >= 0]).astype(float)
    return min(int(ways @ (2 * np.floor(np.sqrt(left)) + 1)), INT32_MAX)


def _cap(reach: _Reach, axes: int) -> int:
    return reach.most or _cells_in_ball(reach.radius, axes)


def _search(source: Cells, query: Cells, reach: _Reach) -> tuple[kernels.Pattern, mx.array]:
    def batches(cells: Cells) -> mx.array:
        return mx.where(cells.is_active, cells.coords[:, 0], -1)

    own, traced = query is source, source.traced or query.traced
    pattern, distances = kernels.neighbors.radius_search(
        source.coords[:, 1:],
        None if own else query.coords[:, 1:],
        radius=reach.radius,
        max_neighbors=_cap(reach, source.axes) if traced else reach.most,
        batch_indices=batches(source),
        query_batch_indices=None if own else batches(query),
    )
    return pattern, source.guard(query.guard(distances))


def _of_tensors(
    operation: str, source: SparseTensor, query: SparseTensor | None, reach: _Reach
) -> NeighborRelation:
    query = source if query is None else query
    first, second = layout_of(source, operation), layout_of(query, operation)
    require_equal_strides(operation, first, second)

    def build() -> tuple[kernels.Pattern, mx.array]:
        cells = as_cells(operation, source)
        return _search(
            cells, cells if second.map is first.map else as_cells(operation, query), reach
        )

    pattern, distances = first.map.derived(("neighbors", reach), build, second.map)
    return found_relation(pattern, distances, second.map.active_rows, _cap(reach, first.map.axes))


def _of_coords(
    operation: str, coords: tuple[Any, Any], active: tuple[Any, Any], ndim: int, reach: _Reach
) -> NeighborRelation:
    source = query = as_cells(operation, coords[0], active[0], ndim, "source_coords")
    if coords[1] is not None:
        query = as_cells(operation, coords[1], active[1], source.axes, "query_coords")
    elif active[1] is not None:
        query = as_cells(operation, source.coords, active[1], source.axes, "source_coords")
    for cells in source, query:
        cells.require_batches(operation)
    return found_relation(
        *_search(source, query, reach), query.active_rows, _cap(reach, source.axes)
    )


def knn_relation(
    source: SparseTensor, query: SparseTensor | None = None, *, k: int
) -> NeighborRelation:
    """Find the k nearest rows of a tensor for each query row, within its batch.

    Distances are in cells and squared, and a tie goes to the lower row. The search runs once for a
    pair of keys.

    Args:
        source: The tensor whose rows are found.
        query: A tensor of the same stride. By default it is the source, and each row is then its
            own first neighbor.
        k: At least 1. A query has fewer if its batch is small.

    Returns:
        The edges, by query and then nearest first.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 3, 0, 0], [1, 1, 0, 0]], mx.ones((3, 1)))
        >>> relation = ml.ops.knn_relation(x, k=2)
        >>> relation.edges.source_rows.tolist(), relation.distances.tolist()
        ([0, 1, 1, 0, 2], [0.0, 9.0, 0.0, 9.0, 0.0])
    """
    return _of_tensors("knn_relation", source, query, _nearest("knn_relation", k))


def radius_relation(
    source: SparseTensor,
    query: SparseTensor | None = None,
    *,
    radius: float,
    max_neighbors: int | None = None,
) -> NeighborRelation:
    """Find the rows of a tensor within a distance of each query row, within its batch.

    Args:
        source: The tensor whose rows are found.
        query: A tensor of the same stride; by default the source.
        radius: In cells, at least 0. A row at exactly this distance is included.
        max_neighbors: Keep only this many of the nearest.

    Returns:
        The edges, by query and then nearest first.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0]], mx.ones((3, 1)))
        >>> relation = ml.ops.radius_relation(x, radius=1)
        >>> relation.row_offsets.tolist(), relation.max_neighbors
        ([0, 2, 5, 7], 7)
    """
    reach = _within("radius_relation", radius, max_neighbors)
    return _of_tensors("radius_relation", source, query, reach)


def build_knn_relation(
    source_coords: Any,
    query_coords: Any = None,
    *,
    source_active_rows: Any = None,
    query_active_rows: Any = None,
    k: int,
    ndim: int = 3,
) -> NeighborRelation:
    """Compute `knn_relation` for plain coordinates.

    Args:
        source_coords: (N, 1 + ndim) integers, with the batch first.
        query_coords: (Q, 1 + ndim); by default the source.
        source_active_rows: An array of one integer. The rows from this one on are padding.
        query_active_rows: Likewise.
        k: At least 1.
        ndim: The number of spatial axes.

    Returns:
        The edges, by query and then nearest first.

    Example:
        >>> relation = ml.ops.build_knn_relation([[0, 0, 0, 0], [0, 3, 0, 0]], [[0, 2, 0, 0]], k=1)
        >>> relation.edges.source_rows.tolist()
        [1]
    """
    operation, active = "build_knn_relation", (source_active_rows, query_active_rows)
    return _of_coords(
        operation, (source_coords, query_coords), active, ndim, _nearest(operation, k)
    )


def build_radius_relation(
    source_coords: Any,
    query_coords: Any = None,
    *,
    source_active_rows: Any = None,
    query_active_rows: Any = None,
    radius: float,
    max_neighbors: int | None = None,
    ndim: int = 3,
) -> NeighborRelation:
    """Compute `radius_relation` for plain coordinates.

    Args:
        source_coords: ``(N, 1 + ndim)`` integers, with the batch index first.
        query_coords: ``(Q, 1 + ndim)`` integers; by default the source.
        source_active_rows, query_active_rows: An array of one integer. The rows from this one on
            are padding.
        radius: In cells, at least 0.
        max_neighbors: Keep only this many of the nearest. For traced coordinates it defaults to the
            cells in the ball, so pass it if they may repeat.
        ndim: The number of spatial axes.

    Returns:
        The edges, by query and then nearest first.

    Example:
        >>> ml.ops.build_radius_relation([[0, 0, 0, 0], [0, 3, 0, 0]], radius=3).counts.tolist()
        [4, 2]
    """
    operation, active = "build_radius_relation", (source_active_rows, query_active_rows)
    reach = _within(operation, radius, max_neighbors)
    return _of_coords(operation, (source_coords, query_coords), active, ndim, reach)


def gather_neighbor_features(source: SparseTensor, relation: NeighborRelation) -> mx.array:
    """Gather the features of each edge's source row.

    Args:
        source: The tensor whose rows the relation found.
        relation: From `knn_relation` or one of its siblings.

    Returns:
        (edge_capacity, C), with zeros for padding, and differentiable in the features.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 3, 0, 0]], [[1.0], [2.0]])
        >>> ml.ops.gather_neighbor_features(x, ml.ops.knn_relation(x, k=2)).tolist()
        [[1.0], [2.0], [2.0], [1.0]]
    """
    operation = "gather_neighbor_features"
    map = layout_of(source, operation).map
    if not isinstance(relation, NeighborRelation):
        raise TypeError(
            f"[{operation}] relation must be a NeighborRelation but is {type(relation).__name__}."
        )
    if relation.n_source_capacity != map.capacity:
        raise ValueError(
            f"[{operation}] the source must have the relation's n_source_capacity, "
            f"{relation.n_source_capacity} rows, but has {map.capacity}."
        )
    feats = map.zero_padding(features_of(source, operation))
    return map.guard(gather(source_plan(relation), feats))
