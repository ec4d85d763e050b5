"""Joins of two tensors' rows, and arithmetic on the joined features."""

from collections.abc import Callable
from typing import TypeAlias

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import require_choice

from ._arguments import as_array, on_gpu
from ._coordinate_map import CoordinateMap
from ._gather import broadcast_rows, gather, needs_accurate_sums, scale_and_shift
from ._geometry import Window
from ._indices import fix_shape
from ._tensor_layout import TensorLayout

Binary: TypeAlias = Callable[[mx.array, mx.array], mx.array]

JOINS = ("inner", "left", "right", "outer")

BINARY_OPS: dict[str, Binary] = {
    "add": mx.add,
    "sub": mx.subtract,
    "mul": mx.multiply,
    "div": mx.divide,
    "maximum": mx.maximum,
    "minimum": mx.minimum,
}


def require_equal_strides(operation: str, lhs: TensorLayout, rhs: TensorLayout) -> None:
    if lhs.map.stride != rhs.map.stride:
        lhs.map.require_same_axes(rhs.map, operation)
        raise ValueError(
            f"[{operation}] both tensors must have the same stride, but they have "
            f"{lhs.map.stride} and {rhs.map.stride}."
        )


def join_layouts(operation: str, lhs: TensorLayout, rhs: TensorLayout, join: str) -> TensorLayout:
    """The rows of a join, with the batches of both sides and a grid that holds the rows."""
    require_choice(join, JOINS, operation, "join")
    if lhs == rhs:
        return lhs
    require_equal_strides(operation, lhs, rhs)
    first, second = (rhs, lhs) if join == "right" else (lhs, rhs)
    map, larger = lhs.map.joined(rhs.map, join), None
    if join == "outer" and lhs.spatial_shape and rhs.spatial_shape and lhs.map is not rhs.map:
        larger = tuple(np.maximum(lhs.spatial_shape, rhs.spatial_shape).tolist())
    certain = None if lhs.has_grid or rhs.has_grid else larger
    layout = first.with_map(map, certain if join == "outer" else first.spatial_shape)
    for side in first, second:
        layout = layout.with_default_shape(larger or side.spatial_shape, side.has_grid)
    return layout.with_batches_of(second)


def reindex(feats: mx.array, source: CoordinateMap, map: CoordinateMap, fill: float) -> mx.array:
    """The source's features in the rows of the map. Padding rows may hold anything."""
    if source is map:
        return feats
    relation = source.relation_to(map, Window.pointwise(map.axes))
    return source.guard(gather(relation.pattern, feats, fill))


def concatenate_channels(parts: list[mx.array]) -> mx.array:
    # The GPU uses MLX's concatenate, which under vmap broadcasts to a fixed batch size.
    return kernels.join_channels([fix_shape(part) for part in parts] if on_gpu() else parts)


def combine(
    operation: str, op: str | Binary, map: CoordinateMap, a: mx.array, b: mx.array
) -> mx.array:
    """Combine two matrices in the rows of one map. Padding rows give zeros."""
    if op == "cat":
        return map.zero_padding(concatenate_channels([a, b]))
    if isinstance(op, str) and a.shape != b.shape:
        raise ValueError(
            f"[{operation}] both sides must have the same number of channels, but they have "
            f"{a.shape[1]} and {b.shape[1]}."
        )
    if op == "add" and mx.issubdtype(mx.result_type(a, b), mx.floating):
        return kernels.channel_affine(a, residual=b, active_rows=map.padding_start)
    function = BINARY_OPS[op] if isinstance(op, str) else op
    result = function(map.fill_padding(a), map.fill_padding(b))
    return map.zero_padding(as_array(result, (map.capacity, "C"), operation, "op's result"))


def combine_with_vector(op: str, feats: mx.array, vector: mx.array | float) -> mx.array:
    """Combine each row with a number or a (C,) vector."""
    if op == "div" or not isinstance(vector, mx.array) or not needs_accurate_sums():
        return BINARY_OPS[op](feats, broadcast_rows(vector, feats))
    vector = mx.broadcast_to(vector.astype(mx.result_type(feats, vector)), feats.shape[1:])
    if op == "mul":
        return scale_and_shift(feats, vector, None)
    return scale_and_shift(feats, None, vector if op == "add" else -vector)
