"""The loop around every Krylov method: how many steps run between reads, and the restarts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.builders import sort_entries
from mlx_sparse_kernels.recurrences import State
from mlx_sparse_kernels.tracing import detach, in_transform, is_traced

from .._arguments import epsilon, real_type
from .._linear_map import DiagonalAction, LinearMap, SparseAction
from .method import LONGEST_PASS, Method, Preconditioning
from .sections import record

Reduce = Callable[[mx.array], mx.array]
# Called after each step with a function that gives x, and the largest estimated residual norm.
Observer = Callable[[Callable[[], mx.array], float], None]

# A traced solve cannot restart if its true residual lags its estimate, so it aims lower.
_TRACED_MARGIN = 0.25
# The multiply-adds of one evaluation, which Ctrl-C must wait for: some tenths of a second.
_MOST_WORK = 10**9
# Above this many elements in a vector, an evaluation on the CPU costs little beside a step.
_SMALL = 2**15


@dataclass(frozen=True)
class Settings:
    """How to solve, which a solve passes on to those of its derivatives."""

    method: Method
    rtol: float
    atol: float
    maxiter: int | None
    default_maxiter: int
    # Sums over the ranks of a distributed solve, which replaces nothing else.
    reduce: Reduce | None = None
    observe: Observer | None = None
    options: Mapping[str, float] = field(default_factory=dict)


class Outcome(NamedTuple):
    x: mx.array
    status: mx.array
    iterations: mx.array
    residual_norm: mx.array
    rhs_norm: mx.array
    # Where the method's own estimate met the target, so that only rounding keeps x from it.
    stalled: mx.array
    state: State


def _constant(array: mx.array) -> mx.array:
    if not in_transform():
        return array
    copy = mx.stop_gradient(array)
    detach(copy)
    return copy


def _as_operator(A: LinearMap, traced: bool) -> Any:
    if not isinstance(A.forward, SparseAction):
        return A
    pattern, values = A.forward.matrix(A.params)
    if pattern.format == "csr" or traced or pattern.traced or mx.default_device() != mx.cpu:
        return pattern, values
    # An adjoint's rows are worth a copy, as the CPU multiplies by columns several times slower.
    pattern, plan = sort_entries(pattern, "csr")
    return pattern, _constant(plan.apply(values))


def _start(
    settings: Settings,
    A: LinearMap,
    M: LinearMap | None,
    b: mx.array,
    x: mx.array,
    has_guess: bool,
    traced: bool,
) -> State:
    values: dict[str, mx.array | float] = {
        "rhs": b,
        "best": x,
        "rtol": settings.rtol,
        "atol": settings.atol,
        "margin": _TRACED_MARGIN if traced else 1,
        "epsilon": epsilon(b.dtype),
        "tiny": 2.0**-1022 if b.dtype == mx.float64 else 2.0**-126,
        **{name: settings.options[name] for name in settings.method.options},
    }
    operators = {"A": _as_operator(A, traced)}
    if settings.method.least_squares:
        operators["A.H"] = _as_operator(A.H, traced)
    kind: Preconditioning = None
    if M is not None and isinstance(M.forward, DiagonalAction):
        column = M.forward.column(M.params).astype(b.dtype)
        columns = mx.broadcast_to(column, (*column.shape[:-1], b.shape[-1]))
        kind, values["diagonal"] = "diagonal", mx.contiguous(columns)
    elif M is not None:
        kind, operators["M"] = "operator", _as_operator(M, traced)
    state = record(settings.method, kind, has_guess).start(
        values, operators, reduce=settings.reduce
    )
    state.run("start")
    return state


def _steps_between_reads(
    settings: Settings, state: State, maps: list[LinearMap], b: mx.array
) -> Callable[[int], int]:
    """How many steps to run at once, given the number that this pass has taken."""
    if settings.observe is not None or settings.reduce is not None:
        return lambda _: 1
    if state.is_native:
        cycle = settings.method.cycle
        vectors = 10 if cycle == LONGEST_PASS else 10 + cycle
        entries = sum(a.shape[-1] for each in maps for a in each.params)
        columns = math.prod(b.shape[:-2]) * b.shape[-1]
        work = (entries + vectors * b.shape[-2] + 2000) * max(columns, 1)
        return lambda _: max(_MOST_WORK // work, 1)
    # These steps run even if the solve has ended, so only a fraction more are risked.
    if state.on_gpu:
        return lambda done: min(max(done // 2, 8), 16)
    if b.size > _SMALL or any(each.opaque for each in maps):
        return lambda _: 1
    return lambda done: min(max(done // 4, 1), 16)


def _observe(observe: Observer, state: State) -> None:
    def solution() -> mx.array:
        fork = state.copy()
        fork.run("peek")
        return fork["best"]

    residuals = state.read("estimate").real * state.read("scale").real
    observe(solution, residuals.max().item())


def _run_pass(settings: Settings, state: State, steps: int, at_once: Callable[[int], int]) -> None:
    done = 0
    while done < steps:
        count = min(at_once(done), steps - done)
        state.run("step", count)
        done += count
        if settings.observe and state.read("count").real.max(initial=0) == done:
            _observe(settings.observe, state)
        if done < steps and not state.read("active").any():
            break


def iterate(
    settings: Settings, A: LinearMap, M: LinearMap | None, b: mx.array, x0: mx.array | None = None
) -> Outcome:
    """Solve without derivatives. Each pass starts from the true residual of the one before."""
    method = settings.method
    if in_transform():
        b, A = _constant(b), A.with_params([_constant(a) for a in A.params])
        M = M and M.with_params([_constant(a) for a in M.params])
    x = mx.zeros_like(A.H(b) if method.least_squares else b)
    x = x if x0 is None else x + _constant(x0)
    # This is not evaluated. It only tells the shape and type, and whether anything is traced.
    r = b - A(x)
    if r.shape != b.shape or r.dtype != b.dtype:
        # The operator is a batch, or is wider than the right-hand side.
        wide = None if x0 is None else x0.astype(r.dtype)
        return iterate(settings, A, M, mx.broadcast_to(b, r.shape).astype(r.dtype), wide)

    traced = in_transform() and is_traced(r, x if M is None else M(x))
    if traced and settings.maxiter is None:
        name = "iter_lim" if method.stops_itself else "maxiter"
        raise ValueError(
            f"[{method.name}] {name} must be given under mx.compile or mx.vmap, where the "
            "residual cannot be read and every iteration is run."
        )
    if traced and settings.observe is not None:
        raise ValueError(f"[{method.name}] a callback cannot run under mx.compile or mx.vmap.")
    budget = settings.default_maxiter if settings.maxiter is None else settings.maxiter

    state = _start(settings, A, M, b, x, x0 is not None, traced)
    maps = [A] if M is None else [A, M]
    at_once = _steps_between_reads(settings, state, maps, b)
    xp: Any = mx if traced else np

    def value(name: str) -> Any:
        return mx.real(state[name]) if traced else state.read(name).real

    # A first pass that has nothing to do is cheaper than the wait to find that out.
    unasked = state.is_native or state.on_gpu or method.stops_itself
    iterations: Any = 0
    while budget > 0 and (traced or unasked or value("going").any()):
        steps, unasked = min(budget, method.cycle), False
        state.run("begin")
        if traced:
            state.run("step", steps)
        else:
            _run_pass(settings, state, steps, at_once)
        state.run("end")
        count = value("count").astype(xp.int32)
        iterations = iterations + count
        budget -= steps if traced else max(int(count.max(initial=0)), 1)
        if traced or value("worse").any():
            state.run("retreat")
        if method.stops_itself:
            break

    status = value("status").astype(xp.int32)
    iterations = iterations + xp.zeros_like(status)
    status = xp.where(status > 0, xp.maximum(iterations, 1), status)
    real = real_type(state["best"].dtype)
    parts = [status, iterations, value("norm"), value("rhs_norm"), value("stalled") > 0]
    if not traced:
        dtypes = mx.int32, mx.int32, real, real, mx.bool_
        parts = [mx.array(part, dtype) for part, dtype in zip(parts, dtypes, strict=True)]
    return Outcome(state["best"], parts[0], parts[1], parts[2], parts[3], parts[4], state)
