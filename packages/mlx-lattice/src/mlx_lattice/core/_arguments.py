"""Checks of what users pass. Each raises ValueError."""

import operator
from collections.abc import Iterable
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import INT32_MAX, as_indices, as_values


def as_integers(value: Any, operation: str, name: str, advice: str = "") -> mx.array:
    try:
        return as_indices(value, operation, name)
    except TypeError as error:
        raise ValueError(f"{error}{advice}") from None


def as_coords(value: Any, operation: str, name: str = "coords", width: int = 4) -> mx.array:
    coords = as_integers(value, operation, name, " ops.voxelize turns points into coordinates.")
    if coords.ndim != 2 or coords.shape[1] != width:
        raise ValueError(
            f"[{operation}] {name} must have shape (N, {width}) but has {coords.shape}."
        )
    return coords


def as_features(feats: Any, rows: int, operation: str, name: str = "feats") -> mx.array:
    array = as_values(feats, operation, name)
    if array.ndim != 2 or array.shape[0] != rows:
        raise ValueError(
            f"[{operation}] {name} must have shape ({rows}, C) but has shape {array.shape}."
        )
    return array


def as_count(value: Any, name: str, least: int = 0) -> int:
    if (
        isinstance(value, bool)
        or not hasattr(value, "__index__")
        or not least <= value <= INT32_MAX
    ):
        raise ValueError(f"{name} must be an integer from {least} to {INT32_MAX} but is {value!r}.")
    return operator.index(value)


def require_choice(operation: str, name: str, value: object, choices: Iterable[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        listed = ", ".join(f'"{choice}"' for choice in choices)
        raise ValueError(f"[{operation}] {name} must be one of {listed} but is {value!r}.")
