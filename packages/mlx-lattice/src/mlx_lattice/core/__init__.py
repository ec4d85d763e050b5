"""Tensors, coordinates and kernel geometry."""

from ._geometry import KernelSpec
from ._manager import CoordinateManager, CoordinateMapKey
from .tensor import SparseTensor

__all__ = ["CoordinateManager", "CoordinateMapKey", "KernelSpec", "SparseTensor"]
