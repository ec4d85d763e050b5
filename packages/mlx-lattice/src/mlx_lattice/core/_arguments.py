"""Checks of the arrays and numbers that this package's functions take."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_indices, as_values


def require_shape(array: Any, shape: tuple[int | str, ...], operation: str, name: str) -> None:
    """Raise unless the array has that shape, in which a string matches any size."""
    found = array.shape
    fits = len(found) == len(shape)
    for axis, size in enumerate(shape):
        fits = fits and (type(size) is str or size == found[axis])
    if not fits:
        wanted = str(shape).replace("'", "")
        raise ValueError(f"[{operation}] {name} must have shape {wanted} but has shape {found}.")


def require_positive(value: float, operation: str, name: str) -> None:
    if not value > 0:
        raise ValueError(f"[{operation}] {name} must be positive but is {value}.")


def as_array(value: Any, shape: tuple[int | str, ...], operation: str, name: str) -> mx.array:
    array = as_values(value, operation, name)
    require_shape(array, shape, operation, name)
    return array


def as_mask(value: Any, shape: tuple[int, ...], operation: str) -> mx.array:
    mask = as_array(value, shape, operation, "mask")
    if mask.dtype != mx.bool_:
        raise ValueError(f"[{operation}] mask must be bool but is {mask.dtype}.")
    return mask


def as_integers(
    value: Any, shape: tuple[int | str, ...] | None, operation: str, name: str, advice: str = ""
) -> mx.array:
    """`as_indices` with an optional shape. This package raises `ValueError` for other types too."""
    try:
        array = as_indices(value, operation, name)
    except TypeError as error:
        raise ValueError(f"{error}{advice}") from None
    if shape is not None:
        require_shape(array, shape, operation, name)
    return array


def as_coords(value: Any, operation: str, name: str = "coords", width: int = 4) -> mx.array:
    advice = " ops.voxelize turns points into coordinates."
    return as_integers(value, ("N", width), operation, name, advice)


def as_counts(value: Any, operation: str, name: str = "batch_counts") -> tuple[int, ...]:
    counts = np.asarray(value)
    if counts.ndim != 1 or (counts.size and (counts.dtype.kind not in "iu" or counts.min() < 0)):
        raise ValueError(f"[{operation}] {name} must list numbers of rows but is {value!r}.")
    return tuple(counts.tolist())


def on_gpu() -> bool:
    return mx.default_device() == mx.Device(mx.gpu)


def as_floating(feats: mx.array) -> mx.array:
    return feats if mx.issubdtype(feats.dtype, mx.inexact) else feats.astype(mx.float32)
