"""Sparse convolutions."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_size, as_values, widen

from ..core._arguments import as_array, as_floating, on_gpu, require_positive
from ..core._gather import scale_and_shift
from ..core._geometry import IntOrTriple, KernelSpec, kernel_spec, submanifold_spec
from ..core._tensor import SparseTensor, features_of
from ._output_rows import Coordinates, LayerPlan, forward_plan, transposed_plan


def conv3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 3,
    stride: IntOrTriple = 1,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    convention: str = "lattice",
    spatial_shape: IntOrTriple | None = None,
) -> SparseTensor:
    """Apply a sparse 3D convolution.

    The output rows are the distinct floor(coords / stride), in order of first appearance. Output o
    reads the input at o * stride + offset - padding. An odd kernel is already centered, so a dense
    layer's "kernel 3, padding 1" is padding 0 here. An even kernel starts at offset 0.

    Args:
        weight: (c_out, kx, ky, kz, c_in / groups), or (taps, c_in / groups, c_out) with z fastest,
            or (c_out, c_in / groups) for a single tap.
        bias: (c_out,).
        coordinates: The output rows instead: a tensor or key at the output's stride, or (M, 4).
        groups: Splits the channels into blocks that do not mix. With c_in it is depthwise.
        convention: "dense" gives the geometry of spconv and PyTorch instead: every kernel starts
            at -padding, and the output is every window that holds an input.
        spatial_shape: For "dense", the input's grid, by default x's own. The output is clipped to
            the grid that a dense layer would give.
    """
    spec = kernel_spec("conv3d", kernel_size, stride, padding, dilation)
    plan = forward_plan("conv3d", x, spec, coordinates, convention, spatial_shape)
    return convolve(plan, x, weight, bias, groups)


def subm_conv3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 3,
    dilation: IntOrTriple = 1,
    groups: int = 1,
) -> SparseTensor:
    """Apply a submanifold convolution: `conv3d` with an odd kernel, on x's own coordinates."""
    spec = submanifold_spec("subm_conv3d", kernel_size, dilation)
    return convolve(forward_plan("subm_conv3d", x, spec), x, weight, bias, groups)


def conv_transpose3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    convention: str = "lattice",
    spatial_shape: IntOrTriple | None = None,
) -> SparseTensor:
    """Apply a sparse 3D transposed convolution.

    Tap j sends input i to i * stride + j * dilation - padding; taps are never centered. The output
    is every such cell, at x.stride / stride. To return to an earlier layer's rows, pass that layer
    as `coordinates`. The other arguments are as in `conv3d`, but "dense" only adds the clipping.
    """
    operation = "conv_transpose3d"
    spec = kernel_spec(operation, kernel_size, stride, padding, dilation)
    plan = transposed_plan(operation, x, spec, coordinates, convention, spatial_shape)
    return convolve(plan, x, weight, bias, groups)


def generative_conv_transpose3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    coordinates: Coordinates | None = None,
    groups: int = 1,
) -> SparseTensor:
    """Upsample by `conv_transpose3d` without padding or dilation. Duplicate outputs are summed."""
    operation = "generative_conv_transpose3d"
    spec = kernel_spec(operation, kernel_size, stride)
    plan = transposed_plan(operation, x, spec, coordinates)
    return convolve(plan, x, weight, bias, groups)


def normalized_subm_conv3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 3,
    dilation: IntOrTriple = 1,
    groups: int = 1,
    eps: float = 1e-8,
) -> SparseTensor:
    """Apply `subm_conv3d`, normalized: conv(x, W) / sqrt(conv(1, W²) + eps) + bias.

    The scale of a row then does not depend on how many neighbors it has. A kernel with a
    single tap is not normalized.
    """
    operation = "normalized_subm_conv3d"
    spec = submanifold_spec(operation, kernel_size, dilation)
    plan = forward_plan(operation, x, spec)
    return convolve(plan, x, weight, bias, groups, None if spec.volume == 1 else eps)


def normalized_conv_transpose3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    convention: str = "lattice",
    spatial_shape: IntOrTriple | None = None,
    eps: float = 1e-8,
) -> SparseTensor:
    """Apply `conv_transpose3d`, normalized as in `normalized_subm_conv3d`."""
    operation = "normalized_conv_transpose3d"
    spec = kernel_spec(operation, kernel_size, stride, padding, dilation)
    plan = transposed_plan(operation, x, spec, coordinates, convention, spatial_shape)
    return convolve(plan, x, weight, bias, groups, eps)


def normalized_generative_conv_transpose3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 2,
    stride: IntOrTriple = 2,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    eps: float = 1e-8,
) -> SparseTensor:
    """Apply `generative_conv_transpose3d`, normalized as in `normalized_subm_conv3d`."""
    operation = "normalized_generative_conv_transpose3d"
    spec = kernel_spec(operation, kernel_size, stride)
    plan = transposed_plan(operation, x, spec, coordinates)
    return convolve(plan, x, weight, bias, groups, eps)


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
    elif weight.ndim == 3 and weight.shape[:2] == (spec.volume, width):
        weights = weight
    elif spec.volume == 1 and weight.shape[1:] == (width,):
        weights = weight.T[None]
    else:
        taps = "" if spec.volume == 1 else "".join(f"{size}, " for size in spec.size)
        split = f" in {groups} groups" if groups > 1 else ""
        raise ValueError(
            f"[{operation}] for kernel_size {spec.size} and {channels} input channels{split}, "
            f"weight must have shape (c_out, {taps}{width}) or ({spec.volume}, {width}, c_out), "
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


def convolve(
    plan: LayerPlan, x: SparseTensor, weight: Any, bias: Any, groups: int, eps: float | None = None
) -> SparseTensor:
    operation, feats = plan.operation, features_of(x, plan.operation)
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
        out = kernels.relation_matmul(plan.relation, feats, wide, groups=groups) * scale
        out = scale_and_shift(out, None, bias).astype(mx.result_type(feats, weights))
    return plan.result(out if bias is None else plan.target.map.zero_padding(out))
