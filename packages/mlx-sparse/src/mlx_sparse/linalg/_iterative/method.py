"""The protocol of a Krylov method, and the state of one pass of it.

Vectors are (..., n, k), and each column is a problem of its own. Scalars are (..., 1, k). A column
that has stopped gets zero from `Run.ratio`, so its solution no longer changes.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.tracing import all_of, detach

from .._linear_map import LinearMap
from .result import BREAKDOWN, NOT_FINITE, NOT_POSITIVE

Inner = Callable[[mx.array, mx.array], mx.array]
# Called after each step with a function that gives x, and the estimated residual norm.
Observer = Callable[[Callable[[], mx.array], mx.array], None]


class Method(NamedTuple):
    """A solver. `iterate(run, A, r)` solves A x = r from zero, until `run` says to stop."""

    name: str
    iterate: Callable[["Run", LinearMap, mx.array], mx.array]
    hermitian: bool = False
    hermitian_preconditioner: bool = False
    # A may have any shape, and the residual that counts is A^H (b - A x).
    least_squares: bool = False


def safe_ratio(numerator: mx.array | float, denominator: mx.array) -> mx.array:
    """The quotient, or zero where the denominator is."""
    return mx.where(denominator == 0, 0, numerator / denominator)


def hypot(a: mx.array, b: mx.array) -> mx.array:
    return mx.sqrt(mx.square(a) + mx.square(b))


@dataclass
class Run:
    """One pass of a method over a right-hand side of norm about one."""

    inner: Inner
    M: LinearMap | None
    active: mx.array  # the columns that still iterate
    target: mx.array
    budget: int
    traced: bool
    observe: Observer | None

    def __post_init__(self) -> None:
        self.steps, self.iterations = 0, mx.zeros(self.active.shape, mx.int32)
        # On a small matrix these scalars cost more than the vectors. So a step only records flags
        # for each column, and `fault` works out the status at the end.
        self._estimate = self._infinity = mx.full(self.active.shape, math.inf, self.target.dtype)
        self._divided_by_zero = self._not_positive = mx.zeros_like(self.active)
        self._zero, self._one = mx.zeros_like(self.target), mx.ones_like(self.target)

    def real_inner(self, a: mx.array, b: mx.array) -> mx.array:
        return mx.real(self.inner(a, b))

    def norm(self, a: mx.array) -> mx.array:
        return mx.sqrt(self.real_inner(a, a))

    def precondition(self, r: mx.array) -> mx.array:
        return r if self.M is None else self.M(r)

    def precondition_and_dot(self, r: mx.array) -> tuple[mx.array, mx.array]:
        """M r and r^H M r, for a method that needs M to be positive definite."""
        z = self.precondition(r)
        weight = self.real_inner(r, z)
        if self.M is not None:
            wrong = all_of(self.active, weight <= self._zero, self.real_inner(r, r) > self._zero)
            self._not_positive = mx.logical_or(self._not_positive, wrong)
            self.active = mx.logical_and(self.active, ~wrong)
        return z, weight

    def ratio(self, numerator: mx.array | float, denominator: mx.array) -> mx.array:
        """The quotient, or zero in a column that has stopped. One that is not finite stops it."""
        quotient = numerator / denominator
        self._divided_by_zero = mx.where(
            self.active, denominator == self._zero, self._divided_by_zero
        )
        self.active = mx.logical_and(self.active, mx.abs(quotient) < self._infinity)
        return mx.where(self.active, quotient, self._zero)

    @property
    def converged(self) -> mx.array:
        return self._estimate <= self.target

    @property
    def fault(self) -> mx.array:
        """The status of each column that began active: 0, or why it failed."""
        numerical = mx.where(self._divided_by_zero, BREAKDOWN, NOT_FINITE)
        cause = mx.where(self._not_positive, NOT_POSITIVE, numerical)
        return mx.where(mx.logical_or(self.active, self.converged), 0, cause)

    def add(self, y: mx.array, alpha: mx.array, x: mx.array) -> mx.array:
        """y + alpha x. Where alpha is zero, y stays as it is whatever x holds."""
        return kernels.column_combine(self._one, y, alpha, x)

    def scale(self, alpha: mx.array, x: mx.array) -> mx.array:
        return kernels.column_combine(alpha, x, self._zero, x)

    def normalize(self, norm: mx.array, v: mx.array) -> mx.array:
        """v over its norm, or zero where the Krylov space is exhausted, which is no failure."""
        return self.scale(mx.where(self.active, safe_ratio(1.0, norm), 0), v)

    def proceed(
        self, solution: Callable[[], mx.array], estimate: mx.array, *state: mx.array
    ) -> bool:
        """End a step, and say whether to take another. `state` is all that the next one needs."""
        if self.steps > 0:
            self.iterations = self.iterations + self.active
        self._estimate = mx.where(self.active, estimate, self._estimate)
        self.active = mx.logical_and(self.active, estimate > self.target)
        going = self.steps < self.budget
        if not self.traced:
            anything = mx.any(self.active)
            flags = (self._estimate, self._divided_by_zero, self._not_positive, self.iterations)
            detach(anything, self.active, *flags, *state)
            if self.observe is not None and self.steps > 0:
                self.observe(solution, estimate)
            going = going and bool(anything)
        self.steps += going
        return going

    def proceed_from(self, x: mx.array, estimate: mx.array, *state: mx.array) -> bool:
        """`proceed`, for a method that updates x at each step."""
        if self.traced and x.shape[-2] > 0:
            # No step reads x, so MLX would defer its updates and keep every direction to the end.
            estimate = estimate + 0 * mx.abs(x[..., :1, :])
        return self.proceed(lambda: x, estimate, x, *state)

    def finish(self) -> None:
        """Take no step beyond this one, although the budget would allow it."""
        self.budget = self.steps
