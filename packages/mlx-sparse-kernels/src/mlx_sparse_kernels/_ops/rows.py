"""Activations, softmax and layer normalization: our kernels on the CPU, and MLX's on a GPU."""

import functools
import math
from collections.abc import Callable
from numbers import Real

import mlx.core as mx

from .. import _ext
from .._arguments import (
    StreamOrDevice,
    as_integer,
    on_cpu,
    require_arrays,
    require_choice,
    require_type,
    widen,
)

# In the order of the extension's kinds.
_ACTIVATIONS: dict[str, Callable[[mx.array], mx.array]] = {
    "sigmoid": mx.sigmoid,
    "silu": lambda x: x * mx.sigmoid(x),
    "none": lambda x: x * (1 + mx.erf(x / math.sqrt(2))) / 2,
    "tanh": lambda x: x * (1 + mx.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2,
    "fast": lambda x: x * mx.sigmoid(1.702 * x),
}
_KINDS = {kind: number for number, kind in enumerate(_ACTIVATIONS)}


@functools.cache
def _fused(kind: str) -> Callable[[mx.array], mx.array]:
    return mx.compile(lambda x: _ACTIVATIONS[kind](widen(x)).astype(x.dtype), shapeless=True)


def _as_real(x: mx.array, operation: str, stream: StreamOrDevice, name: str = "x") -> mx.array:
    require_type(x, mx.array, operation, name)
    if x.dtype == mx.complex64:
        raise TypeError(f"[{operation}] {name} must be real but is complex64.")
    return x if mx.issubdtype(x.dtype, mx.floating) else x.astype(mx.float32, stream)


def _has_kernel(dtype: mx.Dtype, stream: StreamOrDevice) -> bool:
    return dtype == mx.float64 or on_cpu(stream)


def _activate(operation: str, kind: str, x: mx.array, stream: StreamOrDevice) -> mx.array:
    x = _as_real(x, operation, stream)
    if not _has_kernel(x.dtype, stream):
        with mx.stream(stream or mx.default_device()):
            return _fused(kind)(x)
    if x.ndim == 0:
        row = _ext.activation(_KINDS[kind], x.reshape(1, stream=stream), stream)
        return row.reshape((), stream=stream)
    return _ext.activation(_KINDS[kind], x, stream)


def sigmoid(x: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Compute 1 / (1 + exp(-x)) for each element.

    Args:
        x: A real array of any shape. Integers become float32.
        stream: Where to run.

    Returns:
        An array of the shape of ``x``.

    Example:
        >>> kernels.sigmoid(mx.array([-1000.0, 0.0, 1000.0])).tolist()
        [0.0, 0.5, 1.0]
    """
    return _activate("sigmoid", "sigmoid", x, stream)


def silu(x: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Compute x * sigmoid(x) for each element.

    Args:
        x: A real array of any shape. Integers become float32.
        stream: Where to run.

    Returns:
        An array of the shape of ``x``.

    Example:
        >>> kernels.silu(mx.array([0.0, 50.0])).tolist()
        [0.0, 50.0]
    """
    return _activate("silu", "silu", x, stream)


def gelu(x: mx.array, *, approximate: str = "none", stream: StreamOrDevice = None) -> mx.array:
    """Compute x times the normal distribution function, for each element.

    Args:
        x: A real array of any shape. Integers become float32.
        approximate: As in ``mlx.nn.GELU``: "none" for the exact function, "tanh" or "precise"
            for the approximation by tanh, or "fast" for ``x * sigmoid(1.702 * x)``.
        stream: Where to run.

    Returns:
        An array of the shape of ``x``.

    Example:
        >>> round(kernels.gelu(mx.array(1.0)).item(), 4)
        0.8413
    """
    require_choice(approximate, ("none", "precise", "tanh", "fast"), "gelu", "approximate")
    return _activate("gelu", "tanh" if approximate == "precise" else approximate, x, stream)


def softmax(x: mx.array, axis: int = -1, *, stream: StreamOrDevice = None) -> mx.array:
    """Compute exp(x) divided by its sum along an axis.

    Args:
        x: A real array with at least one axis. Integers become float32.
        axis: The axis along which the result sums to one.
        stream: Where to run.

    Returns:
        An array of the shape of ``x``. Half types accumulate in float32.

    Example:
        >>> kernels.softmax(mx.array([[3.0, -mx.inf, 3.0]])).tolist()
        [[0.5, 0.0, 0.5]]
    """
    x, axis = _as_real(x, "softmax", stream), as_integer(axis, "softmax", "axis")
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"[softmax] axis must be one of x, of shape {x.shape}, but is {axis}.")
    if x.size > 0 and not _has_kernel(x.dtype, stream):
        # Under vmap with nothing mapped mx.softmax takes the wrong axis. This view raises there.
        rows = mx.expand_dims(x, -1, stream=stream).squeeze(-1, stream=stream)
        rows = mx.swapaxes(rows, axis, -1, stream=stream)
        rows = mx.softmax(rows, axis=-1, precise=True, stream=stream)
    elif axis in (-1, x.ndim - 1):
        return _ext.softmax(x, stream)
    else:
        rows = _ext.softmax(mx.swapaxes(x, axis, -1, stream=stream), stream)
    return mx.swapaxes(rows, axis, -1, stream=stream)


def layer_norm(
    x: mx.array,
    weight: mx.array | None = None,
    bias: mx.array | None = None,
    eps: float = 1e-5,
    *,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Compute (x - mean) / sqrt(variance + eps) * weight + bias, along the last axis.

    Args:
        x: A real array of shape ``(..., channels)``. Integers become float32.
        weight: Factors of shape ``(channels,)``, or None for ones.
        bias: Terms of shape ``(channels,)``, or None for zeros.
        eps: What is added to the biased variance.
        stream: Where to run.

    Returns:
        An array of the shape of ``x``, in the operands' common type. Half types accumulate in
        float32.

    Example:
        >>> kernels.layer_norm(mx.array([[1.0, 5.0]]), eps=0).tolist()
        [[-1.0, 1.0]]
    """
    x = _as_real(x, "layer_norm", stream)
    require_arrays("layer_norm", ("weight", "bias"), weight=weight, bias=bias)
    require_type(eps, Real, "layer_norm", "eps")
    if not 0 <= eps < math.inf:
        raise ValueError(f"[layer_norm] eps must be finite and at least 0 but is {eps}.")
    # Being lazy, this costs nothing where it only checks the operands.
    result = _ext.layer_norm((x, weight, bias), float(eps), stream)
    if x.size == 0 or _has_kernel(result.dtype, stream):
        return result
    return mx.fast.layer_norm(x.astype(result.dtype, stream), weight, bias, eps, stream=stream)
