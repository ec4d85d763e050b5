"""The loop around every Krylov method: restarts from the true residual, and the status."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.tracing import all_of, detach, is_traced

from .._arguments import epsilon, read
from .._linear_map import LinearMap
from .method import Inner, Method, Observer, Run, safe_ratio
from .result import BREAKDOWN, NOT_FINITE

# A traced solve cannot restart if its true residual lags its estimate, so it aims lower.
_TRACED_MARGIN = 0.25


@dataclass(frozen=True)
class Settings:
    """How to solve, which a solve passes on to those of its derivatives."""

    method: Method
    rtol: float
    atol: float
    maxiter: int | None
    default_maxiter: int
    # The only reduction over rows, so a distributed solve replaces nothing else.
    inner: Inner
    observe: Observer | None = None


class Outcome(NamedTuple):
    x: mx.array
    status: mx.array
    iterations: mx.array
    residual_norm: mx.array
    rhs_norm: mx.array
    # Where the method's own estimate met the target, so that only rounding keeps x from it.
    stalled: mx.array


def _norm(inner: Inner, a: mx.array) -> mx.array:
    # Scaled by the 1-norm first, so that no square leaves the range of the type.
    sizes = mx.abs(a)
    total = inner(sizes, mx.ones_like(sizes))
    scaled = sizes / mx.where(total == 0, 1, total)
    return total * mx.sqrt(inner(scaled, scaled))


def _constant(array: mx.array) -> mx.array:
    copy = mx.stop_gradient(array)
    detach(copy)
    return copy


def iterate(
    settings: Settings, A: LinearMap, M: LinearMap | None, b: mx.array, x0: mx.array | None = None
) -> Outcome:
    """Solve without derivatives. Each pass starts from the true residual of the one before."""
    name, least_squares = settings.method.name, settings.method.least_squares
    b, A = _constant(b), A.with_params([_constant(a) for a in A.params])
    M = M and M.with_params([_constant(a) for a in M.params])

    def size(r: mx.array) -> mx.array:
        return _norm(settings.inner, A.H(r) if least_squares else r)

    origin = mx.zeros_like(A.H(b) if least_squares else b)
    rhs_norm = size(b)
    if x0 is None:
        x = origin
    elif least_squares:
        # Zero may be one solution of many, and not the nearest.
        x = origin + _constant(x0)
    else:
        x = mx.where(rhs_norm == 0, 0, _constant(x0))
    r = b - A(x)
    if r.shape != b.shape or r.dtype != b.dtype:
        # The operator is a batch, or is wider than the right-hand side.
        wide = None if x0 is None else x0.astype(r.dtype)
        return iterate(settings, A, M, mx.broadcast_to(b, r.shape).astype(r.dtype), wide)

    traced = is_traced(r, x if M is None else M(x))
    if traced and settings.maxiter is None:
        raise ValueError(
            f"[{name}] maxiter must be given under mx.compile or mx.vmap, where the "
            "residual cannot be read and every iteration is run."
        )
    if traced and settings.observe is not None:
        raise ValueError(f"[{name}] a callback cannot run under mx.compile or mx.vmap.")
    budget = settings.default_maxiter if settings.maxiter is None else settings.maxiter

    norm = size(r)
    underflowed = mx.array(False)
    if least_squares:
        # A^H b can vanish although neither factor does, and zero would then count as a solution.
        underflowed = rhs_norm < (2.0**-1022 if b.dtype == mx.float64 else 2.0**-126)
        if read(mx.any(underflowed)) is not False:
            length = _norm(settings.inner, b)
            nonzero = size(b / mx.where(length == 0, 1, length)) > 0
            underflowed = all_of(underflowed, nonzero, mx.array(settings.atol == 0))
        rhs_norm = mx.where(rhs_norm == 0, norm, rhs_norm)
    target = mx.maximum(settings.rtol * rhs_norm, settings.atol)
    fault = iterations = mx.zeros(norm.shape, mx.int32)
    stalled = mx.zeros(norm.shape, mx.bool_)
    active = norm > target
    while budget > 0 and (traced or read(mx.any(active))):
        scale = mx.where(active, norm, 0)

        def corrected(d: mx.array, x: mx.array = x, scale: mx.array = scale) -> mx.array:
            return kernels.column_combine(mx.ones_like(scale), x, scale, d)

        def observe(d: Callable[[], mx.array], left: mx.array, scale: mx.array = scale) -> None:
            assert settings.observe is not None
            settings.observe(lambda: corrected(d()), left * scale)

        # Below the rounding unit an estimate is meaningless, and its squares would underflow.
        aim = safe_ratio(target, scale) * (_TRACED_MARGIN if traced else 1)
        aim = mx.maximum(aim, epsilon(b.dtype))
        run = Run(settings.inner, M, active, aim, budget, traced, settings.observe and observe)
        x = corrected(settings.method.iterate(run, A, r / mx.where(active, norm, math.inf)))
        budget -= max(run.steps, 1)
        r = b - A(x)
        before, norm = norm, size(r)
        fault = mx.where(active, run.fault, fault)
        iterations, stalled = iterations + run.iterations, mx.logical_or(stalled, run.converged)
        # A restart often cures a breakdown, but not after a pass that gained nothing.
        active = all_of(active, norm > target, norm < before, fault >= BREAKDOWN)
        if not traced:
            detach(x, r, norm, fault, iterations, stalled, active)

    status = mx.where(fault < 0, fault, mx.maximum(iterations, 1))
    status = mx.where(mx.isfinite(norm), mx.where(norm <= target, 0, status), NOT_FINITE)
    status = mx.where(underflowed, BREAKDOWN, status)
    x = mx.where(mx.isfinite(norm), x, float("nan"))
    parts = (x, status, iterations, norm, rhs_norm, stalled)
    return Outcome(*(mx.stop_gradient(part) for part in parts))
