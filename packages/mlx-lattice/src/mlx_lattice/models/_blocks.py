"""The parts that the networks share."""

from collections.abc import Sequence
from typing import Any, cast

from mlx.nn.layers.containers import Sequential

from mlx_sparse_kernels.arguments import as_size

from .. import nn
from ..core._tensor import SparseTensor
from ..nn._base import Layer


class ConvUnit(Layer):
    """A convolution, its normalization and a ReLU."""

    def __init__(self, conv: Any, norm: type[nn.BatchNorm]) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm(conv.out_channels)

    def __call__(self, x: SparseTensor, **keywords: Any) -> SparseTensor:
        return cast(SparseTensor, self.norm(self.conv(x, **keywords), relu=True))


class BasicBlock(Layer):
    """A residual block of two 3x3x3 submanifold convolutions, with batch norms and ReLUs.

    Args:
        in_channels: The channels of the input.
        out_channels: The channels of the output. If they differ, the shortcut is a 1x1x1
            convolution with a batch norm.
        norm: The class of the normalization layers: `nn.BatchNorm` or a subclass, such as
            `nn.SyncBatchNorm`.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.models.BasicBlock(1, 16)(x).shape
        (2, 16)
    """

    def __init__(
        self, in_channels: int, out_channels: int, *, norm: type[nn.BatchNorm] = nn.BatchNorm
    ) -> None:
        super().__init__()
        self.conv1 = nn.SubmConv3d(in_channels, out_channels, bias=False)
        self.norm1 = norm(out_channels)
        self.conv2 = nn.SubmConv3d(out_channels, out_channels, bias=False)
        self.norm2 = norm(out_channels)
        if in_channels != out_channels:
            projection = nn.SubmConv3d(in_channels, out_channels, kernel_size=1, bias=False)
            self.shortcut = Sequential(projection, norm(out_channels))

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Run the block.

        Args:
            x: A 3D tensor with `in_channels` channels.

        Returns:
            A tensor with `out_channels` channels, on the coordinates of `x`.
        """
        residual = self.shortcut(x) if "shortcut" in self else x
        y = self.conv2(self.norm1(self.conv1(x), relu=True))
        return cast(SparseTensor, self.norm2(y, residual=residual, relu=True))


def blocks(in_channels: int, width: int, depth: int, norm: type[nn.BatchNorm]) -> Sequential:
    return Sequential(
        *(BasicBlock(width if i else in_channels, width, norm=norm) for i in range(depth))
    )


class DownStage(Layer):
    """Halves the resolution, and then runs residual blocks."""

    def __init__(self, in_channels: int, width: int, depth: int, norm: type[nn.BatchNorm]) -> None:
        super().__init__()
        conv = nn.Conv3d(in_channels, in_channels, kernel_size=2, stride=2, bias=False)
        self.down, self.blocks = ConvUnit(conv, norm), blocks(in_channels, width, depth, norm)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return cast(SparseTensor, self.blocks(self.down(x)))


def stem(in_channels: int, width: int, kernel_size: int, norm: type[nn.BatchNorm]) -> ConvUnit:
    return ConvUnit(nn.SubmConv3d(in_channels, width, kernel_size=kernel_size, bias=False), norm)


def stage_sizes(
    model: str, widths: Sequence[int], depths: int | Sequence[int]
) -> list[tuple[int, int]]:
    """The width and the number of blocks of each stage."""
    depths = [depths] * len(widths) if isinstance(depths, int) else depths
    if len(depths) != len(widths) or not len(widths):
        raise ValueError(
            f"[{model}] needs at least one width and a depth for each, but got widths "
            f"{tuple(widths)} and depths {tuple(depths)}."
        )
    widths = [as_size(width, model, "a width", least=1, strict=True) for width in widths]
    depths = [as_size(depth, model, "a depth", least=1, strict=True) for depth in depths]
    return list(zip(widths, depths, strict=True))
