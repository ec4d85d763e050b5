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
from ._quantized_base import QuantizedConv, check_mode, quantize_convolution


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

    def to_quantized(
        self,
        group_size: int | None = None,
        bits: int | None = None,
        mode: str = "affine",
        quantize_input: bool = False,
    ) -> QuantizedConv:
        """Make a copy of this layer with a quantized weight, as `mlx.nn.quantize` asks for.

        Args:
            group_size: The input channels that share a scale and an offset, as in
                `quantize_weight`.
            bits: The bits of a weight, 4 or 8; by default 4.
            mode: Only "affine" is supported.
            quantize_input: Only False is supported.

        Returns:
            The quantized layer of this kind, which is called in the same way.
        """
        check_mode(type(self).__name__, mode, quantize_input)
        return quantize_convolution(self, group_size, 4 if bits is None else bits)

    def _extra_repr(self) -> str:
        options = super()._extra_repr()
        return f"{self.in_channels}, {self.out_channels}, {options}, bias={'bias' in self}"


class _Conv(_Convolution):
    """An odd kernel is already centered, so it needs no padding. See `ops.conv`.

    Args:
        $arguments

    Attributes:
        $parameters

    Example:
        >>> x = ml.SparseTensor($pair, mx.ones((2, 4))$ndim)
        >>> y = ml.nn.$name(4, 8, kernel_size=2, stride=2)(x)
        >>> y.shape, y.stride
        ((1, 8), $twos)
    """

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
        """Apply the convolution.

        Args:
            x: A tensor with `in_channels` channels, and the layer's number of axes.
            coordinates: The output rows instead: a tensor or key at the output's stride, or
                ``(M, 1 + ndim)`` integers.

        Returns:
            A tensor with `out_channels` channels, at the stride of `x` times the layer's.
        """
        return self._convolve(self._function, x, coordinates=coordinates)


class Conv3d(_Conv):
    """Apply a sparse 3D convolution."""

    _ndim, _function = 3, staticmethod(ops.conv3d)


class _SubmConv(_Convolution):
    """The kernel is odd and centered, and the output has the input's coordinates.

    Args:
        $arguments

    Attributes:
        $parameters

    Example:
        >>> x = ml.SparseTensor($pair, mx.ones((2, 4))$ndim)
        >>> y = ml.nn.$name(4, 8)(x)
        >>> y.shape, y.same_coords(x)
        ((2, 8), True)
    """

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
        """Apply the submanifold convolution.

        Args:
            x: A tensor with `in_channels` channels, and the layer's number of axes.

        Returns:
            A tensor with `out_channels` channels, on the coordinates of `x`.
        """
        return self._convolve(self._function, x)


class SubmConv3d(_SubmConv):
    """Apply a 3D submanifold convolution."""

    _ndim, _function = 3, staticmethod(ops.subm_conv3d)


class _ConvTranspose(_Convolution):
    """The kernel is never centered. `ops.conv_transpose` describes the geometry.

    Args:
        $arguments

    Attributes:
        $parameters

    Example:
        >>> x = ml.SparseTensor($pair, mx.ones((2, 4))$ndim)
        >>> coarse, up = ml.ops.max_pool(x), ml.nn.$name(4, 8)
        >>> up(coarse).shape, up(coarse, coordinates=x).shape
        (($children, 8), (2, 8))
    """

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
        """Apply the transposed convolution.

        Args:
            x: A tensor with `in_channels` channels, and the layer's number of axes.
            coordinates: The output rows, such as an earlier layer's tensor; by default every cell
                reached.

        Returns:
            A tensor with `out_channels` channels, at the stride of `x` divided by the layer's.
        """
        return self._convolve(self._function, x, coordinates=coordinates)


class ConvTranspose3d(_ConvTranspose):
    """Apply a sparse 3D transposed convolution."""

    _ndim, _function = 3, staticmethod(ops.conv_transpose3d)


class _GenerativeConvTranspose(_Convolution):
    """Input i reaches the cells ``i * stride + j``, for each tap j, and the output has them all.

    Args:
        $arguments

    Attributes:
        $parameters

    Example:
        >>> x = ml.SparseTensor($pair, mx.ones((2, 4))$ndim)
        >>> coarse, up = ml.ops.max_pool(x), ml.nn.$name(4, 8)
        >>> up(coarse).shape, up(coarse, coordinates=x).shape
        (($children, 8), (2, 8))
    """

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
        """Apply the transposed convolution.

        Args:
            x: A tensor with `in_channels` channels, and the layer's number of axes.
            coordinates: The output rows, such as an earlier layer's tensor; by default every cell
                reached.

        Returns:
            A tensor with `out_channels` channels, at the stride of `x` divided by the layer's.
        """
        return self._convolve(self._function, x, coordinates=coordinates)


class GenerativeConvTranspose3d(_GenerativeConvTranspose):
    """Upsample a 3D tensor by a generative transposed convolution."""

    _ndim, _function = 3, staticmethod(ops.generative_conv_transpose3d)


class _NormalizedSubmConv(_Convolution):
    """The number of neighbors does not change a row's scale. See `ops.normalized_subm_conv`.

    Args:
        $arguments

    Attributes:
        $parameters

    Example:
        >>> x = ml.SparseTensor($pair, mx.ones((2, 4))$ndim)
        >>> y = ml.nn.$name(4, 8)(x)
        >>> y.shape, y.same_coords(x)
        ((2, 8), True)
    """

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
        """Apply the submanifold convolution.

        Args:
            x: A tensor with `in_channels` channels, and the layer's number of axes.

        Returns:
            A tensor with `out_channels` channels, on the coordinates of `x`.
        """
        return self._convolve(self._function, x)


class NormalizedSubmConv3d(_NormalizedSubmConv):
    """Apply a normalized 3D submanifold convolution."""

    _ndim, _function = 3, staticmethod(ops.normalized_subm_conv3d)


class _NormalizedConvTranspose(_Convolution):
    """It has the geometry of `ops.conv_transpose`, and is normalized by the taps present.

    Args:
        $arguments

    Attributes:
        $parameters

    Example:
        >>> x = ml.SparseTensor($pair, mx.ones((2, 4))$ndim)
        >>> coarse, up = ml.ops.max_pool(x), ml.nn.$name(4, 8)
        >>> up(coarse).shape, up(coarse, coordinates=x).shape
        (($children, 8), (2, 8))
    """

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
        """Apply the transposed convolution.

        Args:
            x: A tensor with `in_channels` channels, and the layer's number of axes.
            coordinates: The output rows, such as an earlier layer's tensor; by default every cell
                reached.

        Returns:
            A tensor with `out_channels` channels, at the stride of `x` divided by the layer's.
        """
        return self._convolve(self._function, x, coordinates=coordinates)


class NormalizedConvTranspose3d(_NormalizedConvTranspose):
    """Apply a normalized sparse 3D transposed convolution."""

    _ndim, _function = 3, staticmethod(ops.normalized_conv_transpose3d)


class _NormalizedGenerativeConvTranspose(_Convolution):
    """It has the geometry of `ops.generative_conv_transpose`, normalized by the taps present.

    Args:
        $arguments

    Attributes:
        $parameters

    Example:
        >>> x = ml.SparseTensor($pair, mx.ones((2, 4))$ndim)
        >>> coarse, up = ml.ops.max_pool(x), ml.nn.$name(4, 8)
        >>> up(coarse).shape, up(coarse, coordinates=x).shape
        (($children, 8), (2, 8))
    """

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
        """Apply the transposed convolution.

        Args:
            x: A tensor with `in_channels` channels, and the layer's number of axes.
            coordinates: The output rows, such as an earlier layer's tensor; by default every cell
                reached.

        Returns:
            A tensor with `out_channels` channels, at the stride of `x` divided by the layer's.
        """
        return self._convolve(self._function, x, coordinates=coordinates)


class NormalizedGenerativeConvTranspose3d(_NormalizedGenerativeConvTranspose):
    """Upsample a 3D tensor by a normalized generative transposed convolution."""

    _ndim, _function = 3, staticmethod(ops.normalized_generative_conv_transpose3d)
