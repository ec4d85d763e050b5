"""Estimates of how much a system amplifies errors."""

from contextlib import suppress
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.tracing import is_traced

from .._base.dtypes import to_numpy
from .._base.plans import sum_rows
from .._base.precision import HOW_TO_GET_COMPLEX128, HOW_TO_GET_FLOAT64, warn
from .._ops.complex_math import magnitude, sign
from ._arguments import as_matrix, random_probes, real_type, require_square

_ERROR_ALLOWED = 0.01
_ROUNDS = 3


def rounding_error(
    factors: kernels.Factorization, b: mx.array, x: mx.array, transpose: bool = False
) -> float:
    """The batch's largest estimate. Zero for float64, and for an x that is traced or zero."""
    if factors.dtype == mx.float64 or is_traced(x):
        return 0
    errors = factors.rounding_error(x, transpose=transpose, b=b)
    return float(np.fmax.reduce(to_numpy(errors), None, initial=0))


def warn_if_inaccurate(error: float, dtype: mx.Dtype, operation: str) -> None:
    if error > _ERROR_ALLOWED:
        advice = HOW_TO_GET_COMPLEX128 if dtype == mx.complex64 else HOW_TO_GET_FLOAT64
        warn(
            operation,
            "the matrix is so ill-conditioned that rounding it to single precision may have "
            f"changed the solution by more than 1%. {advice}",
        )


def _largest_column(factors: kernels.Factorization) -> mx.array:
    """Unit vectors at the columns of the inverse that seem to have the largest 1-norm.

    This is Hager's ascent from three starts, for a fixed number of rounds so that it can be traced.
    """
    n, dtype = factors.shape[0], factors.dtype
    x = mx.concatenate([mx.ones((n, 1), dtype), random_probes(n, 2, dtype)], axis=1)
    for _ in range(_ROUNDS):
        y = factors.solve(x)
        signs = mx.where(y == 0, 1, sign(y))
        slopes = mx.abs(factors.solve(mx.conj(signs), transpose=True))
        best = mx.argmax(mx.stop_gradient(slopes), axis=-2, keepdims=True)
        x = mx.stop_gradient((mx.arange(n)[:, None] == best).astype(dtype))
    return x


def condest(A: Any) -> mx.array:
    """Estimate the condition number of a square matrix in the 1-norm.

    The estimate never exceeds the true value beyond rounding, and is nearly always within a factor
    of three. It costs one factorization and seven solves of three columns, and is differentiable.

    Args:
        A: A sparse array of shape ``(n, n)``, whose values may be a batch; or a SciPy matrix.

    Returns:
        A real array of the batch's shape, with infinity for a matrix that is singular to double
        precision.

    Example:
        >>> ms.linalg.condest(ms.diags([1.0, 4.0, 100.0])).item()
        100.0
    """
    matrix = as_matrix(A, "condest").sum_duplicates()
    if require_square(matrix.shape, "condest") == 0:
        return mx.zeros(matrix.batch_shape, real_type(matrix.dtype))
    values = matrix.data.astype(mx.result_type(matrix.dtype, mx.float32))
    norm = sum_rows(matrix.pattern.T, magnitude(values)).max(axis=-1)
    factors = kernels.factor(matrix.pattern, values)
    columns = magnitude(factors.solve(_largest_column(factors)))
    estimate = norm * kernels.column_inner(mx.ones_like(columns), columns).max(axis=(-2, -1))
    with suppress(kernels.SingularMatrixError):
        factors.check("condest")
    return mx.where(factors.slogdet()[0] == 0, mx.inf, estimate)
