"""Components, traversals, trees and orderings, by SciPy."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_indices, require_choice

from .._array import SparseArray
from .._ops.filter import read_mask
from ._bridge import Graph


def connected_components(
    csgraph: Any, directed: bool = True, connection: str = "weak", return_labels: bool = True
) -> Any:
    """Find the connected components of a graph.

    Args:
        csgraph: Of shape ``(n, n)``.
        directed: If False, an edge can be followed both ways.
        connection: "strong" demands a path each way between the nodes of a component, and "weak"
            ignores the directions of edges.
        return_labels: If False, give the count alone.

    Returns:
        The number of components, and each node's component as int32 of shape ``(n,)``.

    Example:
        >>> count, labels = ms.csgraph.connected_components(ms.diags([0.9, 0.1], 1) > 0.5)
        >>> count, labels.tolist()
        (2, [0, 0, 1])
    """
    require_choice(
        str(connection).lower(), ("weak", "strong"), "connected_components", "connection"
    )
    return Graph("connected_components", csgraph).run(directed, connection, return_labels)


def _from_node(name: str, csgraph: Any, i_start: int, *options: bool) -> Any:
    graph = Graph(name, csgraph)
    return graph.run(graph.node(i_start, "i_start"), *options)


def breadth_first_order(
    csgraph: Any, i_start: int, directed: bool = True, return_predecessors: bool = True
) -> Any:
    """List the nodes that can be reached from one, the nearest first.

    Args:
        csgraph: Of shape ``(n, n)``.
        i_start: The first node.
        directed: If False, an edge can be followed both ways.
        return_predecessors: If False, give the order alone.

    Returns:
        The nodes in order, and the parent of each of the n nodes, or -9999 for none, as int32.

    Example:
        >>> order, parents = ms.csgraph.breadth_first_order(ms.eye(3, k=1), 1)
        >>> order.tolist(), parents.tolist()
        ([1, 2], [-9999, -9999, 1])
    """
    return _from_node("breadth_first_order", csgraph, i_start, directed, return_predecessors)


def depth_first_order(
    csgraph: Any, i_start: int, directed: bool = True, return_predecessors: bool = True
) -> Any:
    """List the nodes that can be reached from one, depth first.

    Args:
        csgraph, i_start, directed, return_predecessors: As in `breadth_first_order`.

    Returns:
        The nodes in order, and the parent of each of the n nodes, or -9999 for none, as int32.

    Example:
        >>> ms.csgraph.depth_first_order(ms.eye(3, k=1), 0)[0].tolist()
        [0, 1, 2]
    """
    return _from_node("depth_first_order", csgraph, i_start, directed, return_predecessors)


def breadth_first_tree(csgraph: Any, i_start: int, directed: bool = True) -> SparseArray:
    """Find the edges that `breadth_first_order` follows.

    Args:
        csgraph, i_start, directed: As in `breadth_first_order`.

    Returns:
        CSR of shape ``(n, n)``, with the weight of each edge at (parent, child).

    Example:
        >>> ms.csgraph.breadth_first_tree(ms.csr_array(np.ones((3, 3))), 0).indices.tolist()
        [1, 2]
    """
    tree: SparseArray = _from_node("breadth_first_tree", csgraph, i_start, directed)
    return tree


def depth_first_tree(csgraph: Any, i_start: int, directed: bool = True) -> SparseArray:
    """Find the edges that `depth_first_order` follows.

    Args:
        csgraph, i_start, directed: As in `breadth_first_order`.

    Returns:
        CSR of shape ``(n, n)``, with the weight of each edge at (parent, child).

    Example:
        >>> ms.csgraph.depth_first_tree(ms.csr_array(np.ones((3, 3))), 0).indptr.tolist()
        [0, 1, 2, 2]
    """
    tree: SparseArray = _from_node("depth_first_tree", csgraph, i_start, directed)
    return tree


def reconstruct_path(csgraph: Any, predecessors: Any, directed: bool = True) -> SparseArray:
    """Build the tree of the paths from one node.

    Args:
        csgraph: Of shape ``(n, n)``.
        predecessors: The parent of each node, or a negative number for none, in shape ``(n,)``.
        directed: If False, an edge can be followed both ways.

    Returns:
        CSR of shape ``(n, n)``, with the weight of each edge at (parent, child).

    Example:
        >>> ms.csgraph.reconstruct_path(ms.diags([2.0, 3.0], 1), [-9999, 0, 1]).data.tolist()
        [2.0, 3.0]
    """
    graph = Graph(name := "reconstruct_path", csgraph)
    parents = read_mask(as_indices(predecessors, name, "predecessors"), name).astype(np.int64)
    if parents.shape != (graph.nodes,):
        raise ValueError(
            f"[{name}] predecessors must have shape ({graph.nodes},) but has {parents.shape}."
        )
    graph.node_array(parents[parents >= 0], "predecessors")
    tree: SparseArray = graph.run(np.where(parents < 0, -9999, parents).astype(np.int32), directed)
    return tree


def minimum_spanning_tree(csgraph: Any, overwrite: bool = False) -> SparseArray:
    """Find the lightest edges that keep each component of an undirected graph connected.

    Args:
        csgraph: Of shape ``(n, n)``. If it stores both (i, j) and (j, i), the smaller counts.
        overwrite: Ignored.

    Returns:
        CSR of shape ``(n, n)``, with each edge once.

    Example:
        >>> ms.csgraph.minimum_spanning_tree(ms.csr_array([[0, 1, 5], [0, 0, 2], [0, 0, 0]])).nnz
        2
    """
    graph = Graph("minimum_spanning_tree", csgraph)
    graph.require_no_nan()
    tree: SparseArray = graph.run()
    return tree


def reverse_cuthill_mckee(graph: Any, symmetric_mode: bool = False) -> mx.array:
    """Find an order of the nodes that brings the entries close to the diagonal.

    Args:
        graph: Of shape ``(n, n)``.
        symmetric_mode: Trust that the pattern is symmetric. Otherwise the transpose is added first.

    Returns:
        A permutation p, as int32 of shape ``(n,)``, for ``A[p, :][:, p]``.

    Example:
        >>> ms.csgraph.reverse_cuthill_mckee(ms.eye(3, k=2)).tolist()
        [2, 0, 1]
    """
    host = Graph("reverse_cuthill_mckee", graph)
    order: mx.array = host.run(symmetric_mode) if host.nodes else mx.zeros(0, mx.int32)
    return order
