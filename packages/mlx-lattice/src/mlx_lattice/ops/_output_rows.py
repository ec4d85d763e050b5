"""From a layer's arguments to its output rows and its pairs. Convolution and pooling share this."""

from typing import Any, NamedTuple, TypeAlias

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ..core._arguments import require_choice
from ..core._coordinate_map import CoordinateMapKey
from ..core._geometry import KernelSpec, Triple, Window, as_triple, dense_output_shape
from ..core._identity import find_or_insert
from ..core._records import CoordinateSet
from ..core._tensor import SparseTensor, on_support, support_of
from ..core._tensor_layout import Support

Coordinates: TypeAlias = SparseTensor | CoordinateMapKey | CoordinateSet | mx.array

CONVENTIONS = ("lattice", "dense")


class Route(NamedTuple):
    source: Support
    target: Support
    relation: kernels.Relation
    input_exclusive: bool

    def result(self, feats: mx.array) -> SparseTensor:
        same = self.source.map is self.target.map
        return on_support(self.target, feats if same else self.source.guard(feats))


def forward_route(
    operation: str,
    x: SparseTensor,
    spec: KernelSpec,
    coordinates: Coordinates | None = None,
    convention: str = "lattice",
    spatial_shape: Any = None,
) -> Route:
    source, shape = _input(operation, x, convention, spatial_shape)
    window = Window.from_corner(spec) if convention == "dense" else Window.centred(spec)
    if coordinates is not None:
        target = _given_target(source, coordinates, source.map.stride_after(spec.stride))
    elif convention == "dense":
        shape = shape and dense_output_shape(spec, shape, transposed=False)
        target = source.narrowed_to(source.map.covering(window, shape), shape)
    else:
        target = source.moved_to(source.map.downsampled(spec.stride))
    return Route(source, target, source.map.relation_to(target.map, window), window.overlap == 1)


def transposed_route(
    operation: str,
    x: SparseTensor,
    spec: KernelSpec,
    coordinates: Coordinates | None = None,
    convention: str = "lattice",
    spatial_shape: Any = None,
) -> Route:
    source, shape = _input(operation, x, convention, spatial_shape)
    window = Window.from_corner(spec)
    if coordinates is not None:
        target = _given_target(source, coordinates, source.map.stride_before(spec.stride))
    elif shape is not None:
        shape = dense_output_shape(spec, shape, transposed=True)
        target = source.narrowed_to(source.map.expanded(window, shape), shape)
    else:
        target = source.moved_to(source.map.expanded(window))
    return Route(source, target, target.map.relation_to(source.map, window).T, spec.volume == 1)


def _input(
    operation: str, x: SparseTensor, convention: str, given: Any
) -> tuple[Support, Triple | None]:
    """The input's support, and the grid by which the output is clipped."""
    source = support_of(x)
    require_choice(operation, "convention", convention, CONVENTIONS)
    if given is None:
        return source, source.spatial_shape if convention == "dense" else None
    if convention != "dense":
        raise ValueError(f'[{operation}] spatial_shape applies only with convention="dense".')
    shape = as_triple(given, "spatial_shape")
    return source.checked_against(shape), shape


def _given_target(source: Support, coordinates: Any, stride: Triple) -> Support:
    if isinstance(coordinates, SparseTensor):
        support_of(coordinates).map.require_stride(stride)
        return with_batches_of(source, support_of(coordinates))
    manager = source.map.manager
    if isinstance(coordinates, CoordinateMapKey):
        map = coordinates._map or manager._map_of(coordinates)
    elif isinstance(coordinates, CoordinateSet):
        map = find_or_insert(manager, coordinates.coords, stride, coordinates.active_rows)
    else:
        map = find_or_insert(manager, coordinates, stride, None)
    map.require_stride(stride)
    return source.narrowed_to(map, None)


def with_batches_of(source: Support, target: Support) -> Support:
    """The target, with at least as many batches as the source."""
    if target.batch_size is None:
        return source.narrowed_to(target.map, target.spatial_shape)
    batches = source.known_batches or 0
    return (
        target
        if batches <= target.batch_size
        else Support(target.map, batches, target.spatial_shape)
    )
