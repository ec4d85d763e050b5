"""Linear layers, as convolutions with one tap."""

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ..core._arguments import as_array
from ..core._geometry import KernelSpec
from ..core._tensor import SparseTensor, ndim_of
from ._convolution import as_bias, as_tap_weights, convolve, multiply_rows, suits_matmul
from ._output_rows import forward_plan

_ONE_TAP = KernelSpec(1)


def linear(x: SparseTensor, weight: mx.array, bias: mx.array | None = None) -> SparseTensor:
    """Compute `feats @ weight.T + bias`, with a weight of shape (c_out, c_in), on x's key."""
    spec = KernelSpec(1, ndim=ndim_of(x, "linear"))
    return convolve(forward_plan("linear", x, spec), x, weight, bias, 1)


def linear_features(x: mx.array, weight: mx.array, bias: mx.array | None = None) -> mx.array:
    """Apply `linear` to a plain (N, c_in) array."""
    operation = "linear_features"
    x = as_array(x, ("N", "C"), operation, "x")
    weights = as_tap_weights(operation, weight, _ONE_TAP, x.shape[1], 1)
    bias = as_bias(operation, bias, x, weights)
    if suits_matmul(x, weights, bias):
        return multiply_rows(x, weights, bias)
    identity = kernels.map_neighbors(mx.arange(len(x))[:, None], len(x))
    return kernels.relation_matmul(identity, x, weights, bias)
