"""Tensors, coordinates and kernel geometry."""

from . import tensor
from ._coordinate_map import CoordinateMapKey
from ._geometry import KernelSpec, kernel_offsets
from ._identity import CoordinateManager
from ._records import CoordinateSet, PointVoxelMap, SparseAlignment, SparseQuantization
from ._relation import KernelRelation, RelationContract, RelationEdges
from ._tensor import SparseTensor, SparseTensorComponents

__all__ = [
    "CoordinateManager",
    "CoordinateMapKey",
    "CoordinateSet",
    "KernelRelation",
    "KernelSpec",
    "PointVoxelMap",
    "RelationContract",
    "RelationEdges",
    "SparseAlignment",
    "SparseQuantization",
    "SparseTensor",
    "SparseTensorComponents",
    "kernel_offsets",
    "tensor",
]
