"""Checks and conversions of values, types, formats and axes."""

from typing import Any, Literal, cast

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import INT32_MAX, as_integer, as_values
from mlx_sparse_kernels.tracing import evaluate, is_traced

from .precision import get_default_dtype, name_of, warn_of_complex64, warn_of_rounded_integers

Format = Literal["coo", "csr", "csc"]
FORMATS = ("coo", "csr", "csc")

VALUE_TYPES: dict[str, mx.Dtype] = {
    name: getattr(mx, name) for name in ("float32", "float16", "bfloat16", "float64", "complex64")
}
_WIDE_INTEGERS = mx.int32, mx.int64, mx.uint32, mx.uint64
_SINGLE = mx.float32, mx.complex64


def as_dtype(dtype: Any, operation: str) -> mx.Dtype:
    """A value type, from MLX's name for it or NumPy's. complex128 narrows, as MLX lacks it."""
    if (name := name_of(dtype)) == "complex128":
        warn_of_complex64(operation)
        return mx.complex64
    if name not in VALUE_TYPES:
        raise TypeError(
            f"[{operation}] dtype must be one of {', '.join(VALUE_TYPES)} but is {name}."
        )
    return VALUE_TYPES[name]


def as_index_dtype(dtype: Any, operation: str) -> mx.Dtype:
    if (name := name_of(dtype)) not in ("int32", "int64"):
        raise TypeError(f"[{operation}] index_dtype must be int32 or int64 but is {name}.")
    return mx.int32 if name == "int32" else mx.int64


def as_format(
    format: Any, default: str, operation: str, unsupported: type[Exception] = NotImplementedError
) -> Format:
    name = default if format is None else str(format).lower()
    if name not in FORMATS:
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
    """Convert to `dtype`, or by default keep the type, with the default type for integers.

    The result is a new handle on the values, so an in-place edit of either leaves the other alone.
    """
    if dtype is None:
        array, wanted = as_operand(values, mx.float32, operation, name), get_default_dtype()
        if mx.issubdtype(array.dtype, mx.inexact):
            return array.__copy__()
    else:
        wanted = as_dtype(dtype, operation)
        array = as_values(values, operation, name, double=wanted == mx.float64)
    if array.dtype == mx.complex64 and wanted != mx.complex64:
        raise TypeError(
            f"[{operation}] {name} is complex and cannot become {name_of(wanted)}; take .real."
        )
    if array.dtype in _WIDE_INTEGERS and wanted in _SINGLE and not is_traced(array):
        warn_of_rounded_integers(to_numpy(array), operation)
    return array.astype(wanted)


def as_operand(values: Any, other: mx.Dtype, operation: str, name: str) -> mx.array:
    """Convert a dense operand. NumPy's float64 is kept if it is the default, or `other`."""
    if isinstance(values, mx.array):
        return values
    double = get_default_dtype() == mx.float64
    array = as_values(values, operation, name, double=double or other == mx.float64)
    if double and array.dtype == mx.complex64 and getattr(values, "dtype", None) != np.complex64:
        warn_of_complex64(operation)
    return array


def as_stored_values(values: Any, nnz: int, operation: str) -> mx.array:
    data = as_floating(values, operation, "data")
    if data.shape[-1:] != (nnz,):
        raise ValueError(
            f"[{operation}] data must have shape (..., {nnz}), one value for each stored entry, "
            f"but has shape {data.shape}."
        )
    return data


def to_numpy(values: mx.array) -> np.ndarray[Any, Any]:
    """Copy to the host. bfloat16, which NumPy lacks, becomes float32."""
    values = values.astype(mx.float32) if values.dtype == mx.bfloat16 else values
    evaluate(values)
    return np.array(values)
