"""Morton codes with the first axis lowest, which is the order of an octree's children."""

import functools
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from ._cells import Cells, as_cells
from ._in_place import allow_in_place
from ._indices import take_indices
from ._segments import Indices, as_int32, as_readable, namespace, stable_argsort, take

_CHUNK_BITS = 11


@allow_in_place
class CoordinateOrdering(NamedTuple):
    """The result of `ops.morton_sort_coords`.

    Attributes:
        coords: The sorted rows.
        order: int32 (N,): where each came from, so that they are ``original[order]``.
        inverse_rows: int32 (N,): the reverse, so that the original is ``coords[inverse_rows]``.

    Example:
        >>> coords = mx.array([[0, 0, 0, 1], [0, 1, 0, 0]])
        >>> ordering = ml.ops.morton_sort_coords(coords)
        >>> ordering.order.tolist(), ordering.coords[ordering.inverse_rows].tolist()
        ([1, 0], [[0, 0, 0, 1], [0, 1, 0, 0]])
    """

    coords: mx.array
    order: mx.array
    inverse_rows: mx.array


@functools.cache
def _spread_bits(axes: int) -> Indices:
    """Each chunk with its bit i moved to bit axes * i."""
    places = np.arange(_CHUNK_BITS)
    return ((np.arange(2**_CHUNK_BITS)[:, None] >> places & 1) << places * axes).sum(axis=1)


def _codes(cells: Cells) -> Indices:
    coords = cells.coords if cells.traced else as_readable(cells.coords)
    xp, axes = namespace(coords), cells.axes
    coords, bits = coords.astype(xp.int64), min(63 // axes, 32)
    # Unsigned, so that sums may wrap around.
    codes = coords[:, 0].astype(xp.uint64) * xp.array(2**60, xp.uint64)
    for axis in range(axes):
        low = coords[:, 1 + axis] % xp.array(2**bits, xp.int64)
        for first in range(0, bits, _CHUNK_BITS):
            spread = take(_spread_bits(axes), low // 2**first % 2**_CHUNK_BITS).astype(xp.uint64)
            codes = codes + spread * xp.array(2 ** (first * axes + axis), xp.uint64)
    return codes.astype(xp.int64)


def _order(cells: Cells) -> Indices:
    order = stable_argsort(_codes(cells))
    count = cells.active_rows if cells.traced else as_readable(cells.active_rows)
    order = take(order, stable_argsort(order >= count))
    return order if cells.valid is None else mx.where(cells.valid, order, -1)


def morton_codes(coords: Any, *, ndim: int = 3) -> mx.array:
    """Interleave the bits of each row's coordinates, with x lowest.

    Bit i of x, y and z goes to bit 3i, 3i + 1 and 3i + 2, for the low 21 bits of each. Then
    ``batch * 2**60`` is added, so codes keep batches apart and in order only for batches below 8
    and coordinates from 0 to 2**20 - 1. `serialization_order` takes any batch, and has x highest.

    Args:
        coords: (N, 1 + ndim) integers, a `CoordinateSet` or a tensor.
        ndim: The number of spatial axes. Each gives its low 63 // ndim bits.

    Returns:
        int64 (N,). Padding rows get -1, and so does every row if traced input is invalid.

    Example:
        >>> ml.ops.morton_codes([[0, 1, 0, 0], [0, 0, 0, 1], [0, 3, 5, 6]]).tolist()
        [1, 4, 427]
    """
    cells = as_cells("morton_codes", coords, None, ndim)
    codes = mx.where(cells.is_active, mx.array(_codes(cells)), -1)
    return codes if cells.valid is None else mx.where(cells.valid, codes, -1)


def morton_order(coords: Any, *, ndim: int = 3) -> mx.array:
    """Sort the rows by their Morton codes.

    Args:
        coords: ``(N, 1 + ndim)`` integers, a `CoordinateSet` or a tensor.
        ndim: The number of spatial axes.

    Returns:
        int32 (N,): the rows in order of their codes, with ties in their own order and padding last.

    Example:
        >>> ml.ops.morton_order([[0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]]).tolist()
        [1, 2, 0]
    """
    return as_int32(_order(as_cells("morton_order", coords, None, ndim)))


def morton_sort_coords(coords: Any, *, ndim: int = 3) -> CoordinateOrdering:
    """Put coordinates in Morton order.

    Args:
        coords: ``(N, 1 + ndim)`` integers, a `CoordinateSet` or a tensor.
        ndim: The number of spatial axes.

    Returns:
        The sorted int32 rows, with `morton_order` and its inverse.

    Example:
        >>> ordering = ml.ops.morton_sort_coords([[0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]])
        >>> ordering.coords[0].tolist(), ordering.inverse_rows.tolist()
        ([0, 1, 0, 0], [2, 0, 1])
    """
    cells = as_cells("morton_sort_coords", coords, None, ndim)
    order = _order(cells)
    rows, inverse = as_int32(order), as_int32(stable_argsort(order))
    return CoordinateOrdering(take_indices(cells.coords, rows), rows, inverse)
