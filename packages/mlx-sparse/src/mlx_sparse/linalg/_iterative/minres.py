"""MINRES, for Hermitian systems that may be indefinite."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels

from .._linear_map import LinearMap
from .._operator import Operator
from .method import Method, Run, hypot
from .problem import Callback, prepare


def _iterate(run: Run, A: LinearMap, r: mx.array) -> mx.array:
    """Paige and Saunders' method. u are the Lanczos vectors, v = M u, and w the directions."""
    x = w = older_w = older_u = mx.zeros_like(r)
    z, weight = run.precondition_and_dot(r)
    beta = phi = mx.sqrt(weight)
    u, v = run.normalize(beta, r), run.normalize(beta, z)
    sine = next_delta = next_epsilon = mx.zeros_like(beta)
    cosine = sine - 1
    while run.proceed_from(
        x, mx.abs(phi) if run.M is None else run.norm(r),
        r, u, v, w, older_u, older_w, beta, phi, cosine, sine, next_delta, next_epsilon,
    ):  # fmt: skip
        q = run.add(A(v), -beta, older_u)
        alpha = run.real_inner(v, q)
        q = run.add(q, -alpha, u)
        z, weight = run.precondition_and_dot(q)
        beta = mx.sqrt(weight)

        epsilon, delta = next_epsilon, cosine * next_delta + sine * alpha
        pivot = sine * next_delta - cosine * alpha
        next_epsilon, next_delta = sine * beta, -cosine * beta
        inverse = run.ratio(1.0, hypot(pivot, beta))
        cosine, sine = pivot * inverse, beta * inverse

        older_w, w = w, run.scale(inverse, run.add(run.add(v, -epsilon, older_w), -delta, w))
        x = run.add(x, mx.where(run.active, cosine * phi, 0), w)
        phi = sine * phi
        older_u, u = u, run.normalize(beta, q)
        v = u if run.M is None else run.normalize(beta, z)
        if run.M is not None:
            # phi is the residual in the norm of M, so the plain one needs its own recurrence.
            r = kernels.column_combine(mx.square(sine), r, -phi * cosine, u)
    return x


MINRES = Method("minres", _iterate, hermitian=True, hermitian_preconditioner=True)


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
    """Solve (A - shift I) x = b for a Hermitian A, which may be indefinite. See `cg`.

    M must be positive definite. `check_preconditioner` raises at once for one that is known not to
    be; otherwise the status is -2 if the iteration detects it.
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
