"""Edge lists, self-loops and normalization."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import as_indices, widen

from .._array import SparseArray
from .._base.dtypes import as_floating, as_operand, require_count_fits
from .._base.plans import broadcast_rows, broadcast_values, coo_pattern, join_values, sum_rows
from .._base.precision import get_default_dtype
from .._base.stored import from_pattern, issparse
from .._ops.filter import keep_entries
from ._arguments import checked_count, require_graph


def from_edge_index(edge_index: Any, num_nodes: Any = None, weights: Any = None) -> SparseArray:
    """Build a graph from a list of edges, in the convention of PyTorch Geometric.

    The edges keep their order, so features that were given for them still line up. If there are
    none, `tocsr()` sorts the edges by target, which is faster to compute with.

    Args:
        edge_index: Integers of shape (2, E): the sources, then the targets.
        num_nodes: By default the largest node plus one. A bipartite graph takes a pair, the numbers
            of sources and of targets.
        weights: (E,). By default, ones.

    Returns:
        A COO array with the entry (target, source) for each edge.

    Example:
        >>> ms.graph.from_edge_index([[0, 0], [1, 1]], weights=[2.0, 3.0]).todense().tolist()
        [[0.0, 0.0], [5.0, 0.0]]
    """
    operation = "from_edge_index"
    ends = as_indices(edge_index, operation, "edge_index")
    if ends.ndim != 2 or ends.shape[0] != 2:
        raise ValueError(f"[{operation}] edge_index must have shape (2, E) but has {ends.shape}.")
    if not isinstance(num_nodes, tuple | list):
        sources = targets = checked_count(ends, num_nodes, operation, "edge_index", "num_nodes")
    elif len(num_nodes) == 2:
        sources, targets = (
            checked_count(ends[i], count, operation, f"edge_index[{i}]", f"num_nodes[{i}]")
            for i, count in enumerate(num_nodes)
        )
    else:
        raise ValueError(f"[{operation}] num_nodes must be one number or two but is {num_nodes}.")
    count = ends.shape[1]
    if weights is None:
        weights = mx.ones(count, get_default_dtype())
    if (weights := as_floating(weights, operation, "weights")).shape != (count,):
        raise ValueError(
            f"[{operation}] weights must have shape ({count},) but has shape {weights.shape}."
        )
    return from_pattern(Pattern.coo(ends[1], ends[0], (targets, sources)), weights)


def to_edge_index(edges: SparseArray) -> mx.array:
    """List the edges in stored order, which is also that of their weights, `edges.data`.

    Args:
        edges: A sparse array.

    Returns:
        (2, edges.nnz): the sources, which are the columns, and then the targets.

    Example:
        >>> ms.graph.to_edge_index(ms.csr_array([[0.0, 1.0], [0.0, 1.0]])).tolist()
        [[1, 1], [0, 1]]
    """
    pattern = require_graph(edges, "to_edge_index").pattern
    return mx.stack([pattern.col, pattern.row])


def add_self_loops(edges: SparseArray, weight: Any = 1.0) -> SparseArray:
    """Add an edge from every node to itself, beside any that it has.

    Args:
        edges: A square sparse array of n nodes.
        weight: That of the new edges: a number, or (n,).

    Returns:
        `edges + weight * I` in the same format, with repeated edges apart. In COO the loops follow
        the other edges, which keep their order. CSR and CSC are sorted.

    Example:
        >>> edges = ms.graph.add_self_loops(ms.graph.from_edge_index([[0], [1]]))
        >>> ms.graph.to_edge_index(edges).tolist()
        [[0, 0, 1], [1, 0, 1]]
    """
    operation = "add_self_loops"
    pattern = require_graph(edges, operation, square=True).pattern
    nodes, values = pattern.shape[0], as_floating(edges.data, operation, "edges")
    require_count_fits(pattern.nnz + nodes, operation)
    if issparse(weight):
        raise TypeError(f"[{operation}] weight must be a number or a dense vector but is sparse.")
    if isinstance(weight, int | float):
        weight = mx.array(np.array(weight, np.float64), values.dtype)
    if (loops := as_operand(weight, values.dtype, operation, "weight")).shape not in ((), (nodes,)):
        raise ValueError(
            f"[{operation}] weight must have shape () or ({nodes},) but has shape {loops.shape}."
        )
    loops = broadcast_values(loops.astype(mx.result_type(loops, values)).reshape(-1), nodes)

    def build() -> Pattern:
        row, col = (mx.concatenate([ends, mx.arange(nodes)]) for ends in (pattern.row, pattern.col))
        return coo_pattern(row, col, pattern.shape, pattern.index_dtype)

    values = pattern.guard(join_values([values, loops], operation))
    return from_pattern(pattern.derived("self-loops", build), values).asformat(edges.format)


def remove_self_loops(edges: SparseArray) -> SparseArray:
    """Drop every edge from a node to itself.

    Args:
        edges: A square sparse array.

    Returns:
        The other edges, in the same format and order.

    Example:
        >>> edges = ms.graph.from_edge_index([[0, 1], [1, 1]])
        >>> ms.graph.to_edge_index(ms.graph.remove_self_loops(edges)).tolist()
        [[0], [1]]
    """
    pattern = require_graph(edges, "remove_self_loops", square=True).pattern
    return keep_entries(edges, pattern.row != pattern.col, "remove_self_loops")


def gcn_norm(edges: SparseArray, *, self_loops: bool = True) -> SparseArray:
    """Normalize the weights as a graph convolutional network does: D^-1/2 (A + I) D^-1/2.

    D holds the row sums of A + I. The edges of a node whose sum is zero get weight zero, and a
    negative sum gives NaN. A loop that a node already has is kept, beside the new one.

    Args:
        edges: A square sparse array A of real weights.
        self_loops: Whether to add I, with `add_self_loops`.

    Returns:
        A sparse array in the same format.

    Example:
        >>> edges = ms.graph.from_edge_index([[0, 1], [1, 0]], weights=[3.0, 3.0])
        >>> ms.graph.gcn_norm(edges).todense().tolist()
        [[0.25, 0.75], [0.75, 0.25]]
    """
    if require_graph(edges, "gcn_norm", square=True).dtype == mx.complex64:
        raise TypeError("[gcn_norm] the weights must be real but are complex64.")
    edges = add_self_loops(edges) if self_loops else edges
    pattern, weights = edges.pattern, as_floating(edges.data, "gcn_norm", "edges")
    degrees = sum_rows(pattern, widen(weights))
    # Twice, as the root of zero would make the gradient NaN even where it is not chosen.
    scale = mx.where(degrees == 0, 0, 1 / mx.sqrt(mx.where(degrees == 0, 1, degrees)))
    scaled = broadcast_rows(pattern, scale) * weights * broadcast_rows(pattern.T, scale)
    return edges.with_data(scaled.astype(weights.dtype))
