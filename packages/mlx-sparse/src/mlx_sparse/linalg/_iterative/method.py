"""The protocol of a Krylov method.

A method is recorded once, on the stand-ins of `kernels.recurrences`, and runs fused on any device.
Each column is a problem of its own. One that has stopped gets zero from `Run.ratio`, so further
steps do not change its solution.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import mlx.core as mx

from mlx_sparse_kernels.recurrences import Recurrence, Scalar, Vector

from .result import BREAKDOWN, NOT_FINITE, NOT_POSITIVE

Preconditioning = Literal["diagonal", "operator"] | None
# A pass counts its steps in float32.
LONGEST_PASS = 2**24


class Steps(NamedTuple):
    """Functions that record one step, which must call `Run.proceed`, and the solution so far."""

    step: Callable[[], None]
    solution: Callable[[], Vector]
    # An earlier iterate to try if the last is worse than the start.
    fallback: Callable[[], Vector] | None = None


class Method(NamedTuple):
    """A solver. `record(run, s, r)` starts to solve A x = r from zero, with its variables in s."""

    name: str
    record: Callable[["Run", Any, Vector], Steps]
    hermitian: bool = False
    hermitian_preconditioner: bool = False
    # A may have any shape, and the residual that counts is A^H (b - A x).
    least_squares: bool = False
    # The most steps before it starts again from the true residual.
    cycle: int = LONGEST_PASS
    # Whether it has stopping rules of its own, which are final.
    stops_itself: bool = False
    # Scalar variables that the call supplies, in `Settings.options`.
    options: tuple[str, ...] = ()


def safe_ratio(numerator: mx.array | float, denominator: mx.array) -> mx.array:
    """`quotient`, for arrays."""
    return mx.where(denominator == 0, 0, numerator / denominator)


def quotient(numerator: Scalar | float, denominator: Scalar) -> Scalar:
    """The quotient, or zero where the denominator is."""
    return denominator.where(numerator / denominator, 0)


def hypot(a: Scalar, b: Scalar) -> Scalar:
    return (a * a + b * b).sqrt()


def norm(a: Vector) -> Scalar:
    return a.inner(a).sqrt()


def is_finite(a: Scalar) -> Scalar:
    return abs(a) < math.inf


@dataclass
class Run:
    """One pass of a method over a right-hand side of norm about one.

    It keeps these variables: `active` for the columns that still iterate, `count` for their steps,
    `fault` for why one failed, `estimate` for its residual, and `stalled` once that met the `aim`.
    """

    recurrence: Recurrence
    s: Any
    preconditioner: Preconditioning
    cycle: int

    def A(self, x: Vector) -> Vector:
        return self.recurrence.apply("A", x)

    def adjoint(self, y: Vector) -> Vector:
        return self.recurrence.apply("A.H", y)

    def precondition(self, r: Vector) -> Vector:
        if self.preconditioner == "diagonal":
            return r.multiply(self.s.diagonal)
        return r if self.preconditioner is None else self.recurrence.apply("M", r)

    def precondition_and_dot(self, r: Vector) -> tuple[Vector, Scalar]:
        """M r and r^H M r, for a method that needs M to be positive definite."""
        square = r.inner(r)
        if self.preconditioner is None:
            return r, square.real
        z = self.precondition(r)
        weight = r.inner(z).real
        self._fail((weight <= 0) & (square > 0), NOT_POSITIVE)
        return z, weight

    def _fail(self, condition: Scalar, fault: Scalar | int) -> None:
        s = self.s
        s.fault = (s.active & condition).where(fault, s.fault)
        s.active = condition.where(0, s.active)

    def ratio(self, numerator: Scalar | float, denominator: Scalar) -> Scalar:
        """The quotient, or zero in a column that has stopped. One that is not finite stops it."""
        result = numerator / denominator
        self._fail(~is_finite(result), denominator.where(NOT_FINITE, BREAKDOWN))
        return self.if_active(result)

    def if_active(self, value: Scalar, otherwise: Scalar | float = 0) -> Scalar:
        active: Scalar = self.s.active
        return active.where(value, otherwise)

    def normalize(self, length: Scalar, v: Vector) -> Vector:
        """v over its norm, or zero where the Krylov space is exhausted, which is no failure."""
        return self.if_active(quotient(1, length)) * v

    def proceed(self, estimate: Scalar) -> None:
        """Count a step, and stop the columns whose estimated residual has met the aim."""
        s = self.s
        s.count += s.active
        s.estimate = self.if_active(estimate, s.estimate)
        self._fail(~is_finite(estimate), NOT_FINITE)
        s.stalled |= s.active & (estimate <= s.aim)
        s.active &= estimate > s.aim
