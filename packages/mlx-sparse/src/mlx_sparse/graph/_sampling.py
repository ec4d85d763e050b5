"""Parts of a graph. Their sizes depend on data, so they are chosen on the host."""

from typing import Any, Literal, NamedTuple, overload

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import INT32_MAX, as_indices, as_integer

from .._array import SparseArray
from .._base.dtypes import to_numpy
from .._base.plans import HostArray, apply_plan, concat_ranges, gather_plan
from .._base.stored import from_pattern
from .._creation.random import _generator
from .._ops.filter import keep_entries, read_mask
from .._ops.softmax import occupied_rows
from ._arguments import require_graph, weights_of


class _Neighbors(NamedTuple):
    """The edges sorted by target and then source, with where each is stored."""

    indptr: HostArray
    sources: HostArray
    edge_ids: HostArray

    def ranges(self, nodes: HostArray) -> tuple[HostArray, HostArray]:
        starts = self.indptr[nodes].astype(np.int64)
        return starts, self.indptr[nodes + 1] - starts


def _neighbors(pattern: Pattern, operation: str) -> _Neighbors:
    pattern.require_readable(operation)

    def build() -> _Neighbors:
        by_row, order = pattern.compress("csr")
        return _Neighbors(*map(to_numpy, (by_row.indptr, by_row.indices, order)))

    return pattern.derived("neighbors", build)


class _Numbering:
    """Numbers nodes in the order in which they are added."""

    def __init__(self, nodes: Any, size: int, operation: str) -> None:
        # Each number plus one, so that a large graph's pages of zeros are never touched.
        self._table = np.zeros(size, np.int32)
        self.nodes: HostArray = np.zeros(0, np.int64)
        chosen = _as_nodes(nodes, size, operation)
        self.add(chosen)
        if (repeated := chosen[self[chosen] != np.arange(len(chosen))]).size:
            raise ValueError(f"[{operation}] nodes must be distinct, but {repeated[0]} repeats.")

    def add(self, nodes: HostArray) -> None:
        self._table[nodes] = len(self.nodes) + 1 + np.arange(len(nodes))
        self.nodes = np.concatenate([self.nodes, nodes])

    def __getitem__(self, nodes: HostArray) -> HostArray:
        """-1 for a node that was not added."""
        return self._table[nodes] - 1


def _as_nodes(nodes: Any, size: int, operation: str) -> HostArray:
    host = read_mask(nodes, operation) if isinstance(nodes, mx.array) else np.asarray(nodes)
    if host.dtype == bool:
        if host.shape != (size,):
            raise ValueError(
                f"[{operation}] a mask must have shape ({size},) but has {host.shape}."
            )
        return np.flatnonzero(host)
    if host.dtype.kind not in "iu":
        host = to_numpy(as_indices(nodes, operation, "nodes"))
    if host.ndim != 1:
        raise ValueError(f"[{operation}] nodes must have one axis but has shape {host.shape}.")
    if (outside := host[(host < 0) | (host >= size)]).size:
        raise ValueError(
            f"[{operation}] nodes must be from 0 to {size - 1} but holds {outside[0]}."
        )
    return host.astype(np.int64)


def _renumbered(
    edges: SparseArray, ids: HostArray, sources: HostArray, indptr: HostArray, operation: str
) -> SparseArray:
    """Those edges as a square CSR array."""
    nodes = len(indptr) - 1
    values = apply_plan(gather_plan(ids, edges.nnz), weights_of(edges, operation))
    return from_pattern(Pattern.csr(sources, indptr.astype(np.int32), (nodes, nodes)), values)


def _offsets(counts: HostArray) -> HostArray:
    return np.concatenate([[0], np.cumsum(counts)])


@overload
def subgraph(
    edges: SparseArray, nodes: Any, *, return_edge_ids: Literal[False] = ...
) -> SparseArray: ...
@overload
def subgraph(
    edges: SparseArray, nodes: Any, *, return_edge_ids: Literal[True]
) -> tuple[SparseArray, mx.array]: ...
def subgraph(edges: SparseArray, nodes: Any, *, return_edge_ids: bool = False) -> Any:
    """Keep the edges that have both ends among some nodes.

    Args:
        edges: A square sparse array of n nodes.
        nodes: Distinct nodes, or a boolean mask of shape (n,). They are renumbered in this order.
        return_edge_ids: Also return where each kept edge was stored, to select its features with.

    Returns:
        A square CSR array with the weights of those edges, and the ids if asked for.

    Example:
        >>> edges = ms.graph.from_edge_index([[0, 1, 2], [1, 2, 0]], weights=[4.0, 5.0, 6.0])
        >>> ms.graph.subgraph(edges, [2, 1]).todense().tolist()
        [[0.0, 5.0], [0.0, 0.0]]
    """
    graph = _neighbors(require_graph(edges, "subgraph", square=True).pattern, "subgraph")
    numbering = _Numbering(nodes, edges.shape[0], "subgraph")
    starts, degrees = graph.ranges(numbering.nodes)
    places = concat_ranges(starts, degrees)
    sources = numbering[graph.sources[places]]
    kept = np.flatnonzero(sources >= 0)
    ids, indptr = graph.edge_ids[places[kept]], np.searchsorted(kept, _offsets(degrees))
    result = _renumbered(edges, ids, sources[kept], indptr, "subgraph")
    return (result, mx.array(ids)) if return_edge_ids else result


def _draw(
    starts: HostArray, degrees: HostArray, fanout: int, rng: np.random.Generator
) -> HostArray:
    """Up to `fanout` distinct places of each range, uniformly, in time that follows the fanout."""
    # Where most are kept, those to leave out are drawn, so that a draw seldom repeats.
    most = degrees <= 2 * fanout
    counts = np.where(most, np.maximum(degrees - fanout, 0), fanout)
    # Laid end to end, the ranges can be sorted together.
    offsets = _offsets(degrees)
    low, high = np.repeat(offsets[:-1], counts), np.repeat(offsets[1:], counts)
    drawn = np.sort(rng.integers(low, high))
    while (again := np.flatnonzero(drawn[1:] == drawn[:-1])).size:
        drawn[again] = rng.integers(low[again], high[again])
        drawn.sort()
    kept = np.setxor1d(concat_ranges(offsets[:-1][most], degrees[most]), drawn, assume_unique=True)
    places: HostArray = kept + np.repeat(starts - offsets[:-1], np.minimum(degrees, fanout))
    return places


@overload
def sample_neighbors(
    edges: SparseArray,
    nodes: Any,
    fanouts: Any,
    *,
    rng: Any = ...,
    return_edge_ids: Literal[False] = ...,
) -> tuple[SparseArray, mx.array]: ...
@overload
def sample_neighbors(
    edges: SparseArray, nodes: Any, fanouts: Any, *, rng: Any = ..., return_edge_ids: Literal[True]
) -> tuple[SparseArray, mx.array, mx.array]: ...
def sample_neighbors(
    edges: SparseArray, nodes: Any, fanouts: Any, *, rng: Any = None, return_edge_ids: bool = False
) -> Any:
    """Sample the neighbourhood of some nodes, for training on a part of a large graph.

    Each of the nodes draws from its incoming edges, uniformly and without replacement. The sources
    that were not reached before then draw in the next hop. The first call sorts the graph's edges,
    and later ones take time in proportion to the sample.

    Args:
        edges: A square sparse array of n nodes.
        nodes: Distinct nodes to start from, or a boolean mask of shape (n,).
        fanouts: The most edges that a node draws, or -1 for all: a number, or one for each hop.
        rng: A seed, an MLX key or a NumPy generator. By default, MLX's global random state.
        return_edge_ids: Also return where each drawn edge was stored, to select its features with.

    Returns:
        The drawn edges with their weights, as a square CSR array on the nodes that were reached;
        those nodes' numbers in `edges`, which begin with `nodes`; and the ids if asked for.

    Example:
        >>> chain = ms.graph.from_edge_index([[0, 1, 2], [1, 2, 3]])
        >>> sample, reached = ms.graph.sample_neighbors(chain, [3], [5, 5], rng=0)
        >>> ms.graph.to_edge_index(sample).tolist(), reached.tolist()
        ([[1, 2], [0, 1]], [3, 2, 1])
    """
    operation = "sample_neighbors"
    graph = _neighbors(require_graph(edges, operation, square=True).pattern, operation)
    hops = fanouts if np.ndim(fanouts) else [fanouts]
    if not (limits := [as_integer(hop, operation, "a fanout", least=-1) for hop in hops]):
        raise ValueError(f"[{operation}] fanouts must have at least one hop.")
    numbering, generator = _Numbering(nodes, edges.shape[0], operation), _generator(rng, None)
    frontier, drawn, counts = numbering.nodes, [], []
    for limit in limits:
        fanout = limit if 0 <= limit < INT32_MAX else INT32_MAX
        starts, degrees = graph.ranges(frontier)
        drawn.append(_draw(starts, degrees, fanout, generator))
        counts.append(np.minimum(degrees, fanout))
        sources = graph.sources[drawn[-1]]
        # np.unique hashes, which is several times slower.
        new = np.sort(sources[numbering[sources] < 0])
        numbering.add(frontier := new[np.diff(new, prepend=-1) > 0])
    places = np.concatenate(drawn)
    ids, indptr = graph.edge_ids[places], _offsets(np.concatenate([*counts, 0 * frontier]))
    sample = _renumbered(edges, ids, numbering[graph.sources[places]], indptr, operation)
    reached = mx.array(numbering.nodes.astype(np.int32))
    return (sample, reached, mx.array(ids)) if return_edge_ids else (sample, reached)


def _largest(keys: HostArray, starts: HostArray, lengths: HostArray, k: int) -> HostArray:
    """The places of the k largest keys in each range, which is longer than k. Ties go left."""
    steps = np.arange(lengths.max())
    places = starts[:, None] + steps
    padded = np.where(steps < lengths[:, None], keys.take(places, mode="clip"), -np.inf)
    least = np.partition(padded, -k, axis=1)[:, -k, None]
    above, tied = padded > least, padded == least
    room = k - above.sum(axis=1, keepdims=True)
    chosen: HostArray = places[above | (tied & (tied.cumsum(axis=1, dtype=np.int32) <= room))]
    return chosen


@overload
def top_k(
    edges: SparseArray, k: int, *, largest: bool = ..., return_edge_ids: Literal[False] = ...
) -> SparseArray: ...
@overload
def top_k(
    edges: SparseArray, k: int, *, largest: bool = ..., return_edge_ids: Literal[True]
) -> tuple[SparseArray, mx.array]: ...
def top_k(
    edges: SparseArray, k: int, *, largest: bool = True, return_edge_ids: bool = False
) -> Any:
    """Keep the k edges of each row that have the largest weights, or all of a row with fewer.

    A tie goes to the lowest column, and NaN counts as infinity. Kept weights have derivatives.

    Args:
        edges: A sparse array of real weights.
        k: The most edges for each row.
        largest: With False, keep the smallest weights, as for distances.
        return_edge_ids: Also return where each kept edge was stored, to select its features with.

    Returns:
        Those edges, with the same shape, format and order, and the ids if asked for.

    Example:
        >>> ms.graph.top_k(ms.csr_array([[1.0, 3.0, 2.0], [0.0, 0.0, -4.0]]), 2).todense().tolist()
        [[0.0, 3.0, 2.0], [0.0, 0.0, -4.0]]
    """
    if require_graph(edges, "top_k").dtype == mx.complex64:
        raise TypeError("[top_k] the weights must be real but are complex64.")
    k = min(as_integer(k, "top_k", "k", least=0), INT32_MAX)
    graph = _neighbors(occupied_rows(edges.pattern), "top_k")
    weights = read_mask(weights_of(edges, "top_k"), "top_k")[graph.edge_ids]
    weights[np.isnan(weights)] = np.inf
    keys, degrees = weights if largest else -weights, np.diff(graph.indptr)
    chosen = np.repeat(degrees <= k, degrees)
    # Rows of like length go together, so that padding at most doubles them.
    length = k
    while 0 < length < degrees.max(initial=0):
        rows = np.flatnonzero((degrees > length) & (degrees <= min(2 * length, INT32_MAX)))
        if rows.size:
            chosen[_largest(keys, *graph.ranges(rows), k)] = True
        length *= 2
    keep = np.empty_like(chosen)
    keep[graph.edge_ids] = chosen
    result = keep_entries(edges, keep, "top_k")
    return (result, mx.array(np.flatnonzero(keep).astype(np.int32))) if return_edge_ids else result
