"""Passes over a matrix with one factor, or one sum, for each channel.

They are each other's derivatives. Stock MLX runs such passes on one thread of the CPU, one
operation at a time, and a normalization then costs more than the convolution before it.
"""

from collections.abc import Sequence
from numbers import Real

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, reported_as, require_arrays, require_type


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
    """Compute `(x - center) * scale + shift + residual` in one pass.

    Args:
        x: (rows, channels) real numbers.
        scale: (channels,).
        shift: (channels,).
        center: (channels,).
        centre: An alias of `center`.
        residual: Like `x`.
        relu: Keep only the positive part. NaN stays NaN, and the derivative at zero is zero.
        active_rows: int32 (1,). The rows from this one on are not read, and give zeros.
        stream: The stream or device to run on.

    Returns:
        (rows, channels), rounded once to the type of the rows.

    Example:
        >>> x = mx.array([[1.0], [-3.0]])
        >>> kernels.channel_affine(x, mx.array([2.0]), mx.array([1.0]), relu=True).tolist()
        [[3.0], [0.0]]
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
    """Sum w and `w * (x - center)` over the rows, for the statistics of normalization.

    Args:
        x: (rows, channels) real numbers.
        weights: w, of the same shape. By default it is `x - center`.
        center: (channels,).
        centre: An alias of `center`.
        active_rows: int32 (1,). The rows from this one on are not read.
        stream: The stream or device to run on.

    Returns:
        (2, channels), in float64 for float64 and otherwise in float32.

    Example:
        >>> kernels.channel_sums(mx.array([[1.0], [3.0]])).tolist()
        [[4.0], [10.0]]
    """
    center = _center("channel_sums", center, centre)
    optional = {"weights": weights, "center": center, "active_rows": active_rows}
    require_arrays("channel_sums", optional, x=x, **optional)
    return _ext.channel_sums((x, weights, None, center, None, None, active_rows), stream)


def batch_norm(
    x: mx.array,
    weight: mx.array | None = None,
    bias: mx.array | None = None,
    *,
    eps: float = 1e-5,
    running_mean: mx.array | None = None,
    running_var: mx.array | None = None,
    momentum: float = 0.1,
    residual: mx.array | None = None,
    relu: bool = False,
    active_rows: mx.array | None = None,
    stream: StreamOrDevice = None,
) -> tuple[mx.array, mx.array, mx.array]:
    """Normalize each channel with the statistics of the rows.

    The result is ``(x - mean) / sqrt(var + eps) * weight + bias + residual``.

    Args:
        x: (rows, channels) real numbers.
        weight: (channels,).
        bias: (channels,).
        eps: Is added to the biased variance.
        running_mean: (channels,), or None for zeros.
        running_var: (channels,), or None for zeros.
        momentum: The share of this batch in the new running statistics.
        residual: Like `x`.
        relu: Keep only the positive part, as in `channel_affine`.
        active_rows: int32 (1,). The rows from this one on are not read, and give zeros.
        stream: The stream or device to run on.

    Returns:
        The result, and the new running mean and unbiased variance. Those two are at least float32,
        move only if at least two rows are active, and carry a gradient only to the previous ones.

    Example:
        >>> y, mean, var = kernels.batch_norm(mx.array([[1.0], [5.0]]), eps=0, momentum=0.5)
        >>> y.tolist(), mean.tolist(), var.tolist()
        ([[-1.0], [1.0]], [1.5], [4.0])
    """
    optional = {"weight": weight, "bias": bias, "residual": residual}
    optional |= {"running_mean": running_mean, "running_var": running_var}
    optional["active_rows"] = active_rows
    require_arrays("batch_norm", optional, x=x, **optional)
    for name, operand in optional.items():
        if operand is not None and operand.dtype == mx.complex64:
            raise TypeError(f"[batch_norm] {name} must be real but is complex64.")
    require_type(eps, Real, "batch_norm", "eps")
    require_type(momentum, Real, "batch_norm", "momentum")
    if (
        residual is not None
        and residual.dtype == mx.float64
        and mx.issubdtype(x.dtype, mx.floating)
    ):
        x = x.astype(mx.float64, stream=mx.cpu)  # so that the statistics are as precise as y
    slots = x, weight, bias, residual, running_mean, running_var, active_rows
    with reported_as("batch_norm"):
        y, mean, var = _ext.batch_norm(*slots, float(eps), float(momentum), bool(relu), stream)
    return y, mean, var


def join_channels(parts: Sequence[mx.array], *, stream: StreamOrDevice = None) -> mx.array:
    """Concatenate matrices side by side.

    On the CPU this copies whole rows, where `mx.concatenate` copies single elements.

    Args:
        parts: Matrices of any type with the same number of rows, or else vectors. Outside
            transforms and without a stream, evaluated vectors are joined at once on the CPU.
        stream: The stream or device to run on.

    Returns:
        The same as `mx.concatenate(parts, axis=-1)`.

    Example:
        >>> kernels.join_channels([mx.zeros((1, 2)), mx.ones((1, 1))]).tolist()
        [[0.0, 0.0, 1.0]]
    """
    require_type(parts, Sequence, "join_channels", "parts")
    for part in parts:
        require_arrays("join_channels", part=part)
    if not parts or any(part.ndim != 1 for part in parts):
        return _ext.join_channels(list(parts), stream)
    # Waking the stream's thread takes as long as copying megabytes.
    at_once = stream is None and mx.default_device() == mx.cpu and not _ext.in_transform()
    if at_once and (joined := _ext.join_vectors_now(list(parts))) is not None:
        return joined
    rows = [mx.expand_dims(part, 0, stream=stream) for part in parts]
    return mx.squeeze(_ext.join_channels(rows, stream), 0, stream=stream)
