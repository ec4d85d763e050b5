"""Passes over a matrix with one factor, or one sum, for each channel.

They are each other's derivatives. Stock MLX runs such passes on one thread of the CPU, one
operation at a time, and a normalization then costs more than the convolution before it.
"""

from collections.abc import Sequence

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, require_arrays, require_type


def _center(operation: str, center: mx.array | None, centre: mx.array | None) -> mx.array | None:
    if center is not None and centre is not None:
        raise TypeError(f"[{operation}] centre is an alias of center, but both were given.")
    return centre if center is None else center


def channel_affine(
    x: mx.array,
    scale: mx.array | None = None,
    shift: mx.array | None = None,
    *,
    center: mx.array | None = None,
    centre: mx.array | None = None,
    residual: mx.array | None = None,
    relu: bool = False,
    active_rows: mx.array | None = None,
    stream: StreamOrDevice = None,
) -> mx.array:
    """(x - center) * scale + shift + residual in one pass, rounded once to the type of the rows.

    Args:
        x: (rows, channels) real numbers, like `residual`.
        scale: (channels,), like `shift` and `center`, of which `centre` is an alias.
        relu: Keep only the positive part. NaN stays NaN, and the derivative at zero is zero.
        active_rows: int32 (1,). The rows from this one on are not read, and give zeros.
    """
    center = _center("channel_affine", center, centre)
    optional = {"scale": scale, "shift": shift, "center": center, "residual": residual}
    optional["active_rows"] = active_rows
    require_arrays("channel_affine", optional, x=x, **optional)
    slots = x, residual, None, center, scale, shift, active_rows
    return _ext.channel_affine(slots, bool(relu), stream)


def channel_sums(
    x: mx.array,
    weights: mx.array | None = None,
    *,
    center: mx.array | None = None,
    centre: mx.array | None = None,
    active_rows: mx.array | None = None,
    stream: StreamOrDevice = None,
) -> mx.array:
    """The sums over rows of w and of w * (x - center), where w is `weights` or else x - center.

    Args:
        x: (rows, channels) real numbers, like `weights`.
        center: (channels,). `centre` is an alias.
        active_rows: int32 (1,). The rows from this one on are not read.

    Returns:
        (2, channels), in float64 for float64 and otherwise in float32.
    """
    center = _center("channel_sums", center, centre)
    optional = {"weights": weights, "center": center, "active_rows": active_rows}
    require_arrays("channel_sums", optional, x=x, **optional)
    return _ext.channel_sums((x, weights, None, center, None, None, active_rows), stream)


def join_channels(parts: Sequence[mx.array], *, stream: StreamOrDevice = None) -> mx.array:
    """`mx.concatenate(parts, axis=1)` for matrices, which on the CPU copies whole rows at once."""
    require_type(parts, Sequence, "join_channels", "parts")
    for part in parts:
        require_arrays("join_channels", part=part)
    return _ext.join_channels(list(parts), stream)
