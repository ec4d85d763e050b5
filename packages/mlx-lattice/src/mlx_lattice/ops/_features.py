"""Activations and other functions of each row's features. They keep the coordinate key."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import mlx.nn

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_values, require_choice

from ..core._arguments import as_array, as_floating, require_positive
from ..core._tensor import SparseTensor, features_of, layout_of, make_tensor

_nn: Any = mlx.nn  # which has no annotations

_GELUS = {
    "none": _nn.gelu,
    "precise": _nn.gelu_approx,
    "tanh": _nn.gelu_approx,
    "fast": _nn.gelu_fast_approx,
}


def map_features(x: SparseTensor, function: Callable[[mx.array], mx.array]) -> SparseTensor:
    """Apply a function that treats each row of an (N, C) array alone, such as a stock layer.

    It sees copies of an active row in padding rows, so they add nothing to any gradient.
    """
    return map_rows("map_features", x, function)


def map_rows(operation: str, x: SparseTensor, function: Callable[[mx.array], Any]) -> SparseTensor:
    layout = layout_of(x, operation)
    feats = function(layout.map.fill_padding(features_of(x, operation)))
    feats = as_array(feats, (layout.map.capacity, "C"), operation, "the function's result")
    return make_tensor(layout, layout.map.zero_padding(feats))


def replace_feature(x: SparseTensor, feats: mx.array) -> SparseTensor:
    """`x.replace(feats=feats)`, under spconv's name."""
    return x.replace(feats=feats)


def _relu(feats: mx.array, active_rows: mx.array | None = None) -> mx.array:
    if feats.ndim == 2 and mx.issubdtype(feats.dtype, mx.floating):
        return kernels.channel_affine(feats, relu=True, active_rows=active_rows)
    return mx.maximum(feats, 0)


def activation(
    x: mx.array,
    *,
    kind: str,
    approximate: str = "none",
    alpha: float = 0.01,
    beta: float = 1.0,
    threshold: float = 20.0,
) -> mx.array:
    """Apply an activation to a plain array.

    Args:
        kind: "relu", "sigmoid", "silu", "tanh", "gelu" (with `approximate`), "leaky_relu" (with
            the slope `alpha`) or "softplus" (with `beta` and `threshold`).
    """
    require_choice(approximate, _GELUS, "gelu", "approximate")
    require_positive(beta, "softplus", "beta")
    functions: dict[str, Callable[[mx.array], mx.array]] = {
        "relu": _relu,
        "sigmoid": mx.sigmoid,
        "silu": lambda x: x * mx.sigmoid(x),
        "tanh": mx.tanh,
        "gelu": _GELUS[approximate],
        "leaky_relu": lambda x: mx.where(x > 0, x, alpha * x),
        "softplus": lambda x: mx.where(x * beta > threshold, x, mx.logaddexp(x * beta, 0) / beta),
    }
    require_choice(kind, functions, "activation", "kind")
    x = as_values(x, "activation", "x")
    if x.dtype != mx.complex64:
        functions |= {
            "sigmoid": kernels.sigmoid,
            "silu": kernels.silu,
            "gelu": lambda x: kernels.gelu(x, approximate=approximate),
        }
    return functions[kind](x)


def _activate(x: SparseTensor, kind: str, **options: Any) -> SparseTensor:
    return map_rows(kind, x, lambda feats: activation(feats, kind=kind, **options))


def relu(x: SparseTensor) -> SparseTensor:
    """max(x, 0). NaN stays NaN, and the derivative at zero is zero."""
    layout = layout_of(x, "relu")
    if not mx.issubdtype(x.dtype, mx.floating):
        return _activate(x, "relu")
    return make_tensor(layout, _relu(features_of(x, "relu"), layout.map.padding_start))


def sigmoid(x: SparseTensor) -> SparseTensor:
    """1 / (1 + exp(-x))."""
    return _activate(x, "sigmoid")


def silu(x: SparseTensor) -> SparseTensor:
    """x * sigmoid(x)."""
    return _activate(x, "silu")


def tanh(x: SparseTensor) -> SparseTensor:
    """The hyperbolic tangent."""
    return _activate(x, "tanh")


def gelu(x: SparseTensor, *, approximate: str = "none") -> SparseTensor:
    """x times the normal distribution function: exact, or "precise" (also "tanh") or "fast"."""
    return _activate(x, "gelu", approximate=approximate)


def softmax(x: SparseTensor) -> SparseTensor:
    """Compute the softmax of each row's channels.

    Args:
        x: A tensor with real features of shape ``(N, C)``.

    Returns:
        A tensor on the same coordinates, whose active rows each sum to one.

    Example:
        >>> x = ml.SparseTensor([[0, 1, 2, 3]], mx.array([[7.0, 7.0]]))
        >>> ml.ops.softmax(x).feats.tolist()
        [[0.5, 0.5]]
    """
    return map_rows("softmax", x, kernels.softmax)


def leaky_relu(x: SparseTensor, *, negative_slope: float = 0.01) -> SparseTensor:
    """x where it is positive, and otherwise negative_slope * x."""
    return _activate(x, "leaky_relu", alpha=negative_slope)


def softplus(x: SparseTensor, *, beta: float = 1.0, threshold: float = 20.0) -> SparseTensor:
    """log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold."""
    return _activate(x, "softplus", beta=beta, threshold=threshold)


def dropout(x: SparseTensor, *, p: float = 0.5, training: bool = True) -> SparseTensor:
    """Zero each feature with probability p, and scale the rest by 1 / (1 - p)."""
    if not 0 <= p < 1:
        raise ValueError(f"[dropout] p must be at least 0 and below 1 but is {p}.")
    if p == 0 or not training:
        return x.replace() if isinstance(x, SparseTensor) else x

    def drop(feats: mx.array) -> mx.array:
        return mx.where(mx.random.bernoulli(p, feats.shape), 0, as_floating(feats) / (1 - p))

    return map_rows("dropout", x, drop)
