"""Layers that move between cells and their children."""

from typing import Any

from .. import ops
from ..core._geometry import IntOrSizes, as_ndim, as_sizes
from ..core._tensor import SparseTensor
from ._base import Configured


class _ByFactor(Configured):
    def __init__(self, *, factor: IntOrSizes = 2) -> None:
        name = type(self).__name__
        if hasattr(factor, "__len__"):
            factor = as_sizes(factor, as_ndim(len(factor), name), name, "factor")
        else:  # one number serves any number of axes
            (factor,) = as_sizes(factor, 1, name, "factor")
        super().__init__(factor=factor)


class Subdivide(_ByFactor):
    """`ops.subdivide` as a layer.

    Example:
        >>> ml.nn.Subdivide()(ml.SparseTensor([[0, 0, 0, 0]], mx.ones((1, 4)))).shape
        (8, 4)
    """

    def __call__(
        self, x: SparseTensor, target: SparseTensor | None = None, *, mask: Any = None
    ) -> SparseTensor:
        return ops.subdivide(x, target, mask=mask, **self._options)


class SpatialToChannel(_ByFactor):
    """`ops.spatial_to_channel` as a layer.

    Example:
        >>> ml.nn.SpatialToChannel()(ml.SparseTensor([[0, 0, 0, 0]], mx.ones((1, 4)))).shape
        (1, 32)
    """

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return ops.spatial_to_channel(x, **self._options)


class ChannelToSpatial(_ByFactor):
    """`ops.channel_to_spatial` as a layer.

    Example:
        >>> ml.nn.ChannelToSpatial()(ml.SparseTensor([[0, 0, 0, 0]], mx.ones((1, 32)))).shape
        (8, 4)
    """

    def __call__(
        self, x: SparseTensor, target: SparseTensor | None = None, *, mask: Any = None
    ) -> SparseTensor:
        return ops.channel_to_spatial(x, target, mask=mask, **self._options)
