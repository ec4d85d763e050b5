"""Tensors, coordinates and kernel geometry."""

import typing as _typing

from . import tensor
from ._alignment import build_sparse_alignment
from ._coordinate_map import CoordinateMapKey
from ._geometry import KernelSpec, Triple, kernel_offsets, triple
from ._identity import CoordinateManager
from ._morton import CoordinateOrdering, morton_sort_coords
from ._neighbors import NeighborEdges, NeighborRelation, Neighbors
from ._octree import (
    OccupancyExpansion,
    SparseOccupancy,
    child_coords_from_indices,
    occupancy_downsample,
    occupancy_expand,
)
from ._quantized_weight import (
    QuantizedWeight,
    QuantizedWeightLayout,
    dequantize_weight,
    quantize_weight,
)
from ._records import CoordinateSet, PointVoxelMap, SparseAlignment, SparseQuantization
from ._relation import KernelRelation, RelationContract, RelationEdges
from ._tensor import SparseTensor, SparseTensorComponents

# The package binds these two from ops, which core may not import.
build_point_voxel_map: _typing.Callable[..., PointVoxelMap]
interpolate_point_features: _typing.Callable[..., _typing.Any]

__all__ = [
    "CoordinateManager",
    "CoordinateMapKey",
    "CoordinateOrdering",
    "CoordinateSet",
    "KernelRelation",
    "KernelSpec",
    "NeighborEdges",
    "NeighborRelation",
    "Neighbors",
    "OccupancyExpansion",
    "PointVoxelMap",
    "QuantizedWeight",
    "QuantizedWeightLayout",
    "RelationContract",
    "RelationEdges",
    "SparseAlignment",
    "SparseOccupancy",
    "SparseQuantization",
    "SparseTensor",
    "SparseTensorComponents",
    "Triple",
    "build_point_voxel_map",
    "build_sparse_alignment",
    "child_coords_from_indices",
    "dequantize_weight",
    "interpolate_point_features",
    "kernel_offsets",
    "morton_sort_coords",
    "occupancy_downsample",
    "occupancy_expand",
    "quantize_weight",
    "tensor",
    "triple",
]
