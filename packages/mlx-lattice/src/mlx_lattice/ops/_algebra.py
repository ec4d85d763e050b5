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

    "inner" and "left" follow the order of lhs, and "right" that of rhs. "outer" is lhs, and then
    the rows that only rhs has.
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
    """Combine the features on the rows of a join; see `align_sparse`.

    Args:
        op: "add", "sub", "mul", "div", "maximum", "minimum", or a function of two matrices that
            treats each row alone.
        lhs_fill: The value for a row that lhs lacks, and `rhs_fill` likewise.
    """
    if not callable(op):
        require_choice(op, BINARY_OPS, "sparse_binary_op", "op")
    return apply_binary(op, lhs, rhs, join, (lhs_fill, rhs_fill))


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


def cat(tensors: Sequence[SparseTensor], *, join: str = "inner") -> SparseTensor:
    """Concatenate the tensors' channels on the rows of their join. An absent row is 0."""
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
    """`cat` for two tensors."""
    return cat([lhs, rhs], join=join)


def reindex_sparse(input: SparseTensor, target: SparseTensor, *, fill: float = 0.0) -> SparseTensor:
    """Move the input's features to the target's rows and key, with `fill` where it has none."""
    operation = "reindex_sparse"
    source, layout = layout_of(input, operation), layout_of(target, operation)
    require_equal_strides(operation, source, layout)
    feats = reindex(features_of(input, operation), source.map, layout.map, fill)
    layout = layout.with_default_shape(source.spatial_shape, source.has_grid)
    return make_tensor(layout.with_batches_of(source), layout.map.zero_padding(feats))


def gather_aligned_features(x: SparseTensor, rows: Any, *, fill: float = 0.0) -> mx.array:
    """Gather x.feats[rows], with `fill` for a row of -1, as `align_sparse` gives."""
    operation = "gather_aligned_features"
    rows, map = as_integers(rows, ("N",), operation, "rows"), layout_of(x, operation).map
    feats = map.zero_padding(features_of(x, operation))
    return map.guard(gather(gather_plan(mx.stop_gradient(rows), x.capacity), feats, fill))
