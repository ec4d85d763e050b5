"""Convolution layers."""

import math
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_size

from .. import ops
from ..core._geometry import IntOrTriple, KernelSpec, kernel_spec, submanifold_spec
from ..core._tensor import SparseTensor
from ..ops._output_rows import Coordinates
from ._base import Configured, window_options


class _Convolution(Configured):
    """The parameters and the checks that all convolutions share."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        spec: KernelSpec,
        bias: bool,
        groups: int,
        options: dict[str, Any],
    ) -> None:
        super().__init__(**options, groups=groups)
        name = type(self).__name__
        self.in_channels = as_size(in_channels, name, "in_channels", least=1, strict=True)
        self.out_channels = as_size(out_channels, name, "out_channels", least=1, strict=True)
        self.groups, self.spec = as_size(groups, name, "groups", least=1, strict=True), spec
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"[{name}] groups must divide both {in_channels} and {out_channels} channels but "
                f"is {groups}."
            )
        width = in_channels // groups
        bound = 1 / math.sqrt(width * spec.volume)
        self.weight = mx.random.uniform(-bound, bound, (out_channels, *spec.size, width))
        if bias:
            self.bias = mx.zeros(out_channels)

    def _convolve(self, op: Callable[..., SparseTensor], x: Any, **call: Any) -> SparseTensor:
        return op(x, self.weight, self.get("bias"), **call, **self._options)

    def _extra_repr(self) -> str:
        options = super()._extra_repr()
        return f"{self.in_channels}, {self.out_channels}, {options}, bias={'bias' in self}"


class Conv3d(_Convolution):
    """`ops.conv3d` with a weight and a bias.

    Attributes:
        weight: (out_channels, kx, ky, kz, in_channels / groups). It starts uniform within
            1 / sqrt(fan-in), in this and every other convolution.
        bias: (out_channels,), which starts at zero. It is absent with `bias=False`.
        spec: The `KernelSpec`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrTriple = 3,
        stride: IntOrTriple = 1,
        padding: IntOrTriple = 0,
        dilation: IntOrTriple = 1,
        bias: bool = True,
        groups: int = 1,
        convention: str = "lattice",
        spatial_shape: IntOrTriple | None = None,
    ) -> None:
        spec = kernel_spec("Conv3d", kernel_size, stride, padding, dilation)
        options = window_options("Conv3d", spec, convention, spatial_shape)
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, *, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(ops.conv3d, x, coordinates=coordinates)


class SubmConv3d(_Convolution):
    """`ops.subm_conv3d` with a weight and a bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrTriple = 3,
        dilation: IntOrTriple = 1,
        bias: bool = True,
        groups: int = 1,
    ) -> None:
        spec = submanifold_spec("SubmConv3d", kernel_size, dilation)
        options = {"kernel_size": spec.size, "dilation": spec.dilation}
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return self._convolve(ops.subm_conv3d, x)


class ConvTranspose3d(_Convolution):
    """`ops.conv_transpose3d` with a weight and a bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrTriple = 2,
        stride: IntOrTriple = 2,
        padding: IntOrTriple = 0,
        dilation: IntOrTriple = 1,
        bias: bool = True,
        groups: int = 1,
        convention: str = "lattice",
        spatial_shape: IntOrTriple | None = None,
    ) -> None:
        spec = kernel_spec("ConvTranspose3d", kernel_size, stride, padding, dilation)
        options = window_options("ConvTranspose3d", spec, convention, spatial_shape)
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(ops.conv_transpose3d, x, coordinates=coordinates)


class GenerativeConvTranspose3d(_Convolution):
    """`ops.generative_conv_transpose3d` with a weight and a bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrTriple = 2,
        stride: IntOrTriple = 2,
        bias: bool = True,
        groups: int = 1,
    ) -> None:
        spec = kernel_spec("GenerativeConvTranspose3d", kernel_size, stride)
        options = {"kernel_size": spec.size, "stride": spec.stride}
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(ops.generative_conv_transpose3d, x, coordinates=coordinates)


class NormalizedSubmConv3d(_Convolution):
    """`ops.normalized_subm_conv3d` with a weight and a bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrTriple = 3,
        dilation: IntOrTriple = 1,
        bias: bool = True,
        groups: int = 1,
        eps: float = 1e-8,
    ) -> None:
        spec = submanifold_spec("NormalizedSubmConv3d", kernel_size, dilation)
        options = {"eps": eps, "kernel_size": spec.size, "dilation": spec.dilation}
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return self._convolve(ops.normalized_subm_conv3d, x)


class NormalizedConvTranspose3d(_Convolution):
    """`ops.normalized_conv_transpose3d` with a weight and a bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrTriple = 2,
        stride: IntOrTriple = 2,
        padding: IntOrTriple = 0,
        dilation: IntOrTriple = 1,
        bias: bool = True,
        groups: int = 1,
        convention: str = "lattice",
        spatial_shape: IntOrTriple | None = None,
        eps: float = 1e-8,
    ) -> None:
        spec = kernel_spec(name := type(self).__name__, kernel_size, stride, padding, dilation)
        options = {"eps": eps} | window_options(name, spec, convention, spatial_shape)
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(ops.normalized_conv_transpose3d, x, coordinates=coordinates)


class NormalizedGenerativeConvTranspose3d(_Convolution):
    """`ops.normalized_generative_conv_transpose3d` with a weight and a bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrTriple = 2,
        stride: IntOrTriple = 2,
        bias: bool = True,
        groups: int = 1,
        eps: float = 1e-8,
    ) -> None:
        spec = kernel_spec("NormalizedGenerativeConvTranspose3d", kernel_size, stride)
        options = {"eps": eps, "kernel_size": spec.size, "stride": spec.stride}
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(
            ops.normalized_generative_conv_transpose3d, x, coordinates=coordinates
        )
