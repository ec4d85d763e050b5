"""Layers that move between cells and their children."""

from typing import Any

from .. import ops
from ..core._geometry import IntOrTriple, as_triple
from ..core._tensor import SparseTensor
from ._base import Configured


class _ByFactor(Configured):
    def __init__(self, *, factor: IntOrTriple = 2) -> None:
        super().__init__(factor=as_triple(factor, type(self).__name__, "factor"))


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
