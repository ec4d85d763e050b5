"""The results of searches for neighbors."""

from typing import Any, NamedTuple

import mlx.core as mx

import mlx_sparse
import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_size
from mlx_sparse_kernels.tracing import is_traced

from ._arguments import as_array, as_floating
from ._edge_lists import Column, sort_edges
from ._gather import gather, gather_plan, stored_mask
from ._in_place import alias, allow_in_place
from ._indices import take_indices


def _pick(values: mx.array, slots: mx.array) -> mx.array:
    """values[slots] for a vector, with 0 for -1 and derivatives of any order."""
    return gather(gather_plan(slots, len(values)), values[:, None]).flatten()


class _NeighborTable(NamedTuple):
    indices: mx.array
    squared_distances: mx.array


@allow_in_place
class Neighbors(_NeighborTable):
    """The result of `ops.knn`, which unpacks as ``indices, squared_distances``.

    Attributes:
        indices: int32 (queries, k): the rows of each query's neighbors, nearest first, or -1.
        squared_distances: (queries, k), with infinity beside a -1.

    Example:
        >>> ml.ops.knn([[0.0], [1.0], [5.0]], k=2).to_sparse().todense().tolist()
        [[1.0, 1.0, 0.0], [1.0, 1.0, 0.0], [0.0, 1.0, 1.0]]
    """

    def to_sparse(
        self, values: Any = None, *, point_count: int | None = None
    ) -> mlx_sparse.SparseArray:
        """Convert to the graph's (queries, points) matrix, without the absent neighbors.

        Args:
            values: (queries, k), such as a function of the distances; by default ones. The matrix
                is differentiable in them.
            point_count: The number of points that were searched. It is needed only if this tuple
                was rebuilt from its arrays, as on its way out of `mx.compile`.

        Returns:
            A CSR array whose rows list the nearest first.
        """
        point_count = vars(self).get("point_count") if point_count is None else point_count
        if point_count is None:
            raise ValueError("[to_sparse] these Neighbors were rebuilt, so they need point_count.")
        indices = self.indices
        if is_traced(self.squared_distances):
            # After a point that is not finite, a row out of range makes every product NaN.
            with mx.stream(mx.cpu):
                indices = mx.where(mx.isnan(self.squared_distances), -2, indices)
        pairs = kernels.map_neighbors(indices, as_size(point_count, "to_sparse", "point_count"))
        pattern = pairs.pattern
        if values is None:
            return mlx_sparse.from_pattern(pattern, mx.ones(pattern.nnz))
        flat = as_array(values, self.indices.shape, "to_sparse", "values").flatten()
        slots = mx.where(stored_mask(pattern), pattern.row * pairs.tap_count + pairs.taps, -1)
        return mlx_sparse.from_pattern(pattern, _pick(flat, slots))


@allow_in_place
class NeighborEdges(NamedTuple):
    """The edges of a neighbor search, sorted by query and then by rank.

    Each array is int32 of shape ``(edge_capacity,)``, with zeros for padding.

    Attributes:
        query_rows: The query of each edge.
        source_rows: The neighbor that it found.
        neighbor_ids: That neighbor's rank, from 0 for the nearest.

    Example:
        >>> edges = ml.ops.radius_search([[0.0], [3.0], [1.0]], [[0.8]], radius=1).edges
        >>> edges.source_rows.tolist(), edges.neighbor_ids.tolist()
        ([2, 0], [0, 1])
    """

    query_rows: mx.array
    source_rows: mx.array
    neighbor_ids: mx.array


class NeighborRelation:
    """Each query's neighbors, as a list of edges. `ops.radius_search` and its siblings give one.

    The constructor takes edges in any order, sorts them, and drops their padding.

    Args:
        query_rows: ``(edges,)`` integers, the query of each edge.
        source_rows: ``(edges,)`` integers, its neighbor.
        neighbor_ids: ``(edges,)`` integers, its rank among the edges of its query.
        distances: ``(edges,)`` squared distances.
        row_offsets: If given, it is checked against the edges.
        counts: ``(2,)``, the numbers of edges and of queries that are not padding; by default all.
        n_query_capacity: The number of queries; by default the least that holds the edges.
        n_source_capacity: The number of source rows, likewise.
        max_neighbors: A bound on the ranks.

    Example:
        >>> relation = ml.core.NeighborRelation([1, 0, 0], [2, 2, 1], [0, 1, 0], [4.0, 9.0, 1.0])
        >>> relation.to_sparse(relation.distances).todense().tolist()
        [[0.0, 1.0, 9.0], [0.0, 0.0, 4.0]]
    """

    _ranks: mx.array | None = None  # unless they count from 0 in each row

    def __init__(
        self,
        query_rows: Any,
        source_rows: Any,
        neighbor_ids: Any,
        distances: Any,
        *,
        row_offsets: Any = None,
        counts: Any = None,
        n_query_capacity: int | None = None,
        n_source_capacity: int | None = None,
        max_neighbors: int | None = None,
    ) -> None:
        operation = "NeighborRelation"
        pairs, order, listed, query_count = sort_edges(
            operation,
            Column("query_rows", query_rows, "n_query_capacity", n_query_capacity),
            Column("source_rows", source_rows, "n_source_capacity", n_source_capacity),
            Column("neighbor_ids", neighbor_ids, "max_neighbors", max_neighbors),
            row_offsets,
            counts,
        )
        distances = _pick(
            as_floating(as_array(distances, (listed,), operation, "distances")), order
        )
        self._setup(pairs.pattern, distances, mx.array([query_count]), max_neighbors)
        self._ranks = pairs.taps

    def _setup(
        self, pattern: kernels.Pattern, distances: mx.array, query_count: mx.array, most: int | None
    ) -> "NeighborRelation":
        self._pattern, self._distances = pattern, distances
        self._query_count, self._max_neighbors = alias(query_count), most
        return self

    @property
    def edges(self) -> NeighborEdges:
        """The query row, source row and rank of each edge."""
        pattern = self._pattern

        def build() -> tuple[mx.array, ...]:
            ranks = mx.arange(pattern.nnz) - take_indices(pattern.indptr, pattern.row)
            columns = pattern.row, pattern.col, ranks
            return tuple(mx.where(stored_mask(pattern), column, 0) for column in columns)

        queries, sources, ranks = pattern.derived("neighbor edges", build)
        ranks = ranks if self._ranks is None else self._ranks
        return NeighborEdges(alias(queries), alias(sources), alias(ranks))

    @property
    def distances(self) -> mx.array:
        """(edge_capacity,): the squared distance of each edge."""
        self._pattern.require_usable()
        return alias(self._distances)

    @property
    def row_offsets(self) -> mx.array:
        """int32 (n_query_capacity + 1,): where the edges of each query start."""
        return alias(self._pattern.indptr)

    @property
    def edge_count(self) -> mx.array:
        """int32 (1,): the number of edges that are not padding."""
        return self._pattern.indptr[-1:]

    @property
    def query_count(self) -> mx.array:
        """int32 (1,): the number of queries that are not padding."""
        self._pattern.require_usable()
        return alias(self._query_count)

    @property
    def counts(self) -> mx.array:
        """int32 (2,): `edge_count` and `query_count`."""
        return mx.concatenate([self.edge_count, self.query_count])

    @property
    def edge_capacity(self) -> int:
        """The number of edges, or an upper bound if the points are traced."""
        return self._pattern.nnz

    @property
    def n_query_capacity(self) -> int:
        """The number of queries, padding included."""
        return self._pattern.shape[0]

    @property
    def n_source_capacity(self) -> int:
        """The number of source rows, padding included."""
        return self._pattern.shape[1]

    @property
    def max_neighbors(self) -> int | None:
        """The cap on a query's edges. Without one, the cells in the ball; for points, None."""
        return self._max_neighbors

    def to_sparse(self, values: Any = None) -> mlx_sparse.SparseArray:
        """Convert to the graph's (queries, sources) matrix.

        Args:
            values: (edge_capacity,), such as a function of the distances; by default ones. The
                matrix is differentiable in them.

        Returns:
            A CSR array with its entries in the order of the edges.
        """
        values = mx.ones(self.edge_capacity) if values is None else values
        values = as_array(values, (self.edge_capacity,), "to_sparse", "values")
        return mlx_sparse.from_pattern(self._pattern, values)

    def __repr__(self) -> str:
        return (
            f"NeighborRelation(queries={self.n_query_capacity}, "
            f"sources={self.n_source_capacity}, edges={self.edge_capacity})"
        )


def found_neighbors(indices: mx.array, distances: mx.array, point_count: int) -> Neighbors:
    found = Neighbors(indices, distances)
    vars(found)["point_count"] = point_count
    return found


def found_relation(
    pattern: kernels.Pattern, distances: mx.array, query_count: mx.array, most: int | None
) -> NeighborRelation:
    return object.__new__(NeighborRelation)._setup(pattern, distances, query_count, most)


def source_plan(relation: NeighborRelation) -> kernels.Pattern:
    """(edges, sources): gathers the source of each edge."""
    pattern = relation._pattern
    return pattern.derived(
        "source plan",
        lambda: gather_plan(mx.where(stored_mask(pattern), pattern.col, -1), pattern.shape[1]),
    )
