"""Codes and orders of coordinates along space-filling curves."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.tracing import all_of, is_traced

from ..core._arguments import as_coords
from ..core._curves import as_depth, depth_of, encode, max_depth, sort_along_curve
from ..core._indices import to_numpy
from ..core._records import CoordinateSet
from ..core._segments import Indices, as_int32, namespace
from ..core._tensor import SparseTensor
from ._coordinates import ndim_of_sets


def _rows(coords: Any, ndim: int | None, operation: str) -> tuple[Indices, Indices]:
    """The coordinates with their padding, and whether each is active."""
    active, ndim = None, ndim_of_sets(operation, ndim, coords)
    if isinstance(coords, CoordinateSet | SparseTensor):
        coords, active = coords.coords, coords.active_rows
    coords = as_coords(coords, operation, width=1 + ndim)
    active = mx.array([len(coords)]) if active is None else active
    if is_traced(coords, active):
        return coords.astype(mx.int64), mx.arange(len(coords)) < active
    return to_numpy(coords).astype(np.int64), np.arange(len(coords)) < to_numpy(active)


def serialization_codes(
    coords: Any, order: str = "z", *, depth: int | None = None, ndim: int | None = None
) -> mx.array:
    """Compute each row's position along a z-order or Hilbert curve, as Pointcept does.

    Args:
        coords: (N, 1 + ndim) integers that are not negative, a `CoordinateSet` or a tensor.
        order: "z", in which x gives the highest bit of each level; "hilbert"; or "z-trans" or
            "hilbert-trans", which exchange x and y first.
        depth: The bits for each axis, on which a Hilbert code depends. By default it is the bit
            length of the largest coordinate plus one.
        ndim: The number of axes; by default that of the set or tensor, or else 3.

    Returns:
        int64 (N,), with the batch index above the bits of the axes. Padding rows get -1, and so
        does every row if traced coordinates do not fit.

    Example:
        >>> coords = [[0, 1, 0, 0], [0, 3, 5, 6], [2, 1, 0, 0]]
        >>> ml.ops.serialization_codes(coords, "z", depth=3).tolist()
        [4, 238, 1028]
        >>> ml.ops.serialization_codes(coords, "hilbert", depth=3).tolist()
        [1, 176, 1025]
    """
    operation = "serialization_codes"
    rows, is_active = _rows(coords, ndim, operation)
    xp, cells = namespace(rows), rows[:, 1:]
    axes, batches = cells.shape[1], xp.where(is_active, rows[:, 0], 0)
    bits = as_depth(depth, axes, operation)
    bits = depth_of(cells, is_active) if bits is None else bits
    codes, valid = encode(operation, cells, is_active, order, bits)
    # In two factors, as the number of cells can be 2**63.
    side = xp.array(2, xp.int64) ** xp.minimum(bits, max_depth(axes))
    face = side ** (axes - 1)
    fits = xp.all(xp.logical_and(batches >= 0, batches <= (2**63 - 1) // side // face))
    if xp is np and not fits:
        raise ValueError(
            f"[{operation}] batch indices must not be negative, and must fit in int64 above "
            f"{axes} axes of {bits} bits, but they run from {batches.min()} to {batches.max()}."
        )
    is_valid = is_active if xp is np else all_of(is_active, valid, fits)
    return mx.array(xp.where(is_valid, batches * side * face + codes, -1))


def serialization_order(
    coords: Any, order: str = "z", *, depth: int | None = None, ndim: int | None = None
) -> mx.array:
    """Sort the rows by batch, and then along a z-order or Hilbert curve.

    Args:
        coords: ``(N, 1 + ndim)`` integers that are not negative, a `CoordinateSet` or a tensor.
        order, depth, ndim: As in `serialization_codes`.

    Returns:
        int32 (N,): the rows in order of their codes, with padding rows last. Its `mx.argsort` is
        the inverse. If traced coordinates do not fit, it is all -1.

    Example:
        >>> ml.ops.serialization_order([[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]).tolist()
        [2, 1, 0]
    """
    operation = "serialization_order"
    rows, is_active = _rows(coords, ndim, operation)
    depth = as_depth(depth, rows.shape[1] - 1, operation)
    ordered, valid = sort_along_curve(operation, rows, is_active, order, depth)
    return as_int32(ordered if valid is None else mx.where(valid, ordered, -1))
