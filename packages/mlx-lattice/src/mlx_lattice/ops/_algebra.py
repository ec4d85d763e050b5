"""Joins, and arithmetic between tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import require_choice

from ..core._alignment import alignment_of
from ..core._arguments import as_integers
from ..core._gather import gather, gather_plan
from ..core._join import (
    BINARY_OPS,
    JOINS,
    Binary,
    concatenate_channels,
    join_layouts,
    reindex,
    require_equal_strides,
)
from ..core._records import SparseAlignment
from ..core._tensor import SparseTensor, apply_binary, features_of, layout_of, make_tensor


def align_sparse(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner") -> SparseAlignment:
    """Join the coordinates of two tensors, and find each joined row in both.

    A join is built once for a pair of coordinate keys.

    Args:
        lhs, rhs: A tensor. Both have the same stride.
        join: "inner" gives the rows that both have, in the order of `lhs`. "left" and "right" give
            those of one side. "outer" gives those of `lhs`, and then those that only `rhs` has.

    Returns:
        A `SparseAlignment`, whose rows `gather_aligned_features` takes.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> joined = ml.ops.align_sparse(a, b, join="outer")
        >>> joined.lhs_rows.tolist(), joined.rhs_rows.tolist()
        ([0, 1, -1], [-1, 0, 1])
    """
    left, right = layout_of(lhs, "align_sparse"), layout_of(rhs, "align_sparse")
    return alignment_of(join_layouts("align_sparse", left, right, join).map, left.map, right.map)


def sparse_binary_op(
    lhs: SparseTensor,
    rhs: SparseTensor,
    op: str | Binary,
    *,
    join: str = "outer",
    lhs_fill: float = 0.0,
    rhs_fill: float = 0.0,
) -> SparseTensor:
    """Combine the features of two tensors whose coordinates may differ.

    Args:
        lhs, rhs: A tensor. Both have the same stride, and for a named `op` the same channels.
        op: "add", "sub", "mul", "div", "maximum", "minimum", or a function of two matrices that
            treats each row alone.
        join: "inner", "left", "right" or "outer", as in `align_sparse`.
        lhs_fill, rhs_fill: The value for a row that this side lacks.

    Returns:
        A tensor on the rows of the join.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.ops.sparse_binary_op(a, b, "mul", lhs_fill=1, rhs_fill=1).feats.tolist()
        [[1.0], [20.0], [20.0]]
    """
    if not callable(op):
        require_choice(op, BINARY_OPS, "sparse_binary_op", "op")
    return apply_binary(op, lhs, rhs, join, (lhs_fill, rhs_fill))


sparse_binary = sparse_binary_op


def sparse_add(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "outer") -> SparseTensor:
    """Add two tensors, with zeros for a row that one lacks.

    Args:
        lhs, rhs: A tensor with C channels. Both have the same stride.
        join: "inner", "left", "right" or "outer", as in `align_sparse`.

    Returns:
        A tensor with C channels, on the rows of the join.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.ops.sparse_add(a, b).feats.tolist()
        [[1.0], [12.0], [20.0]]
    """
    return sparse_binary_op(lhs, rhs, "add", join=join)


def sparse_sub(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "outer") -> SparseTensor:
    """Subtract one tensor from another, with zeros for a row that one lacks.

    Args:
        lhs, rhs: A tensor with C channels. Both have the same stride.
        join: "inner", "left", "right" or "outer", as in `align_sparse`.

    Returns:
        A tensor with C channels, on the rows of the join.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.ops.sparse_sub(a, b).feats.tolist()
        [[1.0], [-8.0], [-20.0]]
    """
    return sparse_binary_op(lhs, rhs, "sub", join=join)


def sparse_mul(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner") -> SparseTensor:
    """Multiply two tensors elementwise, with zeros for a row that one lacks.

    Args:
        lhs, rhs: A tensor with C channels. Both have the same stride.
        join: "inner", "left", "right" or "outer", as in `align_sparse`.

    Returns:
        A tensor with C channels, on the rows of the join.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.ops.sparse_mul(a, b).feats.tolist()
        [[20.0]]
    """
    return sparse_binary_op(lhs, rhs, "mul", join=join)


def sparse_maximum(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner") -> SparseTensor:
    """Take the elementwise maximum of two tensors, with zeros for a row that one lacks.

    Args:
        lhs, rhs: A tensor with C channels. Both have the same stride.
        join: "inner", "left", "right" or "outer", as in `align_sparse`.

    Returns:
        A tensor with C channels, on the rows of the join.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.ops.sparse_maximum(a, b).feats.tolist()
        [[10.0]]
    """
    return sparse_binary_op(lhs, rhs, "maximum", join=join)


def sparse_minimum(lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner") -> SparseTensor:
    """Take the elementwise minimum of two tensors, with zeros for a row that one lacks.

    Args:
        lhs, rhs: A tensor with C channels. Both have the same stride.
        join: "inner", "left", "right" or "outer", as in `align_sparse`.

    Returns:
        A tensor with C channels, on the rows of the join.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.ops.sparse_minimum(a, b, join="left").feats.tolist()
        [[0.0], [2.0]]
    """
    return sparse_binary_op(lhs, rhs, "minimum", join=join)


def cat(tensors: Sequence[SparseTensor], *, join: str = "inner") -> SparseTensor:
    """Concatenate the channels of tensors, with zeros for a row that one lacks.

    Args:
        tensors: One or more tensors with the same stride.
        join: "inner", "left", "right" or "outer", as in `align_sparse`.

    Returns:
        A tensor with the channels of each in turn, on the rows of their join.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.ops.cat([a, b], join="left").feats.tolist()
        [[1.0, 0.0], [2.0, 10.0]]
    """
    if isinstance(tensors, SparseTensor) or not (tensors := list(tensors)):
        raise ValueError("[cat] needs a list of at least one tensor.")
    require_choice(join, JOINS, "cat", "join")
    layouts = [layout_of(x, "cat") for x in tensors]
    layout = functools.reduce(lambda a, b: join_layouts("cat", a, b, join), layouts)
    parts = [reindex(features_of(x, "cat"), layout_of(x).map, layout.map, 0) for x in tensors]
    feats = concatenate_channels(parts)
    return make_tensor(layout, layout.map.zero_padding(feats))


def sparse_cat_aligned(
    lhs: SparseTensor, rhs: SparseTensor, *, join: str = "inner"
) -> SparseTensor:
    """Concatenate the channels of two tensors, as `cat` does.

    Args:
        lhs, rhs: A tensor. Both have the same stride.
        join: "inner", "left", "right" or "outer", as in `align_sparse`.

    Returns:
        A tensor with the channels of `lhs` and then of `rhs`, on the rows of the join.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.ops.sparse_cat_aligned(a, b).feats.tolist()
        [[2.0, 10.0]]
    """
    return cat([lhs, rhs], join=join)


def reindex_sparse(input: SparseTensor, target: SparseTensor, *, fill: float = 0.0) -> SparseTensor:
    """Move a tensor's features onto the rows of another.

    Args:
        input: A tensor with C channels.
        target: A tensor with the same stride. Its features are not read.
        fill: The value for a row that `input` lacks.

    Returns:
        A tensor with C channels, and the coordinate key of `target`.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.ops.reindex_sparse(a, b, fill=-1).feats.tolist()
        [[2.0], [-1.0]]
    """
    operation = "reindex_sparse"
    source, layout = layout_of(input, operation), layout_of(target, operation)
    require_equal_strides(operation, source, layout)
    feats = reindex(features_of(input, operation), source.map, layout.map, fill)
    layout = layout.with_default_shape(source.spatial_shape, source.has_grid)
    return make_tensor(layout.with_batches_of(source), layout.map.zero_padding(feats))


def gather_aligned_features(x: SparseTensor, rows: Any, *, fill: float = 0.0) -> mx.array:
    """Gather rows of a tensor's features, with a constant for absent ones.

    Args:
        x: A tensor with C channels.
        rows: ``(M,)`` row indices, or -1 for an absent row, as `align_sparse` gives.
        fill: The value for an absent row.

    Returns:
        An array of shape ``(M, C)``.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.ops.gather_aligned_features(x, [1, -1, 1]).tolist()
        [[3.0], [0.0], [3.0]]
    """
    operation = "gather_aligned_features"
    rows, map = as_integers(rows, ("N",), operation, "rows"), layout_of(x, operation).map
    feats = map.zero_padding(features_of(x, operation))
    return map.guard(gather(gather_plan(mx.stop_gradient(rows), x.capacity), feats, fill))
