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
    """Upsample by copying each row into its child cells, as `ops.subdivide` does.

    Args:
        factor: The children of a cell along an axis: one integer, or one for each axis.

    Example:
        >>> ml.nn.Subdivide()(ml.SparseTensor([[0, 0, 0, 0]], mx.ones((1, 4)))).shape
        (8, 4)
    """

    def __call__(
        self, x: SparseTensor, target: SparseTensor | None = None, *, mask: Any = None
    ) -> SparseTensor:
        """Copy each row into its children.

        Args:
            x: A tensor with features of shape ``(N, C)``.
            target: A tensor whose rows the result takes, in place of all children.
            mask: ``(N, children)`` booleans that choose the children instead, with x fastest.

        Returns:
            A tensor with C channels, on the finer grid.
        """
        return ops.subdivide(x, target, mask=mask, **self._options)


class SpatialToChannel(_ByFactor):
    """Downsample by moving child cells into the channels, as `ops.spatial_to_channel` does.

    Args:
        factor: The children of a cell along an axis: one integer, or one for each axis.

    Example:
        >>> ml.nn.SpatialToChannel()(ml.SparseTensor([[0, 0, 0, 0]], mx.ones((1, 4)))).shape
        (1, 32)
    """

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Put the children of each cell side by side.

        Args:
            x: A tensor with features of shape ``(N, C)``.

        Returns:
            A tensor of the parents with ``children * C`` channels, and zeros for absent children.
        """
        return ops.spatial_to_channel(x, **self._options)


class ChannelToSpatial(_ByFactor):
    """Upsample by moving channels into child cells, as `ops.channel_to_spatial` does.

    Args:
        factor: The children of a cell along an axis: one integer, or one for each axis.

    Example:
        >>> ml.nn.ChannelToSpatial()(ml.SparseTensor([[0, 0, 0, 0]], mx.ones((1, 32)))).shape
        (8, 4)
    """

    def __call__(
        self, x: SparseTensor, target: SparseTensor | None = None, *, mask: Any = None
    ) -> SparseTensor:
        """Split each row among its children.

        Args:
            x: A tensor with features of shape ``(N, children * C)``.
            target: A tensor whose rows the result takes, in place of all children.
            mask: ``(N, children)`` booleans that choose the children instead, with x fastest.

        Returns:
            A tensor with C channels, on the finer grid.
        """
        return ops.channel_to_spatial(x, target, mask=mask, **self._options)
