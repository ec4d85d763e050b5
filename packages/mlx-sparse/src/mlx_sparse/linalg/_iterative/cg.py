"""Conjugate gradients."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.recurrences import Vector

from .._operator import Operator
from .method import Method, Run, Steps, norm
from .problem import Callback, prepare


def _record(run: Run, s: Any, r: Vector) -> Steps:
    def turn() -> None:
        z, rho = run.precondition_and_dot(s.r)
        s.p, s.rho = z + run.ratio(rho, s.rho) * s.p, rho

    def step() -> None:
        # A costly M comes first, so that it is not applied after the last step.
        if run.preconditioner == "operator":
            turn()
        q = run.A(s.p)
        alpha = run.ratio(s.rho, s.p.inner(q).real)
        s.x += alpha * s.p
        s.r -= alpha * q
        run.proceed(norm(s.r))
        if run.preconditioner != "operator":
            turn()

    s.r, s.x, s.p, s.rho = r, 0 * r, 0 * r, 1
    if run.preconditioner != "operator":
        turn()
    return Steps(step, lambda: s.x)


CG = Method("cg", _record, hermitian=True, hermitian_preconditioner=True)


def cg(
    A: Operator,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    return_info: bool = False,
) -> tuple[mx.array, Any]:
    """Solve a Hermitian positive definite system by conjugate gradients.

    Args:
        A: A sparse array, whose values may be a batch, or a `LinearOperator`.
        b: (n,) or (..., n, k). Each column converges on its own.
        x0: The initial guess; zero by default.
        rtol: The target is |b - A x| <= max(atol, rtol |b|), for the true residual.
        atol: See `rtol`.
        maxiter: 10 n by default. It must be given under `mx.compile` or `mx.vmap`.
        M: Applies an approximate inverse of A; see `preconditioners`.
        callback: Called with x after each iteration.
        return_info: Give a `SolverInfo` in place of the status.

    Returns:
        x, and the status of the worst column: 0 if converged, the number of iterations if the
        target was not reached, -1 for a breakdown, -2 if M is not positive, and -3 for NaN or
        infinity. The status is an int, or an array under `mx.compile` or `mx.vmap`.
        The residual of x is never above that of the start. If the last iterate's is, x is the best
        point on the line through the two.

    Example:
        >>> x, info = ms.linalg.cg(ms.diags([1.0, 2.0, 4.0]), mx.ones(3))
        >>> [round(value, 4) for value in x.tolist()], info
        ([1.0, 0.5, 0.25], 0)
    """
    return prepare(CG, A, b, x0, M, rtol, atol, maxiter).solve(callback, return_info)
