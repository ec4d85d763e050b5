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
    """Apply a function to the features, such as a layer of `mlx.nn`.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        function: Maps an ``(N, C)`` array to an ``(N, D)`` one, and treats each row alone. In
            padding rows it sees copies of an active row, which add nothing to any gradient.

    Returns:
        A tensor with D channels, on the coordinates of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.ops.map_features(x, mx.square).feats.tolist()
        [[1.0], [9.0]]
    """
    return map_rows("map_features", x, function)


def map_rows(operation: str, x: SparseTensor, function: Callable[[mx.array], Any]) -> SparseTensor:
    layout = layout_of(x, operation)
    feats = function(layout.map.fill_padding(features_of(x, operation)))
    feats = as_array(feats, (layout.map.capacity, "C"), operation, "the function's result")
    return make_tensor(layout, layout.map.zero_padding(feats))


def replace_feature(x: SparseTensor, feats: mx.array) -> SparseTensor:
    """Replace the features of a tensor, as spconv's method of this name does.

    Args:
        x: A tensor with N rows.
        feats: ``(N, C)`` features, with any number of channels.

    Returns:
        The same as `x.replace(feats=feats)`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.ops.replace_feature(x, mx.zeros((2, 16))).shape
        (2, 16)
    """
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
    """Apply an activation function to a plain array.

    Args:
        x: An array of any shape.
        kind: "relu", "sigmoid", "silu", "tanh", "gelu", "leaky_relu" or "softplus".
        approximate: As in `gelu`.
        alpha: The negative slope of "leaky_relu".
        beta, threshold: As in `softplus`.

    Returns:
        An array with the shape of `x`.

    Example:
        >>> ml.ops.activation(mx.array([-2.0, 2.0]), kind="leaky_relu", alpha=0.25).tolist()
        [-0.5, 2.0]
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
    """Apply the rectified linear unit, ``max(x, 0)``.

    NaN stays NaN, and the derivative at zero is zero.

    Args:
        x: A tensor with features of shape ``(N, C)``.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> ml.ops.relu(x).feats.tolist()
        [[0.0, 0.0, 2.0]]
    """
    layout = layout_of(x, "relu")
    if not mx.issubdtype(x.dtype, mx.floating):
        return _activate(x, "relu")
    return make_tensor(layout, _relu(features_of(x, "relu"), layout.map.padding_start))


def sigmoid(x: SparseTensor) -> SparseTensor:
    """Apply the logistic sigmoid, ``1 / (1 + exp(-x))``.

    Args:
        x: A tensor with features of shape ``(N, C)``.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.ops.sigmoid(x).feats[0].tolist()]
        [0.12, 0.5, 0.88]
    """
    return _activate(x, "sigmoid")


def silu(x: SparseTensor) -> SparseTensor:
    """Apply the sigmoid linear unit, ``x * sigmoid(x)``.

    Args:
        x: A tensor with features of shape ``(N, C)``.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.ops.silu(x).feats[0].tolist()]
        [-0.24, 0.0, 1.76]
    """
    return _activate(x, "silu")


def tanh(x: SparseTensor) -> SparseTensor:
    """Apply the hyperbolic tangent.

    Args:
        x: A tensor with features of shape ``(N, C)``.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.ops.tanh(x).feats[0].tolist()]
        [-0.96, 0.0, 0.96]
    """
    return _activate(x, "tanh")


def gelu(x: SparseTensor, *, approximate: str = "none") -> SparseTensor:
    """Apply the Gaussian error linear unit, x times the normal distribution function of x.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        approximate: "none" is exact, "precise" or "tanh" is the approximation by tanh, and "fast"
            is that by a sigmoid.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.ops.gelu(x).feats[0].tolist()]
        [-0.05, 0.0, 1.95]
    """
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
    """Apply the leaky rectified linear unit.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        negative_slope: Multiplies the features that are not positive.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> ml.ops.leaky_relu(x, negative_slope=0.25).feats.tolist()
        [[-0.5, 0.0, 2.0]]
    """
    return _activate(x, "leaky_relu", alpha=negative_slope)


def softplus(x: SparseTensor, *, beta: float = 1.0, threshold: float = 20.0) -> SparseTensor:
    """Apply the softplus function, ``log(1 + exp(beta * x)) / beta``.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        beta: A positive number. The larger it is, the closer the result is to `relu`.
        threshold: Where ``beta * x`` is above this, the result is x itself.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[-2.0, 0.0, 2.0]])
        >>> [round(value, 2) for value in ml.ops.softplus(x).feats[0].tolist()]
        [0.13, 0.69, 2.13]
    """
    return _activate(x, "softplus", beta=beta, threshold=threshold)


def dropout(x: SparseTensor, *, p: float = 0.5, training: bool = True) -> SparseTensor:
    """Zero features at random, and scale the rest by ``1 / (1 - p)``.

    It draws from MLX's random state. No row is removed. `mx.checkpoint` draws again for the
    gradient, which is then wrong unless its function starts with `mx.random.seed`.

    Args:
        x: A tensor with features of shape ``(N, C)``.
        p: The probability of a zero, at least 0 and below 1.
        training: If false, the features are unchanged.

    Returns:
        A tensor with the coordinates and the shape of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], mx.ones((1, 100)))
        >>> sorted(set(ml.ops.dropout(x, p=0.5).feats[0].tolist()))
        [0.0, 2.0]
    """
    if not 0 <= p < 1:
        raise ValueError(f"[dropout] p must be at least 0 and below 1 but is {p}.")
    if p == 0 or not training:
        return x.replace() if isinstance(x, SparseTensor) else x

    def drop(feats: mx.array) -> mx.array:
        return mx.where(mx.random.bernoulli(p, feats.shape), 0, as_floating(feats) / (1 - p))

    return map_rows("dropout", x, drop)
