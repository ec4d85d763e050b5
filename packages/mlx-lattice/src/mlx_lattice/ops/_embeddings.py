"""Embeddings of the coordinates: absolute sines and cosines, and rotary."""

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_size

from ..core._arguments import as_floating, require_positive
from ..core._coordinate_map import CoordinateMap
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor
from ._attention import head_width


def _angles(
    operation: str, map: CoordinateMap, width: int, base: float, like: mx.array
) -> mx.array:
    """(capacity, axes, F): each coordinate times the F frequencies whose pairs fit the width."""
    require_positive(base, operation, "base")
    if not (count := width // (2 * map.axes)):
        raise ValueError(
            f"[{operation}] needs at least {2 * map.axes} channels, a pair for each axis, but has "
            f"{width}."
        )
    dtype = mx.float64 if like.dtype == mx.float64 else mx.float32
    frequencies = mx.array(float(base) ** -(np.arange(count) / count), dtype)
    return map.table.coords[:, 1:, None].astype(dtype) * frequencies


def position_embedding(
    x: SparseTensor, channels: int | None = None, *, base: float = 10000.0
) -> SparseTensor:
    """Embed each row's coordinates as sines and cosines, as TRELLIS does.

    There are F = channels // (2 ndim) frequencies, base ** (-j / F). Each axis in turn gives F
    sines and then F cosines. Any channels left over are zero.

    Args:
        x: Gives the coordinates and the type. Its features are not read.
        channels: By default those of `x`.
        base: The ratio that the frequencies span.

    Returns:
        A tensor on the key of `x`, to add to it.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], mx.zeros((1, 7)))
        >>> (x + ml.ops.position_embedding(x)).feats.tolist()
        [[0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0]]
    """
    operation = "position_embedding"
    layout, feats = layout_of(x, operation), as_floating(features_of(x, operation))
    width = as_size(
        x.channels if channels is None else channels, operation, "channels", strict=True
    )
    angles = _angles(operation, layout.map, width, base, feats)
    waves = mx.concatenate([mx.sin(angles), mx.cos(angles)], axis=2).flatten(1).astype(feats.dtype)
    waves = mx.pad(waves, [(0, 0), (0, width - waves.shape[1])])
    return make_tensor(layout, layout.map.zero_padding(waves))


def rotary_embedding(x: SparseTensor, num_heads: int = 1, *, base: float = 10000.0) -> SparseTensor:
    """Rotate pairs of channels by the coordinates, so that attention sees relative positions.

    In each head of `dim` channels there are F = dim // (2 ndim) frequencies, base ** (-j / F).
    Adjacent pairs turn by coordinate times frequency: F pairs for each axis in turn. The rest stay.

    Args:
        x: Queries or keys, with channels laid out as (num_heads, dim).
        num_heads: The number of heads.
        base: The ratio that the frequencies span.

    Returns:
        A tensor like `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 1, 0, 0]], [[1.0, 0.0, 1.0, 0.0, 1.0, 0.0]])
        >>> [round(value, 2) for value in ml.ops.rotary_embedding(x).feats[0].tolist()]
        [0.54, 0.84, 1.0, 0.0, 1.0, 0.0]
    """
    operation = "rotary_embedding"
    layout = layout_of(x, operation)
    feats = layout.map.zero_padding(as_floating(features_of(x, operation)))
    width = head_width(operation, x.channels, num_heads)
    angles = _angles(operation, layout.map, width, base, feats).flatten(1)
    turned = 2 * angles.shape[1]
    # Split, not indexed, because the gradient of indexing has no forward derivative.
    heads = feats.reshape(x.capacity, num_heads, width)
    pairs, *rest = mx.split(heads, [turned], axis=2) if turned < width else [heads]
    a, b = mx.split(pairs.reshape(x.capacity, num_heads, turned // 2, 2), 2, axis=3)
    cos, sin = (f(angles).reshape(x.capacity, 1, turned // 2, 1) for f in (mx.cos, mx.sin))
    pairs = mx.concatenate([a * cos - b * sin, a * sin + b * cos], axis=3).flatten(2)
    out = mx.concatenate([pairs.astype(feats.dtype), *rest], axis=2).reshape(feats.shape)
    return make_tensor(layout, layout.map.zero_padding(out))
