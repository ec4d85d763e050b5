"""Conjugate gradients."""

from typing import Any

import mlx.core as mx

from .._linear_map import LinearMap
from .._operator import Operator
from .method import Method, Run
from .problem import Callback, prepare


def _iterate(run: Run, A: LinearMap, r: mx.array) -> mx.array:
    x = mx.zeros_like(r)
    p, rho = run.precondition_and_dot(r)
    while run.proceed_from(x, mx.sqrt(rho) if run.M is None else run.norm(r), r, p, rho):
        q = A(p)
        alpha = run.ratio(rho, run.real_inner(p, q))
        x, r = run.add(x, alpha, p), run.add(r, -alpha, q)
        previous, (z, rho) = rho, run.precondition_and_dot(r)
        p = run.add(z, run.ratio(rho, previous), p)
    return x


CG = Method("cg", _iterate, hermitian=True, hermitian_preconditioner=True)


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
    """
    return prepare(CG, A, b, x0, M, rtol, atol, maxiter).solve(callback, return_info)
