"""LSMR, for least squares."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.recurrences import Vector

from .._operator import Operator
from .least_squares import advance_bidiagonal, solve_least_squares, start_bidiagonal
from .method import Method, Run, Steps, hypot, norm
from .problem import Callback, prepare


def _record(run: Run, s: Any, r: Vector) -> Steps:
    """Fong and Saunders' method."""
    plain = run.preconditioner is None

    def step() -> None:
        v = advance_bidiagonal(run, s)
        rho = hypot(s.alpha_bar, s.beta)
        inverse = run.ratio(s.alpha, rho)
        theta, s.alpha_bar = s.beta * inverse, s.alpha_bar * inverse
        theta_bar, rho_bar = s.s_bar * rho, hypot(s.c_bar * rho, theta)
        s.c_bar, s.s_bar = run.ratio(s.c_bar * rho, rho_bar), run.ratio(theta, rho_bar)
        zeta, s.zeta_bar = s.c_bar * s.zeta_bar, -s.s_bar * s.zeta_bar

        s.h_bar = s.h - run.ratio(theta_bar * rho, s.rho * s.rho_bar) * s.h_bar
        s.x += run.ratio(zeta, rho * rho_bar) * s.h_bar
        s.h = v - run.ratio(theta, rho) * s.h
        s.rho, s.rho_bar = rho, rho_bar
        if not plain:
            s.gradient = s.s_bar * s.s_bar * s.gradient + s.zeta_bar * s.c_bar * s.p
        run.proceed(abs(s.zeta_bar) if plain else norm(s.gradient))

    s.h = start_bidiagonal(run, s, r)
    s.x = s.h_bar = 0 * s.h
    s.alpha_bar, s.zeta_bar = s.alpha, s.alpha * s.beta
    s.rho, s.rho_bar, s.c_bar, s.s_bar = 1, 1, 1, 0
    if not plain:
        # A^H r, which zeta_bar gives only in the norm of M.
        s.gradient = s.zeta_bar * s.p
    return Steps(step, lambda: s.x)


LSMR = Method("lsmr", _record, hermitian_preconditioner=True, least_squares=True)


def lsmr(
    A: Operator,
    b: Any,
    damp: float | mx.array = 0.0,
    *,
    x0: Any = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    return_info: bool = False,
) -> tuple[mx.array, Any]:
    """Solve a least-squares problem of any shape by LSMR.

    It minimizes `|A x - b|² + damp² |x|²`. Of several solutions, it finds the one nearest to x0.
    Derivatives use `cg` on the normal equations, and need A to have full rank, or damping.

    Args:
        A: A sparse array of shape ``(m, n)``, whose values may be a batch, or a `LinearOperator`.
        b: Of shape ``(m,)`` or ``(..., m, k)``.
        damp: The weight of the penalty on x.
        rtol, atol: The target is `|Aᴴ (b - A x) - damp² x| <= max(atol, rtol |Aᴴ b|)`.
        M: A positive definite approximate inverse of AᴴA + damp² I. Not if m < n without damping.
        x0, maxiter, callback, return_info: As in `cg`.

    Returns:
        x of shape ``(n,)`` or ``(..., n, k)``, and a status as from `cg`. It is also -1 if Aᴴ b
        underflows; scale A and b then.

    Example:
        >>> A = ms.csr_array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])  # fits a line to three points
        >>> x, info = ms.linalg.lsmr(A, [1.0, 2.0, 6.0])
        >>> [round(value, 3) for value in x.tolist()], info
        ([0.5, 2.5], 0)
    """
    problem = prepare(LSMR, A, b, x0, M, rtol, atol, maxiter)
    problem, x, outcome = solve_least_squares(problem, damp, callback)
    return problem.report(x, outcome, return_info)
