"""Sparse convolutions."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ..core._geometry import IntOrTriple, KernelSpec, Triple
from ..core._manager import CoordinateMapKey, find_or_insert
from ..core._support import Support
from ..core.tensor import SparseTensor, on_support, support_of


def conv3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 3,
    stride: IntOrTriple = 1,
    padding: IntOrTriple = 0,
    dilation: IntOrTriple = 1,
    coordinates: SparseTensor | CoordinateMapKey | mx.array | None = None,
) -> SparseTensor:
    """Convolve onto the distinct floor(coords / stride), in order of first appearance.

    Output o reads the input at o * stride + offset - padding. An odd kernel is already centred, so
    a dense layer's "kernel 3, padding 1" is padding 0 here. An even kernel starts at offset 0.

    Args:
        weight: (c_out, kx, ky, kz, c_in), or (taps, c_in, c_out) with z fastest, or (c_out, c_in)
            for a single tap.
        bias: (c_out,).
        coordinates: The output rows instead: a tensor or key at the output's stride, or (M, 4).
    """
    spec = KernelSpec(kernel_size, stride, padding, dilation)
    source = support_of(x)
    if coordinates is None:
        target = source.moved_to(source.map.downsampled(spec.stride))
    else:
        target = _target_support(source, coordinates, source.map.stride_after(spec.stride))
    return _convolve("conv3d", x, weight, bias, spec, target)


def subm_conv3d(
    x: SparseTensor,
    weight: mx.array,
    bias: mx.array | None = None,
    *,
    kernel_size: IntOrTriple = 3,
    dilation: IntOrTriple = 1,
) -> SparseTensor:
    """Convolve with an odd, centred kernel onto x's own coordinates. Weights are as in `conv3d`."""
    spec = KernelSpec(kernel_size, dilation=dilation)
    if not spec.is_centered_submanifold:
        raise ValueError(f"[subm_conv3d] kernel_size must be odd but is {spec.size}.")
    return _convolve("subm_conv3d", x, weight, bias, spec, support_of(x))


def _target_support(source: Support, coordinates: Any, stride: Triple) -> Support:
    manager = source.map.manager
    if isinstance(coordinates, SparseTensor):
        target = support_of(coordinates)
        if target.batch_size is None:
            target = source.moved_to(target.map)
    elif isinstance(coordinates, CoordinateMapKey):
        target = source.moved_to(manager._map_of(coordinates))
    else:
        target = source.moved_to(find_or_insert(manager, coordinates, stride, None))
    if target.map.stride != stride:
        raise ValueError(
            f"The target coordinates must have the output's stride, {stride}, "
            f"but have stride {target.map.stride}."
        )
    return target


def _tap_weights(operation: str, weight: mx.array, spec: KernelSpec, channels: int) -> mx.array:
    """A (taps, c_in, c_out) view. The kernel takes any strides, so nothing is copied."""
    weight = kernels.as_values(weight, operation, "weight")
    if weight.shape[1:] == (*spec.size, channels):
        return weight.reshape(weight.shape[0], spec.volume, channels).transpose(1, 2, 0)
    if weight.ndim == 3 and weight.shape[:2] == (spec.volume, channels):
        return weight
    if spec.volume == 1 and weight.shape[1:] == (channels,):
        return weight.T[None]
    raise ValueError(
        f"[{operation}] for kernel_size {spec.size} and {channels} input channels, weight must "
        f"have shape (c_out, {', '.join(map(str, spec.size))}, {channels}) or "
        f"({spec.volume}, {channels}, c_out), but has shape {weight.shape}."
    )


def _convolve(
    operation: str, x: SparseTensor, weight: Any, bias: Any, spec: KernelSpec, target: Support
) -> SparseTensor:
    weights = _tap_weights(operation, weight, spec, x.channels)
    if bias is not None:
        bias = kernels.as_values(bias, operation, "bias")
        if bias.shape != weights.shape[-1:]:
            raise ValueError(
                f"[{operation}] bias must have shape {weights.shape[-1:]} but has {bias.shape}."
            )
        if bias.dtype != mx.complex64:
            bias = bias.astype(mx.result_type(x.dtype, weights.dtype))
    source = support_of(x).map
    feats = kernels.relation_matmul(source.relation_to(target.map, spec), x.feats, weights, bias)
    return on_support(target, feats if target.map is source else source.guard(feats))
