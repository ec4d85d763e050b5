"""Layers without parameters that change a tensor's rows."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx

from .. import ops
from ..core._geometry import IntOrSizes
from ..core._tensor import SparseTensor
from ..ops._voxelize import PerAxis
from ._base import Configured, Layer


class Add(Configured):
    """Add two tensors, whose coordinates may differ.

    Args:
        join: "outer", "inner", "left" or "right", as in `ops.sparse_add`.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.nn.Add()(a, b).feats.tolist()
        [[1.0], [12.0], [20.0]]
    """

    def __init__(self, *, join: str = "outer") -> None:
        super().__init__(join=join)

    def __call__(self, lhs: SparseTensor, rhs: SparseTensor) -> SparseTensor:
        """Add the tensors, with zeros for a row that one lacks.

        Args:
            lhs, rhs: A tensor with C channels. Both have the same stride.

        Returns:
            A tensor with C channels, on the rows of the join.
        """
        return ops.sparse_add(lhs, rhs, **self._options)


class Concatenate(Configured):
    """Concatenate the channels of tensors, as a U-Net's skip connection does.

    Args:
        join: "inner", "outer", "left" or "right", as in `ops.cat`.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.nn.Concatenate()(a, b).feats.tolist()
        [[2.0, 10.0]]
    """

    def __init__(self, *, join: str = "inner") -> None:
        super().__init__(join=join)

    def __call__(self, *tensors: SparseTensor) -> SparseTensor:
        """Concatenate the channels, with zeros for a row that a tensor lacks.

        Args:
            *tensors: One or more tensors with the same stride.

        Returns:
            A tensor with the channels of each in turn, on the rows of their join.
        """
        return ops.cat(tensors, **self._options)


class Reindex(Configured):
    """Move a tensor's features onto the rows of another, as `ops.reindex_sparse` does.

    Args:
        fill: The value for a row that the input lacks.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> ml.nn.Reindex(fill=-1.0)(a, b).feats.tolist()
        [[2.0], [-1.0]]
    """

    def __init__(self, *, fill: float = 0.0) -> None:
        super().__init__(fill=fill)

    def __call__(self, x: SparseTensor, target: SparseTensor) -> SparseTensor:
        """Move the features to the target's rows.

        Args:
            x: A tensor with C channels.
            target: A tensor with the same stride. Its features are not read.

        Returns:
            A tensor with C channels, on the coordinates of `target`.
        """
        return ops.reindex_sparse(x, target, **self._options)


class Prune(Layer):
    """Keep the rows of a tensor where a mask is true, as `ops.prune_mask` does.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.nn.Prune()(x, x.feats[:, 0] > 1).feats.tolist()
        [[2.0], [4.0]]
    """

    def __call__(self, x: SparseTensor, mask: mx.array) -> SparseTensor:
        """Keep the rows where the mask is true.

        Args:
            x: A tensor with N rows.
            mask: ``(N,)`` booleans.

        Returns:
            A tensor with those rows, in their own order.
        """
        return ops.prune_mask(x, mask)


class TopK(Configured):
    """Keep the rows with the highest scores in each batch element.

    Args:
        rho: Scales each count, to ``int(count * rho)``.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.nn.TopK()(x, [2]).feats.tolist()
        [[2.0], [4.0]]
    """

    def __init__(self, *, rho: float = 1.0) -> None:
        super().__init__(rho=rho)

    def __call__(
        self, x: SparseTensor, counts: Sequence[int], scores: SparseTensor | None = None
    ) -> SparseTensor:
        """Keep the rows that `ops.topk_rows` selects.

        Args:
            x: A tensor.
            counts: The number of rows to keep in each batch element.
            scores: A tensor with the coordinate key of `x`, whose channel 0 holds the scores; by
                default `x` itself.

        Returns:
            Those rows of `x`, by batch element and then by ascending score.
        """
        scores = x if scores is None else scores.reuse_coords_from(x)
        return ops.prune(x, ops.topk_rows(scores, counts, **self._options))


class Crop(Configured):
    """Keep the rows inside a box, both corners included, as `ops.crop` does.

    Args:
        min_coord, max_coord: A corner, in units of the tensor's stride: one integer, or one for
            each axis.

    Example:
        >>> x = ml.SparseTensor([[0, i, 0, 0] for i in range(3)], [[1.0], [2.0], [4.0]])
        >>> ml.nn.Crop(min_coord=0, max_coord=1)(x).feats.tolist()
        [[1.0], [2.0]]
    """

    def __init__(self, *, min_coord: IntOrSizes, max_coord: IntOrSizes) -> None:
        super().__init__(min_coord=min_coord, max_coord=max_coord)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        """Crop a tensor.

        Args:
            x: A tensor.

        Returns:
            A tensor with the rows inside the box, in their own order.
        """
        return ops.crop(x, **self._options)


class Voxelize(Configured):
    """Merge points into voxels, as `ops.voxelize` does.

    Args:
        voxel_size: One positive number, or one for each axis.
        origin: The low corner of cell 0.
        reduction: How a voxel combines its points' features: "mean", "sum" or "max".
        ndim: The number of spatial axes, from 1 to 4.

    Example:
        >>> points = [[0.1, 0.1, 0.1], [1.2, 0.0, 0.0], [0.4, 0.3, 0.2]]
        >>> ml.nn.Voxelize(0.5, reduction="sum")(points, mx.ones((3, 1))).feats.tolist()
        [[2.0], [1.0]]
    """

    def __init__(
        self,
        voxel_size: PerAxis = 1.0,
        *,
        origin: PerAxis = 0.0,
        reduction: str = "mean",
        ndim: int = 3,
    ) -> None:
        super().__init__(voxel_size=voxel_size, origin=origin, reduction=reduction, ndim=ndim)

    def __call__(self, points: Any, feats: Any, **keywords: Any) -> SparseTensor:
        """Voxelize points.

        Args:
            points: ``(N, ndim)`` positions.
            feats: ``(N, C)`` features.
            **keywords: The other keywords of `ops.voxelize`, such as `batch_indices`.

        Returns:
            A tensor with a row for each occupied voxel.
        """
        return ops.voxelize(points, feats, **self._options, **keywords)


class Devoxelize(Configured):
    """Interpolate the features of voxels at points, as `ops.devoxelize` does.

    Args:
        voxel_size, origin: One number, or one for each axis, as given to `Voxelize`.
        interpolation: "linear" blends the voxels around a point, and "nearest" reads its own.
        normalize: Divide by the sum of the weights of the voxels present.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.nn.Devoxelize()([[0.5, 0.0, 0.0]], x).tolist()
        [[2.0]]
    """

    def __init__(
        self,
        voxel_size: PerAxis = 1.0,
        *,
        origin: PerAxis = 0.0,
        interpolation: str = "linear",
        normalize: bool = False,
    ) -> None:
        super().__init__(
            voxel_size=voxel_size, origin=origin, interpolation=interpolation, normalize=normalize
        )

    def __call__(self, points: Any, voxels: SparseTensor, **keywords: Any) -> mx.array:
        """Read the voxels' features at points.

        Args:
            points: ``(N, ndim)`` positions.
            voxels: A tensor with C channels.
            **keywords: The other keywords of `ops.devoxelize`, such as `batch_indices`.

        Returns:
            An array of shape ``(N, C)``.
        """
        return ops.devoxelize(points, voxels, **self._options, **keywords)
