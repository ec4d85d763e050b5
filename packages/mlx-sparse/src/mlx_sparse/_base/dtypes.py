"""Turning what users pass into values, types, formats and axes."""

from typing import Any, Literal, cast

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import INT32_MAX, as_integer, as_values
from mlx_sparse_kernels.tracing import evaluate

Format = Literal["coo", "csr", "csc"]

VALUE_TYPES = {
    "float32": mx.float32,
    "float16": mx.float16,
    "bfloat16": mx.bfloat16,
    "float64": mx.float64,
    "complex64": mx.complex64,
}


def name_of(dtype: Any) -> str:
    """The name of an MLX or NumPy type."""
    if isinstance(dtype, mx.Dtype) or (isinstance(dtype, str) and dtype in VALUE_TYPES):
        return str(dtype).removeprefix("mlx.core.")
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        return repr(dtype)


def as_dtype(dtype: Any, operation: str) -> mx.Dtype:
    """A value type, from MLX's name for it or NumPy's. complex128 narrows, as MLX lacks it."""
    name = name_of(dtype)
    if name == "complex128":
        return mx.complex64
    if name not in VALUE_TYPES:
        raise TypeError(
            f"[{operation}] dtype must be one of {', '.join(VALUE_TYPES)} but is {name}."
        )
    return VALUE_TYPES[name]


def as_index_dtype(dtype: Any, operation: str) -> mx.Dtype:
    if name_of(dtype) not in ("int32", "int64"):
        raise TypeError(
            f"[{operation}] index_dtype must be int32 or int64 but is {name_of(dtype)}."
        )
    return mx.int32 if name_of(dtype) == "int32" else mx.int64


def as_format(
    format: Any, default: str, operation: str, unsupported: type[Exception] = NotImplementedError
) -> Format:
    name = default if format is None else str(format).lower()
    if name not in ("coo", "csr", "csc"):
        error = unsupported if name in ("bsr", "dia", "dok", "lil") else ValueError
        raise error(f'[{operation}] format must be "coo", "csr" or "csc" but is {format!r}.')
    return cast(Format, name)


def as_axis(axis: Any, operation: str) -> int:
    if not -2 <= as_integer(axis, operation, "axis") < 2:
        raise ValueError(f"[{operation}] axis must be 0, 1, -2 or -1 but is {axis}.")
    return int(axis) % 2


def require_count_fits(count: int, operation: str, what: str = "stored entries") -> None:
    if count > INT32_MAX:
        raise OverflowError(
            f"[{operation}] the result would have {count} {what}, but the limit is {INT32_MAX}."
        )


def as_floating(values: Any, operation: str, name: str, dtype: Any = None) -> mx.array:
    """An array of a value type: `dtype` if given, else its own, with float32 for integers."""
    wanted = None if dtype is None else as_dtype(dtype, operation)
    array = as_values(values, operation, name, double=wanted is not None and wanted == mx.float64)
    if wanted is None:
        return array if mx.issubdtype(array.dtype, mx.inexact) else array.astype(mx.float32)
    if array.dtype == mx.complex64 and wanted != mx.complex64:
        raise TypeError(
            f"[{operation}] {name} is complex and cannot become {name_of(wanted)}; take .real."
        )
    return array.astype(wanted)


def as_operand(values: Any, partner: mx.Dtype, operation: str, name: str) -> mx.array:
    """A dense operand. NumPy's float64 stays float64 if it meets a float64 array."""
    return as_values(values, operation, name, double=partner == mx.float64)


def as_stored_values(values: Any, nnz: int, operation: str) -> mx.array:
    data = as_floating(values, operation, "data")
    if data.shape[-1:] != (nnz,):
        raise ValueError(
            f"[{operation}] data must have shape (..., {nnz}), one value for each stored entry, "
            f"but has shape {data.shape}."
        )
    return data


def to_numpy(values: mx.array) -> np.ndarray[Any, Any]:
    """A copy. bfloat16, which NumPy lacks, becomes float32."""
    values = values.astype(mx.float32) if values.dtype == mx.bfloat16 else values
    evaluate(values)
    return np.array(values)
