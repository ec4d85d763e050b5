"""Octree levels: the occupancy codes of parents, and the children that they list.

Child k of a cell is at 2 * cell + the bits of k, with the first axis lowest.
"""

from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX
from mlx_sparse_kernels.tracing import all_of

from ._arguments import as_integers
from ._cells import Cells, as_cells, check_rows, narrow
from ._in_place import alias, allow_in_place
from ._indices import compact, take_indices, within
from ._segments import as_int32, as_readable, count_ids, namespace


@allow_in_place
class SparseOccupancy(NamedTuple):
    """The result of `occupancy_downsample`.

    Attributes:
        coords: The parents, (capacity, 1 + ndim), by first appearance.
        active_rows: The number of those that are not padding, (1,).
        occupancy: int32 (capacity,), with bit k set if child k exists.

    Example:
        >>> level = ml.ops.occupancy_downsample([[0, 0, 0, 0], [0, 1, 1, 1]])
        >>> bin(level.occupancy.item())
        '0b10000001'
    """

    coords: mx.array
    active_rows: mx.array
    occupancy: mx.array

    @property
    def capacity(self) -> int:
        """The number of rows, padding included."""
        return self.coords.shape[0]

    @property
    def active_count(self) -> mx.array:
        """Another name for `active_rows`."""
        return self.active_rows


@allow_in_place
class OccupancyExpansion(NamedTuple):
    """The result of `occupancy_expand`.

    Attributes:
        coords: The children, (capacity, 1 + ndim), parent by parent and then by ascending index.
        active_rows: The number of those that are not padding, (1,).
        parent_rows: int32 (capacity,): each child's parent, or -1 for padding.
        child_indices: int32 (capacity,): its bit in the parent's code, or -1.

    Example:
        >>> children = ml.ops.occupancy_expand([[0, 0, 0, 0]], [0b10000001])
        >>> children.coords.tolist(), children.child_indices.tolist()
        ([[0, 0, 0, 0], [0, 1, 1, 1]], [0, 7])
    """

    coords: mx.array
    active_rows: mx.array
    parent_rows: mx.array
    child_indices: mx.array

    @property
    def capacity(self) -> int:
        """The number of rows, padding included."""
        return self.coords.shape[0]

    @property
    def active_count(self) -> mx.array:
        """Another name for `active_rows`."""
        return self.active_rows


def _bits(count: int) -> np.ndarray[Any, Any]:
    return 2 ** np.arange(count, dtype=np.int32)


def _unless_invalid(valid: mx.array | None, result: mx.array, fill: int) -> mx.array:
    return alias(result) if valid is None else mx.where(valid, result, fill)


def _as_codes(
    operation: str, name: str, given: Any, cells: Cells, limit: int
) -> tuple[mx.array, mx.array | None]:
    """A number below the limit for each row, with 0 for padding; and if traced, their validity."""
    codes = as_integers(given, (len(cells.coords),), operation, name)
    wide = mx.where(cells.is_active, codes.astype(mx.int64), 0)
    rule = f"{name} must be from 0 to {limit - 1}"
    return wide.astype(mx.int32), check_rows(within(wide, 0, limit - 1), codes, operation, rule)


def _children(
    operation: str, parents: mx.array, indices: mx.array, is_active: mx.array
) -> tuple[mx.array, mx.array | None]:
    axes = parents.shape[1] - 1
    offsets = np.pad(np.arange(2**axes)[:, None] // _bits(axes) % 2, [(0, 0), (1, 0)])
    corners = parents * mx.array([1] + [2] * axes, mx.int64)
    coords = mx.where(is_active[:, None], corners + take_indices(mx.array(offsets), indices), 0)
    return narrow(coords, is_active, operation, "the children")


def occupancy_downsample(coords: Any, active_rows: Any = None, *, ndim: int = 3) -> SparseOccupancy:
    """Go up one level of an octree: find each parent cell, and which of its children exist.

    The parent of a cell is floor(xyz / 2) in its batch, and the cell is its child number
    (x mod 2) + 2 (y mod 2) + 4 (z mod 2). Invalid traced input gives no active rows.

    Args:
        coords: (N, 1 + ndim) integers, which may repeat; or a `CoordinateSet` or a tensor.
        active_rows: An array of one integer. The rows from this one on are ignored.
        ndim: The number of spatial axes. With 2, the tree is a quadtree.

    Returns:
        The parents by first appearance, with their codes. Traced input keeps its N rows.

    Example:
        >>> level = ml.ops.occupancy_downsample([[0, 1, 0, 0], [0, 2, 0, 0], [0, 0, 0, 1]])
        >>> level.coords.tolist(), level.occupancy.tolist()
        ([[0, 0, 0, 0], [0, 1, 0, 0]], [18, 1])
    """
    operation = "occupancy_downsample"
    cells = as_cells(operation, coords, active_rows, ndim)
    table = kernels.hash_coordinates(
        cells.coords, active_rows=cells.active_rows, stride=2, clip_active=True, ndim=cells.axes
    )
    children, size = 2**cells.axes, table.capacity * 2**cells.axes
    if size >= INT32_MAX:
        raise OverflowError(
            f"[{operation}] {table.capacity} rows times {children} children overflow int32."
        )
    parents = as_readable(table.inverse)
    xp = namespace(parents)
    fine = cells.coords if xp is mx else as_readable(cells.coords)
    child = (fine[:, 1:] % 2 * xp.array(_bits(cells.axes))).sum(axis=1)
    present = count_ids(xp.where(parents >= 0, parents * children + child, size), size) > 0
    codes = (present.reshape(table.capacity, children) * xp.array(_bits(children))).sum(axis=1)
    count = _unless_invalid(cells.valid, table.active_rows, 0)
    return SparseOccupancy(alias(table.coords), count, as_int32(codes))


def occupancy_expand(
    coords: Any, occupancy: Any, active_rows: Any = None, *, ndim: int = 3
) -> OccupancyExpansion:
    """Go down one level of an octree: list the children whose bits are set.

    Parents in Morton order give children in Morton order. Invalid traced input gives none.

    Args:
        coords: The parents, as ``(N, 1 + ndim)`` integers, a `CoordinateSet` or a tensor.
        occupancy: ``(N,)`` codes, from 0 to 255 for three axes.
        active_rows: An array of one integer. The rows from this one on are ignored.
        ndim: The number of spatial axes.

    Returns:
        The children, parent by parent. Traced input gives a row for every possible child.

    Example:
        >>> children = ml.ops.occupancy_expand([[0, 0, 0, 0], [0, 1, 0, 0]], [18, 1])
        >>> children.coords.tolist(), children.parent_rows.tolist()
        ([[0, 1, 0, 0], [0, 0, 0, 1], [0, 2, 0, 0]], [0, 0, 1])
    """
    operation = "occupancy_expand"
    cells = as_cells(operation, coords, active_rows, ndim)
    children = 2**cells.axes
    if len(cells.coords) * children > INT32_MAX:
        raise OverflowError(
            f"[{operation}] {len(cells.coords)} rows times {children} children overflow int32."
        )
    codes, in_range = _as_codes(operation, "occupancy", occupancy, cells, 2**children)
    slots, count = compact((codes[:, None] // mx.array(_bits(children)) % 2 == 1).flatten())
    is_active = slots >= 0
    rows, indices = (
        mx.where(is_active, part, -1) for part in (slots // children, slots % children)
    )
    found, fits = _children(operation, take_indices(cells.coords, rows), indices, is_active)
    count = _unless_invalid(all_of(cells.valid, in_range, fits), count, 0)
    return OccupancyExpansion(found, count, rows, indices)


def child_coords_from_indices(parent_coords: Any, child_indices: Any, *, ndim: int = 3) -> mx.array:
    """Compute the coordinates of one child of each cell.

    Args:
        parent_coords: ``(N, 1 + ndim)`` integers, a `CoordinateSet` or a tensor.
        child_indices: ``(N,)`` integers, from 0 to 7 for three axes.
        ndim: The number of spatial axes.

    Returns:
        int32 (N, 1 + ndim). It is all -1 if traced input is invalid.

    Example:
        >>> ml.ops.child_coords_from_indices([[0, 1, 2, 3]], [5]).tolist()
        [[0, 3, 4, 7]]
    """
    operation = "child_coords_from_indices"
    cells = as_cells(operation, parent_coords, None, ndim, "parent_coords")
    indices, in_range = _as_codes(operation, "child_indices", child_indices, cells, 2**cells.axes)
    found, fits = _children(operation, cells.coords, indices, cells.is_active)
    return _unless_invalid(all_of(cells.valid, in_range, fits), found, -1)
