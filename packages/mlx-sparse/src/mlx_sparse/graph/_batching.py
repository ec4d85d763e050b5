"""Many small graphs as one."""

from collections.abc import Iterable
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import as_indices

from .._array import SparseArray
from .._base.stored import from_pattern, issparse
from .._creation.blocks import block_diag
from ._arguments import as_rows, checked_count, require_graph
from ._messages import reduce_rows


def batch(graphs: Iterable[SparseArray]) -> tuple[SparseArray, SparseArray]:
    """Join graphs into one, with no edges between them.

    Nodes and edges keep their order, so `mx.concatenate` joins the features of either.

    Args:
        graphs: One or more square sparse arrays.

    Returns:
        The block-diagonal COO array of all the edges, and the membership for `readout`: a CSR array
        of shape (graphs, nodes), with an edge from each node to its graph. `edge_softmax` on it
        normalizes within each graph, and `gather_targets` gives each node its graph's values.

    Example:
        >>> pair = ms.graph.from_edge_index([[0], [1]])
        >>> edges, membership = ms.graph.batch([pair, pair])
        >>> ms.graph.to_edge_index(edges).tolist(), membership.shape
        ([[0, 2], [1, 3]], (2, 4))
    """
    if issparse(graphs) or not isinstance(graphs, Iterable):
        raise TypeError(f"[batch] needs a list of graphs but got {type(graphs).__name__}.")
    if not (members := [require_graph(graph, "batch", square=True) for graph in graphs]):
        raise ValueError("[batch] needs at least one graph.")
    edges = block_diag(members)
    nodes, starts = edges.shape[0], np.cumsum([0, *(g.shape[0] for g in members)], dtype=np.int32)
    membership = Pattern.csr(np.arange(nodes, dtype=np.int32), starts, (len(members), nodes))
    return edges, from_pattern(membership, mx.ones(nodes))


def readout(membership: Any, x: Any, reduce: str = "sum", *, num_graphs: Any = None) -> mx.array:
    """Combine the values of each graph's nodes. A graph without nodes gives 0.

    Args:
        membership: From `batch`, or integers of shape (nodes,) that give each node's graph.
        x: (nodes, ...).
        reduce: "sum", "mean", "max" or "min".
        num_graphs: With integers, the number of graphs. By default the largest plus one.

    Returns:
        (graphs, ...).

    Example:
        >>> ms.graph.readout([0, 0, 1], mx.array([1.0, 2.0, 7.0]), "mean").tolist()
        [1.5, 7.0]
    """
    if not issparse(membership):
        graphs = as_indices(membership, "readout", "membership")
        if graphs.ndim != 1:
            raise ValueError(f"[readout] membership must have one axis but has {graphs.shape}.")
        count = checked_count(graphs, num_graphs, "readout", "membership", "num_graphs")
        pattern = Pattern.coo(graphs, mx.arange(graphs.size), (count, graphs.size))
        membership = from_pattern(pattern, mx.ones(graphs.size))
    elif num_graphs not in (None, membership.shape[0]):
        raise ValueError(
            f"[readout] num_graphs is {num_graphs}, but the membership has {membership.shape[0]}."
        )
    x = as_rows(x, membership.shape[1], "node", membership, "readout", "x")
    return reduce_rows(membership.pattern, None, x, reduce, "readout")
