"""Pointcept's sparse U-Net."""

from collections.abc import Sequence
from typing import cast

import mlx.core as mx
from mlx.nn.layers.containers import Sequential

from .. import nn, ops
from ..core._tensor import SparseTensor, layout_of
from ..nn._base import Layer
from ._published import Backbone, ConvNormReLU, Named, Stages, batch_norm


class _Block(Layer):
    def __init__(self, in_channels: int, width: int, norm: type[nn.BatchNorm]) -> None:
        super().__init__()
        if in_channels != width:
            projection = nn.SubmConv3d(in_channels, width, kernel_size=1, bias=False)
            self.proj = Sequential(projection, batch_norm(width, norm))
        self.conv1 = nn.SubmConv3d(in_channels, width, bias=False)
        self.bn1 = batch_norm(width, norm)
        self.conv2 = nn.SubmConv3d(width, width, bias=False)
        self.bn2 = batch_norm(width, norm)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        residual = self.proj(x) if "proj" in self else x
        y = self.conv2(self.bn1(self.conv1(x), relu=True))
        return cast(SparseTensor, self.bn2(y, residual=residual, relu=True))


def _blocks(in_channels: int, width: int, depth: int, norm: type[nn.BatchNorm]) -> Named:
    inputs = [width if i else in_channels for i in range(depth)]
    return Named(**{f"block{i}": _Block(size, width, norm) for i, size in enumerate(inputs)})


def _batch_means(x: SparseTensor) -> SparseTensor:
    means = ops.global_avg_pool(x)
    coords = mx.pad(mx.arange(len(means))[:, None], [(0, 0), (0, layout_of(x).map.axes)])
    return SparseTensor(coords, means, x.stride, batch_size=len(means))


class SpUNet(Backbone):
    """Pointcept's `SpUNetBase` (SpUNet-v1m1), a residual U-Net. Its output has the input's key.

    Args:
        in_channels: The channels of the input.
        num_classes: The channels of the last layer. With 0, there is no such layer.
        base_channels: The width of the first convolution.
        channels: The width of each stage: the encoder's, then as many for the decoder.
        layers: The residual blocks of each stage.
        enc_mode: Leave out the decoder and average over each batch element. The output then has one
            row for each, at the origin.
        cls_mode: The former name of `enc_mode`.
        norm: The class of the normalization layers: `nn.BatchNorm` or a subclass, such as
            `nn.SyncBatchNorm`.

    Example:
        >>> model = ml.models.SpUNet(3, 20, channels=(8, 16, 16, 8), layers=(1, 1, 1, 1))
        >>> model(ml.SparseTensor([[0, 0, 0, 0], [0, 5, 1, 2]], mx.ones((2, 3)))).shape
        (2, 20)
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        base_channels: int = 32,
        channels: Sequence[int] = (32, 64, 128, 256, 256, 128, 96, 96),
        layers: Sequence[int] = (2, 3, 4, 6, 2, 2, 2, 2),
        enc_mode: bool = False,
        *,
        cls_mode: bool = False,
        norm: type[nn.BatchNorm] = nn.BatchNorm,
    ) -> None:
        super().__init__(in_channels)
        if len(channels) % 2 or not len(channels):
            raise ValueError(
                f"[SpUNet] channels needs as many stages up as down but has {len(channels)} in all."
            )
        widths = self._sizes("channels", channels, len(channels))
        depths, levels = self._sizes("layers", layers, len(widths), least=0), len(widths) // 2
        inputs = [self._size("base_channels", base_channels), *widths]
        self.enc_mode = bool(enc_mode or cls_mode)

        stem = nn.SubmConv3d(in_channels, base_channels, kernel_size=5, bias=False)
        self.conv_input = ConvNormReLU(stem, norm)
        self.down, self.enc, self.up, self.dec = [], [], [], []
        for s in range(levels):
            down = nn.Conv3d(inputs[s], widths[s], kernel_size=2, stride=2, bias=False)
            self.down.append(ConvNormReLU(down, norm))
            self.enc.append(_blocks(widths[s], widths[s], depths[s], norm))
        for s in range(0 if self.enc_mode else levels):
            width, depth = widths[-1 - s], self._size("a decoder's layers", depths[-1 - s])
            up = nn.ConvTranspose3d(widths[-2 - s], width, bias=False)
            self.up.append(ConvNormReLU(up, norm))
            self.dec.append(_blocks(width + inputs[s], width, depth, norm))
        if self._size("num_classes", num_classes, least=0):
            width = widths[levels - 1 if self.enc_mode else -1]
            self.final = nn.SubmConv3d(width, num_classes, kernel_size=1)

    def _stages(self, x: SparseTensor) -> Stages:
        x, skips = self.conv_input(x), []
        yield "conv_input", x
        for s, (down, blocks) in enumerate(zip(self.down, self.enc, strict=True)):
            skips.append(x)
            yield f"enc.{s}", (x := blocks(down(x)))
        for s in reversed(range(len(self.dec))):
            skip = skips.pop()
            yield f"dec.{s}", (x := self.dec[s](ops.cat([self.up[s](x, coordinates=skip), skip])))
        if "final" in self:
            yield "final", (x := self.final(x))
        if self.enc_mode:
            yield "mean", _batch_means(x)
