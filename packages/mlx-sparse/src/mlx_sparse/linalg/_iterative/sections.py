"""Records a whole solve: the method's steps, and what comes before and after each pass of them."""

import functools
import math
from typing import Any, NamedTuple

from mlx_sparse_kernels.recurrences import Recurrence, Scalar, Vector

from .method import Method, Preconditioning, Run, is_finite, norm
from .result import BREAKDOWN, NOT_FINITE

# `tiny` is the least normal number, and `margin` how far below the target a pass aims.
_SETTINGS = "rtol", "atol", "margin", "epsilon", "tiny"


class _Residual(NamedTuple):
    vector: Vector
    length: Scalar
    # What the target applies to: the length, or for least squares that of A^H times the vector.
    norm: Scalar


def _larger(a: Scalar, b: Scalar) -> Scalar:
    return (a < b).where(b, a)


def _invertible(s: Any, a: Scalar) -> Scalar:
    """The nearest number that is normal, and whose reciprocal is."""
    tiny: Scalar = s.tiny
    return (a * tiny > 1).where(1 / tiny, _larger(a, tiny))


def _length(s: Any, a: Vector) -> Scalar:
    # Scaled by the 1-norm first, so that no square leaves the range of the type.
    total = _invertible(s, a.abs_sum())
    return total * norm(1 / total * a)


def _residual(run: Run, x: Vector, least_squares: bool) -> _Residual:
    negative = run.A(x)
    negative -= run.s.rhs
    length = _length(run.s, negative)
    measure = _length(run.s, run.adjoint(negative)) if least_squares else length
    return _Residual(-1 * negative, length, measure)


def _conclude(s: Any) -> None:
    """A status of 1 stands for the number of iterations."""
    status = (s.norm <= s.target).where(0, (s.fault < 0).where(s.fault, 1))
    s.status = s.underflowed.where(BREAKDOWN, is_finite(s.norm).where(status, NOT_FINITE))


def _start(run: Run, s: Any, least_squares: bool, has_guess: bool) -> None:
    s.rhs_norm = s.rhs_length = _length(s, s.rhs)
    s.fault = s.stalled = s.underflowed = 0
    if least_squares:
        s.rhs_norm = _length(s, run.adjoint(s.rhs))
        # A^H b can vanish although neither factor does, and zero would then count as a solution.
        nonzero = run.adjoint(1 / _invertible(s, s.rhs_length) * s.rhs).abs_sum() > 0
        s.underflowed = (s.rhs_norm < s.tiny) & nonzero & (s.atol == 0)
    elif has_guess:
        # Not for least squares, where zero may be one solution of many, and not the nearest.
        s.best = s.rhs_norm.where(1, 0) * s.best
    s.residual, s.length, s.norm = _residual(run, s.best, least_squares)
    s.best = is_finite(s.norm).where(1, math.nan) * s.best
    if least_squares:
        s.rhs_norm = s.rhs_norm.where(s.rhs_norm, s.norm)
    s.target = _larger(s.rtol * s.rhs_norm, s.atol)
    s.going = (s.norm > s.target) & is_finite(s.norm)
    _conclude(s)


def _begin_pass(s: Any) -> Vector:
    scale = _invertible(s, s.norm)
    s.scale, s.active, s.count = s.going.where(scale, 0), s.going, 0
    s.fault, s.estimate = s.going.where(0, s.fault), s.norm / scale
    # Below the rounding unit an estimate is meaningless, and its squares would underflow.
    s.aim = _larger(s.target / scale * s.margin, s.epsilon * s.estimate)
    unit: Vector = s.going.where(1 / scale, 0) * s.residual
    return unit


def _is_better(s: Any, trial: _Residual, least_squares: bool) -> Scalar:
    better: Scalar = trial.length <= s.length
    if least_squares:
        # Near the minimum the length is flat, and rounding decides whether it falls.
        level = trial.length <= s.length * (1 + 16 * s.epsilon)
        better |= (trial.norm <= s.target) | (level & (trial.norm < s.norm))
    return better & is_finite(trial.norm)


def _move(s: Any, where: Scalar, step: Scalar, direction: Vector, trial: _Residual) -> None:
    s.best += where.where(step, 0) * direction
    s.residual = ~where * s.residual + where * trial.vector
    s.length, s.norm = where.where(trial.length, s.length), where.where(trial.norm, s.norm)
    _conclude(s)


def _end_pass(run: Run, s: Any, direction: Vector, least_squares: bool) -> None:
    trial = _residual(run, s.best + s.scale * direction, least_squares)
    better, finite = s.going & _is_better(s, trial, least_squares), is_finite(trial.norm)
    s.worse = s.going & ~better
    s.fault = (s.going & ~finite & (s.fault == 0)).where(NOT_FINITE, s.fault)
    # With unit residuals u and v of lengths 1 and 1 / q, |u + t (v / q - u)| is least at this t.
    before, after = _invertible(s, s.length), _invertible(s, trial.length)
    q, cosine = before / after, (1 / before * s.residual).inner(1 / after * trial.vector).real
    s.fraction = q * (q - cosine) / (q * q - 2 * q * cosine + 1)
    # A restart often cures a breakdown, but not after a pass that gained nothing.
    s.going = better & (trial.norm > s.target) & (trial.norm < s.norm) & (s.fault >= BREAKDOWN)
    _move(s, better, s.scale, direction, trial)


def _retreat(run: Run, s: Any, direction: Vector, factor: Scalar, least_squares: bool) -> None:
    """Where a pass ended above its first residual, try this multiple of the direction instead."""
    step = (s.worse & is_finite(factor)).where(factor, 0)
    trial = _residual(run, s.best + step * direction, least_squares)
    # Far along a null vector, the residual is mostly rounding, and may only seem to fall.
    unit = 1 / _invertible(s, s.length) * s.residual
    matrix_norm = _length(s, run.adjoint(unit) if least_squares else run.A(unit))
    noise = s.epsilon * matrix_norm * (abs(step) * _length(s, direction))
    better = s.worse & (trial.length + noise < s.length) & is_finite(trial.norm)
    s.worse &= ~better
    _move(s, better, step, direction, trial)


@functools.lru_cache(maxsize=64)
def record(method: Method, preconditioner: Preconditioning, has_guess: bool) -> Recurrence:
    """The sections of a solve. `best` is its x, and `going` marks the columns for another pass."""
    recurrence = Recurrence((*_SETTINGS, *method.options), ("rhs", "best", "diagonal"))
    with recurrence.section("start") as s:
        run = Run(recurrence, s, preconditioner, method.cycle)
        _start(run, s, method.least_squares, has_guess)
    with recurrence.section("begin"):
        step, solution, fallback = method.record(run, s, _begin_pass(s))
    with recurrence.section("step", while_any="active"):
        step()
    with recurrence.section("peek"):
        s.best += s.scale * solution()
    with recurrence.section("end"):
        _end_pass(run, s, solution(), method.least_squares)
    with recurrence.section("retreat"):
        if fallback is not None:
            _retreat(run, s, fallback(), s.scale, method.least_squares)
        _retreat(run, s, solution(), s.fraction * s.scale, method.least_squares)
    return recurrence
