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
    """`ops.sparse_add` as a layer."""

    def __init__(self, *, join: str = "outer") -> None:
        super().__init__(join=join)

    def __call__(self, lhs: SparseTensor, rhs: SparseTensor) -> SparseTensor:
        return ops.sparse_add(lhs, rhs, **self._options)


class Concatenate(Configured):
    """`ops.cat` as a layer."""

    def __init__(self, *, join: str = "inner") -> None:
        super().__init__(join=join)

    def __call__(self, *tensors: SparseTensor) -> SparseTensor:
        return ops.cat(tensors, **self._options)


class Reindex(Configured):
    """`ops.reindex_sparse` as a layer."""

    def __init__(self, *, fill: float = 0.0) -> None:
        super().__init__(fill=fill)

    def __call__(self, x: SparseTensor, target: SparseTensor) -> SparseTensor:
        return ops.reindex_sparse(x, target, **self._options)


class Prune(Layer):
    """`ops.prune_mask` as a layer."""

    def __call__(self, x: SparseTensor, mask: mx.array) -> SparseTensor:
        return ops.prune_mask(x, mask)


class TopK(Configured):
    """Keeps the rows of x that `ops.topk_rows` selects, from `scores` or else from x itself."""

    def __init__(self, *, rho: float = 1.0) -> None:
        super().__init__(rho=rho)

    def __call__(
        self, x: SparseTensor, counts: Sequence[int], scores: SparseTensor | None = None
    ) -> SparseTensor:
        scores = x if scores is None else scores.reuse_coords_from(x)
        return ops.prune(x, ops.topk_rows(scores, counts, **self._options))


class Crop(Configured):
    """`ops.crop` as a layer."""

    def __init__(self, *, min_coord: IntOrSizes, max_coord: IntOrSizes) -> None:
        super().__init__(min_coord=min_coord, max_coord=max_coord)

    def __call__(self, x: SparseTensor) -> SparseTensor:
        return ops.crop(x, **self._options)


class Voxelize(Configured):
    """`ops.voxelize` as a layer. A call takes that function's other keywords."""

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
        return ops.voxelize(points, feats, **self._options, **keywords)


class Devoxelize(Configured):
    """`ops.devoxelize` as a layer. A call takes that function's other keywords."""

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
        return ops.devoxelize(points, voxels, **self._options, **keywords)
