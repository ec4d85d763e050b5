"""Linear layers, as convolutions with one tap."""

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ..core._arguments import as_array
from ..core._geometry import KernelSpec
from ..core._quantized_weight import QuantizedWeight, parts_by_tap
from ..core._tensor import SparseTensor, ndim_of
from ._output_rows import forward_plan
from ._quantized import multiply_packed_rows, packed_product, require_fit, suits_quantized_matmul
from ._tap_products import as_bias, as_tap_weights, convolve, multiply_rows, suits_matmul

_ONE_TAP = KernelSpec(1)


def linear(
    x: SparseTensor, weight: mx.array | QuantizedWeight, bias: mx.array | None = None
) -> SparseTensor:
    """Apply a linear layer to each row, ``feats @ weight.T + bias``.

    Args:
        x: A tensor with c_in channels.
        weight: ``(c_out, c_in)``, or a `QuantizedWeight` of that.
        bias: ``(c_out,)``.

    Returns:
        A tensor with c_out channels, on the coordinates of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.ops.linear(x, mx.array([[1.0], [10.0]])).feats.tolist()
        [[1.0, 10.0], [3.0, 30.0]]
    """
    spec = KernelSpec(1, ndim=ndim_of(x, "linear"))
    return convolve(forward_plan("linear", x, spec), x, weight, bias, 1)


def _identity(rows: int) -> kernels.Relation:
    return kernels.map_neighbors(mx.arange(rows)[:, None], rows)


def linear_features(
    x: mx.array, weight: mx.array | QuantizedWeight, bias: mx.array | None = None
) -> mx.array:
    """Apply a linear layer to a plain array, ``x @ weight.T + bias``.

    Args:
        x: An array of shape ``(N, c_in)``.
        weight: ``(c_out, c_in)``, or a `QuantizedWeight` of that.
        bias: ``(c_out,)``.

    Returns:
        An array of shape ``(N, c_out)``.

    Example:
        >>> ml.ops.linear_features(mx.array([[1.0, 2.0]]), mx.array([[10.0, 1.0]])).tolist()
        [[12.0]]
    """
    operation = "linear_features"
    x = as_array(x, ("N", "C"), operation, "x")
    if isinstance(weight, QuantizedWeight):
        require_fit(operation, weight, _ONE_TAP, x.shape[1], 1)
        bias = as_bias(operation, bias, x, parts_by_tap(weight)[1])
        if suits_quantized_matmul(x, weight, bias):
            return multiply_packed_rows(x, weight, bias, None)
        return packed_product(_identity(len(x)), x, weight, bias, 1)
    weights = as_tap_weights(operation, weight, _ONE_TAP, x.shape[1], 1)
    bias = as_bias(operation, bias, x, weights)
    if suits_matmul(x, weights, bias):
        return multiply_rows(x, weights, bias)
    return kernels.relation_matmul(_identity(len(x)), x, weights, bias)
