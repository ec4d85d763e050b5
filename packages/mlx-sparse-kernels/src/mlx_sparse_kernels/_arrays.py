"""Taking arrays in."""

from typing import Any, TypeAlias

import mlx.core as mx
import numpy as np

StreamOrDevice: TypeAlias = mx.Stream | mx.ThreadLocalStream | mx.Device | mx.DeviceType | None

INT32_MAX = 2**31 - 1


def _to_numpy(value: Any, operation: str, name: str) -> np.ndarray[Any, Any]:
    try:
        host = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"[{operation}] {name} is not a regular array: {error}") from None
    if any(extent > INT32_MAX for extent in host.shape):
        raise OverflowError(f"[{operation}] {name} has shape {host.shape}, beyond MLX's limit.")
    # MLX takes neither negative strides nor the other byte order.
    backwards = any(stride < 0 for stride in host.strides)
    return host.astype(host.dtype.newbyteorder("="), order="C", copy=backwards)


def as_indices(value: Any, operation: str, name: str) -> mx.array:
    """An MLX array of integers. One that is given comes back as it is; no value ever wraps.

    `operation` and `name` are for error messages.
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


def _holds_arrays(value: Any) -> bool:
    if type(value) not in (list, tuple):
        return isinstance(value, mx.array)
    kinds = set(map(type, value))
    return mx.array in kinds or (
        not kinds.isdisjoint((list, tuple)) and any(map(_holds_arrays, value))
    )


def as_values(value: Any, operation: str, name: str, *, double: bool = False) -> mx.array:
    """An MLX array of numbers. MLX arrays inside lists keep their gradients.

    `operation` and `name` are for error messages.

    Args:
        double: Keep the host's double precision, which otherwise narrows as in `mx.array`.
    """
    if isinstance(value, mx.array):
        return value
    if _holds_arrays(value):
        parts = [as_values(part, operation, name, double=double) for part in value]
        if len({part.shape for part in parts}) > 1:
            raise ValueError(f"[{operation}] {name} is not a regular array.")
        return mx.stack(parts)
    host = _to_numpy(value, operation, name)
    if host.dtype.kind == "c":
        return mx.array(host.astype(np.complex64, copy=False))
    if host.dtype.kind == "f" and host.dtype.itemsize > 4:
        if double:
            return mx.array(host.astype(np.float64, copy=False), dtype=mx.float64)
        return mx.array(host.astype(np.float32))
    if host.dtype.kind in "biuf":
        return mx.array(host)
    found = type(value).__name__ if host.dtype == object else f"an array of {host.dtype}"
    raise TypeError(f"[{operation}] {name} must be an array of numbers but is {found}.")
