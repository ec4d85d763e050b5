"""Checks that the solvers share."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, cast

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.tracing import evaluate, is_traced

from .._base.dtypes import as_operand
from .._base.masks import as_numbers
from .._base.stored import SparseArray, require_sparse
from .._ops.scipy import is_scipy, sparse_or_none, wrap_scipy


def as_matrix(A: Any, operation: str, b: Any = None) -> SparseArray:
    """Convert a mask or a SciPy matrix. It is float64 beside a right-hand side of MLX's float64."""
    if is_scipy(A):
        dtype = getattr(b, "dtype", None)
        double = isinstance(dtype, mx.Dtype) and dtype == mx.float64
        A = wrap_scipy(A, None, operation, double=double)
    return require_sparse(as_numbers(A, b), operation)


def require_square(shape: tuple[int, int], operation: str) -> int:
    if shape[0] != shape[1]:
        raise ValueError(f"[{operation}] A must be square but has shape {shape}.")
    return shape[0]


def as_number(value: Any, operation: str, name: str, least: float = -math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"[{operation}] {name} must be a real number but is {value!r}.")
    if not (math.isfinite(value) and float(value) >= least):
        bound = f" and at least {least:g}" if math.isfinite(least) else ""
        raise ValueError(f"[{operation}] {name} must be finite{bound} but is {value}.")
    return float(value)


def require_callable(value: Any, operation: str, name: str) -> None:
    if not callable(value):
        raise TypeError(f"[{operation}] {name} must be callable but is {value!r}.")


def real_type(dtype: mx.Dtype) -> mx.Dtype:
    return mx.float64 if dtype == mx.float64 else mx.float32


def working_type(*dtypes: mx.Dtype) -> mx.Dtype:
    """What the types promote to, and at least float32."""
    if mx.complex64 in dtypes:
        return mx.complex64
    return mx.float64 if mx.float64 in dtypes else mx.float32


def epsilon(dtype: mx.Dtype) -> float:
    return 2.0**-52 if dtype == mx.float64 else 2.0**-23


def random_probes(rows: int, count: int, dtype: mx.Dtype, seed: int = 0) -> mx.array:
    """Fixed random vectors, on which two linear maps agree only if they are the same."""
    return mx.array(np.random.default_rng(seed).standard_normal((rows, count), "f")).astype(dtype)


def read(value: mx.array) -> Any:
    """A scalar as a Python number, or as it is if it is traced."""
    if is_traced(value):
        return value
    evaluate(value)
    return value.item()


def is_known_false(condition: mx.array) -> bool:
    """Whether the condition is not traced, and is false somewhere."""
    return read(mx.all(condition)) is False


def sparse_right_side(b: Any, other: mx.Dtype | None) -> "SparseArray | None":
    """b as a sparse array, or None if it is dense. SciPy's sparse vector becomes a column."""
    sparse = sparse_or_none(b.reshape((-1, 1)) if is_scipy(b) and b.ndim == 1 else b, other)
    return cast("SparseArray | None", as_numbers(sparse))


def as_columns(
    b: Any, rows: int, other: mx.Dtype | None, operation: str, name: str = "b"
) -> tuple[mx.array, Callable[[mx.array], mx.array]]:
    """Convert a right-hand side to (..., rows, k), with a function that restores its rank.

    A sparse one is made dense, as the result is. One such column is a vector.
    """
    if (sparse := sparse_right_side(b, other)) is not None:
        if sparse.shape[0] != rows:
            raise ValueError(
                f"[{operation}] {name} must have {rows} rows but has shape {sparse.shape}."
            )
        return sparse.todense(), lambda x: x.squeeze(-1) if x.shape[-1] == 1 else x
    array = as_operand(b, other or mx.float32, operation, name)
    if array.shape == (rows,):
        return array[:, None], lambda x: x.squeeze(-1)
    if array.shape[-2:-1] == (rows,):
        return array, lambda x: x
    hint = f" For a batch of vectors, pass {name}[..., None]." * (array.shape[-1:] == (rows,))
    raise ValueError(
        f"[{operation}] {name} must have shape ({rows},) or (..., {rows}, k) "
        f"but has shape {array.shape}.{hint}"
    )
