"""Nearest neighbors, radius search and farthest-point sampling."""

import math
from numbers import Real
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from .. import _ext
from .._arguments import INT32_MAX, as_indices, as_size, as_values, require_vector, widen
from .._structure.coordinates import map_neighbors
from .._structure.index_checks import check_range
from .._structure.pattern import Pattern, unchecked_pattern
from .._tracing import ahead_of_gpu, all_of, detach, evaluate, in_transform, is_traced
from .products import spmm


class _Cloud(NamedTuple):
    points: mx.array  # float32 or float64
    batches: mx.array | None  # int32
    distance_dtype: mx.Dtype
    is_floating: bool


def _as_cloud(operation: str, name: str, given: Any, batch_name: str, batch_indices: Any) -> _Cloud:
    points = as_values(given, operation, name, double=True)
    if points.ndim != 2 or points.shape[1] == 0:
        raise ValueError(
            f"[{operation}] {name} must have shape (N, axes) but has shape {points.shape}."
        )
    if points.dtype == mx.complex64:
        raise ValueError(f"[{operation}] {name} must be real but are complex.")
    is_floating = mx.issubdtype(points.dtype, mx.floating)
    points = widen(points) if is_floating else points.astype(mx.float64)
    batches = None
    if batch_indices is not None:
        batches = as_indices(batch_indices, operation, batch_name)
        require_vector(batches, operation, batch_name, len(points))
        batches, valid = check_range(batches, -1, INT32_MAX, operation, batch_name, None)
        if valid is not None:
            points = points * mx.where(valid, 1.0, mx.nan)
    if not is_traced(points):
        _require_finite(operation, name, points, batches)
    is_double = isinstance(given, mx.array) and given.dtype == mx.float64
    return _Cloud(points, batches, mx.float64 if is_double else mx.float32, is_floating)


def _require_finite(operation: str, name: str, points: mx.array, batches: mx.array | None) -> None:
    evaluate(points)
    host = np.asarray(points)
    if (finite := np.isfinite(host)).all():
        return
    faults = ~finite.all(axis=1) & (batches is None or np.asarray(batches) >= 0)
    if faults[row := int(faults.argmax())]:
        raise ValueError(
            f"[{operation}] {name} must be finite, but row {row} is {host[row].tolist()}."
        )


def _squared_limit(radius: Any, operation: str) -> float:
    """The largest number whose root rounds to at most the radius, so that sqrt(3) admits 3."""
    if isinstance(radius, mx.array) and radius.ndim == 0 and not is_traced(radius):
        evaluate(radius)
        radius = radius.item()
    if not isinstance(radius, Real):
        raise TypeError(f"[{operation}] radius must be a number but is {radius!r}.")
    if not (length := float(radius)) >= 0:
        raise ValueError(f"[{operation}] radius must be at least 0 but is {radius}.")
    limit = length * length
    while limit < math.inf and math.sqrt(above := math.nextafter(limit, math.inf)) <= length:
        limit = above
    return limit


class _Search:
    """The checked operands of a search."""

    def __init__(
        self, operation: str, points: Any, queries: Any, batches: Any, query_batches: Any
    ) -> None:
        if queries is None and query_batches is not None:
            raise ValueError(f"[{operation}] query_batch_indices needs queries.")
        if queries is not None and (batches is None) != (query_batches is None):
            raise ValueError(
                f"[{operation}] with queries, pass both batch_indices and query_batch_indices, or "
                "neither."
            )
        source = target = _as_cloud(operation, "points", points, "batch_indices", batches)
        self.operands: list[mx.array | None] = [*source[:2], None, None]
        if queries is not None:
            target = _as_cloud(operation, "queries", queries, "query_batch_indices", query_batches)
            self.operands[2:] = target[:2]
        self.points, self.queries = source.points, target.points
        if self.queries.shape[1] != self.points.shape[1]:
            raise ValueError(
                f"[{operation}] queries must have the {self.points.shape[1]} axes of the points "
                f"but have shape {self.queries.shape}."
            )
        self.dtype = mx.result_type(source.distance_dtype, target.distance_dtype)
        self.needs_derivatives = in_transform() and (source.is_floating or target.is_floating)

    def with_derivatives(self, distances: mx.array, rows: mx.array, found: mx.array) -> mx.array:
        """The same values, as a function of queries[rows] and points[found]. -1 reads neither."""
        poison = mx.where(mx.any(mx.isnan(distances)), mx.nan, 1.0)  # reaches the gradients too

        def gather(source: mx.array, indices: mx.array) -> mx.array:
            plan = map_neighbors(indices.reshape(indices.size, 1), len(source)).pattern
            return spmm(plan, None, source * poison if is_traced(distances) else source)

        difference = gather(self.queries, rows) - gather(self.points, found)
        # With c a constant copy of x, (x - c) (x + c) is zero and has the derivatives of x².
        constant = mx.stop_gradient(difference)
        zeros = ((difference - constant) * (difference + constant)).sum(axis=1)
        return distances + zeros.reshape(distances.shape)


def knn(
    points: Any,
    queries: Any = None,
    *,
    k: int,
    radius: float | None = None,
    batch_indices: Any = None,
    query_batch_indices: Any = None,
) -> tuple[mx.array, mx.array]:
    """Find the k nearest points of each query.

    Distances are compared in double precision, and a tie goes to the lower row. The search is lazy.
    A point that is not finite raises ``ValueError``; if it is traced, all results are -1 and NaN.

    Args:
        points: Real numbers of shape ``(N, axes)``.
        queries: Of shape ``(Q, axes)``; by default the points.
        k: At least 1.
        radius: Leave out the points that are farther than this.
        batch_indices: ``(N,)`` integers, in any order. A row of batch -1 is padding.
        query_batch_indices: ``(Q,)``, likewise. A query finds only the points of its batch.

    Returns:
        The int32 rows and the squared distances, each ``(Q, k)`` and nearest first, with -1 and
        infinity where a query has fewer. The distances are differentiable, and float32 unless an
        operand is an MLX array of float64.

    Example:
        >>> rows, distances = kernels.neighbors.knn([[0.0], [3.0], [1.0]], [[2.0]], k=2)
        >>> rows.tolist(), distances.tolist()
        ([[1, 2]], [[1.0, 1.0]])
    """
    k = as_size(k, "knn", "k", least=1)
    limit = math.inf if radius is None else _squared_limit(radius, "knn")
    with mx.stream(mx.cpu):
        search = _Search("knn", points, queries, batch_indices, query_batch_indices)
        as_size(len(search.queries) * k, "knn", "queries times k")
        found, distances = _ext.nearest_points(search.operands, limit, k, 0)
        if search.needs_derivatives:
            rows = mx.where(found >= 0, mx.arange(len(found))[:, None], -1)
            distances = search.with_derivatives(distances, rows, found)
        distances = distances.astype(search.dtype)
    return ahead_of_gpu(found), distances


def radius_search(
    points: Any,
    queries: Any = None,
    *,
    radius: float,
    max_neighbors: int | None = None,
    batch_indices: Any = None,
    query_batch_indices: Any = None,
) -> tuple[Pattern, mx.array]:
    """Find the points within a distance of each query, the boundary included.

    The size of the result depends on the points, so traced ones need ``max_neighbors``. The pattern
    then has that many entries for each query, and the spare ones come last and belong to no row.

    Args:
        points: As in `knn`.
        queries: As in `knn`.
        radius: At least 0.
        max_neighbors: Keep only this many of the nearest.
        batch_indices: As in `knn`.
        query_batch_indices: As in `knn`.

    Returns:
        A ``(Q, N)`` CSR pattern whose rows list the nearest first, and the differentiable squared
        distance of each entry.

    Example:
        >>> pattern, distances = kernels.neighbors.radius_search([[0.0], [3.0], [1.0]], radius=1)
        >>> pattern.indptr.tolist(), pattern.indices.tolist(), distances.tolist()
        ([0, 2, 3, 5], [0, 2, 1, 2, 0], [0.0, 1.0, 0.0, 0.0, 1.0])
    """
    operation = "radius_search"
    limit = _squared_limit(radius, operation)
    with mx.stream(mx.cpu):
        search = _Search(operation, points, queries, batch_indices, query_batch_indices)
        most = max(len(search.points), 1)
        if max_neighbors is not None:
            most = min(most, as_size(max_neighbors, operation, "max_neighbors", least=1))
        if not is_traced(*(operand for operand in search.operands if operand is not None)):
            pattern, distances = _list_within(search, limit, most)
        elif max_neighbors is not None:
            pattern, distances = _list_traced(search, limit, most)
        else:
            raise ValueError(
                f"[{operation}] the size of the result depends on points that are traced. Pass "
                "max_neighbors, or search outside the compiled function."
            )
        if search.needs_derivatives:
            stored = mx.arange(pattern.nnz) < pattern.indptr[-1]
            rows, found = (mx.where(stored, side, -1) for side in (pattern.row, pattern.col))
            distances = search.with_derivatives(distances, rows, found)
        return pattern, distances.astype(search.dtype)


def _list_within(search: _Search, limit: float, most: int) -> tuple[Pattern, mx.array]:
    detach(counts := _ext.count_points(search.operands, limit, most))
    ends = np.cumsum(np.append(0, counts), dtype=np.int64)
    if ends[-1] > INT32_MAX:
        raise OverflowError(
            f"[radius_search] more than {INT32_MAX} pairs lie within the radius. Use a smaller "
            "one, or max_neighbors."
        )
    indptr, longest = mx.array(ends.astype(np.int32)), int(np.asarray(counts).max(initial=0))
    operands = [*search.operands, indptr]
    found, distances = _ext.nearest_points(operands, limit, longest, int(ends[-1]))
    detach(found, distances)
    shape = len(search.queries), len(search.points)
    return unchecked_pattern("csr", indptr, found, shape), distances


def _list_traced(search: _Search, limit: float, most: int) -> tuple[Pattern, mx.array]:
    as_size(len(search.queries) * most, "radius_search", "queries times max_neighbors")
    found, table = _ext.nearest_points(search.operands, limit, most, 0)
    # A row out of range makes the pattern invalid, so that its products are NaN too.
    relation = map_neighbors(mx.where(mx.isnan(table), -2, found), len(search.points))
    pattern, failed = relation.pattern, mx.any(mx.isnan(table))
    if pattern.nnz == 0:
        return pattern, mx.zeros(0)
    stored = all_of(mx.arange(pattern.nnz) < pattern.indptr[-1], ~failed)
    distances = mx.take(table, mx.where(stored, pattern.row * most + relation.taps, 0))
    return pattern, mx.where(stored, distances, mx.where(failed, mx.nan, 0.0))


def farthest_point_sample(
    points: Any, count: int, *, batch_indices: Any = None, batch_size: int | None = None
) -> mx.array:
    """Choose rows that cover a cloud: the first, and then each time the farthest from those chosen.

    No row is chosen twice, and a tie goes to the lower row.

    Args:
        points: As in `knn`.
        count: The rows to choose from each batch.
        batch_indices: As in `knn`.
        batch_size: The number of batches, by default the largest index plus one. Traced indices
            need it.

    Returns:
        int32 rows in the order of choice: ``(count,)``, or with ``batch_indices``
        ``(batch_size, count)``. They end in -1 where a batch has too few points, and are all -1 if
        a traced point is not finite.

    Example:
        >>> kernels.neighbors.farthest_point_sample([[0.0], [1.0], [9.0], [4.0]], 3).tolist()
        [0, 2, 3]
    """
    operation = "farthest_point_sample"
    count = as_size(count, operation, "count")
    with mx.stream(mx.cpu):
        chosen = _choose_farthest(operation, points, count, batch_indices, batch_size)
    return ahead_of_gpu(chosen)


def _choose_farthest(
    operation: str, points: Any, count: int, batch_indices: Any, batch_size: int | None
) -> mx.array:
    points, batches, *_ = _as_cloud(operation, "points", points, "batch_indices", batch_indices)
    if batches is None:
        if batch_size is not None:
            raise ValueError(f"[{operation}] batch_size needs batch_indices.")
        return _ext.farthest_points([points], 1, count).reshape(count)
    present = None if is_traced(batches) else int(np.asarray(batches).max(initial=-1)) + 1
    if batch_size is None and present is None:
        raise ValueError(f"[{operation}] traced batch_indices need batch_size.")
    size = present if batch_size is None else batch_size
    size = as_size(size, operation, "batch_size", least=present or 0)
    as_size(size * count, operation, "batches times count")
    chosen = _ext.farthest_points([points, batches], size, count)
    return chosen if present is not None else mx.where(mx.all(batches < size), chosen, -1)
