"""Incomplete LU with dropping and pivoting. Its pattern depends on the values, so it is eager."""

import math
from numbers import Real
from typing import Any, cast

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .. import _ext
from .._ext import Status
from .._structure.pattern import Pattern
from .factor import _FAILURES, _require_readable

_Triangle = tuple[Pattern, mx.array]


@mx.custom_function
def _computed_from(result: mx.array, values: mx.array) -> mx.array:
    """Ties a result to the values, so that it is not taken for a constant."""
    return result


@_computed_from.vjp
def _refuse(*_: Any) -> None:
    raise ValueError(
        "[threshold_lu] has no derivative. As the M of a solver it needs none; elsewhere, stop "
        "its gradient."
    )


@_computed_from.jvp
def _not_a_number(primals: tuple[mx.array, mx.array], _: Any) -> mx.array:
    # MLX asks for this tangent even behind a stop_gradient, so it cannot raise.
    return mx.multiply(primals[0], math.nan, stream=mx.cpu)


def _require_within(value: Any, name: str, least: float, most: float) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"[threshold_lu] {name} must be a real number but is {value!r}.")
    if not least <= float(value) <= most:
        raise ValueError(f"[threshold_lu] {name} must be in [{least}, {most}] but is {value}.")


def threshold_lu(
    pattern: Pattern,
    values: mx.array,
    *,
    drop_tol: float = 1e-4,
    fill_factor: float = 10,
    diag_pivot_thresh: float = 0.1,
) -> tuple[_Triangle, _Triangle, mx.array, mx.array]:
    """Compute an incomplete LU factorization that drops small entries and pivots.

    It runs at once, on the CPU, in double precision. There is no derivative: reverse mode raises,
    and forward mode gives NaN.

    Args:
        pattern: Square, canonical CSC.
        values: ``(nnz,)``, not traced by `mx.compile` or `mx.vmap`.
        drop_tol: Entries below this are dropped, after rows and columns are scaled to about one.
        fill_factor: The factors keep at most this many times ``nnz`` entries, besides the ones on
            the diagonal of L.
        diag_pivot_thresh: The diagonal is the pivot if it is this much of its column's largest.

    Returns:
        ``(L, U, rows, columns)``, where ``L @ U`` approximates ``A[rows][:, columns]``. Each
        triangle is a CSC pattern with its values, which are at least float32.

    Raises:
        FactorizationError: If a value is not finite, or the pattern of nonzeros is singular.

    Example:
        >>> pattern = kernels.Pattern.csc([0], [0, 1], (1, 1))
        >>> lower, upper, rows, columns = kernels.threshold_lu(pattern, mx.array([4.0]))
        >>> lower[1].tolist(), upper[1].tolist()
        ([1.0], [4.0])
    """
    _require_readable("threshold_lu", pattern, values)
    if pattern.format != "csc" or not pattern.canonical or pattern.shape[0] != pattern.shape[1]:
        raise ValueError(f"[threshold_lu] needs square, canonical CSC but got {pattern!r}.")
    if values.ndim != 1 or _ext.is_traced([values]):
        raise ValueError(
            "[threshold_lu] the pattern of the factors depends on the values, so these cannot be "
            "a batch, or traced by mx.compile or mx.vmap. Factor one matrix, outside the function."
        )
    _require_within(drop_tol, "drop_tol", 0, 1)
    _require_within(fill_factor, "fill_factor", 1, math.inf)
    _require_within(diag_pivot_thresh, "diag_pivot_thresh", 0, 1)

    wide = values.astype(mx.result_type(values.dtype, mx.float32), stream=mx.cpu)
    _ext.evaluate([wide, pattern.indices, pattern.indptr])
    is_complex = wide.dtype == mx.complex64
    found = (_ext.complex_threshold_lu if is_complex else _ext.real_threshold_lu)(
        np.array(pattern.indices, np.int32),
        np.array(pattern.indptr, np.int32),
        np.array(wide).astype(complex if is_complex else float),
        *(float(rule) for rule in (drop_tol, fill_factor, diag_pivot_thresh)),
    )
    if isinstance(found, Status):
        kind, fault = _FAILURES[found]
        if found is Status.unstable:
            fault = "has factors that overflow. Lower drop_tol, or raise fill_factor"
        raise kind(f"[threshold_lu] the matrix {fault}.")

    def triangle(entries: NDArray[Any], indices: NDArray[Any], indptr: NDArray[Any]) -> _Triangle:
        with mx.stream(mx.cpu):
            tied = cast(mx.array, _computed_from(mx.array(entries, wide.dtype), wide))
        return Pattern.csc(indices, indptr, pattern.shape), tied

    return triangle(*found[0]), triangle(*found[1]), mx.array(found[2]), mx.array(found[3])
