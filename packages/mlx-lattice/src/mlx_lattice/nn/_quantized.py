"""The quantized 3D convolutions that can be built directly, as to load saved weights into."""

from ..core._geometry import IntOrSizes
from ._convolution import Conv3d, ConvTranspose3d, GenerativeConvTranspose3d, SubmConv3d
from ._quantized_base import QuantizedConv


class QuantizedConv3d(QuantizedConv):
    """`Conv3d` with a packed weight, as in `QuantizedConv`.

    Args:
        in_channels, out_channels, kernel_size, stride, padding, dilation: As in `Conv3d`.
        bias, groups, convention, spatial_shape: Likewise.
        group_size: As in `quantize_weight`.
        bits: 4 or 8.

    Example:
        >>> ml.nn.QuantizedConv3d(32, 16).weight.shape
        (27, 4, 16)
    """

    _replaces = Conv3d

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
        group_size: int | None = None,
        bits: int = 4,
    ) -> None:
        source = Conv3d(
            in_channels,
            out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            bias=bias,
            groups=groups,
            convention=convention,
            spatial_shape=spatial_shape,
        )
        super().__init__(source, group_size, bits)


class QuantizedSubmConv3d(QuantizedConv):
    """`SubmConv3d` with a packed weight, as in `QuantizedConv`.

    Args:
        in_channels, out_channels, kernel_size, dilation: As in `SubmConv3d`.
        bias, groups: Likewise.
        group_size: As in `quantize_weight`.
        bits: 4 or 8.

    Example:
        >>> ml.nn.QuantizedSubmConv3d(32, 16).weight.shape
        (27, 4, 16)
    """

    _replaces = SubmConv3d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrSizes = 3,
        dilation: IntOrSizes = 1,
        bias: bool = True,
        groups: int = 1,
        group_size: int | None = None,
        bits: int = 4,
    ) -> None:
        source = SubmConv3d(
            in_channels,
            out_channels,
            kernel_size=kernel_size,
            dilation=dilation,
            bias=bias,
            groups=groups,
        )
        super().__init__(source, group_size, bits)


class QuantizedConvTranspose3d(QuantizedConv):
    """`ConvTranspose3d` with a packed weight, as in `QuantizedConv`.

    Args:
        in_channels, out_channels, kernel_size, stride, padding, dilation: As in `ConvTranspose3d`.
        bias, groups, convention, spatial_shape: Likewise.
        group_size: As in `quantize_weight`.
        bits: 4 or 8.

    Example:
        >>> ml.nn.QuantizedConvTranspose3d(32, 16).weight.shape
        (8, 4, 16)
    """

    _replaces = ConvTranspose3d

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
        group_size: int | None = None,
        bits: int = 4,
    ) -> None:
        source = ConvTranspose3d(
            in_channels,
            out_channels,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            bias=bias,
            groups=groups,
            convention=convention,
            spatial_shape=spatial_shape,
        )
        super().__init__(source, group_size, bits)


class QuantizedGenerativeConvTranspose3d(QuantizedConv):
    """`GenerativeConvTranspose3d` with a packed weight, as in `QuantizedConv`.

    Args:
        in_channels, out_channels, kernel_size, stride: As in `GenerativeConvTranspose3d`.
        bias, groups: Likewise.
        group_size: As in `quantize_weight`.
        bits: 4 or 8.

    Example:
        >>> ml.nn.QuantizedGenerativeConvTranspose3d(32, 16).weight.shape
        (8, 4, 16)
    """

    _replaces = GenerativeConvTranspose3d

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        kernel_size: IntOrSizes = 2,
        stride: IntOrSizes = 2,
        bias: bool = True,
        groups: int = 1,
        group_size: int | None = None,
        bits: int = 4,
    ) -> None:
        source = GenerativeConvTranspose3d(
            in_channels,
            out_channels,
            kernel_size=kernel_size,
            stride=stride,
            bias=bias,
            groups=groups,
        )
        super().__init__(source, group_size, bits)
