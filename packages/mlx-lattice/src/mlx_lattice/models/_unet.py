"""MinkUNet, for a prediction at every voxel."""

from collections.abc import Sequence
from itertools import pairwise

from .. import nn, ops
from ..core._arguments import on_gpu
from ..core._coordinate_map import CoordinateMap, build_relations
from ..core._geometry import KernelSpec, Window
from ..core._tensor import SparseTensor, layout_of
from ..nn._base import Layer
from ._blocks import ConvUnit, DownStage, blocks, stage_sizes, stem

_BLOCK, _HALVE = Window.centered(KernelSpec(3)), Window.centered(KernelSpec(2, stride=2))


def _build_levels(finest: CoordinateMap, halvings: int) -> None:
    """Build the relations of all levels together, as each on its own would stall the GPU twice."""
    maps = [finest]
    for _ in range(halvings):
        maps.append(maps[-1].downsampled(_HALVE.stride, "conv3d"))
    within = [(map, map, _BLOCK) for map in maps]
    build_relations([*within, *((fine, coarse, _HALVE) for fine, coarse in pairwise(maps))])


class UpStage(Layer):
    """Upsamples to an encoder level, concatenates its features and runs residual blocks."""

    def __init__(
        self, in_channels: int, skip_channels: int, width: int, depth: int, norm: type[nn.BatchNorm]
    ) -> None:
        super().__init__()
        self.up = ConvUnit(nn.ConvTranspose3d(in_channels, width, bias=False), norm)
        self.blocks = blocks(width + skip_channels, width, depth, norm)

    def __call__(self, x: SparseTensor, skip: SparseTensor) -> SparseTensor:
        result: SparseTensor = self.blocks(ops.cat([self.up(x, coordinates=skip), skip]))
        return result


class MinkUNet(Layer):
    """The residual U-Net of Choy, Gwak and Savarese (2019), for a prediction at every voxel.

    Each stage of the encoder halves the resolution, and each of the decoder doubles it. The weights
    start random.

    Args:
        in_channels: The channels of the input.
        out_channels: The channels of the output, such as the number of classes.
        widths: The channels of each stage: the encoder's, then as many for the decoder.
        depths: The number of `BasicBlock` layers in each stage, or one number for all.
        stem_width: The channels of the first convolution.
        stem_kernel_size: The size of its kernel, which is odd.
        norm: The class of the normalization layers: `nn.BatchNorm` or a subclass, such as
            `nn.SyncBatchNorm`.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> y = ml.models.MinkUNet(1, 20, widths=(8, 16, 16, 8), depths=1)(x)
        >>> y.shape, y.same_coords(x)
        ((3, 20), True)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        widths: Sequence[int] = (32, 64, 128, 256, 256, 128, 96, 96),
        depths: int | Sequence[int] = 2,
        stem_width: int = 32,
        stem_kernel_size: int = 3,
        norm: type[nn.BatchNorm] = nn.BatchNorm,
    ) -> None:
        super().__init__()
        sizes, levels = stage_sizes("MinkUNet", widths, depths), len(widths) // 2
        if len(widths) % 2:
            raise ValueError(
                f"[MinkUNet] widths needs as many stages up as down but has {len(widths)} in all."
            )
        inputs = [stem_width, *widths]
        self.stem = stem(in_channels, stem_width, stem_kernel_size, norm)
        self.encoder = [DownStage(inputs[i], *sizes[i], norm) for i in range(levels)]
        self.decoder = [
            UpStage(inputs[levels + i], inputs[levels - 1 - i], *sizes[levels + i], norm)
            for i in range(levels)
        ]
        self.head = nn.Linear(widths[-1], out_channels)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Predict at every voxel.

        Args:
            x: A 3D tensor with `in_channels` channels.

        Returns:
            A tensor with `out_channels` channels, on the coordinates of `x`.
        """
        finest, halvings = layout_of(x, "MinkUNet").map, len(self.encoder)
        if on_gpu() and not finest.traced:
            finest.derived(("levels", halvings), lambda: _build_levels(finest, halvings))
        x, skips = self.stem(x), []
        for down in self.encoder:
            skips.append(x)
            x = down(x)
        for up in self.decoder:
            x = up(x, skips.pop())
        result: SparseTensor = self.head(x)
        return result
