"""What all Krylov methods share: when to stop, what to report, and the true residual.

Vectors are (..., n, k), and each column is a problem of its own. Numbers are (..., 1, k).
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.tracing import detach, is_traced

from .._arguments import epsilon, read
from .._linear_map import Map

BREAKDOWN, NOT_POSITIVE, NOT_FINITE = -1, -2, -3

# A traced solve cannot start again if its true residual lags its estimate, so it aims lower.
_TRACED_MARGIN = 0.25

Inner = Callable[[mx.array, mx.array], mx.array]


@dataclass(frozen=True)
class Settings:
    """How to solve. `method(run, A, r)` improves d in A d = r from zero, and returns it."""

    name: str
    method: Callable[["Run", Map, mx.array], mx.array]
    rtol: float
    atol: float
    maxiter: int | None
    default_maxiter: int
    # Whether the residual that counts is A^H (b - A x).
    least_squares: bool = False
    # Called after each step with a function that gives x, and the estimated residual norm.
    observe: Callable[[Callable[[], mx.array], mx.array], None] | None = None
    # The only way in which rows meet. Vectors that are split across ranks replace it.
    inner: Inner = kernels.column_inner


class Outcome(NamedTuple):
    x: mx.array
    status: mx.array
    iterations: mx.array
    residual_norm: mx.array
    right_norm: mx.array
    # Where the method's own estimate met the target, so that only rounding keeps x from it.
    exhausted: mx.array


def every(*conditions: mx.array) -> mx.array:
    # Not `&`, which mx.vmap gets wrong if only one side is mapped.
    return functools.reduce(mx.logical_and, conditions)


def safe_ratio(numerator: mx.array | float, denominator: mx.array) -> mx.array:
    """The quotient, or zero where the denominator is."""
    return mx.where(denominator == 0, 0, numerator / denominator)


def _norm(inner: Inner, a: mx.array) -> mx.array:
    # Scaled by the 1-norm first, so that no square leaves the range of the type.
    sizes = mx.abs(a)
    total = inner(sizes, mx.ones_like(sizes))
    shares = sizes / mx.where(total == 0, 1, total)
    return total * mx.sqrt(inner(shares, shares))


class Run:
    """One pass of a method over a right-hand side of length about one."""

    def __init__(
        self,
        settings: Settings,
        M: Map | None,
        active: mx.array,
        aim: mx.array,
        budget: int,
        traced: bool,
        observe: Callable[[Callable[[], mx.array], mx.array], None] | None,
    ) -> None:
        self.inner = settings.inner
        self.M = M
        self.active = active
        self.iterations = mx.zeros(active.shape, mx.int32)
        # On a small matrix these few numbers cost more than the vectors. So a step only notes what
        # each column last saw, and why it stopped is worked out at the end.
        self._estimate = self._infinity = mx.full(active.shape, math.inf, aim.dtype)
        self._divided_by_zero = self._not_positive = mx.zeros_like(active)
        self._zero, self._one = mx.zeros_like(aim), mx.ones_like(aim)
        self.steps = 0
        self._aim, self._budget, self.traced, self._observe = aim, budget, traced, observe

    def real_inner(self, a: mx.array, b: mx.array) -> mx.array:
        return mx.real(self.inner(a, b))

    def norm(self, a: mx.array) -> mx.array:
        return mx.sqrt(self.real_inner(a, a))

    def precondition(self, r: mx.array) -> mx.array:
        return r if self.M is None else self.M(r)

    def weigh(self, r: mx.array) -> tuple[mx.array, mx.array]:
        """M r and r^H M r, for a method that needs M to be positive definite."""
        z = self.precondition(r)
        weight = self.real_inner(r, z)
        if self.M is not None:
            wrong = every(self.active, weight <= self._zero, self.real_inner(r, r) > self._zero)
            self._not_positive = mx.logical_or(self._not_positive, wrong)
            self.active = every(self.active, ~wrong)
        return z, weight

    def ratio(self, numerator: mx.array | float, denominator: mx.array) -> mx.array:
        """The quotient, or zero in a column that has stopped. One that is not finite stops it."""
        quotient = numerator / denominator
        self._divided_by_zero = mx.where(
            self.active, denominator == self._zero, self._divided_by_zero
        )
        self.active = every(self.active, mx.abs(quotient) < self._infinity)
        return mx.where(self.active, quotient, self._zero)

    @property
    def met(self) -> mx.array:
        return self._estimate <= self._aim

    @property
    def fault(self) -> mx.array:
        """For each column that began active."""
        numerical = mx.where(self._divided_by_zero, BREAKDOWN, NOT_FINITE)
        cause = mx.where(self._not_positive, NOT_POSITIVE, numerical)
        return mx.where(mx.logical_or(self.active, self.met), 0, cause)

    def add(self, y: mx.array, alpha: mx.array, x: mx.array) -> mx.array:
        """y + alpha x. Where alpha is zero, y stays as it is whatever x holds."""
        return kernels.column_combine(self._one, y, alpha, x)

    def scale(self, alpha: mx.array, x: mx.array) -> mx.array:
        return kernels.column_combine(alpha, x, self._zero, x)

    def proceed(
        self, solution: Callable[[], mx.array], estimate: mx.array, *state: mx.array
    ) -> bool:
        """End a step, and say whether to take another. `state` is all that the next one needs."""
        if self.steps > 0:
            self.iterations = self.iterations + self.active
        self._estimate = mx.where(self.active, estimate, self._estimate)
        self.active = every(self.active, estimate > self._aim)
        going = self.steps < self._budget
        if not self.traced:
            anything = mx.any(self.active)
            notes = (self._estimate, self._divided_by_zero, self._not_positive, self.iterations)
            detach(anything, self.active, *notes, *state)
            if self._observe is not None and self.steps > 0:
                self._observe(solution, estimate)
            going = going and bool(anything)
        self.steps += going
        return going

    def finish(self) -> None:
        """Take no step beyond this one, although the budget would allow it."""
        self._budget = self.steps


def _constant(array: mx.array) -> mx.array:
    copy = mx.stop_gradient(array)
    detach(copy)
    return copy


def iterate(
    settings: Settings, A: Map, M: Map | None, b: mx.array, x0: mx.array | None = None
) -> Outcome:
    """Solve without derivatives. Each pass starts from the true residual of the one before."""
    b, A = _constant(b), A.on([_constant(a) for a in A.params])
    M = M and M.on([_constant(a) for a in M.params])

    def size(r: mx.array) -> mx.array:
        return _norm(settings.inner, A.H(r) if settings.least_squares else r)

    origin = mx.zeros_like(A.H(b) if settings.least_squares else b)
    right_norm = size(b)
    if x0 is None:
        x = origin
    elif settings.least_squares:
        # Zero may be one solution of many, and not the nearest.
        x = origin + _constant(x0)
    else:
        x = mx.where(right_norm == 0, 0, _constant(x0))
    r = b - A(x)
    if r.shape != b.shape or r.dtype != b.dtype:
        # The operator is a batch, or is wider than the right-hand side.
        wide = None if x0 is None else x0.astype(r.dtype)
        return iterate(settings, A, M, mx.broadcast_to(b, r.shape).astype(r.dtype), wide)

    traced = is_traced(r, x if M is None else M(x))
    if traced and settings.maxiter is None:
        raise ValueError(
            f"[{settings.name}] maxiter must be given under mx.compile or mx.vmap, where the "
            "residual cannot be read and every iteration is run."
        )
    if traced and settings.observe is not None:
        raise ValueError(f"[{settings.name}] a callback cannot run under mx.compile or mx.vmap.")
    budget = settings.default_maxiter if settings.maxiter is None else settings.maxiter

    norm = size(r)
    underflowed = mx.array(False)
    if settings.least_squares:
        # A^H b can vanish although neither factor does, and zero would then pass for a solution.
        underflowed = right_norm < (2.0**-1022 if b.dtype == mx.float64 else 2.0**-126)
        if read(mx.any(underflowed)) is not False:
            length = _norm(settings.inner, b)
            nonzero = size(b / mx.where(length == 0, 1, length)) > 0
            underflowed = every(underflowed, nonzero, mx.array(settings.atol == 0))
        right_norm = mx.where(right_norm == 0, norm, right_norm)
    target = mx.maximum(settings.rtol * right_norm, settings.atol)
    fault = iterations = mx.zeros(norm.shape, mx.int32)
    exhausted = mx.zeros(norm.shape, mx.bool_)
    active = norm > target
    while budget > 0 and (traced or read(mx.any(active))):
        scale = mx.where(active, norm, 0)

        def corrected(d: mx.array, x: mx.array = x, scale: mx.array = scale) -> mx.array:
            return kernels.column_combine(mx.ones_like(scale), x, scale, d)

        def observe(d: Callable[[], mx.array], left: mx.array, scale: mx.array = scale) -> None:
            assert settings.observe is not None
            settings.observe(lambda: corrected(d()), left * scale)

        # Below the rounding unit an estimate says nothing, and its squares would underflow.
        aim = safe_ratio(target, scale) * (_TRACED_MARGIN if traced else 1)
        aim = mx.maximum(aim, epsilon(b.dtype))
        run = Run(settings, M, active, aim, budget, traced, settings.observe and observe)
        x = corrected(settings.method(run, A, r / mx.where(active, norm, math.inf)))
        budget -= max(run.steps, 1)
        r = b - A(x)
        before, norm = norm, size(r)
        fault = mx.where(active, run.fault, fault)
        iterations, exhausted = iterations + run.iterations, mx.logical_or(exhausted, run.met)
        # Starting again often cures a breakdown. A pass that gained nothing would only repeat.
        active = every(active, norm > target, norm < before, fault >= BREAKDOWN)
        if not traced:
            detach(x, r, norm, fault, iterations, exhausted, active)

    status = mx.where(fault < 0, fault, mx.maximum(iterations, 1))
    status = mx.where(mx.isfinite(norm), mx.where(norm <= target, 0, status), NOT_FINITE)
    status = mx.where(underflowed, BREAKDOWN, status)
    x = mx.where(mx.isfinite(norm), x, float("nan"))
    parts = (x, status, iterations, norm, right_norm, exhausted)
    return Outcome(*(mx.stop_gradient(part) for part in parts))
