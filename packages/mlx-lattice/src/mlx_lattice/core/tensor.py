"""The sparse tensor."""

from collections.abc import Sequence
from typing import Any, Self

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ._geometry import IntOrTriple, Triple
from ._manager import CoordinateManager, CoordinateMapKey, find_or_insert
from ._support import Support, counted_support

__all__ = ["SparseTensor"]


class SparseTensor(kernels.Container):
    """Rows of features at distinct (batch, x, y, z) coordinates.

    Stock MLX transforms take tensors. A gradient is a tensor on the same coordinates.

    Args:
        coords: (N, 4) integers, in units of this tensor's own stride.
        feats: (N, C).
        stride: The size of a cell on the finest grid.
        coord_key: Reuse these coordinates. It needs its manager, its stride and its very array.
        coord_manager: The manager that owns the key, or that receives the coordinates.
        batch_counts: The number of rows in each batch, which also declares empty batches.
        active_rows: An int32 array (1,). The rows from this one on are padding.
    """

    __slots__ = ()
    advice = "Use its feats or coords."

    def __new__(
        cls,
        coords: Any,
        feats: Any = None,
        stride: IntOrTriple = 1,
        *,
        coord_key: CoordinateMapKey | None = None,
        coord_manager: CoordinateManager | None = None,
        batch_counts: Sequence[int] | None = None,
        active_rows: Any = None,
    ) -> Self:
        if feats is None:
            return super().__new__(cls, coords)
        if coord_key is not None:
            if coord_manager is None:
                raise ValueError("[SparseTensor] coord_key needs its coord_manager.")
            if active_rows is None:
                active_rows = coord_manager.active_rows(coord_key)
        map = find_or_insert(coord_manager, coords, stride, active_rows)
        if coord_key not in (None, map.key):
            raise ValueError(
                f"[SparseTensor] {coord_key!r} needs its own stride and the very arrays that its "
                "manager holds."
            )
        support = Support(map) if batch_counts is None else counted_support(map, batch_counts)
        return kernels.pack(cls, _as_features(feats, map.capacity), support)

    @property
    def feats(self) -> mx.array:
        return kernels.unpack(self)[0]

    @property
    def coords(self) -> mx.array:
        return support_of(self).map.coords

    @property
    def stride(self) -> Triple:
        return support_of(self).map.stride

    @property
    def coord_key(self) -> CoordinateMapKey:
        return support_of(self).map.key

    @property
    def coord_manager(self) -> CoordinateManager:
        return support_of(self).map.manager

    @property
    def batch_counts(self) -> tuple[int, ...] | None:
        """The active rows in each batch, if the number of batches was declared."""
        return support_of(self).batch_counts

    @property
    def active_rows(self) -> mx.array:
        """int32 (1,): the number of rows that are not padding."""
        return support_of(self).map.table.active_rows

    @property
    def active_count(self) -> mx.array:
        return self.active_rows

    @property
    def capacity(self) -> int:
        """The number of rows, padding included."""
        return support_of(self).map.capacity

    @property
    def channels(self) -> int:
        return self.feats.shape[-1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.capacity, self.channels

    @property
    def dtype(self) -> mx.Dtype:
        return self.feats.dtype

    @property
    def batch_indices(self) -> mx.array:
        return self.coords[:, 0]

    def astype(self, dtype: mx.Dtype) -> Self:
        return self.replace(feats=self.feats.astype(dtype))

    def replace(
        self, *, coords: Any = None, feats: Any = None, stride: IntOrTriple | None = None
    ) -> Self:
        """A tensor with these fields replaced. New features alone keep the coordinate key."""
        support = support_of(self)
        if coords is not None or stride is not None:
            coords = self.coords if coords is None else coords
            active_rows = self.active_rows if len(coords) == self.capacity else None
            stride = self.stride if stride is None else stride
            map = find_or_insert(self.coord_manager, coords, stride, active_rows)
            support = support if map is support.map else Support(map)
        feats = _as_features(self.feats if feats is None else feats, support.map.capacity)
        return kernels.pack(type(self), feats, support)

    def same_coords(self, other: "SparseTensor") -> bool:
        """Whether both have the same manager and key. Equal coordinates are not enough."""
        return support_of(self).map is support_of(other).map

    def __repr__(self) -> str:
        dtype = str(self.dtype).removeprefix("mlx.core.")
        return f"SparseTensor(shape={self.shape}, stride={self.stride}, dtype={dtype})"


def _as_features(feats: Any, rows: int) -> mx.array:
    array = kernels.as_values(feats, "SparseTensor", "feats")
    if array.ndim != 2 or array.shape[0] != rows:
        raise ValueError(
            f"[SparseTensor] feats must have shape ({rows}, C), a row for each coordinate, "
            f"but has shape {array.shape}."
        )
    return array


def support_of(x: SparseTensor) -> Support:
    if not isinstance(x, SparseTensor):
        raise TypeError(f"Expected a SparseTensor but got {type(x).__name__}.")
    support: Support = kernels.unpack(x)[1]
    return support


def on_support(support: Support, feats: mx.array) -> SparseTensor:
    """The result of an operation. It is NaN if traced coordinates turn out to be invalid."""
    return kernels.pack(SparseTensor, support.guard(feats), support)
