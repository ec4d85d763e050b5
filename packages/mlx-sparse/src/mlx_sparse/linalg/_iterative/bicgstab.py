"""Stabilized biconjugate gradients."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.recurrences import Vector

from .._operator import Operator
from .method import Method, Run, Steps, norm, quotient
from .problem import Callback, prepare


def _record(run: Run, s: Any, r: Vector) -> Steps:
    def step() -> None:
        y = run.precondition(s.p)
        v = run.A(y)
        alpha = run.ratio(s.rho, s.shadow.inner(v))
        s.r -= alpha * v
        z = run.precondition(s.r)
        t = run.A(z)
        omega = s.active.where(quotient(t.inner(s.r), t.inner(t)), 0)
        s.x += alpha * y + omega * z
        s.r -= omega * t
        rho = s.shadow.inner(s.r)
        run.proceed(norm(s.r))
        # A zero omega makes the next rho zero too, and the step after it reports the breakdown.
        beta = s.active.where(run.ratio(rho, s.rho) * quotient(alpha, omega), 0)
        s.p, s.rho = s.r + beta * (s.p - omega * v), rho

    s.r, s.x, s.shadow, s.p = r, 0 * r, r, r
    s.rho = s.r.inner(s.r)
    return Steps(step, lambda: s.x)


BICGSTAB = Method("bicgstab", _record)


def bicgstab(
    A: Operator,
    b: Any,
    x0: Any = None,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    tol: float | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    return_info: bool = False,
) -> tuple[mx.array, Any]:
    """Solve a square system by stabilized biconjugate gradients. See `cg`; `tol` means `rtol`."""
    if tol is not None and rtol is not None and tol != rtol:
        raise ValueError(f"[bicgstab] tol means rtol, but they are {tol} and {rtol}.")
    rtol = next(value for value in (rtol, tol, 1e-5) if value is not None)
    return prepare(BICGSTAB, A, b, x0, M, rtol, atol, maxiter).solve(callback, return_info)
