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

    If the method's estimate meets the target and the true residual does not, it starts again for as
    long as that helps. The residual of x is never above that of the start. If the last iterate's
    is, x is the best point on the line through the two. After NaN or infinity, x is the last point
    from which the method started, or NaN if the first residual is not finite.

    Derivatives come from the equation, in constant memory. Each order costs one more solve with the
    same method, `rtol`, `maxiter` and M. If that solve stops above a relative residual of √`rtol`,
    it raises `ConvergenceError`, or gives NaN under `mx.compile` or `mx.vmap`.

    Several steps run in one evaluation, which changes neither x nor the count of iterations. On a
    GPU, a function of yours in A or M may therefore be called up to 16 times after convergence.
    Under `mx.compile` or `mx.vmap` all `maxiter` steps run, except on the CPU for a sparse A whose
    M is none, a diagonal or a sparse array.

    Args:
        A: A sparse array of shape ``(n, n)``, whose values may be a batch, or a `LinearOperator`.
        b: Of shape ``(n,)`` or ``(..., n, k)``. Each column converges on its own. A sparse b gives
            a dense x.
        x0: The initial guess; zero by default.
        rtol, atol: The target is `|b - A x| <= max(atol, rtol |b|)`, for the true residual.
        maxiter: 10 n by default. It must be given under `mx.compile` or `mx.vmap`.
        M: A positive definite approximate inverse of A: one of `preconditioners`, a factorization,
            a matrix or operator to multiply by, or a function of a vector. It gets no gradient.
        callback: Called with each iterate. Not under `mx.compile` or `mx.vmap`.
        return_info: Give a `SolverInfo` in place of the status.

    Returns:
        x, and the status of the worst column. That is 0 if converged, the number of iterations if
        the target was not reached, -1 for a breakdown, -2 if M is not positive definite, and -3 for
        NaN or infinity. It is an int, or an array under `mx.compile` or `mx.vmap`.

    Example:
        >>> x, info = ms.linalg.cg(ms.diags([1.0, 2.0, 4.0]), mx.ones(3))
        >>> [round(value, 4) for value in x.tolist()], info
        ([1.0, 0.5, 0.25], 0)
    """
    return prepare(CG, A, b, x0, M, rtol, atol, maxiter).solve(callback, return_info)
