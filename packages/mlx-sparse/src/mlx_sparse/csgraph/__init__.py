"""Graphs as sparse arrays: a differentiable Laplacian, and SciPy's combinatorial routines.

Every stored entry is an edge, even a zero, as in SciPy. In a mask, only the true entries are.
All but `laplacian` need SciPy, take one array that is not traced, and raise if differentiated.
"""

from ._laplacian import laplacian
from ._matching import (
    maximum_bipartite_matching,
    maximum_flow,
    min_weight_full_bipartite_matching,
    structural_rank,
)
from ._paths import bellman_ford, dijkstra, floyd_warshall, johnson, shortest_path, yen
from ._traversal import (
    breadth_first_order,
    breadth_first_tree,
    connected_components,
    depth_first_order,
    depth_first_tree,
    minimum_spanning_tree,
    reconstruct_path,
    reverse_cuthill_mckee,
)

__all__ = [
    "bellman_ford",
    "breadth_first_order",
    "breadth_first_tree",
    "connected_components",
    "depth_first_order",
    "depth_first_tree",
    "dijkstra",
    "floyd_warshall",
    "johnson",
    "laplacian",
    "maximum_bipartite_matching",
    "maximum_flow",
    "min_weight_full_bipartite_matching",
    "minimum_spanning_tree",
    "reconstruct_path",
    "reverse_cuthill_mckee",
    "shortest_path",
    "structural_rank",
    "yen",
]
