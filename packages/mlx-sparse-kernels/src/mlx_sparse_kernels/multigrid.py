"""The parts of algebraic multigrid that are not sparse products.

Values are float32 or float64. Apart from `relax`, these run on the CPU and take square, canonical
CSR.
"""

from ._ops.multigrid import aggregate_nodes, interpolation_weights, relax, row_norms, split_points

__all__ = ["aggregate_nodes", "interpolation_weights", "relax", "row_norms", "split_points"]
