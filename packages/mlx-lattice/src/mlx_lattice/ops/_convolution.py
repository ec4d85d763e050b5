"""Sparse convolutions."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_values

from ..core._arguments import as_count
from ..core._gather import as_floating, widened
from ..core._geometry import IntOrTriple, KernelSpec, submanifold_spec
from ..core._tensor import SparseTensor, features_of
from ._output_rows import Coordinates, Route, forward_route, transposed_route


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
    """Convolve onto the distinct floor(coords / stride), in order of first appearance.

    Output o reads the input at o * stride + offset - padding. An odd kernel is already centred, so
    a dense layer's "kernel 3, padding 1" is padding 0 here. An even kernel starts at offset 0.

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
    spec = KernelSpec(kernel_size, stride, padding, dilation)
    route = forward_route("conv3d", x, spec, coordinates, convention, spatial_shape)
    return _convolve("conv3d", route, spec, x, weight, bias, groups)


def subm_conv3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 3,
    dilation: IntOrTriple = 1,
    groups: int = 1,
) -> SparseTensor:
    """Convolve with an odd, centred kernel onto x's own coordinates. Weights are as in `conv3d`."""
    operation = "subm_conv3d"
    spec = submanifold_spec(operation, kernel_size, dilation)
    return _convolve(operation, forward_route(operation, x, spec), spec, x, weight, bias, groups)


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
    """Send input i through tap j to i * stride + j * dilation - padding; taps are never centred.

    The output is every cell that is reached, at x.stride / stride. To return to the rows of an
    earlier layer, pass that layer as `coordinates`. The other arguments are as in `conv3d`, and
    here the "dense" convention only adds the clipping.
    """
    operation, spec = "conv_transpose3d", KernelSpec(kernel_size, stride, padding, dilation)
    route = transposed_route(operation, x, spec, coordinates, convention, spatial_shape)
    return _convolve(operation, route, spec, x, weight, bias, groups)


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
    """`conv_transpose3d` without padding or dilation. Where windows overlap, their rows merge."""
    operation, spec = "generative_conv_transpose3d", KernelSpec(kernel_size, stride)
    route = transposed_route(operation, x, spec, coordinates)
    return _convolve(operation, route, spec, x, weight, bias, groups)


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
    """conv(x, W) / sqrt(conv(1, W²) + eps) + bias, for `subm_conv3d`.

    The scale of a row then does not depend on how many neighbours it has. A single tap has nothing
    to even out, and is not normalized.
    """
    operation = "normalized_subm_conv3d"
    spec = submanifold_spec(operation, kernel_size, dilation)
    route, smallest = forward_route(operation, x, spec), None if spec.volume == 1 else eps
    return _convolve(operation, route, spec, x, weight, bias, groups, smallest)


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
    """conv(x, W) / sqrt(conv(1, W²) + eps) + bias, for `conv_transpose3d`."""
    operation = "normalized_conv_transpose3d"
    spec = KernelSpec(kernel_size, stride, padding, dilation)
    route = transposed_route(operation, x, spec, coordinates, convention, spatial_shape)
    return _convolve(operation, route, spec, x, weight, bias, groups, eps)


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
    """conv(x, W) / sqrt(conv(1, W²) + eps) + bias, for `generative_conv_transpose3d`."""
    operation, spec = "normalized_generative_conv_transpose3d", KernelSpec(kernel_size, stride)
    route = transposed_route(operation, x, spec, coordinates)
    return _convolve(operation, route, spec, x, weight, bias, groups, eps)


def linear(x: SparseTensor, weight: mx.array, bias: mx.array | None = None) -> SparseTensor:
    """`feats @ weight.T + bias`, with a weight of shape (c_out, c_in). It keeps the key."""
    spec = KernelSpec(1)
    return _convolve("linear", forward_route("linear", x, spec), spec, x, weight, bias, 1)


def linear_features(x: mx.array, weight: mx.array, bias: mx.array | None = None) -> mx.array:
    """`linear` on a plain (N, c_in) array."""
    x = as_values(x, "linear_features", "x")
    if x.ndim != 2:
        raise ValueError(f"[linear_features] x must have shape (N, C) but has {x.shape}.")
    weights = _tap_weights("linear_features", weight, KernelSpec(1), x.shape[1], 1)
    identity = kernels.map_neighbors(mx.arange(len(x))[:, None], len(x))
    return kernels.relation_matmul(
        identity, x, weights, _as_bias("linear_features", bias, x, weights)
    )


def _tap_weights(
    operation: str, weight: mx.array, spec: KernelSpec, channels: int, groups: int
) -> mx.array:
    """A (taps, c_in / groups, c_out) view. The kernel takes any strides, so nothing is copied."""
    weight = as_floating(as_values(weight, operation, "weight"))
    width = channels // as_count(groups, f"[{operation}] groups", least=1)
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


def _as_bias(operation: str, bias: Any, feats: mx.array, weights: mx.array) -> mx.array | None:
    if bias is None:
        return None
    array = as_values(bias, operation, "bias")
    if array.shape != weights.shape[-1:]:
        raise ValueError(
            f"[{operation}] bias must have shape {weights.shape[-1:]} but has {array.shape}."
        )
    dtype = mx.result_type(feats.dtype, weights.dtype)
    return array if array.dtype == mx.complex64 else array.astype(dtype)


def _convolve(
    operation: str,
    route: Route,
    spec: KernelSpec,
    x: SparseTensor,
    weight: Any,
    bias: Any,
    groups: int,
    eps: float | None = None,
) -> SparseTensor:
    feats = features_of(x)
    weights = _tap_weights(operation, weight, spec, x.channels, groups)
    bias = _as_bias(operation, bias, feats, weights)
    if eps is None:
        out = kernels.relation_matmul(route.relation, feats, weights, bias, groups=groups)
    elif not eps > 0:
        raise ValueError(f"[{operation}] eps must be positive but is {eps}.")
    else:
        # In a half type, eps would underflow and the squares could overflow.
        wide = widened(weights)
        energy = (wide * wide).sum(axis=1, keepdims=True)
        ones = mx.ones((x.capacity, 1), wide.dtype)
        scale = mx.rsqrt(kernels.relation_matmul(route.relation, ones, energy) + eps)
        out = kernels.relation_matmul(route.relation, feats, wide, groups=groups) * scale
        out = (out if bias is None else out + bias).astype(mx.result_type(feats, weights))
    return route.result(out if bias is None else route.target.map.without_padding(out))
