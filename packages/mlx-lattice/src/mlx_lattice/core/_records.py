"""The results of coordinate operations. All their arrays of rows are int32."""

from dataclasses import dataclass, field
from typing import NamedTuple

import mlx.core as mx

from ._coordinate_map import CoordinateMap
from ._in_place import allow_in_place


@allow_in_place
class CoordinateSet(NamedTuple):
    """Distinct (capacity, 1 + ndim) coordinates. The first `active_rows` (1,) are in use."""

    coords: mx.array
    active_rows: mx.array

    @property
    def capacity(self) -> int:
        """The number of rows, padding included."""
        return self.coords.shape[0]

    @property
    def active_count(self) -> mx.array:
        """Another name for `active_rows`."""
        return self.active_rows


@allow_in_place
class SparseAlignment(NamedTuple):
    """The rows of a join, each with its row in either operand, or -1."""

    coords: mx.array
    active_rows: mx.array
    lhs_rows: mx.array
    rhs_rows: mx.array

    @property
    def capacity(self) -> int:
        """The number of rows, padding included."""
        return self.coords.shape[0]

    @property
    def active_count(self) -> mx.array:
        """Another name for `active_rows`."""
        return self.active_rows


@allow_in_place
class PointVoxelMap(NamedTuple):
    """(points, 2 ** ndim): the voxels around a point, x fastest, -1 if absent, and the weights."""

    rows: mx.array
    weights: mx.array

    @property
    def point_count(self) -> int:
        """The number of points, padding included."""
        return self.rows.shape[0]


@allow_in_place
@dataclass(frozen=True, eq=False)
class SparseQuantization:
    """The result of `ops.sparse_quantize`.

    Attributes:
        coords: The occupied voxels, (capacity, 1 + ndim).
        active_rows: The number of those that are not padding, (1,).
        inverse_rows: The voxel of each point, or -1 for a padding point.
        counts: The number of points in each voxel.
    """

    coords: mx.array
    active_rows: mx.array
    inverse_rows: mx.array
    counts: mx.array
    # Keeps the hashed coordinates alive, so that tensors built on them share one key.
    _map: CoordinateMap | None = field(default=None, repr=False)

    @property
    def capacity(self) -> int:
        """The number of rows, padding included."""
        return self.coords.shape[0]

    @property
    def active_count(self) -> mx.array:
        """Another name for `active_rows`."""
        return self.active_rows

    def __reduce__(self) -> tuple[object, ...]:
        return SparseQuantization, (self.coords, self.active_rows, self.inverse_rows, self.counts)
