"""Turning what users pass into stored values."""

from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels


def as_floating(values: Any, operation: str, name: str, dtype: mx.Dtype | None = None) -> mx.array:
    """An array of a value type: `dtype` if given, else its own, with float32 for integers."""
    if dtype is not None and not (isinstance(dtype, mx.Dtype) and mx.issubdtype(dtype, mx.inexact)):
        raise TypeError(
            f"[{operation}] dtype must be mx.float32, float16, bfloat16, float64 or complex64 "
            f"but is {dtype!r}."
        )
    array = kernels.as_values(values, operation, name)
    if dtype is None:
        return array if mx.issubdtype(array.dtype, mx.inexact) else array.astype(mx.float32)
    if array.dtype == mx.complex64 and dtype != mx.complex64:
        raise TypeError(f"[{operation}] {name} is complex and cannot be stored as {dtype}.")
    if dtype == mx.float64 and not isinstance(values, mx.array):
        return mx.array(np.asarray(values, np.float64), dtype=mx.float64)
    return array.astype(dtype)


def as_stored_values(values: Any, nnz: int, operation: str) -> mx.array:
    data = as_floating(values, operation, "data")
    if data.shape[-1:] != (nnz,):
        raise ValueError(
            f"[{operation}] data must have shape (..., {nnz}), one value for each stored entry, "
            f"but has shape {data.shape}."
        )
    return data
