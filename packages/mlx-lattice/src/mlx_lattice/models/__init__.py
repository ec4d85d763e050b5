"""Whole networks."""

from ._blocks import BasicBlock
from ._resnet import SparseResNet
from ._unet import MinkUNet

__all__ = ["BasicBlock", "MinkUNet", "SparseResNet"]
