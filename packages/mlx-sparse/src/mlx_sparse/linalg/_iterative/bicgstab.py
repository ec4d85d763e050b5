"""Stabilized biconjugate gradients."""

from typing import Any

import mlx.core as mx

from .._linear_map import LinearMap
from .._operator import Operator
from .method import Method, Run, safe_ratio
from .problem import Callback, prepare


def _iterate(run: Run, A: LinearMap, r: mx.array) -> mx.array:
    x, shadow, p = mx.zeros_like(r), r, r
    rho = run.inner(shadow, r)
    while run.proceed_from(x, run.norm(r), r, p, rho):
        y = run.precondition(p)
        v = A(y)
        alpha = run.ratio(rho, run.inner(shadow, v))
        x, r = run.add(x, alpha, y), run.add(r, -alpha, v)
        z = run.precondition(r)
        t = A(z)
        omega = mx.where(run.active, safe_ratio(run.inner(t, r), run.inner(t, t)), 0)
        x, r = run.add(x, omega, z), run.add(r, -omega, t)
        previous, rho = rho, run.inner(shadow, r)
        # A zero omega makes the next rho zero too, and the step after it reports the breakdown.
        beta = run.ratio(rho, previous) * safe_ratio(alpha, omega)
        p = run.add(r, beta, run.add(p, -omega, v))
    return x


BICGSTAB = Method("bicgstab", _iterate)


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
