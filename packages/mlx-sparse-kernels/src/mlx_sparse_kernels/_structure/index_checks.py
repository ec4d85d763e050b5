"""Validated private copies of index arrays, the only indices that kernels read."""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _ext
from .._arguments import INT32_MAX, StreamOrDevice
from .._tracing import is_traced


class Checked(NamedTuple):
    array: mx.array  # int32, and in range even if the source was not
    valid: mx.array | None  # set only where the source is traced, so that no error could be raised


def import_indices(
    source: object, high: int, operation: str, *, offsets: bool = False
) -> mx.array | None:
    """Check and copy a plain NumPy vector in one pass. None for anything else, or for a fault."""
    if type(source) is not np.ndarray or source.dtype not in (np.int32, np.int64) or high < 0:
        return None
    plain = source.ndim == 1 and source.flags.c_contiguous and source.flags.aligned
    if not (plain and 0 < source.size <= INT32_MAX):
        return None
    return _ext.import_indices(operation, source, high, offsets)


def _import_evaluated(
    source: mx.array, high: int, operation: str, *, offsets: bool = False
) -> mx.array | None:
    """`import_indices` for an evaluated array, which saves a wait for the stream."""
    if not _ext.is_available(source):
        return None
    return import_indices(np.asarray(source), high, operation, offsets=offsets)


def check_range(
    source: mx.array, low: int, high: int, operation: str, name: str, stream: StreamOrDevice
) -> Checked:
    """Require every value to lie in [low, high], a range that is empty or holds zero."""
    if high < low and source.size:
        raise ValueError(f"[{operation}] {name} must be empty, as it indexes an axis of length 0.")
    if low == 0 and (imported := _import_evaluated(source, high, operation)) is not None:
        return Checked(imported, None)
    copy, fault = _ext.check_indices(source, low, high, stream)
    if is_traced(fault):
        return Checked(copy, fault < 0)
    _ext.settle([copy, fault])
    if (flat := int(fault)) >= 0:
        position = [int(i) for i in np.unravel_index(flat, source.shape)]
        raise ValueError(
            f"[{operation}] {name} must lie in [{low}, {high}], "
            f"but {name}{position} is {source[tuple(position)].item()}."
        )
    return Checked(copy, None)


def check_indptr(source: mx.array, entries: int, operation: str, stream: StreamOrDevice) -> Checked:
    if (imported := _import_evaluated(source, entries, operation, offsets=True)) is not None:
        return Checked(imported, None)
    copy, fault = _ext.check_indptr(source, entries, stream)
    if is_traced(fault):
        return Checked(copy, fault < 0)
    _ext.settle([copy, fault])
    if (position := int(fault)) >= 0:
        after = f" after {source[position - 1].item()}" if position else ""
        raise ValueError(
            f"[{operation}] indptr must start at 0, not decrease and end at the number of entries, "
            f"{entries}, but indptr[{position}] is {source[position].item()}{after}."
        )
    return Checked(copy, None)
