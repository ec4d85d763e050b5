"""Convolution layers: a base for each kind, and its 3D layer."""

import math
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_size

from .. import ops
from ..core._geometry import IntOrSizes, KernelSpec, kernel_spec, submanifold_spec
from ..core._tensor import SparseTensor
from ..ops._output_rows import Coordinates
from ._base import Spatial, window_options


class _Convolution(Spatial):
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
        self._require_axes(x)
        return op(x, self.weight, self.get("bias"), **call, **self._options)

    def _extra_repr(self) -> str:
        options = super()._extra_repr()
        return f"{self.in_channels}, {self.out_channels}, {options}, bias={'bias' in self}"


class _Conv(_Convolution):
    _function = staticmethod(ops.conv)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrSizes = 3,
        stride: IntOrSizes = 1,
        padding: IntOrSizes = 0,
        dilation: IntOrSizes = 1,
        bias: bool = True,
        groups: int = 1,
        convention: str = "lattice",
        spatial_shape: IntOrSizes | None = None,
    ) -> None:
        name = type(self).__name__
        spec = kernel_spec(name, kernel_size, stride, padding, dilation, ndim=self._ndim)
        options = window_options(name, spec, convention, spatial_shape)
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, *, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(self._function, x, coordinates=coordinates)


class Conv3d(_Conv):
    """`ops.conv3d` with a weight and a bias.

    Attributes:
        weight: (out_channels, kx, ky, kz, in_channels / groups). It starts uniform within
            1 / sqrt(fan-in), in this and every other convolution.
        bias: (out_channels,), which starts at zero. It is absent with `bias=False`.
        spec: The `KernelSpec`.
    """

    _ndim, _function = 3, staticmethod(ops.conv3d)


class _SubmConv(_Convolution):
    _function = staticmethod(ops.subm_conv)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrSizes = 3,
        dilation: IntOrSizes = 1,
        bias: bool = True,
        groups: int = 1,
    ) -> None:
        spec = submanifold_spec(type(self).__name__, kernel_size, dilation, ndim=self._ndim)
        options = {"kernel_size": spec.size, "dilation": spec.dilation}
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return self._convolve(self._function, x)


class SubmConv3d(_SubmConv):
    """`ops.subm_conv3d` with a weight and a bias."""

    _ndim, _function = 3, staticmethod(ops.subm_conv3d)


class _ConvTranspose(_Convolution):
    _function = staticmethod(ops.conv_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrSizes = 2,
        stride: IntOrSizes = 2,
        padding: IntOrSizes = 0,
        dilation: IntOrSizes = 1,
        bias: bool = True,
        groups: int = 1,
        convention: str = "lattice",
        spatial_shape: IntOrSizes | None = None,
    ) -> None:
        name = type(self).__name__
        spec = kernel_spec(name, kernel_size, stride, padding, dilation, ndim=self._ndim)
        options = window_options(name, spec, convention, spatial_shape)
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(self._function, x, coordinates=coordinates)


class ConvTranspose3d(_ConvTranspose):
    """`ops.conv_transpose3d` with a weight and a bias."""

    _ndim, _function = 3, staticmethod(ops.conv_transpose3d)


class _GenerativeConvTranspose(_Convolution):
    _function = staticmethod(ops.generative_conv_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrSizes = 2,
        stride: IntOrSizes = 2,
        bias: bool = True,
        groups: int = 1,
    ) -> None:
        spec = kernel_spec(type(self).__name__, kernel_size, stride, ndim=self._ndim)
        options = {"kernel_size": spec.size, "stride": spec.stride}
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(self._function, x, coordinates=coordinates)


class GenerativeConvTranspose3d(_GenerativeConvTranspose):
    """`ops.generative_conv_transpose3d` with a weight and a bias."""

    _ndim, _function = 3, staticmethod(ops.generative_conv_transpose3d)


class _NormalizedSubmConv(_Convolution):
    _function = staticmethod(ops.normalized_subm_conv)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrSizes = 3,
        dilation: IntOrSizes = 1,
        bias: bool = True,
        groups: int = 1,
        eps: float = 1e-8,
    ) -> None:
        spec = submanifold_spec(type(self).__name__, kernel_size, dilation, ndim=self._ndim)
        options = {"eps": eps, "kernel_size": spec.size, "dilation": spec.dilation}
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return self._convolve(self._function, x)


class NormalizedSubmConv3d(_NormalizedSubmConv):
    """`ops.normalized_subm_conv3d` with a weight and a bias."""

    _ndim, _function = 3, staticmethod(ops.normalized_subm_conv3d)


class _NormalizedConvTranspose(_Convolution):
    _function = staticmethod(ops.normalized_conv_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrSizes = 2,
        stride: IntOrSizes = 2,
        padding: IntOrSizes = 0,
        dilation: IntOrSizes = 1,
        bias: bool = True,
        groups: int = 1,
        convention: str = "lattice",
        spatial_shape: IntOrSizes | None = None,
        eps: float = 1e-8,
    ) -> None:
        name = type(self).__name__
        spec = kernel_spec(name, kernel_size, stride, padding, dilation, ndim=self._ndim)
        options = {"eps": eps} | window_options(name, spec, convention, spatial_shape)
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(self._function, x, coordinates=coordinates)


class NormalizedConvTranspose3d(_NormalizedConvTranspose):
    """`ops.normalized_conv_transpose3d` with a weight and a bias."""

    _ndim, _function = 3, staticmethod(ops.normalized_conv_transpose3d)


class _NormalizedGenerativeConvTranspose(_Convolution):
    _function = staticmethod(ops.normalized_generative_conv_transpose)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrSizes = 2,
        stride: IntOrSizes = 2,
        bias: bool = True,
        groups: int = 1,
        eps: float = 1e-8,
    ) -> None:
        spec = kernel_spec(type(self).__name__, kernel_size, stride, ndim=self._ndim)
        options = {"eps": eps, "kernel_size": spec.size, "stride": spec.stride}
        super().__init__(in_channels, out_channels, spec, bias, groups, options)

    def __call__(self, x: SparseTensor, coordinates: Coordinates | None = None) -> SparseTensor:
        return self._convolve(self._function, x, coordinates=coordinates)


class NormalizedGenerativeConvTranspose3d(_NormalizedGenerativeConvTranspose):
    """`ops.normalized_generative_conv_transpose3d` with a weight and a bias."""

    _ndim, _function = 3, staticmethod(ops.normalized_generative_conv_transpose3d)
