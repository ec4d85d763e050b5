"""Modules that take sparse arrays, or train their values."""

from ._dense_linear import Linear
from ._linear import SparseLinear
from ._parameter import SparseParameter

__all__ = ["Linear", "SparseLinear", "SparseParameter"]
