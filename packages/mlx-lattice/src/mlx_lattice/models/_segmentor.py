"""A linear head on a point transformer."""

from typing import cast

from mlx_sparse_kernels.arguments import as_size

from .. import nn
from ..core._tensor import SparseTensor
from ..nn._base import Layer
from ._point_transformer import PointTransformerV3
from ._sonata import Sonata


class Segmentor(Layer):
    """A point transformer and the linear `seg_head` that gives logits on the input's key.

    With `enc_mode`, the head reads each row's features and then its ancestors', as in Pointcept.

    Args:
        backbone: A `PointTransformerV3` or a `Sonata`.
        num_classes: The channels of the output.

    Example:
        >>> model = ml.models.Segmentor(ml.models.Sonata(enc_mode=True), 20).eval()
        >>> model(ml.SparseTensor([[0, 0, 0, 0], [0, 5, 1, 2]], mx.ones((2, 6)))).shape
        (2, 20)
    """

    def __init__(self, backbone: PointTransformerV3 | Sonata, num_classes: int) -> None:
        super().__init__()
        if not isinstance(backbone, PointTransformerV3 | Sonata):
            raise TypeError(
                "[Segmentor] backbone must be a PointTransformerV3 or a Sonata but is "
                f"{type(backbone).__name__}."
            )
        classes = as_size(num_classes, "Segmentor", "num_classes", least=1, strict=True)
        self.backbone, self.seg_head = backbone, nn.Linear(backbone._point_channels, classes)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Classify every voxel.

        Args:
            x: An input of the backbone.

        Returns:
            A tensor of logits with `num_classes` channels, on the coordinates of `x`.
        """
        return cast(SparseTensor, self.seg_head(self.backbone._point_features(x)))
