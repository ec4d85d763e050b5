"""Functions of each element that MLX lacks, or differentiates wrongly, for complex values."""

import mlx.core as mx


def magnitude(values: mx.array) -> mx.array:
    """`mx.abs`, whose second derivative MLX gets wrong for complex values."""
    if values.dtype != mx.complex64:
        return mx.abs(values)
    size = mx.stop_gradient(mx.abs(values))
    regular = mx.logical_and(size > 0, size < mx.inf)
    # Scaled to length 1, so that no square overflows or underflows.
    scale = mx.where(regular, size, 1)
    re, im = (mx.where(regular, part, 1) / scale for part in (values.real, values.imag))
    return mx.where(regular, scale * mx.sqrt(re * re + im * im), size)


def sign(values: mx.array) -> mx.array:
    """`mx.sign`, which has no derivative for complex values."""
    if values.dtype != mx.complex64:
        return mx.sign(values)
    size = magnitude(values)
    return mx.where(size == 0, 0, values * (1 / mx.where(size == 0, 1, size)))


def expm1(values: mx.array) -> mx.array:
    """`mx.expm1`, which refuses complex values."""
    if values.dtype != mx.complex64:
        return mx.expm1(values)
    near = mx.stop_gradient(mx.abs(values)) < 1
    half = mx.where(near, values, 0) / 2
    return mx.where(near, 2 * mx.exp(half) * mx.sinh(half), mx.exp(values) - 1)
