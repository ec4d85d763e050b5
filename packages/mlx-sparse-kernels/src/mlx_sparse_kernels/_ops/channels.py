"""Passes over a matrix with one factor, or one sum, for each channel.

They are each other's derivatives. Stock MLX runs such passes on one thread of the CPU, one
operation at a time, and a normalization then costs more than the convolution before it.
"""

from collections.abc import Sequence

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, require_arrays, require_list


def _require_arrays(operation: str, x: object, **optional: object) -> None:
    given = {name: operand for name, operand in optional.items() if operand is not None}
    require_arrays(operation, x=x, **given)


def channel_affine(
    x: mx.array,
    scale: mx.array | None = None,
    shift: mx.array | None = None,
    *,
    centre: mx.array | None = None,
    residual: mx.array | None = None,
    relu: bool = False,
    active_rows: mx.array | None = None,
    stream: StreamOrDevice = None,
) -> mx.array:
    """(x - centre) * scale + shift + residual in one pass, rounded once to the type of the rows.

    Args:
        x: (rows, channels) real numbers, like `residual`.
        scale: (channels,), like `shift` and `centre`.
        relu: Keep only the positive part. NaN stays NaN, and the derivative at zero is zero.
        active_rows: int32 (1,). The rows from this one on are not read, and give zeros.
    """
    _require_arrays(
        "channel_affine", x, scale=scale, shift=shift, centre=centre, residual=residual,
        active_rows=active_rows,
    )  # fmt: skip
    slots = x, residual, None, centre, scale, shift, active_rows
    return _ext.channel_affine(slots, bool(relu), stream)


def channel_sums(
    x: mx.array,
    weights: mx.array | None = None,
    *,
    centre: mx.array | None = None,
    active_rows: mx.array | None = None,
    stream: StreamOrDevice = None,
) -> mx.array:
    """The sums over rows of w and of w * (x - centre), where w is `weights` or else x - centre.

    Args:
        x: (rows, channels) real numbers, like `weights`.
        centre: (channels,).
        active_rows: int32 (1,). The rows from this one on are not read.

    Returns:
        (2, channels), in float64 for float64 and otherwise in float32.
    """
    _require_arrays("channel_sums", x, weights=weights, centre=centre, active_rows=active_rows)
    return _ext.channel_sums((x, weights, None, centre, None, None, active_rows), stream)


def join_channels(parts: Sequence[mx.array], *, stream: StreamOrDevice = None) -> mx.array:
    """`mx.concatenate(parts, axis=1)` for matrices, which on the CPU copies whole rows at once."""
    require_list(parts, "join_channels", "parts")
    for part in parts:
        require_arrays("join_channels", part=part)
    return _ext.join_channels(list(parts), stream)
