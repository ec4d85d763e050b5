"""Message passing on graphs.

A graph is a sparse array `edges`. Each stored entry (i, j) is an edge from the source j to the
target i, so `edges @ x` sums what each node receives. Repeated entries stay apart, and a stored
zero is an edge too. Values for the edges have shape (edges.nnz, ...), in stored order.
"""

from ._batching import batch, readout
from ._edges import add_self_loops, from_edge_index, gcn_norm, remove_self_loops, to_edge_index
from ._messages import aggregate, edge_softmax, gather_sources, gather_targets, propagate
from ._sampling import sample_neighbors, subgraph, top_k

__all__ = [
    "add_self_loops",
    "aggregate",
    "batch",
    "edge_softmax",
    "from_edge_index",
    "gather_sources",
    "gather_targets",
    "gcn_norm",
    "propagate",
    "readout",
    "remove_self_loops",
    "sample_neighbors",
    "subgraph",
    "to_edge_index",
    "top_k",
]
