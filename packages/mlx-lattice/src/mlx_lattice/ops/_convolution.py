"""Sparse convolutions, in one to four dimensions."""

import mlx.core as mx

from ..core._geometry import IntOrSizes, kernel_spec, submanifold_spec
from ..core._quantized_weight import QuantizedWeight
from ..core._tensor import SparseTensor, ndim_of
from ._output_rows import Coordinates, forward_plan, transposed_plan
from ._tap_products import convolve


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
