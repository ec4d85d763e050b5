"""Attention within patches, windows or whole batches, and to a dense context."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX, as_integer, as_size, require_choice

from ..core._arguments import as_array, as_floating
from ..core._curves import as_depth
from ..core._gather import gather
from ..core._geometry import IntOrSizes, as_sizes
from ..core._row_groups import (
    PATCH_CONVENTIONS,
    RowGroups,
    batch_groups,
    patch_groups,
    window_groups,
)
from ..core._segments import as_int32
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor
from ..core._tensor_layout import TensorLayout

QKV: TypeAlias = SparseTensor | Sequence[SparseTensor]


def head_width(operation: str, channels: int, num_heads: Any) -> int:
    heads = as_size(num_heads, operation, "num_heads", least=1, strict=True)
    if channels % heads or not channels:
        raise ValueError(f"[{operation}] num_heads must divide {channels} channels but is {heads}.")
    return channels // heads


def _layout(operation: str, qkv: QKV) -> TensorLayout:
    if isinstance(qkv, SparseTensor) or not isinstance(qkv, Sequence):
        return layout_of(qkv, operation)
    layouts = [layout_of(part, operation) for part in qkv]
    if len(layouts) != 3 or any(layout.map is not layouts[0].map for layout in layouts):
        raise ValueError(f"[{operation}] qkv must be one tensor, or three with one coordinate key.")
    return layouts[0]


def _operands(operation: str, qkv: QKV) -> list[mx.array]:
    if not isinstance(qkv, SparseTensor):
        return [features_of(part, operation) for part in qkv]
    if qkv.channels % 3:
        raise ValueError(
            f"[{operation}] qkv must have channels for queries, keys and values in equal parts, "
            f"but has {qkv.channels}."
        )
    return list(mx.split(features_of(qkv, operation), 3, axis=1))


def _attend_rows(
    operation: str,
    groups: RowGroups,
    operands: Sequence[mx.array],
    key_offsets: mx.array,
    num_heads: int,
    scale: float | None,
) -> mx.array:
    """Attention on rows that are gathered already. The result is back in the tensor's order."""
    q, k, v = (
        as_floating(a).reshape(len(a), num_heads, head_width(operation, a.shape[1], num_heads))
        for a in operands
    )
    if q.shape[1:] != k.shape[1:]:
        raise ValueError(
            f"[{operation}] queries and keys must have equal channels but have "
            f"{operands[0].shape[1]} and {operands[1].shape[1]}."
        )
    out = kernels.attention(q, k, v, groups.offsets, key_offsets=key_offsets, scale=scale)
    out = out.reshape(len(q), operands[2].shape[1])
    return groups.check.guard(gather(groups.queries.T, out))


def attend(
    operation: str, qkv: QKV, groups: RowGroups, num_heads: int, scale: float | None
) -> SparseTensor:
    q, k, v = _operands(operation, qkv)
    operands = gather(groups.queries, q), gather(groups.keys, k), gather(groups.keys, v)
    out = _attend_rows(operation, groups, operands, groups.key_offsets, num_heads, scale)
    return make_tensor(_layout(operation, qkv), out)


def patch_attention(
    qkv: QKV,
    num_heads: int,
    *,
    patch_size: int = 1024,
    order: str = "z",
    depth: int | None = None,
    convention: str = "pointcept",
    shift: IntOrSizes = 0,
    sequence_shift: int = 0,
    scale: float | None = None,
) -> SparseTensor:
    """Apply self-attention within patches of rows that are consecutive along a curve.

    Every patch has `patch_size` keys from one batch, unless that batch has fewer rows. The patches
    are built once for a coordinate key.

    Args:
        qkv: A tensor whose channels are laid out as ``(3, num_heads, dim)``; or the queries, keys
            and values as three tensors with one coordinate key.
        num_heads: The number of heads.
        patch_size: The number of rows that each row attends to.
        order: The curve, as in `serialization_codes`. It needs coordinates that are not negative.
        depth: The bits for each axis, as in `serialization_codes`. TRELLIS uses 10.
        convention: "pointcept" cuts whole patches from the start, and the rows left over attend to
            the last `patch_size` rows. "trellis" spreads the patches evenly, so all overlap a
            little, and wraps around the ends.
        shift: Is added to the coordinates before they are sorted.
        sequence_shift: Moves the patches by this many rows. It needs "trellis".
        scale: Multiplies the scores; by default ``1 / sqrt(dim)``.

    Returns:
        A tensor on the same key, with the channels of the values.

    Example:
        >>> coords = [[0, x, 0, 0] for x in range(4)]
        >>> qkv = ml.SparseTensor(coords, [[0.0, 0.0, value] for value in (1, 3, 5, 9)])
        >>> ml.ops.patch_attention(qkv, 1, patch_size=2).feats.tolist()
        [[2.0], [2.0], [7.0], [7.0]]
    """
    operation = "patch_attention"
    layout = _layout(operation, qkv)
    require_choice(convention, PATCH_CONVENTIONS, operation, "convention")
    moved = as_sizes(shift, layout.map.axes, operation, "shift", least=-INT32_MAX)
    if abs(rotation := as_integer(sequence_shift, operation, "sequence_shift")) > INT32_MAX:
        raise ValueError(f"[{operation}] sequence_shift must fit in int32 but is {rotation}.")
    if rotation and convention != "trellis":
        raise ValueError(f'[{operation}] sequence_shift applies only with convention="trellis".')
    groups = patch_groups(
        operation,
        layout.map,
        layout.batches(operation),
        as_size(patch_size, operation, "patch_size", least=1, strict=True),
        order,
        as_depth(depth, layout.map.axes, operation),
        moved if any(moved) else None,
        convention,
        rotation,
    )
    return attend(operation, qkv, groups, num_heads, scale)


def window_attention(
    qkv: QKV,
    num_heads: int,
    *,
    window_size: IntOrSizes = 8,
    shift: IntOrSizes = 0,
    scale: float | None = None,
) -> SparseTensor:
    """Apply self-attention within the windows floor((coords + shift) / window_size) of each batch.

    Nothing wraps around or is padded. The windows are built once for a coordinate key.

    Args:
        qkv: A tensor whose channels are laid out as ``(3, num_heads, dim)``; or the queries, keys
            and values as three tensors with one coordinate key.
        num_heads: The number of heads.
        window_size: The cells of a window along each axis.
        shift: Swin transformers pass half a window in every second block.
        scale: Multiplies the scores; by default ``1 / sqrt(dim)``.

    Returns:
        A tensor on the same key, with the channels of the values.

    Example:
        >>> coords = [[0, x, 0, 0] for x in range(4)]
        >>> qkv = ml.SparseTensor(coords, [[0.0, 0.0, value] for value in (1, 3, 5, 9)])
        >>> ml.ops.window_attention(qkv, 1, window_size=2, shift=1).feats.tolist()
        [[1.0], [4.0], [4.0], [9.0]]
    """
    operation = "window_attention"
    map = _layout(operation, qkv).map
    size = as_sizes(window_size, map.axes, operation, "window_size")
    moved = as_sizes(shift, map.axes, operation, "shift", least=-INT32_MAX)
    groups = window_groups(map, size, moved)
    return attend(operation, qkv, groups, num_heads, scale)


def global_attention(qkv: QKV, num_heads: int, *, scale: float | None = None) -> SparseTensor:
    """Apply self-attention among all rows of each batch.

    Time grows with the square of a batch's rows, and memory in proportion to them.

    Args:
        qkv: A tensor whose channels are laid out as ``(3, num_heads, dim)``; or the queries, keys
            and values as three tensors with one coordinate key.
        num_heads: The number of heads.
        scale: Multiplies the scores; by default ``1 / sqrt(dim)``.

    Returns:
        A tensor on the same key, with the channels of the values.

    Example:
        >>> coords = [[0, 0, 0, 0], [1, 0, 0, 0], [0, 9, 9, 9]]
        >>> qkv = ml.SparseTensor(coords, [[0.0, 0.0, value] for value in (1, 7, 3)])
        >>> ml.ops.global_attention(qkv, 1).feats.tolist()
        [[2.0], [7.0], [2.0]]
    """
    operation = "global_attention"
    layout = _layout(operation, qkv)
    groups = batch_groups(layout.map, layout.batches(operation))
    return attend(operation, qkv, groups, num_heads, scale)


def cross_attention(
    q: SparseTensor, k: Any, v: Any, num_heads: int, *, scale: float | None = None
) -> SparseTensor:
    """Let the rows of each batch attend to that batch's dense sequence, such as an image's tokens.

    Args:
        q: The queries, with channels laid out as (num_heads, dim).
        k: (batches, length, q.channels).
        v: (batches, length, C).
        num_heads: The number of heads.
        scale: Multiplies the scores; by default 1 / sqrt(dim).

    Returns:
        A tensor on the key of `q`, with C channels.

    Example:
        >>> q = ml.SparseTensor([[0, 0, 0, 0], [1, 0, 0, 0]], mx.zeros((2, 1)))
        >>> tokens = mx.array([[[1.0], [3.0]], [[5.0], [9.0]]])
        >>> ml.ops.cross_attention(q, tokens, tokens, 1).feats.tolist()
        [[2.0], [7.0]]
    """
    operation = "cross_attention"
    layout = layout_of(q, operation)
    keys = as_array(k, ("batches", "length", q.channels), operation, "k")
    values = as_array(v, (*keys.shape[:2], "C"), operation, "v")
    batches, length = keys.shape[:2]
    groups = batch_groups(layout.map, layout.batches(operation, batches))
    queries = gather(groups.queries, features_of(q, operation))
    operands = queries, keys.flatten(0, 1), values.flatten(0, 1)
    key_offsets = as_int32(np.arange(batches + 1) * length)
    return make_tensor(
        layout, _attend_rows(operation, groups, operands, key_offsets, num_heads, scale)
    )
