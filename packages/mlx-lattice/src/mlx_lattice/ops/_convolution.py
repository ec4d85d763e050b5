"""Sparse convolutions, in one to four dimensions."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_size, as_values, widen

from ..core._arguments import as_array, as_floating, on_gpu, require_positive
from ..core._gather import scale_and_shift
from ..core._geometry import IntOrSizes, KernelSpec, kernel_spec, submanifold_spec
from ..core._quantized_weight import QuantizedWeight, dequantize_weight, parts_by_tap
from ..core._tensor import SparseTensor, features_of, ndim_of
from ._output_rows import Coordinates, LayerPlan, forward_plan, transposed_plan
from ._quantized import multiply_packed_rows, packed_product, require_fit, suits_quantized_matmul


def conv(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 3,
    stride: IntOrSizes = 1,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Apply a sparse convolution, in as many dimensions as the tensor has.

    The output rows are the distinct ``floor(coords / stride)``, in order of first appearance.
    Output o reads the input at ``o * stride + offset - padding``. An odd kernel is already
    centered, so a dense layer's "kernel 3, padding 1" is padding 0 here. An even kernel starts at
    offset 0. The kernel is not flipped.

    Those output rows do not depend on the kernel. With size and stride 3, an input at 2 makes
    output 0 without lying in its window. To tile space, use an even kernel or "dense".

    Args:
        x: A tensor with c_in channels and from one to four axes.
        weight: ``(c_out, *kernel_size, c_in / groups)``, or ``(c_out, c_in / groups)`` for a single
            tap. Except in 1D, it may also be ``(taps, c_in / groups, c_out)``, with the last axis
            fastest. A `QuantizedWeight` of any of these will do.
        bias: ``(c_out,)``.
        kernel_size: One integer, or one for each axis. It is never inferred from the weight.
        stride, padding, dilation: One integer, or one for each axis.
        coordinates: The output rows instead: a tensor or key at the output's stride, or
            ``(M, 1 + ndim)`` integers. A row that no input reaches gets the bias alone.
        groups: Splits the channels into blocks that do not mix. With c_in it is depthwise.
        convention: "dense" gives the geometry of spconv and PyTorch instead of "lattice": every
            kernel starts at ``-padding``, and the output is every window that holds an input.
        spatial_shape: For "dense", the input's grid, by default that of `x`. The output is clipped
            to the grid that a dense layer would give. Without a grid, nothing is clipped.

    Returns:
        A tensor with c_out channels, at the stride of `x` times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0], [0, 1, 0]], [[1.0], [2.0]], ndim=2)
        >>> y = ml.ops.conv(x, mx.ones((1, 2, 2, 1)), kernel_size=2, stride=2)
        >>> y.coords.tolist(), y.feats.tolist()
        ([[0, 0, 0]], [[3.0]])
    """
    spec = kernel_spec("conv", kernel_size, stride, padding, dilation, ndim=ndim_of(x, "conv"))
    plan = forward_plan("conv", x, spec, coordinates, convention, spatial_shape)
    return convolve(plan, x, weight, bias, groups)


def conv3d(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 3,
    stride: IntOrSizes = 1,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Apply a sparse 3D convolution.

    An odd kernel is already centered, so it needs no padding. `conv` describes the geometry.

    Args:
        x: A 3D tensor with c_in channels.
        weight: ``(c_out, kx, ky, kz, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        coordinates, groups, convention, spatial_shape: As in `conv`.

    Returns:
        A tensor with c_out channels, at the stride of `x` times `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> y = ml.ops.conv3d(x, mx.ones((1, 2, 2, 2, 1)), kernel_size=2, stride=2)
        >>> y.coords.tolist(), y.feats.tolist()
        ([[0, 0, 0, 0], [0, 1, 0, 0]], [[3.0], [4.0]])
    """
    spec = kernel_spec("conv3d", kernel_size, stride, padding, dilation)
    plan = forward_plan("conv3d", x, spec, coordinates, convention, spatial_shape)
    return convolve(plan, x, weight, bias, groups)


def subm_conv(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 3,
    dilation: IntOrSizes = 1,
    groups: int = 1,
) -> SparseTensor:
    """Apply a submanifold convolution, whose output has the input's coordinates.

    Args:
        x: A tensor with c_in channels.
        weight: ``(c_out, *kernel_size, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size: One odd integer, or one for each axis.
        dilation: One integer, or one for each axis.
        groups: Splits the channels into blocks that do not mix. With c_in it is depthwise.

    Returns:
        A tensor with c_out channels, on the coordinates of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0], [0, 1, 0]], [[1.0], [2.0]], ndim=2)
        >>> ml.ops.subm_conv(x, mx.ones((1, 3, 3, 1))).feats.tolist()
        [[3.0], [3.0]]
    """
    spec = submanifold_spec("subm_conv", kernel_size, dilation, ndim=ndim_of(x, "subm_conv"))
    return convolve(forward_plan("subm_conv", x, spec), x, weight, bias, groups)


def subm_conv3d(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 3,
    dilation: IntOrSizes = 1,
    groups: int = 1,
) -> SparseTensor:
    """Apply a 3D submanifold convolution, whose output has the input's coordinates.

    Args:
        x: A 3D tensor with c_in channels.
        weight: ``(c_out, kx, ky, kz, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size: One odd integer, or one for each axis.
        dilation: One integer, or one for each axis.
        groups: Splits the channels into blocks that do not mix. With c_in it is depthwise.

    Returns:
        A tensor with c_out channels, on the coordinates of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.ops.subm_conv3d(x, mx.ones((1, 3, 3, 3, 1))).feats.tolist()
        [[3.0], [7.0], [6.0]]
    """
    spec = submanifold_spec("subm_conv3d", kernel_size, dilation)
    return convolve(forward_plan("subm_conv3d", x, spec), x, weight, bias, groups)


def conv_transpose(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Apply a sparse transposed convolution, in as many dimensions as the tensor has.

    Tap j sends input i to ``i * stride + j * dilation - padding``, and the output is every such
    cell, in order of first appearance. Taps are never centered, so the adjoint of `conv` with
    kernel 3 and padding 0 has padding 1.

    Args:
        x: A tensor with c_in channels, whose stride is a multiple of `stride`.
        weight: ``(c_out, *kernel_size, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        coordinates: The output rows instead, as in `conv`. No earlier layer is remembered: to
            return to its rows, pass its tensor.
        groups: Splits the channels into blocks that do not mix. With c_in it is depthwise.
        convention: "dense" clips the output to the grid that a dense layer would give.
        spatial_shape: For "dense", the input's grid, by default that of `x`.

    Returns:
        A tensor with c_out channels, at the stride of `x` divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], [[3.0]], stride=2, ndim=2)
        >>> ml.ops.conv_transpose(x, mx.ones((1, 2, 2, 1))).coords.tolist()
        [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1]]
    """
    operation = "conv_transpose"
    spec = kernel_spec(
        operation, kernel_size, stride, padding, dilation, ndim=ndim_of(x, operation)
    )
    plan = transposed_plan(operation, x, spec, coordinates, convention, spatial_shape)
    return convolve(plan, x, weight, bias, groups)


def conv_transpose3d(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
) -> SparseTensor:
    """Apply a sparse 3D transposed convolution.

    Args:
        x: A 3D tensor with c_in channels.
        weight: ``(c_out, kx, ky, kz, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        coordinates, groups, convention, spatial_shape: As in `conv_transpose`.

    Returns:
        A tensor with c_out channels, at the stride of `x` divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> coarse = ml.ops.sum_pool3d(x)
        >>> ml.ops.conv_transpose3d(coarse, mx.ones((1, 2, 2, 2, 1)), coordinates=x).feats.tolist()
        [[3.0], [3.0], [4.0]]
    """
    operation = "conv_transpose3d"
    spec = kernel_spec(operation, kernel_size, stride, padding, dilation)
    plan = transposed_plan(operation, x, spec, coordinates, convention, spatial_shape)
    return convolve(plan, x, weight, bias, groups)


def generative_conv_transpose(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    coordinates: Coordinates | None = None,
    groups: int = 1,
) -> SparseTensor:
    """Upsample by a transposed convolution that generates every cell that it reaches.

    It is `conv_transpose` without padding or dilation. Duplicate outputs are summed.

    Args:
        x: A tensor with c_in channels.
        weight: ``(c_out, *kernel_size, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size, stride: One integer, or one for each axis.
        coordinates, groups: As in `conv_transpose`.

    Returns:
        A tensor with c_out channels, at the stride of `x` divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], [[3.0]], stride=2, ndim=2)
        >>> ml.ops.generative_conv_transpose(x, mx.ones((5, 2, 2, 1))).shape
        (4, 5)
    """
    operation = "generative_conv_transpose"
    spec = kernel_spec(operation, kernel_size, stride, ndim=ndim_of(x, operation))
    plan = transposed_plan(operation, x, spec, coordinates)
    return convolve(plan, x, weight, bias, groups)


def generative_conv_transpose3d(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    coordinates: Coordinates | None = None,
    groups: int = 1,
) -> SparseTensor:
    """Upsample by a 3D transposed convolution that generates every cell that it reaches.

    Args:
        x: A 3D tensor with c_in channels.
        weight: ``(c_out, kx, ky, kz, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size, stride: One integer, or one for each axis.
        coordinates, groups: As in `conv_transpose`.

    Returns:
        A tensor with c_out channels, at the stride of `x` divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[3.0]], stride=2)
        >>> ml.ops.generative_conv_transpose3d(x, mx.ones((5, 2, 2, 2, 1))).shape
        (8, 5)
    """
    operation = "generative_conv_transpose3d"
    spec = kernel_spec(operation, kernel_size, stride)
    plan = transposed_plan(operation, x, spec, coordinates)
    return convolve(plan, x, weight, bias, groups)


def normalized_subm_conv(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 3,
    dilation: IntOrSizes = 1,
    groups: int = 1,
    eps: float = 1e-8,
) -> SparseTensor:
    """Apply a submanifold convolution whose scale does not depend on the number of neighbors.

    The result is ``conv(x, W) / sqrt(conv(1, W²) + eps) + bias``. A kernel with a single tap is not
    normalized.

    Args:
        x: A tensor with c_in channels.
        weight: ``(c_out, *kernel_size, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size: One odd integer, or one for each axis.
        dilation: One integer, or one for each axis.
        groups: Splits the channels into blocks that do not mix. With c_in it is depthwise.
        eps: A positive number that is added under the root.

    Returns:
        A tensor with c_out channels, on the coordinates of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], [[3.0]], ndim=2)
        >>> ml.ops.normalized_subm_conv(x, mx.full((1, 3, 3, 1), 4.0)).feats.tolist()
        [[3.0]]
    """
    operation = "normalized_subm_conv"
    spec = submanifold_spec(operation, kernel_size, dilation, ndim=ndim_of(x, operation))
    plan = forward_plan(operation, x, spec)
    return convolve(plan, x, weight, bias, groups, None if spec.volume == 1 else eps)


def normalized_subm_conv3d(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 3,
    dilation: IntOrSizes = 1,
    groups: int = 1,
    eps: float = 1e-8,
) -> SparseTensor:
    """Apply a 3D submanifold convolution, normalized as in `normalized_subm_conv`.

    Args:
        x: A 3D tensor with c_in channels.
        weight: ``(c_out, kx, ky, kz, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size: One odd integer, or one for each axis.
        dilation: One integer, or one for each axis.
        groups: Splits the channels into blocks that do not mix. With c_in it is depthwise.
        eps: A positive number that is added under the root.

    Returns:
        A tensor with c_out channels, on the coordinates of `x`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[3.0]])
        >>> ml.ops.normalized_subm_conv3d(x, mx.full((1, 3, 3, 3, 1), 4.0)).feats.tolist()
        [[3.0]]
    """
    operation = "normalized_subm_conv3d"
    spec = submanifold_spec(operation, kernel_size, dilation)
    plan = forward_plan(operation, x, spec)
    return convolve(plan, x, weight, bias, groups, None if spec.volume == 1 else eps)


def normalized_conv_transpose(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
    eps: float = 1e-8,
) -> SparseTensor:
    """Apply a transposed convolution, normalized as in `normalized_subm_conv`.

    Args:
        x: A tensor with c_in channels.
        weight: ``(c_out, *kernel_size, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        coordinates, groups, convention, spatial_shape: As in `conv_transpose`.
        eps: A positive number that is added under the root.

    Returns:
        A tensor with c_out channels, at the stride of `x` divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], [[3.0]], stride=2, ndim=2)
        >>> ml.ops.normalized_conv_transpose(x, mx.full((1, 2, 2, 1), 4.0)).feats[0].tolist()
        [3.0]
    """
    operation = "normalized_conv_transpose"
    spec = kernel_spec(
        operation, kernel_size, stride, padding, dilation, ndim=ndim_of(x, operation)
    )
    plan = transposed_plan(operation, x, spec, coordinates, convention, spatial_shape)
    return convolve(plan, x, weight, bias, groups, eps)


def normalized_conv_transpose3d(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    padding: IntOrSizes = 0,
    dilation: IntOrSizes = 1,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    convention: str = "lattice",
    spatial_shape: IntOrSizes | None = None,
    eps: float = 1e-8,
) -> SparseTensor:
    """Apply a 3D transposed convolution, normalized as in `normalized_subm_conv`.

    Args:
        x: A 3D tensor with c_in channels.
        weight: ``(c_out, kx, ky, kz, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size, stride, padding, dilation: One integer, or one for each axis.
        coordinates, groups, convention, spatial_shape: As in `conv_transpose`.
        eps: A positive number that is added under the root.

    Returns:
        A tensor with c_out channels, at the stride of `x` divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[3.0]], stride=2)
        >>> ml.ops.normalized_conv_transpose3d(x, mx.full((1, 2, 2, 2, 1), 4.0)).feats[0].tolist()
        [3.0]
    """
    operation = "normalized_conv_transpose3d"
    spec = kernel_spec(operation, kernel_size, stride, padding, dilation)
    plan = transposed_plan(operation, x, spec, coordinates, convention, spatial_shape)
    return convolve(plan, x, weight, bias, groups, eps)


def normalized_generative_conv_transpose(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    eps: float = 1e-8,
) -> SparseTensor:
    """Apply a generative transposed convolution, normalized as in `normalized_subm_conv`.

    Args:
        x: A tensor with c_in channels.
        weight: ``(c_out, *kernel_size, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size, stride: One integer, or one for each axis.
        coordinates, groups: As in `conv_transpose`.
        eps: A positive number that is added under the root.

    Returns:
        A tensor with c_out channels, at the stride of `x` divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0]], [[3.0]], stride=2, ndim=2)
        >>> ml.ops.normalized_generative_conv_transpose(x, mx.ones((5, 2, 2, 1))).shape
        (4, 5)
    """
    operation = "normalized_generative_conv_transpose"
    spec = kernel_spec(operation, kernel_size, stride, ndim=ndim_of(x, operation))
    plan = transposed_plan(operation, x, spec, coordinates)
    return convolve(plan, x, weight, bias, groups, eps)


def normalized_generative_conv_transpose3d(
    x: SparseTensor,
    weight: mx.array | QuantizedWeight,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrSizes = 2,
    stride: IntOrSizes = 2,
    coordinates: Coordinates | None = None,
    groups: int = 1,
    eps: float = 1e-8,
) -> SparseTensor:
    """Apply a 3D generative transposed convolution, normalized as in `normalized_subm_conv`.

    Args:
        x: A 3D tensor with c_in channels.
        weight: ``(c_out, kx, ky, kz, c_in / groups)``, or another layout of `conv`.
        bias: ``(c_out,)``.
        kernel_size, stride: One integer, or one for each axis.
        coordinates, groups: As in `conv_transpose`.
        eps: A positive number that is added under the root.

    Returns:
        A tensor with c_out channels, at the stride of `x` divided by `stride`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0]], [[3.0]], stride=2)
        >>> ml.ops.normalized_generative_conv_transpose3d(x, mx.ones((5, 2, 2, 2, 1))).shape
        (8, 5)
    """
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
