"""Index arithmetic, with exact sizes for readable arrays and padding for traced ones."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.tracing import all_of, evaluate, in_transform, is_traced


def within(values: mx.array, low: mx.array | int, high: mx.array | int) -> mx.array:
    """low <= values <= high."""
    return all_of(values >= low, values <= high)


def in_grid(cells: mx.array, shape: tuple[int, ...]) -> mx.array:
    """Whether each of the (..., axes) cells lies in a grid of that shape."""
    return mx.all(within(cells, 0, mx.array(shape) - 1), axis=-1)


def to_numpy(array: mx.array) -> np.ndarray[Any, Any]:
    """Read an array on the host without cutting the graph of an enclosing derivative."""
    evaluate(array)
    return np.asarray(array)


def compact(mask: mx.array, capacity: int | None = None) -> tuple[mx.array, mx.array]:
    """The positions where the mask is true, and their number as an array (1,).

    For a traced mask, -1 pads the positions to `capacity`, by default the mask's length.
    """
    mask = mx.stop_gradient(mask)
    if not is_traced(mask):
        found = np.flatnonzero(to_numpy(mask)).astype(np.int32)
        return mx.array(found), mx.array([found.size], mx.int32)
    rows = mx.sort(mx.where(mask, mx.arange(mask.size), mask.size))[:capacity]
    return mx.where(rows < mask.size, rows, -1), mask.sum(keepdims=True).astype(mx.int32)


def fix_shape(array: mx.array) -> mx.array:
    """Make a shapeless trace raise at another size, before an MLX operation that would be wrong."""
    return array.reshape(1, *array.shape).reshape(array.shape) if in_transform() else array


def take_indices(source: mx.array, rows: mx.array) -> mx.array:
    """source[rows] for index arrays. A row of -1 gives an arbitrary value."""
    if source.shape[0] == 0:
        return mx.zeros((*rows.shape, *source.shape[1:]), source.dtype)
    return mx.take(source, mx.clip(rows, 0, source.shape[0] - 1), axis=0)
