"""Operations on sparse tensors."""

from ._convolution import conv3d, subm_conv3d
from ._points import voxelize
from ._pooling import avg_pool3d, max_pool3d, pool3d, sum_pool3d

__all__ = [
    "avg_pool3d",
    "conv3d",
    "max_pool3d",
    "pool3d",
    "subm_conv3d",
    "sum_pool3d",
    "voxelize",
]
