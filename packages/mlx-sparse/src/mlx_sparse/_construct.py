"""Building arrays from their buffers and from SciPy."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from ._array import CLASSES, COOArray, CSCArray, CSRArray, SparseArray
from ._values import as_floating


def _buffers(format: str, arg: Any) -> tuple[Any, Any, Any]:
    plain = (tuple, list)
    if type(arg) in plain:
        if format == "coo" and len(arg) == 2 and hasattr(arg[1], "__len__") and len(arg[1]) == 2:
            return arg[0], arg[1][0], arg[1][1]
        if format != "coo" and len(arg) == 3:
            return arg[0], arg[1], arg[2]
    form = "(data, (row, col))" if format == "coo" else "(data, indices, indptr)"
    raise TypeError(f"[{format}_array] takes {form} but got {type(arg).__name__}.")


def _construct(format: str, arg: Any, shape: Sequence[int], validate: Any) -> Any:
    if validate not in ("metadata", "full", True, False):
        raise ValueError(
            f'[{format}_array] validate must be "metadata", "full" or a bool but is {validate!r}.'
        )
    cls: Any = CLASSES[format]
    if isinstance(arg, cls):
        if tuple(shape) != arg.shape:
            raise ValueError(f"[{format}_array] shape is {shape} but the array has {arg.shape}.")
        return arg
    return cls(*_buffers(format, arg), shape)


def coo_array(
    arg: Any,
    shape: Sequence[int],
    *,
    validate: str | bool = "metadata",
    canonical: bool | None = None,
) -> COOArray:
    """A COO array from `(data, (row, col))`.

    The structure is always checked in full, once for each pattern, and whether it is canonical is
    read from it. So `validate` and `canonical` are accepted but change nothing.
    """
    array: COOArray = _construct("coo", arg, shape, validate)
    return array


def csr_array(
    arg: Any,
    shape: Sequence[int],
    *,
    validate: str | bool = "metadata",
    sorted_indices: bool = False,
    canonical: bool | None = None,
) -> CSRArray:
    """A CSR array from `(data, indices, indptr)`. The keywords are as in `coo_array`."""
    array: CSRArray = _construct("csr", arg, shape, validate)
    return array


def csc_array(
    arg: Any,
    shape: Sequence[int],
    *,
    validate: str | bool = "metadata",
    sorted_indices: bool = False,
    canonical: bool | None = None,
) -> CSCArray:
    """A CSC array from `(data, indices, indptr)`. The keywords are as in `coo_array`."""
    array: CSCArray = _construct("csc", arg, shape, validate)
    return array


def _indices_of(matrix: Any) -> tuple[Any, Any]:
    return (matrix.row, matrix.col) if matrix.format == "coo" else (matrix.indices, matrix.indptr)


def from_scipy(
    matrix: Any,
    *,
    format: str = "csr",
    dtype: mx.Dtype | None = None,
    index_dtype: mx.Dtype = mx.int32,
    canonical: bool = True,
) -> SparseArray:
    """A copy of a SciPy sparse array or matrix.

    Args:
        dtype: By default complex64 for complex data and otherwise float32.
        canonical: Sort the entries and add up repeated ones.
    """
    if not hasattr(matrix, "tocsr") or isinstance(matrix, SparseArray):
        raise TypeError(f"[from_scipy] needs a SciPy sparse array but got {type(matrix).__name__}.")
    if str(format).lower() not in CLASSES:
        raise ValueError(f'[from_scipy] format must be "coo", "csr" or "csc" but is {format!r}.')
    if index_dtype not in (mx.int32, mx.int64):
        raise TypeError(f"[from_scipy] index_dtype must be int32 or int64 but is {index_dtype}.")
    if matrix.ndim != 2:
        raise ValueError(f"[from_scipy] needs two axes but got shape {matrix.shape}.")
    format = format.lower()
    if matrix.format in CLASSES:
        # SciPy's conversions follow indices without checking them.
        CLASSES[matrix.format](matrix.data, *_indices_of(matrix), matrix.shape)  # type: ignore[call-arg]
    copy = matrix.asformat(format, copy=True)
    if canonical:
        copy.sum_duplicates()
    integer = np.int32 if index_dtype == mx.int32 else np.int64
    data = as_floating(copy.data, "from_scipy", "data", dtype)
    cls: Any = CLASSES[format]
    array: SparseArray = cls(data, *(b.astype(integer) for b in _indices_of(copy)), copy.shape)
    return array
