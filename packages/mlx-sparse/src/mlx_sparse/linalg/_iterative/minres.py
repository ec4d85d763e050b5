"""MINRES, for Hermitian systems that may be indefinite."""

import math
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.recurrences import Vector

from .._operator import Operator
from .method import Method, Run, Steps, hypot, norm
from .problem import Callback, prepare


def _record(run: Run, s: Any, r: Vector) -> Steps:
    """Paige and Saunders' method. u are the Lanczos vectors, v = M u, and w the directions."""
    plain = run.preconditioner is None

    def advance(q: Vector) -> None:
        z, weight = run.precondition_and_dot(q)
        s.beta = weight.sqrt()
        s.older_u = s.u
        s.u = run.normalize(s.beta, q)
        if not plain:
            s.v = run.normalize(s.beta, z)

    def step() -> None:
        v = s.u if plain else s.v
        q = run.A(v)
        q -= s.beta * s.older_u
        alpha = v.inner(q).real
        q -= alpha * s.u
        delta = s.cosine * s.next_delta + s.sine * alpha
        pivot = s.sine * s.next_delta - s.cosine * alpha
        s.next_w = v - s.next_epsilon * s.older_w - delta * s.w
        advance(q)

        s.next_epsilon, s.next_delta = s.sine * s.beta, -s.cosine * s.beta
        # If there is no solution, |A r| / |r| falls until x is one of least squares. Then rounding
        # lets x grow without bound, which the second factor tells.
        slope = hypot(pivot, s.next_delta) * (1 + hypot(alpha, s.beta) * norm(s.x))
        flattest = s.active & (slope < s.least_slope)
        s.least_slope = flattest.where(slope, s.least_slope)
        s.flattest_x = flattest * s.x + ~flattest * s.flattest_x
        inverse = run.ratio(1, hypot(pivot, s.beta))
        s.cosine, s.sine = pivot * inverse, s.beta * inverse
        s.older_w = s.w
        s.w = inverse * s.next_w
        s.x += s.active.where(s.cosine * s.phi, 0) * s.w
        s.phi = s.sine * s.phi
        if not plain:
            # phi is the residual in the norm of M, so the plain one needs its own recurrence.
            s.r = s.sine * s.sine * s.r - s.phi * s.cosine * s.u
        run.proceed(abs(s.phi) if plain else norm(s.r))

    s.r = r
    s.x = s.u = s.w = s.older_w = s.next_w = s.flattest_x = 0 * r
    s.least_slope = math.inf
    advance(s.r)
    s.phi, s.cosine, s.sine, s.next_delta, s.next_epsilon = s.beta, -1, 0, 0, 0
    return Steps(step, lambda: s.x, lambda: s.flattest_x)


MINRES = Method("minres", _record, hermitian=True, hermitian_preconditioner=True)


def minres(
    A: Operator,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    shift: float | mx.array = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    check_preconditioner: bool = True,
    callback: Callback = None,
    return_info: bool = False,
) -> tuple[mx.array, Any]:
    """Solve a Hermitian system that may be indefinite, by the minimum residual method.

    If the last iterate is worse than the start, as it can be when there is no solution, the iterate
    nearest to a least-squares solution is tried in its place.

    Args:
        A: A sparse array of shape ``(n, n)``, whose values may be a batch, or a `LinearOperator`.
        b: Of shape ``(n,)`` or ``(..., n, k)``.
        shift: Solve (A - shift I) x = b.
        M: A preconditioner, which must be positive definite even if A is not.
        check_preconditioner: Raise at once for an M that is known not to be. Otherwise the status
            is -2 if the iteration detects it.
        x0, rtol, atol, maxiter, callback, return_info: As in `cg`.

    Returns:
        x and a status, with the guarantees and derivatives of `cg`.

    Example:
        >>> x, info = ms.linalg.minres(ms.diags([2.0, -4.0]), mx.ones(2))
        >>> [round(value, 3) for value in x.tolist()], info
        ([0.5, -0.25], 0)
    """
    problem = prepare(MINRES, A, b, x0, M, rtol, atol, maxiter)
    if check_preconditioner and problem.preconditioner and problem.preconditioner._is_indefinite():
        raise ValueError(
            f"[minres] M must be positive definite, but this {problem.preconditioner.kind} "
            "preconditioner is not."
        )
    if (amount := problem.coefficient(shift, "shift")) is not None:
        problem = problem._replace(A=problem.A.shifted(amount))
    return problem.solve(callback, return_info)
