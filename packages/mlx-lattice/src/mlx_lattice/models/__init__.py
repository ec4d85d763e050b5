"""Whole networks."""

from ._blocks import BasicBlock
from ._point_transformer import PointTransformerV3
from ._resnet import SparseResNet
from ._segmentor import Segmentor
from ._sonata import Sonata
from ._spunet import SpUNet
from ._unet import MinkUNet
from ._voxel_backbone import VoxelBackBone8x

__all__ = [
    "BasicBlock",
    "MinkUNet",
    "PointTransformerV3",
    "Segmentor",
    "Sonata",
    "SpUNet",
    "SparseResNet",
    "VoxelBackBone8x",
]
