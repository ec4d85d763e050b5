"""The parts of algebraic multigrid that the other kernels lack.

Values are float32 or float64. Apart from `relax` and `repeated_product`, these run on the CPU and
take square, canonical CSR.
"""

from ._ops.multigrid import (
    aggregate_nodes,
    interpolation_weights,
    relax,
    repeated_product,
    row_norms,
    split_points,
)

__all__ = [
    "aggregate_nodes",
    "interpolation_weights",
    "relax",
    "repeated_product",
    "row_norms",
    "split_points",
]
