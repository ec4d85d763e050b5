"""Runs of consecutive indices, for building plans.

These take NumPy arrays where the coordinates can be read, which costs the GPU no wait, and MLX
arrays where they are traced. They use only arithmetic, as `mx.vmap` gets bitwise operators wrong.
"""

from typing import Any, NamedTuple, TypeAlias

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.tracing import is_traced

from ._coordinate_map import CoordinateMap
from ._indices import take_indices, to_numpy

#: Integers in NumPy, or in MLX if they are traced.
Indices: TypeAlias = Any


def namespace(indices: Indices) -> Any:
    return mx if isinstance(indices, mx.array) else np


def as_readable(array: mx.array) -> Indices:
    return array if is_traced(array) else to_numpy(array)


def as_int32(indices: Indices) -> mx.array:
    return mx.array(indices.astype(namespace(indices).int32))


def rows_of(map: CoordinateMap) -> tuple[Indices, Indices]:
    """The coordinates, and whether each is active. Readable ones come without their padding."""
    if map.traced:
        return map.table.coords, map.is_active
    coords = map.host_coords("rows_of")
    return coords, np.ones(len(coords), bool)


def take(source: Indices, rows: Indices) -> Indices:
    """source[rows], where a row out of range gives an arbitrary value."""
    if isinstance(rows, mx.array):
        return take_indices(mx.array(source), rows)
    return np.take(source, rows, axis=0, mode="clip")


def stable_argsort(keys: Indices) -> Indices:
    if isinstance(keys, mx.array):
        return mx.argsort(keys).astype(mx.int32)
    return np.argsort(keys, kind="stable")


def offsets_of(lengths: Indices) -> Indices:
    """Where each segment starts, and where the last one ends."""
    xp = namespace(lengths)
    return xp.cumsum(xp.pad(lengths, (1, 0)))


def count_ids(ids: Indices, size: int) -> Indices:
    """How often each number below `size` occurs. The others must not be negative."""
    if isinstance(ids, mx.array):
        return mx.zeros(size + 1, mx.int32).at[mx.minimum(ids, size)].add(1)[:size]
    return np.bincount(np.minimum(ids, size), minlength=size + 1)[:size]


class Slots(NamedTuple):
    """For each slot: its segment, its place in that, and whether it is in any."""

    segment: Indices
    place: Indices
    is_used: Indices


def expand(lengths: Indices, capacity: int) -> Slots:
    """The slots of segments with these lengths. Traced ones are padded to `capacity` slots."""
    xp, offsets = namespace(lengths), offsets_of(lengths)
    slots = xp.arange(capacity if xp is mx else offsets[-1])
    segment = xp.cumsum(count_ids(offsets[1:], len(slots)))
    return Slots(segment, slots - take(offsets, segment), slots < offsets[-1])


def sort_by_id(ids: Indices, is_active: Indices, size: int) -> tuple[Indices, Indices]:
    """The rows in stable order of their ids, with padding last, and the count of each id."""
    ids = namespace(ids).where(is_active, ids, size)
    return stable_argsort(ids), count_ids(ids, size)
