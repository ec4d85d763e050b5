"""Joins, and arithmetic between tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_values

from ..core._arguments import as_features, as_integers, require_choice
from ..core._coordinate_map import CoordinateMap
from ..core._gather import gather, gather_plan, row_counts
from ..core._records import SparseAlignment
from ..core._tensor import SparseTensor, features_of, on_support, support_of
from ..core._tensor_layout import Support
from ._features import map_features
from ._output_rows import with_batches_of

Binary: TypeAlias = Callable[[mx.array, mx.array], mx.array]

JOINS = ("inner", "left", "right", "outer")

_BINARY: dict[str, Binary] = {
    "add": mx.add,
    "sub": mx.subtract,
    "mul": mx.multiply,
    "div": mx.divide,
    "maximum": mx.maximum,
    "minimum": mx.minimum,
}


def _require_equal_strides(operation: str, lhs: Support, rhs: Support) -> None:
    if lhs.map.stride != rhs.map.stride:
        raise ValueError(
            f"[{operation}] both tensors must have the same stride, but they have "
            f"{lhs.map.stride} and {rhs.map.stride}."
        )


def _joined(operation: str, lhs: Support, rhs: Support, join: str) -> Support:
    require_choice(operation, "join", join, JOINS)
    _require_equal_strides(operation, lhs, rhs)
    if lhs == rhs:
        return lhs
    map = lhs.map.joined(rhs.map, join)
    shapes = {side.spatial_shape for side in (lhs, rhs)}
    shape = shapes.pop() if len(shapes) == 1 else None
    first, second = (rhs, lhs) if join == "right" else (lhs, rhs)
    return with_batches_of(second, first.narrowed_to(map, shape))


def _filled(plan: kernels.Pattern, feats: mx.array, fill: float) -> mx.array:
    gathered = gather(plan, feats)
    if not isinstance(fill, mx.array) and fill == 0:  # an array needs its gradient even there
        return gathered
    return mx.where(row_counts(plan) > 0, gathered, fill)


def _features_on(map: CoordinateMap, x: SparseTensor, fill: float = 0.0) -> mx.array:
    """x's features in the rows of the map. What padding rows hold is left open."""
    source = support_of(x).map
    if source is map:
        return features_of(x)
    return source.guard(_filled(source.pointwise(map).pattern, features_of(x), fill))


def combine(
    operation: str, op: str | Binary, map: CoordinateMap, a: mx.array, b: mx.array
) -> mx.array:
    """Two matrices in the rows of one map, combined so that padding reaches nothing."""
    if op == "cat":
        return map.without_padding(kernels.join_channels([a, b]))
    if isinstance(op, str) and a.shape != b.shape:
        raise ValueError(
            f"[{operation}] both sides must have the same number of channels, but they have "
            f"{a.shape[1]} and {b.shape[1]}."
        )
    if op == "add" and mx.issubdtype(mx.result_type(a, b), mx.floating):
        return kernels.channel_affine(a, residual=b, active_rows=map.padding_from)
    function = _BINARY[op] if isinstance(op, str) else op
    result = function(map.padded_for_function(a), map.padded_for_function(b))
    return map.without_padding(as_features(result, map.capacity, operation, "op's result"))


def align_sparse(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner") -> SparseAlignment:
    """The rows of a join.

    "inner" and "left" follow the order of lhs, and "right" that of rhs. "outer" is lhs, and then
    the rows that only rhs has.
    """
    left, right = support_of(lhs), support_of(rhs)
    map = _joined("align_sparse", left, right, join).map
    return SparseAlignment(
        map.table.coords, map.active_rows, left.map.rows_of(map), right.map.rows_of(map)
    )


def sparse_binary_op(
    lhs: SparseTensor,
    rhs: SparseTensor,
    op: str | Binary,
    *,
    join: str = "outer",
    lhs_fill: float = 0.0,
    rhs_fill: float = 0.0,
) -> SparseTensor:
    """Combine the features on the rows of a join; see `align_sparse`.

    Args:
        op: "add", "sub", "mul", "div", "maximum", "minimum", or a function of two matrices that
            treats each row alone.
        lhs_fill: Stands for the features of a row that lhs lacks, and `rhs_fill` likewise.
    """
    if not callable(op):
        require_choice("sparse_binary_op", "op", op, _BINARY)
    operation = f"sparse_{op}" if isinstance(op, str) else "sparse_binary_op"
    support = _joined(operation, support_of(lhs), support_of(rhs), join)
    a, b = _features_on(support.map, lhs, lhs_fill), _features_on(support.map, rhs, rhs_fill)
    return on_support(support, combine(operation, op, support.map, a, b))


sparse_binary = sparse_binary_op


def sparse_add(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "outer") -> SparseTensor:
    """lhs + rhs, where an absent row is 0."""
    return sparse_binary_op(lhs, rhs, "add", join=join)


def sparse_sub(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "outer") -> SparseTensor:
    """lhs - rhs, where an absent row is 0."""
    return sparse_binary_op(lhs, rhs, "sub", join=join)


def sparse_mul(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner") -> SparseTensor:
    """lhs * rhs, where an absent row is 0."""
    return sparse_binary_op(lhs, rhs, "mul", join=join)


def sparse_maximum(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner") -> SparseTensor:
    """The larger of each pair of features, where an absent row is 0."""
    return sparse_binary_op(lhs, rhs, "maximum", join=join)


def sparse_minimum(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner") -> SparseTensor:
    """The smaller of each pair of features, where an absent row is 0."""
    return sparse_binary_op(lhs, rhs, "minimum", join=join)


def operate(op: str, x: SparseTensor, other: Any) -> SparseTensor:
    """An operator of SparseTensor. A number or a (C,) array applies to the active rows."""
    if isinstance(other, SparseTensor):
        return sparse_binary_op(x, other, op, join="outer" if op in ("add", "sub") else "inner")
    if not isinstance(other, int | float):
        other = as_values(other, f"sparse_{op}", "the other operand")
        if other.shape not in ((), (1,), (x.channels,)):
            raise ValueError(
                f"[sparse_{op}] the other operand must be a SparseTensor, a number or of shape "
                f"({x.channels},), but has shape {other.shape}. For rows, use replace(feats=...)."
            )
    return map_features(x, lambda feats: _BINARY[op](feats, other))


def cat(tensors: Sequence[SparseTensor], *, join: str = "inner") -> SparseTensor:
    """The channels of the tensors side by side, on the rows of their join. An absent row is 0."""
    if isinstance(tensors, SparseTensor) or not (tensors := list(tensors)):
        raise ValueError("[cat] needs a list of at least one tensor.")
    require_choice("cat", "join", join, JOINS)
    support = functools.reduce(lambda a, b: _joined("cat", a, b, join), map(support_of, tensors))
    feats = kernels.join_channels([_features_on(support.map, x) for x in tensors])
    return on_support(support, support.map.without_padding(feats))


def sparse_cat_aligned(
    lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner"
) -> SparseTensor:
    """`cat` for two tensors."""
    return cat([lhs, rhs], join=join)


def reindex_sparse(input: SparseTensor, target: SparseTensor, *, fill: float = 0.0) -> SparseTensor:
    """The input's features on the target's rows and key, with `fill` where it has none."""
    source, goal = support_of(input), support_of(target)
    _require_equal_strides("reindex_sparse", source, goal)
    feats = goal.map.without_padding(_features_on(goal.map, input, fill))
    return on_support(with_batches_of(source, goal), feats)


def gather_aligned_features(x: SparseTensor, rows: Any, *, fill: float = 0.0) -> mx.array:
    """x.feats[rows], with `fill` for a row of -1, as `align_sparse` gives."""
    rows = as_integers(rows, "gather_aligned_features", "rows")
    if rows.ndim != 1:
        raise ValueError(f"[gather_aligned_features] rows must have one axis but has {rows.shape}.")
    map = support_of(x).map
    feats = map.without_padding(features_of(x))
    return map.guard(_filled(gather_plan(mx.stop_gradient(rows), x.capacity), feats, fill))
