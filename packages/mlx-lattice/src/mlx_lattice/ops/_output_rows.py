"""The output rows and the kernel map of a convolution or a pool."""

import math
from typing import Any, NamedTuple, TypeAlias

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX, require_choice

from ..core._coordinate_map import CoordinateMap, CoordinateMapKey
from ..core._geometry import KernelSpec, Sizes, Window, as_sizes, dense_output_shape
from ..core._identity import find_or_insert
from ..core._records import CoordinateSet
from ..core._tensor import SparseTensor, layout_of, make_tensor
from ..core._tensor_layout import TensorLayout

Coordinates: TypeAlias = SparseTensor | CoordinateMapKey | CoordinateSet | mx.array

CONVENTIONS = ("lattice", "dense")


class LayerPlan(NamedTuple):
    """What a layer needs besides its features and weights."""

    operation: str
    spec: KernelSpec
    source: TensorLayout
    target: TensorLayout
    window: Window
    transposed: bool

    @property
    def relation(self) -> kernels.Relation:
        if self.transposed:
            return self.target.map.relation_to(self.source.map, self.window).T
        return self.source.map.relation_to(self.target.map, self.window)

    @property
    def input_exclusive(self) -> bool:
        return (self.spec.volume if self.transposed else self.window.overlap) == 1

    @property
    def is_identity(self) -> bool:
        """Whether the relation pairs each active row with itself alone."""
        return self.source.map is self.target.map and self.window.is_pointwise

    def result(self, feats: mx.array) -> SparseTensor:
        same = self.source is self.target
        return make_tensor(self.target, feats if same else self.source.guard(feats))


def forward_plan(
    operation: str,
    x: SparseTensor,
    spec: KernelSpec,
    coordinates: Coordinates | None = None,
    convention: str = "lattice",
    spatial_shape: Any = None,
) -> LayerPlan:
    source, shape = _input_grid(operation, x, spec.ndim, convention, spatial_shape)
    dense = convention == "dense"
    window = Window.from_corner(spec) if dense else Window.centered(spec)
    if shape is not None and dense:
        shape = dense_output_shape(spec, shape, transposed=False)
    elif shape is not None:
        shape = tuple(-(-size // step) for size, step in zip(shape, spec.stride, strict=True))
    if coordinates is not None:
        stride = source.map.stride_after(spec.stride, operation)
        target = _given_target(operation, source, coordinates, stride)
        target = target.with_default_shape(shape, source.has_grid)
    elif dense:
        shape = shape and as_sizes(shape, spec.ndim, operation, "the output shape")
        map = source.map.covering(window, shape, source.has_grid, operation)
        target = _clipped_target(source, map, shape)
    else:
        map = source.map.downsampled(spec.stride, operation)
        target = source.with_map(map, shape, may_empty_batches=False)
    return LayerPlan(operation, spec, source, target, window, transposed=False)


def transposed_plan(
    operation: str,
    x: SparseTensor,
    spec: KernelSpec,
    coordinates: Coordinates | None = None,
    convention: str = "lattice",
    spatial_shape: Any = None,
) -> LayerPlan:
    source, shape = _input_grid(operation, x, spec.ndim, convention, spatial_shape)
    window = Window.from_corner(spec)
    shape = shape and dense_output_shape(spec, shape, transposed=True)
    if coordinates is not None:
        stride = source.map.stride_before(spec.stride, operation)
        target = _given_target(operation, source, coordinates, stride)
    elif shape is not None and convention == "dense":
        shape = as_sizes(shape, spec.ndim, operation, "the output shape")
        map = source.map.expanded(window, shape, source.has_grid, operation)
        target = _clipped_target(source, map, shape)
    else:
        # Nothing is clipped here, so padding can put rows outside any grid.
        shape = shape if shape and not any(spec.padding) and max(shape) <= INT32_MAX else None
        map = source.map.expanded(window, None, None, operation)
        target = source.with_map(map, shape, may_empty_batches=False)
    return LayerPlan(operation, spec, source, target, window, transposed=True)


def _clipped_target(source: TensorLayout, map: CoordinateMap, shape: Sizes | None) -> TensorLayout:
    """A traced capacity would multiply at every layer, but the grid has only so many cells."""
    if map.traced and map is not source.map and shape and source.batch_size and not source.has_grid:
        map = map.with_capacity(min(map.capacity, source.batch_size * math.prod(shape)))
    return source.with_map(map, shape)


def _input_grid(
    operation: str, x: SparseTensor, ndim: int, convention: str, spatial_shape: Any
) -> tuple[TensorLayout, Sizes | None]:
    source = layout_of(x, operation)
    source.map.require_axes(ndim, operation)
    require_choice(convention, CONVENTIONS, operation, "convention")
    if spatial_shape is None:
        return source, source.spatial_shape
    if convention != "dense":
        raise ValueError(f'[{operation}] spatial_shape applies only with convention="dense".')
    shape = as_sizes(spatial_shape, ndim, operation, "spatial_shape")
    return source.checked_against(shape, operation), shape


def _given_target(
    operation: str, source: TensorLayout, coordinates: Any, stride: Sizes
) -> TensorLayout:
    if isinstance(coordinates, SparseTensor):
        target = layout_of(coordinates)
    elif isinstance(coordinates, CoordinateMapKey):
        target = TensorLayout(coordinates._map or source.map.manager._map_of(coordinates))
    else:
        rows = coordinates if isinstance(coordinates, CoordinateSet) else (coordinates, None)
        map = find_or_insert(
            operation, source.map.manager, rows[0], stride, rows[1], ndim=len(stride)
        )
        target = TensorLayout(map)
    target.map.require_stride(stride, operation)
    return target.with_batches_of(source)
