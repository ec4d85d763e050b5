"""Shortest paths, by SciPy."""

import math
from typing import Any

from mlx_sparse_kernels.arguments import as_size, require_choice

from ._bridge import Graph


def _distances(name: str, csgraph: Any, indices: Any, dijkstra: bool, **options: Any) -> Any:
    graph = Graph(name, csgraph)
    if not options["unweighted"]:
        graph.require_no_nan()
        if dijkstra:
            graph.require_nonnegative()
    sources = graph.node_array(indices, "indices")
    if not options.get("min_only"):
        graph.require_distances_fit(sources)
    return graph.run(**options, **({} if sources is None else {"indices": sources}))


def shortest_path(
    csgraph: Any,
    method: str = "auto",
    directed: bool = True,
    return_predecessors: bool = False,
    unweighted: bool = False,
    overwrite: bool = False,
    indices: Any = None,
) -> Any:
    """Compute the lengths of the shortest paths from some nodes to all.

    Args:
        csgraph: Of shape ``(n, n)``. The element (i, j) is the length of the edge from i to j.
        method: "D" for `dijkstra`, "BF" for `bellman_ford`, "J" for `johnson`, "FW" for
            `floyd_warshall`, or "auto".
        directed: If False, an edge can be followed both ways.
        return_predecessors: Also return the node before each on its path, or -9999 for none.
        unweighted: Give every edge the length 1.
        overwrite: Ignored.
        indices: The node, or the k nodes, to start from. By default all.

    Returns:
        Distances of shape ``(n,)``, ``(k, n)`` or ``(n, n)``, infinite where there is no path.
        With `return_predecessors`, a pair of those and int32 of the same shape.

    Example:
        >>> ms.csgraph.shortest_path(ms.diags([2.0, 3.0], 1), indices=0).tolist()
        [0.0, 2.0, 5.0]
    """
    require_choice(method, ("auto", "D", "BF", "J", "FW"), "shortest_path", "method")
    return _distances(
        *("shortest_path", csgraph, indices, method == "D"),
        method=method,
        directed=directed,
        return_predecessors=return_predecessors,
        unweighted=unweighted,
    )


def dijkstra(
    csgraph: Any,
    directed: bool = True,
    indices: Any = None,
    return_predecessors: bool = False,
    unweighted: bool = False,
    limit: float = math.inf,
    min_only: bool = False,
) -> Any:
    """Compute shortest paths in a graph without negative weights.

    Args:
        csgraph, directed, indices, return_predecessors, unweighted: As in `shortest_path`.
        limit: Longer paths are not followed, and count as infinite.
        min_only: Give each node's distance from the nearest of `indices`, in shape ``(n,)``. With
            `return_predecessors`, a third result names that nearest node.

    Returns:
        Distances, and predecessors if asked for, as from `shortest_path`.

    Example:
        >>> ms.csgraph.dijkstra(ms.diags([2.0, 3.0], 1), indices=0, limit=4).tolist()
        [0.0, 2.0, inf]
    """
    return _distances(
        *("dijkstra", csgraph, indices, True),
        directed=directed,
        return_predecessors=return_predecessors,
        unweighted=unweighted,
        limit=float(limit),
        min_only=min_only,
    )


def bellman_ford(
    csgraph: Any,
    directed: bool = True,
    indices: Any = None,
    return_predecessors: bool = False,
    unweighted: bool = False,
) -> Any:
    """Compute shortest paths where weights may be negative.

    Args:
        csgraph, directed, indices, return_predecessors, unweighted: As in `shortest_path`.

    Returns:
        Distances, and predecessors if asked for, as from `shortest_path`.

    Raises:
        scipy.sparse.csgraph.NegativeCycleError: If a cycle has a negative length.

    Example:
        >>> ms.csgraph.bellman_ford(ms.diags([2.0, -3.0], 1), indices=0).tolist()
        [0.0, 2.0, -1.0]
    """
    return _distances(
        *("bellman_ford", csgraph, indices, False),
        directed=directed,
        return_predecessors=return_predecessors,
        unweighted=unweighted,
    )


def johnson(
    csgraph: Any,
    directed: bool = True,
    indices: Any = None,
    return_predecessors: bool = False,
    unweighted: bool = False,
) -> Any:
    """Compute what `bellman_ford` does, but faster for many starting nodes.

    Args:
        csgraph, directed, indices, return_predecessors, unweighted: As in `shortest_path`.

    Returns:
        Distances, and predecessors if asked for, as from `shortest_path`.

    Example:
        >>> ms.csgraph.johnson(ms.diags([2.0, -3.0], 1), indices=[0, 1]).tolist()
        [[0.0, 2.0, -1.0], [inf, 0.0, -3.0]]
    """
    return _distances(
        *("johnson", csgraph, indices, False),
        directed=directed,
        return_predecessors=return_predecessors,
        unweighted=unweighted,
    )


def floyd_warshall(
    csgraph: Any,
    directed: bool = True,
    return_predecessors: bool = False,
    unweighted: bool = False,
    overwrite: bool = False,
) -> Any:
    """Compute the shortest paths between all nodes, in time n³.

    Args:
        csgraph, directed, return_predecessors, unweighted, overwrite: As in `shortest_path`.

    Returns:
        Distances of shape ``(n, n)``, and predecessors if asked for, as from `shortest_path`.

    Example:
        >>> ms.csgraph.floyd_warshall(ms.diags([2.0], 1), directed=False).tolist()
        [[0.0, 2.0], [2.0, 0.0]]
    """
    return _distances(
        *("floyd_warshall", csgraph, None, False),
        directed=directed,
        return_predecessors=return_predecessors,
        unweighted=unweighted,
    )


def yen(
    csgraph: Any,
    source: int,
    sink: int,
    K: int,
    *,
    directed: bool = True,
    return_predecessors: bool = False,
    unweighted: bool = False,
) -> Any:
    """Compute the K shortest paths without loops between two nodes. It needs SciPy 1.14.

    Args:
        csgraph: Of shape ``(n, n)``. The element (i, j) is the length of the edge from i to j.
        source: The first node.
        sink: The last node.
        K: The most paths to find.
        directed, return_predecessors, unweighted: As in `shortest_path`.

    Returns:
        The lengths of the k paths found, ascending. With `return_predecessors`, a pair of those and
        int32 of shape ``(k, n)``.

    Example:
        >>> ms.csgraph.yen(ms.csr_array([[0, 1, 5], [0, 0, 1], [0, 0, 0]]), 0, 2, 2).tolist()
        [2.0, 5.0]
    """
    graph = Graph("yen", csgraph)
    graph.require_no_nan()
    return graph.run(
        *(graph.node(source, "source"), graph.node(sink, "sink"), as_size(K, "yen", "K", least=1)),
        directed=directed,
        return_predecessors=return_predecessors,
        unweighted=unweighted,
    )
