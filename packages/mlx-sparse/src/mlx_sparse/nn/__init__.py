"""Modules that train the values of a sparse array."""

from ._linear import SparseLinear
from ._parameter import SparseParameter

__all__ = ["SparseLinear", "SparseParameter"]
