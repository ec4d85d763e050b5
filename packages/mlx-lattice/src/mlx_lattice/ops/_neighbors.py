"""Nearest neighbors, radius search and sampling among points of any dimension."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ..core._neighbors import NeighborRelation, Neighbors, found_neighbors, found_relation


def knn(
    points: Any,
    queries: Any = None,
    *,
    k: int,
    batch_indices: Any = None,
    query_batch_indices: Any = None,
) -> Neighbors:
    """Find the k nearest points of each query, within its batch.

    The search is exact. It compares distances in double precision, and a tie goes to the lower row.
    A point that is not finite raises ``ValueError``; if it is traced, all results are -1 and NaN.

    Args:
        points: (N, axes) real numbers, with any number of axes. NumPy's float64 is searched whole.
        queries: (Q, axes). By default they are the points, and each is among its own neighbors.
        k: At least 1.
        batch_indices: (N,) integers in any order; by default all 0. A row of batch -1 is padding,
            which may hold anything.
        query_batch_indices: (Q,), likewise.

    Returns:
        ``(indices, squared_distances)``, each (Q, k) and nearest first, with -1 and infinity where
        a batch has too few points. The distances are differentiable in the points and the queries.
        They are float32, unless an operand is an MLX array of float64.

    Example:
        >>> indices, squared_distances = ml.ops.knn([[0.0, 0.0], [3.0, 4.0], [1.0, 0.0]], k=2)
        >>> indices.tolist(), squared_distances.tolist()
        ([[0, 2], [1, 2], [2, 0]], [[0.0, 1.0], [0.0, 20.0], [0.0, 1.0]])
    """
    found = kernels.neighbors.knn(
        points, queries, k=k, batch_indices=batch_indices, query_batch_indices=query_batch_indices
    )
    return found_neighbors(*found, len(points))


def radius_search(
    points: Any,
    queries: Any = None,
    *,
    radius: float,
    max_neighbors: int | None = None,
    batch_indices: Any = None,
    query_batch_indices: Any = None,
) -> NeighborRelation:
    """Find the points within a distance of each query, within its batch.

    Args:
        points: ``(N, axes)`` real numbers.
        queries: ``(Q, axes)``; by default the points.
        radius: At least 0. A point at exactly this distance is included.
        max_neighbors: Keep only this many of the nearest. Traced points need it.
        batch_indices, query_batch_indices: As in `knn`.

    Returns:
        The pairs, by query and then nearest first, with differentiable squared ``distances``.

    Example:
        >>> pairs = ml.ops.radius_search([[0.0], [3.0], [1.0]], [[2.5], [0.5]], radius=1.5)
        >>> pairs.edges.query_rows.tolist(), pairs.edges.source_rows.tolist()
        ([0, 0, 1, 1], [1, 2, 0, 2])
    """
    pattern, distances = kernels.neighbors.radius_search(
        points,
        queries,
        radius=radius,
        max_neighbors=max_neighbors,
        batch_indices=batch_indices,
        query_batch_indices=query_batch_indices,
    )
    return found_relation(pattern, distances, mx.array(pattern.shape[:1]), max_neighbors)


def farthest_point_sample(
    points: Any, count: int, *, batch_indices: Any = None, batch_size: int | None = None
) -> mx.array:
    """Choose rows that cover each batch: its first, and then always the farthest from those chosen.

    No row is chosen twice, and a tie goes to the lower row.

    Args:
        points: ``(N, axes)`` real numbers.
        count: The rows to choose from each batch element.
        batch_indices: ``(N,)`` integers, as in `knn`.
        batch_size: The number of batch elements, which cannot be counted under a trace.

    Returns:
        int32 rows in the order of choice: (count,), or with ``batch_indices`` (batches, count).
        They end in -1 where a batch has too few points.

    Example:
        >>> ml.ops.farthest_point_sample([[0.0], [1.0], [9.0], [4.0]], 3).tolist()
        [0, 2, 3]
    """
    return kernels.neighbors.farthest_point_sample(
        points, count, batch_indices=batch_indices, batch_size=batch_size
    )
