"""A residual classifier, for one prediction about each cloud."""

from collections.abc import Sequence

import mlx.core as mx

from .. import nn, ops
from ..core._tensor import SparseTensor
from ..nn._base import Layer
from ._blocks import DownStage, stage_sizes, stem


class SparseResNet(Layer):
    """A residual network that classifies whole clouds.

    Each stage halves the resolution, and a global average feeds the last linear layer. The weights
    start random.

    Args:
        in_channels: The channels of the input.
        num_classes: The number of classes.
        widths: The channels of each stage.
        depths: The number of `BasicBlock` layers in each stage, or one number for all.
        stem_width: The channels of the first convolution.
        stem_kernel_size: The size of its kernel, which is odd.
        norm: The class of the normalization layers: `nn.BatchNorm` or a subclass, such as
            `nn.SyncBatchNorm`.

    Example:
        >>> coords = [[0, 0, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0]]
        >>> x = ml.SparseTensor(coords, [[1.0], [3.0], [5.0]])
        >>> ml.models.SparseResNet(1, 10, widths=(8, 16), depths=1)(x).shape
        (2, 10)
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
        """Classify each batch element.

        Args:
            x: A 3D tensor with `in_channels` channels.

        Returns:
            The logits, an array of shape ``(batch_size, num_classes)``.
        """
        x = self.stem(x)
        for stage in self.stages:
            x = stage(x)
        logits: mx.array = self.head(ops.global_avg_pool(x))
        return logits
