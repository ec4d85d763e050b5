"""A residual classifier, for one prediction about each cloud."""

from collections.abc import Sequence

import mlx.core as mx

from .. import nn, ops
from ..core._tensor import SparseTensor
from ..nn._base import Layer
from ._blocks import DownStage, stage_sizes, stem


class SparseResNet(Layer):
    """Stages that each halve the resolution, a global average, and (batches, classes) logits.

    Args:
        widths: The channels of each stage.
        depths: The residual blocks of each stage, or one number for all.
        norm: `nn.BatchNorm` or a subclass.
    """

    def __init__(
        self,
        in_channels: int,
        num_classes: int,
        *,
        widths: Sequence[int] = (64, 128, 256, 512),
        depths: int | Sequence[int] = 2,
        stem_width: int = 32,
        stem_kernel_size: int = 3,
        norm: type[nn.BatchNorm] = nn.BatchNorm,
    ) -> None:
        super().__init__()
        sizes, inputs = stage_sizes("SparseResNet", widths, depths), [stem_width, *widths]
        self.stem = stem(in_channels, stem_width, stem_kernel_size, norm)
        self.stages = [DownStage(inputs[i], *size, norm) for i, size in enumerate(sizes)]
        self.head = nn.Linear(widths[-1], num_classes)

    def __call__(self, x: SparseTensor) -> mx.array:
        x = self.stem(x)
        for stage in self.stages:
            x = stage(x)
        logits: mx.array = self.head(ops.global_avg_pool(x))
        return logits
