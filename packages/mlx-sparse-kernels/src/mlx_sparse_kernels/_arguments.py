"""Checks and conversions of the arguments that users pass."""

import operator
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import mlx.core as mx
import numpy as np

from . import _ext

StreamOrDevice: TypeAlias = mx.Stream | mx.ThreadLocalStream | mx.Device | mx.DeviceType | None

INT32_MAX = 2**31 - 1


def _to_numpy(value: Any, operation: str, name: str) -> np.ndarray[Any, Any]:
    try:
        host = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"[{operation}] {name} is not a regular array: {error}") from None
    if any(extent > INT32_MAX for extent in host.shape):
        raise OverflowError(f"[{operation}] {name} has shape {host.shape}, too large for MLX.")
    # MLX takes neither negative strides nor the other byte order.
    backwards = any(stride < 0 for stride in host.strides)
    return host.astype(host.dtype.newbyteorder("="), order="C", copy=backwards)


def _to_mlx(host: np.ndarray[Any, Any], dtype: str, operation: str) -> mx.array:
    """Copy real values as float32 or float64. Long vectors are copied on all threads."""
    plain = host.ndim == 1 and host.size > 2**16 and host.flags.aligned
    if plain and host.dtype.name in (dtype, "float64"):
        copy = _ext.import_vector(operation, host, getattr(mx, dtype))
        if copy is not None:
            return copy
    return mx.array(host.astype(dtype, copy=False), dtype=getattr(mx, dtype))


def as_indices(value: Any, operation: str, name: str) -> mx.array:
    """Convert to an MLX array of integers without overflow.

    Args:
        value: An array or nested lists.
        operation: The name that begins an error message.
        name: The argument's name, for error messages.

    Returns:
        An integer array. One of MLX's is returned unchanged.

    Example:
        >>> kernels.arguments.as_indices([2, 0], "take", "rows").tolist()
        [2, 0]
    """
    if isinstance(value, mx.array):
        if mx.issubdtype(value.dtype, mx.integer):
            return value
        found = str(value.dtype)
    else:
        host = _to_numpy(value, operation, name)
        typed = isinstance(value, np.ndarray)
        if host.dtype.kind in "iu" or (host.size == 0 and not typed):
            narrow = not typed and np.all((host >= -INT32_MAX) & (host <= INT32_MAX))
            return mx.array(host.astype(np.int32) if narrow else host)
        if host.dtype == object and host.size and all(type(item) is int for item in host.flat):
            raise ValueError(f"[{operation}] {name} holds {max(host.flat, key=abs)}, beyond int64.")
        found = type(value).__name__ if host.dtype == object else str(host.dtype)
    raise TypeError(f"[{operation}] {name} must hold integers but holds {found}.")


def _has_mlx_arrays(value: Any) -> bool:
    if type(value) not in (list, tuple):
        return isinstance(value, mx.array)
    kinds = set(map(type, value))
    return mx.array in kinds or (
        not kinds.isdisjoint((list, tuple)) and any(map(_has_mlx_arrays, value))
    )


def as_values(value: Any, operation: str, name: str, *, double: bool = False) -> mx.array:
    """Convert to an MLX array of numbers.

    Args:
        value: An array or nested lists. MLX arrays inside lists keep their gradients.
        operation: The name that begins an error message.
        name: The argument's name, for error messages.
        double: Keep float64 input, which otherwise becomes float32 as in `mx.array`.

    Returns:
        An array of the same shape.

    Example:
        >>> kernels.arguments.as_values(np.ones(2), "scale", "x").dtype
        mlx.core.float32
    """
    if isinstance(value, mx.array):
        return value
    if _has_mlx_arrays(value):
        parts = [as_values(part, operation, name, double=double) for part in value]
        if len({part.shape for part in parts}) > 1:
            raise ValueError(f"[{operation}] {name} is not a regular array.")
        return mx.stack(parts)
    host = _to_numpy(value, operation, name)
    if host.dtype.kind == "c":
        return mx.array(host.astype(np.complex64, copy=False))
    if host.dtype.kind == "f" and host.dtype.itemsize >= 4:
        return _to_mlx(host, "float64" if double and host.itemsize > 4 else "float32", operation)
    if host.dtype.kind in "biuf":
        return mx.array(host)
    found = type(value).__name__ if host.dtype == object else f"an array of {host.dtype}"
    raise TypeError(f"[{operation}] {name} must be an array of numbers but is {found}.")


def widen(values: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Convert to the type in which sums are taken.

    Args:
        values: Of any shape.
        stream: The stream or device to run on.

    Returns:
        The values as float32, or in their own type if that is wider.

    Example:
        >>> kernels.arguments.widen(mx.ones(2, mx.float16)).dtype
        mlx.core.float32
    """
    return values.astype(mx.result_type(values.dtype, mx.float32), stream=stream)


def as_integer(value: Any, operation: str, name: str, *, least: int | None = None) -> int:
    """Convert to an int, or raise `TypeError`.

    Args:
        value: A Python or NumPy integer.
        operation: The name that begins an error message.
        name: The argument's name, for error messages.
        least: A smaller value raises `ValueError`.

    Returns:
        The integer.

    Example:
        >>> kernels.arguments.as_integer(np.int8(-3), "tril", "k")
        -3
    """
    try:
        integer = operator.index(value)
    except TypeError:
        raise TypeError(f"[{operation}] {name} must be an integer but is {value!r}.") from None
    if least is not None and integer < least:
        raise ValueError(f"[{operation}] {name} must be at least {least} but is {integer}.")
    return integer


def as_size(value: Any, operation: str, name: str, *, least: int = 0, strict: bool = False) -> int:
    """Convert to the length of an axis.

    Args:
        value: An integer. One above `INT32_MAX` raises `OverflowError`.
        operation: The name that begins an error message.
        name: The argument's name, for error messages.
        least: A smaller value raises `ValueError`.
        strict: Reject booleans too, and raise `ValueError` for every kind of bad value.

    Returns:
        The integer.

    Example:
        >>> kernels.arguments.as_size(4, "conv3d", "groups", least=1)
        4
    """
    if strict and (isinstance(value, bool) or not hasattr(value, "__index__")):
        raise ValueError(f"[{operation}] {name} must be an integer but is {value!r}.")
    if (size := as_integer(value, operation, name, least=least)) > INT32_MAX:
        error = ValueError if strict else OverflowError
        raise error(f"[{operation}] {name} must be at most {INT32_MAX} but is {size}.")
    return size


def as_shape(shape: Any, operation: str) -> tuple[int, int]:
    """Convert to the shape of a matrix.

    Args:
        shape: Two integers from 0 to `INT32_MAX`.
        operation: The name that begins an error message.

    Returns:
        A pair of ints.

    Example:
        >>> kernels.arguments.as_shape(np.array([2, 3]), "zeros")
        (2, 3)
    """
    if not hasattr(shape, "__len__"):
        raise TypeError(f"[{operation}] shape must be a pair of integers but is {shape!r}.")
    if len(shape) != 2:
        raise ValueError(f"[{operation}] shape must have two axes but is {tuple(shape)}.")
    return as_size(shape[0], operation, "shape[0]"), as_size(shape[1], operation, "shape[1]")


def require_choice(value: object, choices: Collection[str], operation: str, name: str) -> None:
    """Raise `ValueError` unless the value is one of these strings.

    Args:
        value: What the user passed.
        choices: The strings that are allowed.
        operation: The name that begins an error message.
        name: The argument's name, for error messages.

    Example:
        >>> kernels.arguments.require_choice("sum", ("sum", "mean"), "pool3d", "mode")
    """
    if not (isinstance(value, str) and value in choices):
        listed = ", ".join(f'"{choice}"' for choice in choices)
        raise ValueError(f"[{operation}] {name} must be one of {listed} but is {value!r}.")


def require_type(value: object, kind: type, operation: str, name: str) -> None:
    if not isinstance(value, kind):
        wanted = "an mx.array" if kind is mx.array else f"a {kind.__name__}"
        raise TypeError(f"[{operation}] {name} must be {wanted} but is {type(value).__name__}.")


def require_arrays(operation: str, optional: Collection[str] = (), **operands: object) -> None:
    for name, operand in operands.items():
        if not (isinstance(operand, mx.array) or (operand is None and name in optional)):
            require_type(operand, mx.array, operation, name)


@contextmanager
def reported_as(operation: str) -> Iterator[None]:
    """Put this name on the refusals of the operations that it is made of."""
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        error.args = (re.sub(r"^\[\w+\]", f"[{operation}]", str(error)),)
        raise


def on_cpu(stream: StreamOrDevice) -> bool:
    device = mx.default_device() if stream is None else getattr(stream, "device", stream)
    return bool(device == mx.cpu)


def require_vector(array: mx.array, operation: str, name: str, length: int | None = None) -> None:
    if array.ndim != 1 or length not in (None, array.size):
        wanted = "one axis" if length is None else f"shape ({length},)"
        raise ValueError(f"[{operation}] {name} must have {wanted} but has shape {array.shape}.")
