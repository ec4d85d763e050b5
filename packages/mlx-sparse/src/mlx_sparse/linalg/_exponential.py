"""The action of the matrix exponential, by steps of its Taylor series.

exp(t A) = (exp(h shift) exp(h (A - shift I)))^steps for h = t / steps and any shift. The result is
a polynomial in A, made of differentiable products, and its derivatives converge as it does.
"""

import cmath
import itertools
import math
from collections.abc import Callable
from numbers import Complex
from typing import Any, cast

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_integer
from mlx_sparse_kernels.tracing import evaluate, in_transform, is_traced

from .._array import SparseArray
from .._base.dtypes import to_numpy
from ._arguments import as_columns, as_number, epsilon, random_probes, require_square, working_type
from ._linear_map import Arrays, LinearMap
from ._operator import Operator, operator_beside, operator_map

_NAME = "expm_multiply"

# The largest norm of a step in each precision. Terms reach exp(norm), and may cancel.
_SINGLE_REACH, _DOUBLE_REACH = 3.0, 7.0

_MOST_STEPS = 10**6


def _require_readable(*arrays: mx.array) -> None:
    if is_traced(*arrays):
        raise ValueError(
            f"[{_NAME}] the number of steps depends on the norm of A, which cannot be read from "
            "the traced inputs of mx.compile or mx.vmap. Pass a bound on it as norm=."
        )


def _sparse_size(A: SparseArray, shift: complex | None) -> tuple[complex, float]:
    """The shift, by default the mean of the diagonal, and a bound on the growth of powers after it.

    The fourth root of the norm of |A|^4 is much less than the norm of A for a graph with hubs.
    """
    _require_readable(A.data)
    A = A.with_data(mx.stop_gradient(A.data))
    diagonal = to_numpy(A.diagonal()).astype(complex)
    shift = complex(diagonal.mean()) if shift is None else shift
    change = (np.abs(diagonal - shift) - np.abs(diagonal))[..., None]
    with mx.stream(mx.cpu):
        sizes = mx.abs(A.data).astype(mx.float64)
        x, bound = np.ones((A.shape[0], 1)), 1.0
        for _ in range(4):
            x = to_numpy(kernels.spmm(A.pattern, sizes, mx.array(x, dtype=mx.float64))) + change * x
            largest = float(np.abs(x).max())
            x, bound = x / (largest or 1), bound * largest**0.25
    return shift, bound


def _operator_size(A: LinearMap, size: int, dtype: mx.Dtype, shift: complex) -> float:
    """An estimate of the growth of powers of A - shift I, by power iteration, with a margin."""
    A, x, growth = A.stop_gradient(), random_probes(size, 2, dtype), []
    for _ in range(20):
        product = A(x)
        _require_readable(product)
        before = to_numpy(x).astype(complex)
        after = to_numpy(product) - shift * before
        lengths = np.linalg.norm(after, axis=-2, keepdims=True)
        growth.append((lengths / np.linalg.norm(before, axis=-2, keepdims=True)).max())
        if not (np.isfinite(growth[-1]) and lengths.all()):
            break
        unit = after / lengths
        x = mx.array(unit.astype(np.complex64) if dtype == mx.complex64 else unit.real, dtype=dtype)
    return 1.25 * float(np.max(growth))


def _degree(reach: float, precision: float) -> int:
    """Enough terms for the value and the first derivatives, even where A is zero."""
    reach, degree, term = max(reach, 1.0), 0, 1.0
    while term > precision / 2:
        degree += 1
        term *= reach / degree
    return degree


def _recomputed(function: Callable[..., mx.array]) -> Callable[..., mx.array]:
    """As mx.checkpoint, whose gradient has no jvp. The result is shaped like the first argument."""

    def vjp(inputs: Arrays, cotangent: mx.array, _: mx.array) -> Arrays:
        # Adding zero keeps it from being recomputed before the cotangent is there.
        first, *others = inputs if isinstance(inputs, tuple) else (inputs,)
        late = first + mx.stop_gradient(0 * cotangent)
        return tuple(mx.vjp(function, [late, *others], [cotangent])[1])

    wrapped: Any = mx.custom_function(function)
    wrapped.vjp(vjp)
    return cast(Callable[..., mx.array], wrapped)


def _advance(A: LinearMap, x: mx.array, time: float, shift: complex, norm: float) -> mx.array:
    if time == 0:
        return x
    dtype, reach = x.dtype, abs(time) * norm
    steps = max(1, math.ceil(reach / (_DOUBLE_REACH if dtype == mx.float64 else _SINGLE_REACH)))
    h, degree = time / steps, _degree(reach / steps, epsilon(dtype))

    def coefficient(value: complex) -> mx.array:
        number = value if dtype == mx.complex64 else value.real
        return mx.array([[number] * x.shape[-1]], dtype=dtype)

    # MLX's exponential is not accurate to double precision, and Python's raises on overflow.
    growth = cmath.exp(h * shift) if (h * shift).real < 709 else math.inf
    factors = [(coefficient(h / j), coefficient(-shift * h / j)) for j in range(degree, 0, -1)]
    last = coefficient(growth)

    def series(x: mx.array, *params: mx.array) -> mx.array:
        y = x
        for scale, lowering in factors:
            change = kernels.column_combine(scale, A.forward(params, y), lowering, y)
            y = x + change.astype(dtype)
        return last * y

    # A backward pass then keeps one vector for each step. It would miss what a function captures.
    recompute = in_transform() and not A.opaque and steps > 1
    step = _recomputed(series) if recompute else series
    for _ in range(steps):
        x = step(x, *A.params)
        if not in_transform():
            evaluate(x)
    return x


def _times(start: Any, stop: Any, num: Any, endpoint: Any) -> list[float] | None:
    if start is None and stop is None and num is None and endpoint is None:
        return None
    first, last = as_number(start, _NAME, "start"), as_number(stop, _NAME, "stop")
    count = as_integer(50 if num is None else num, _NAME, "num", least=1)
    return [float(t) for t in np.linspace(first, last, count, endpoint is None or bool(endpoint))]


def expm_multiply(
    A: Operator,
    B: Any,
    start: float | None = None,
    stop: float | None = None,
    num: int | None = None,
    endpoint: bool | None = None,
    traceA: complex | None = None,
    *,
    norm: float | None = None,
) -> mx.array:
    """Compute exp(A) B, or exp(t A) B at evenly spaced times, without forming the exponential.

    It has derivatives of every order in A and B. For one in time, pass ``A * t``. The cost is about
    six products for each unit of the norm of A, after the mean of its diagonal is taken out.

    Args:
        A: A sparse array or a `LinearOperator` of shape ``(n, n)``. Its values may be a batch.
        B: Dense, of shape ``(n,)`` or ``(..., n, k)``.
        start: The first time. This and the next three are as for `numpy.linspace`.
        stop: The last time.
        num: The number of times; by default 50.
        endpoint: Whether `stop` is one of them; by default True.
        traceA: The trace of A, or an estimate, which can save steps for an operator.
        norm: A bound on the norm of A, less `traceA` / n times the identity if that is given. It is
            needed only if A is traced by `mx.compile` or `mx.vmap`. Too low a one loses accuracy.

    Returns:
        An array shaped like ``A @ B``, with a first axis of length `num` if times are given.

    Example:
        >>> quarter_turn = ms.csr_array([[0.0, -1.0], [1.0, 0.0]]) * (np.pi / 2)
        >>> x = ms.linalg.expm_multiply(quarter_turn, [1.0, 0.0])
        >>> mx.allclose(x, mx.array([0.0, 1.0]), atol=1e-6).item()
        True
    """
    operator = operator_beside(A, getattr(B, "dtype", None), _NAME)
    n, action = require_square(operator.shape, _NAME), operator_map(operator)
    x, restore = as_columns(B, n, operator.dtype, _NAME, "B")
    times = _times(start, stop, num, endpoint)
    x = x.astype(working_type(x.dtype, operator.dtype or x.dtype))
    product = action(x)
    x = mx.broadcast_to(x, product.shape).astype(working_type(x.dtype, product.dtype))

    shift: complex | None = None
    if traceA is not None:
        trace = to_numpy(traceA).item() if isinstance(traceA, mx.array) else traceA
        if not (isinstance(trace, Complex) and cmath.isfinite(trace)):
            raise ValueError(f"[{_NAME}] traceA must be a finite number but is {traceA!r}.")
        shift = complex(trace if x.dtype == mx.complex64 else trace.real) / max(n, 1)
    if norm is not None or x.size == 0:
        norm = as_number(norm or 0, _NAME, "norm", 0)
    elif operator._matrix is not None:
        shift, norm = _sparse_size(operator._matrix, shift)
    else:
        norm = _operator_size(action, n, x.dtype, shift or 0)
    if not math.isfinite(norm):
        raise ValueError(f"[{_NAME}] A must be finite, but a product holds NaN or infinity.")
    intervals = [b - a for a, b in itertools.pairwise([0.0, *(times or [1.0])])]
    if (reach := norm * sum(map(abs, intervals))) > _MOST_STEPS * _SINGLE_REACH:
        raise ValueError(
            f"[{_NAME}] the norm of A times the time is {reach:.1e}, which would take too many "
            "products. For so stiff a problem, take implicit steps with splu, or use eigsh."
        )

    results = []
    for interval in intervals:
        x = _advance(action, x, interval if x.size else 0, shift or 0, norm)
        results.append(restore(x))
    return results[0] if times is None else mx.stack(results)
