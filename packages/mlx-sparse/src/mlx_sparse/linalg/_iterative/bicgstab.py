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
    """Solve a square system by stabilized biconjugate gradients.

    It keeps a few vectors where `gmres` keeps a basis, but it can break down.

    Args:
        A: A sparse array of shape ``(n, n)``, whose values may be a batch, or a `LinearOperator`.
        b: Of shape ``(n,)`` or ``(..., n, k)``.
        rtol: As in `cg`; 1e-5 by default.
        tol: Another name for `rtol`.
        M: Any approximate inverse of A. It is applied on the right.
        x0, atol, maxiter, callback, return_info: As in `cg`.

    Returns:
        x and a status, with the guarantees and derivatives of `cg`.

    Example:
        >>> x, info = ms.linalg.bicgstab(ms.csr_array([[2.0, 1.0], [0.0, 4.0]]), [4.0, 8.0])
        >>> [round(value, 3) for value in x.tolist()], info
        ([1.0, 2.0], 0)
    """
    if tol is not None and rtol is not None and tol != rtol:
        raise ValueError(f"[bicgstab] tol means rtol, but they are {tol} and {rtol}.")
    rtol = next(value for value in (rtol, tol, 1e-5) if value is not None)
    return prepare(BICGSTAB, A, b, x0, M, rtol, atol, maxiter).solve(callback, return_info)
