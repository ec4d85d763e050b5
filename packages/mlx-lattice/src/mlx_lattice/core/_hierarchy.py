"""Parents and children: cells that tile a coarser grid's, whatever the tensors' strides say."""

import hashlib
import math
from typing import Any
from weakref import WeakValueDictionary

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX
from mlx_sparse_kernels.tracing import all_of, array_id, is_traced

from ._coordinate_map import CoordinateMap
from ._gather import gather_plan
from ._geometry import Sizes, Window, as_sizes, kernel_spec
from ._indices import compact, take_indices, to_numpy
from ._tensor_layout import TensorLayout


def parents_of(fine: CoordinateMap, coarse: CoordinateMap, factor: Sizes) -> mx.array:
    """For each fine row, the coarse row at floor(coordinates / factor), or -1."""

    def build() -> mx.array:
        found = coarse.table.lookup(fine.table.coords // mx.array([1, *factor]))
        return mx.where(fine.is_active, found, -1)

    return fine.derived(("parents", factor), build, coarse)


def parent_plan(fine: CoordinateMap, coarse: CoordinateMap, factor: Sizes) -> kernels.Pattern:
    """(fine rows, coarse rows): gathers each row's parent. Its transpose pools."""
    return fine.derived(
        ("parent plan", factor),
        lambda: gather_plan(parents_of(fine, coarse, factor), coarse.capacity),
        coarse,
    )


def _steps(factor: Sizes) -> mx.array:
    """What each axis adds to the number of a child. The first axis runs fastest."""
    return mx.array([math.prod(factor[:axis]) for axis in range(len(factor))])


def slot_plan(
    operation: str, fine: CoordinateMap, coarse: CoordinateMap, factor: Sizes
) -> kernels.Pattern:
    """(fine rows, coarse rows * children): gathers each row's slot among its parent's children."""
    volume = math.prod(factor)
    if coarse.capacity * volume >= INT32_MAX:
        raise OverflowError(
            f"[{operation}] {coarse.capacity} rows times {volume} children overflow int32."
        )

    def build() -> kernels.Pattern:
        parents = parents_of(fine, coarse, factor)
        child = (fine.table.coords[:, 1:] % mx.array(factor) * _steps(factor)).sum(axis=1)
        slots = mx.where(parents >= 0, parents * volume + child, -1)
        return gather_plan(slots, coarse.capacity * volume)

    return fine.derived(("slot plan", factor), build, coarse)


def parent_layout(operation: str, fine: TensorLayout, factor: Sizes) -> TensorLayout:
    """The parents by first appearance, on the key that a pool of that stride gives."""
    shape = fine.spatial_shape and tuple(
        -(-size // step) for size, step in zip(fine.spatial_shape, factor, strict=True)
    )
    return fine.with_map(fine.map.downsampled(factor, operation), shape, may_empty_batches=False)


def child_layout(
    operation: str, coarse: TensorLayout, factor: Sizes, mask: mx.array | None
) -> TensorLayout:
    """All children, last axis fastest; or those in a (capacity, children) mask, in its order."""
    # A stride that the factor does not divide is raised to one that it does.
    stride = as_sizes(
        map(math.lcm, coarse.map.stride, factor), len(factor), operation, "the stride"
    )
    parents = coarse.map.with_stride(stride)
    shape = coarse.spatial_shape and as_sizes(
        map(math.prod, zip(coarse.spatial_shape, factor, strict=True)),
        len(factor),
        operation,
        "the output shape",
    )
    if mask is not None:
        return coarse.with_map(_masked_children(operation, parents, factor, mask), shape)
    window = Window.from_corner(kernel_spec(operation, factor, factor, ndim=len(factor)))
    children = parents.expanded(window, None, None, operation)
    return coarse.with_map(children, shape, may_empty_batches=False)


def _masked_children(
    operation: str, parents: CoordinateMap, factor: Sizes, mask: mx.array
) -> CoordinateMap:
    """Equal masks give one map, for as long as a tensor holds it.

    The cache is weak, because a training loop brings a new mask at every step.
    """
    known: WeakValueDictionary[Any, CoordinateMap]
    known = parents.derived(("masked children", factor), WeakValueDictionary)
    key: Any = array_id(mask)
    if not is_traced(mask):
        key = hashlib.sha256(np.packbits(to_numpy(mask), axis=None).tobytes()).digest()
    if (children := known.get(key)) is not None:
        return children
    slots, count = compact(mx.stop_gradient(all_of(mask, parents.is_active[:, None])).flatten())
    slots, volume = mx.maximum(slots, 0), math.prod(factor)
    offsets = mx.pad(slots[:, None] // _steps(factor) % mx.array(factor), [(0, 0), (1, 0)])
    corners = take_indices(parents.table.coords, slots // volume) * mx.array([1, *factor], mx.int64)
    try:
        children = parents.child(parents.stride_before(factor, operation), corners + offsets, count)
    except ValueError as error:
        raise ValueError(f"[{operation}] the output must fit in int32. {error}") from None
    if is_traced(mask):
        children.keep_alive(mask)
    known[key] = children
    return children
