"""The results of coordinate operations. All their arrays of rows are int32."""

from dataclasses import dataclass, field
from typing import NamedTuple

import mlx.core as mx

from ._coordinate_map import CoordinateMap
from ._in_place import allow_in_place


@allow_in_place
class CoordinateSet(NamedTuple):
    """A set of distinct coordinates, as `ops.union_coords` and the other set operations give.

    Attributes:
        coords: ``(capacity, 1 + ndim)`` integers.
        active_rows: int32 ``(1,)``. The rows from this one on are padding.

    Example:
        >>> cells = ml.ops.downsample_coords([[0, 2, 0, 0], [0, 3, 1, 1]])
        >>> cells.coords.tolist(), cells.active_rows.item()
        ([[0, 1, 0, 0]], 1)
    """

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
    """The rows of a join, as `ops.align_sparse` gives them.

    Attributes:
        coords: ``(capacity, 1 + ndim)`` integers, the joined rows.
        active_rows: int32 ``(1,)``. The rows from this one on are padding.
        lhs_rows: int32 ``(capacity,)``, each one's row in the left operand, or -1.
        rhs_rows: The same for the right operand.

    Example:
        >>> a = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
        >>> b = ml.SparseTensor([[0, 1, 0, 0], [0, 2, 0, 0]], [[10.0], [20.0]])
        >>> joined = ml.ops.align_sparse(a, b)
        >>> joined.coords.tolist(), joined.lhs_rows.tolist(), joined.rhs_rows.tolist()
        ([[0, 1, 0, 0]], [1], [0])
    """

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
    """The voxels around each point and their weights, from `ops.build_point_voxel_map`.

    Attributes:
        rows: int32 ``(points, 2 ** ndim)``, the voxel at each corner with x fastest, or -1.
        weights: The weight of each, in the same shape. An absent voxel has 0.

    Example:
        >>> rows, weights = ml.ops.build_point_voxel_map([[0.25]], [[0, 0]], ndim=1)
        >>> rows.tolist(), weights.tolist()
        ([[0, -1]], [[0.75, 0.0]])
    """

    rows: mx.array
    weights: mx.array

    @property
    def point_count(self) -> int:
        """The number of points, padding included."""
        return self.rows.shape[0]


@allow_in_place
@dataclass(frozen=True, eq=False)
class SparseQuantization:
    """The voxels that a set of points occupies, from `ops.sparse_quantize`.

    MLX's transforms do not take this class, so a transformed function must return its fields.

    Attributes:
        coords: ``(capacity, 1 + ndim)`` integers, the occupied voxels.
        active_rows: int32 ``(1,)``. The voxels from this one on are padding.
        inverse_rows: int32 ``(points,)``, the voxel of each point, or -1 for a padding point.
        counts: int32 ``(capacity,)``, the number of points in each voxel.

    Example:
        >>> points = [[0.1, 0.1, 0.1], [1.2, 0.0, 0.0], [0.4, 0.3, 0.2]]
        >>> cells = ml.ops.sparse_quantize(points, 0.5)
        >>> mx.array([7, 9])[cells.inverse_rows].tolist()  # from voxels back to points
        [7, 9, 7]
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
