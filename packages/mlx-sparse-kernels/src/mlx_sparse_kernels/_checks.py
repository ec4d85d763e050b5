"""Checked, private copies of index arrays: the only integers that a kernel ever follows."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from . import _ext
from ._arrays import INT32_MAX, StreamOrDevice
from ._tracing import is_traced


class Checked(NamedTuple):
    array: mx.array  # int32, and safe to follow even if the source was not
    valid: mx.array | None  # set only where the source is traced, so that no error could be raised


def as_size(value: Any, operation: str, name: str, *, least: int = 0) -> int:
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"[{operation}] {name} must be an integer but is {value!r}.") from None
    if size < least:
        raise ValueError(f"[{operation}] {name} must be at least {least} but is {size}.")
    if size > INT32_MAX:
        raise OverflowError(f"[{operation}] {name} must be at most {INT32_MAX} but is {size}.")
    return size


def as_shape(shape: Any, operation: str) -> tuple[int, int]:
    """The two sizes of a matrix, each from 0 to `INT32_MAX`. `operation` is for error messages."""
    if not hasattr(shape, "__len__"):
        raise TypeError(f"[{operation}] shape must be a pair of integers but is {shape!r}.")
    if len(shape) != 2:
        raise ValueError(f"[{operation}] shape must have two axes but is {tuple(shape)}.")
    return as_size(shape[0], operation, "shape[0]"), as_size(shape[1], operation, "shape[1]")


def require_arrays(operation: str, **operands: object) -> None:
    for name, operand in operands.items():
        if not isinstance(operand, mx.array):
            raise TypeError(
                f"[{operation}] {name} must be an mx.array but is {type(operand).__name__}."
            )


def require_list(value: object, operation: str, name: str) -> None:
    if not isinstance(value, Sequence):
        raise TypeError(f"[{operation}] {name} must be a list but is {type(value).__name__}.")


def require_vector(array: mx.array, operation: str, name: str, length: int | None = None) -> None:
    if array.ndim != 1 or length not in (None, array.size):
        wanted = "one axis" if length is None else f"shape ({length},)"
        raise ValueError(f"[{operation}] {name} must have {wanted} but has shape {array.shape}.")


def check_range(
    source: mx.array, low: int, high: int, operation: str, name: str, stream: StreamOrDevice = None
) -> Checked:
    """Require every value to lie in [low, high], a range that is empty or holds zero."""
    if high < low and source.size:
        raise ValueError(f"[{operation}] {name} must be empty, as it indexes an axis of length 0.")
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
    copy, fault = _ext.check_indptr(source, entries, stream)
    if is_traced(fault):
        return Checked(copy, fault < 0)
    _ext.settle([copy, fault])
    if (position := int(fault)) >= 0:
        after = f" after {source[position - 1].item()}" if position else ""
        raise ValueError(
            f"[{operation}] indptr must start at 0, never fall and end at the number of entries, "
            f"{entries}, but indptr[{position}] is {source[position].item()}{after}."
        )
    return Checked(copy, None)
