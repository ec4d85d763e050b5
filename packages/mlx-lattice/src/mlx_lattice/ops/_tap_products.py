"""Multiplying rows by each tap's weights, for a convolution whose rows are planned."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_size, as_values, widen

from ..core._arguments import as_array, as_floating, on_gpu, require_positive
from ..core._gather import scale_and_shift
from ..core._geometry import KernelSpec
from ..core._quantized_weight import QuantizedWeight, dequantize_weight, parts_by_tap
from ..core._tensor import SparseTensor, features_of
from ._output_rows import LayerPlan
from ._quantized import multiply_packed_rows, packed_product, require_fit, suits_quantized_matmul


def as_tap_weights(
    operation: str, weight: mx.array, spec: KernelSpec, channels: int, groups: int
) -> mx.array:
    """A (taps, c_in / groups, c_out) view. The kernel takes any strides, so nothing is copied."""
    weight = as_floating(as_values(weight, operation, "weight"))
    width = channels // as_size(groups, operation, "groups", least=1, strict=True)
    if channels % groups:
        raise ValueError(f"[{operation}] groups must divide {channels} channels but is {groups}.")
    if weight.shape[1:] == (*spec.size, width):
        weights = weight.reshape(weight.shape[0], spec.volume, width).transpose(1, 2, 0)
    elif weight.ndim == 3 and spec.ndim > 1 and weight.shape[:2] == (spec.volume, width):
        weights = weight
    elif spec.volume == 1 and weight.shape[1:] == (width,):
        weights = weight.T[None]
    else:
        taps = "" if spec.volume == 1 else "".join(f"{size}, " for size in spec.size)
        # In 1D both layouts have three axes, so a shape could not tell them apart.
        by_tap = f" or ({spec.volume}, {width}, c_out)" if spec.ndim > 1 else ""
        split = f" in {groups} groups" if groups > 1 else ""
        raise ValueError(
            f"[{operation}] for kernel_size {spec.size} and {channels} input channels{split}, "
            f"weight must have shape (c_out, {taps}{width}){by_tap}, "
            f"but has shape {weight.shape}."
        )
    if weights.shape[-1] % groups:
        raise ValueError(
            f"[{operation}] groups must divide {weights.shape[-1]} output channels but is {groups}."
        )
    return weights


def as_bias(operation: str, bias: Any, feats: mx.array, weights: mx.array) -> mx.array | None:
    if bias is None:
        return None
    array = as_array(bias, weights.shape[-1:], operation, "bias")
    dtype = mx.result_type(feats.dtype, weights.dtype)
    return array if array.dtype == mx.complex64 else array.astype(dtype)


def suits_matmul(*operands: mx.array | None) -> bool:
    """Whether MLX's own product is the one to use for a single tap."""
    reals = mx.float32, mx.float16, mx.bfloat16
    return on_gpu() and all(a is None or a.dtype in reals for a in operands)


def multiply_rows(
    feats: mx.array, weights: mx.array, bias: mx.array | None, active_rows: mx.array | None = None
) -> mx.array:
    product = feats @ weights.squeeze(0)
    if bias is None and active_rows is None:
        return product
    # Not addmm, whose gradient sums a half type in its own precision.
    return kernels.channel_affine(product, None, bias, active_rows=active_rows)


def _convolve_packed(
    plan: LayerPlan, feats: mx.array, weight: QuantizedWeight, bias: Any, groups: int
) -> SparseTensor:
    bias = as_bias(plan.operation, bias, feats, parts_by_tap(weight)[1])
    if groups == 1 and suits_quantized_matmul(feats, weight, bias) and plan.is_identity:
        map = plan.source.map
        rows = map.zero_padding(feats)
        return plan.result(multiply_packed_rows(rows, weight, bias, map.padding_start))
    out = packed_product(plan.relation, feats, weight, bias, groups)
    return plan.result(out if bias is None else plan.target.map.zero_padding(out))


def convolve(
    plan: LayerPlan, x: SparseTensor, weight: Any, bias: Any, groups: int, eps: float | None = None
) -> SparseTensor:
    operation, feats = plan.operation, features_of(x, plan.operation)
    packed = weight if isinstance(weight, QuantizedWeight) else None
    if packed is not None:
        require_fit(operation, packed, plan.spec, feats.shape[1], groups)
        if eps is None:
            return _convolve_packed(plan, feats, packed, bias, groups)
        weight = dequantize_weight(packed)  # only for its squares, so that no gradient keeps it
    weights = as_tap_weights(operation, weight, plan.spec, feats.shape[1], groups)
    bias = as_bias(operation, bias, feats, weights)
    if eps is None and groups == 1 and suits_matmul(feats, weights, bias) and plan.is_identity:
        map = plan.source.map
        return plan.result(multiply_rows(map.zero_padding(feats), weights, bias, map.padding_start))
    if eps is None:
        out = kernels.relation_matmul(plan.relation, feats, weights, bias, groups=groups)
    else:
        require_positive(eps, operation, "eps")
        # In a half type, eps would underflow and the squares could overflow.
        wide = widen(weights)
        squares = (wide * wide).sum(axis=1, keepdims=True)
        ones = mx.ones((x.capacity, 1), wide.dtype)
        scale = mx.rsqrt(kernels.relation_matmul(plan.relation, ones, squares) + eps)
        if packed is None:
            out = kernels.relation_matmul(plan.relation, feats, wide, groups=groups)
        else:
            out = packed_product(plan.relation, widen(feats), packed, None, groups)
        out = scale_and_shift(out * scale, None, bias).astype(mx.result_type(feats, weights))
    return plan.result(out if bias is None else plan.target.map.zero_padding(out))
