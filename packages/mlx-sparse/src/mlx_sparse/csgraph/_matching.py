"""Matchings and flows, by SciPy."""

from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import INT32_MAX, require_choice

from .._array import SparseArray
from ._bridge import Graph


class _Flow(NamedTuple):
    flow_value: int
    flow: SparseArray


def maximum_bipartite_matching(graph: Any, perm_type: str = "row") -> mx.array:
    """Match as many rows to columns as the stored entries allow.

    Args:
        graph: Of shape ``(m, n)``.
        perm_type: "row" gives the row of each column, and "column" the column of each row.

    Returns:
        int32 of shape ``(n,)`` or ``(m,)``, with -1 where there is no match.

    Example:
        >>> ms.csgraph.maximum_bipartite_matching(ms.eye(2, 3, 1)).tolist()
        [-1, 0, 1]
    """
    require_choice(perm_type, ("row", "column"), name := "maximum_bipartite_matching", "perm_type")
    matched: mx.array = Graph(name, graph, square=False).run(perm_type)
    return matched


def min_weight_full_bipartite_matching(
    biadjacency: Any, maximize: bool = False
) -> tuple[mx.array, mx.array]:
    """Match every row, or every column if those are fewer, at the least total weight.

    Args:
        biadjacency: Of shape ``(m, n)``, with no stored zeros.
        maximize: Find the greatest total weight instead.

    Returns:
        The matched rows, ascending, and their columns, as int32 of shape ``(min(m, n),)``.

    Raises:
        ValueError: If there is no such matching.

    Example:
        >>> costs = ms.csr_array([[5, 1], [1, 5]])
        >>> ms.csgraph.min_weight_full_bipartite_matching(costs)[1].tolist()
        [1, 0]
    """
    graph = Graph("min_weight_full_bipartite_matching", biadjacency, square=False)
    graph.require_no_nan()
    rows, columns = graph.run(maximize)
    return rows, columns


def structural_rank(graph: Any) -> int:
    """Compute the highest rank that any values on this pattern could give.

    Args:
        graph: Of shape ``(m, n)``.

    Returns:
        The size of a maximum matching of rows to columns.

    Example:
        >>> ms.csgraph.structural_rank(ms.eye(3, k=1))
        2
    """
    return int(Graph("structural_rank", graph, square=False).run())


def maximum_flow(csgraph: Any, source: int, sink: int, *, method: str = "dinic") -> _Flow:
    """Find the largest flow between two nodes.

    Args:
        csgraph: The capacities, which are whole numbers, of shape ``(n, n)``.
        source: The node where the flow starts.
        sink: The node where it ends.
        method: "dinic" or "edmonds_karp".

    Returns:
        A named tuple of `flow_value`, an int, and `flow`, the flow along each edge as CSR.

    Example:
        >>> ms.csgraph.maximum_flow(ms.diags([5, 3], 1), 0, 2).flow_value
        3
    """
    graph = Graph("maximum_flow", csgraph)
    capacities = graph.host.data.astype(np.float64)
    if (bad := capacities[capacities != np.clip(np.rint(capacities), 0, INT32_MAX)]).size:
        raise ValueError(
            f"[maximum_flow] capacities must be whole numbers from 0 to {INT32_MAX} but one is "
            f"{bad[0]}."
        )
    graph.host.data = capacities.astype(np.int32)
    result = graph.call(graph.node(source, "source"), graph.node(sink, "sink"), method=method)
    return _Flow(int(result.flow_value), graph.convert(result.flow))
