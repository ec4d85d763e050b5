"""LSMR, for least squares."""

from dataclasses import replace
from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.tracing import in_transform

from .._arguments import read
from .._linear_map import Arrays, LinearMap, add_scaled
from .._operator import Operator
from .cg import CG
from .implicit_diff import as_solution, solve_for_derivative
from .method import Method, Run, hypot
from .problem import Callback, prepare


def _iterate(run: Run, A: LinearMap, r: mx.array) -> mx.array:
    """Fong and Saunders' method. With M, p are the vectors of the bidiagonalization and v = M p."""

    def advance(q: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        z, weight = run.precondition_and_dot(q)
        alpha = mx.sqrt(weight)
        p = run.normalize(alpha, q)
        return alpha, p, p if run.M is None else run.normalize(alpha, z)

    beta = run.norm(r)
    u = run.normalize(beta, r)
    alpha, p, v = advance(A.H(u))
    x = h_bar = mx.zeros_like(v)
    h, alpha_bar, zeta_bar = v, alpha, alpha * beta
    rho = rho_bar = c_bar = mx.ones_like(alpha)
    s_bar = mx.zeros_like(alpha)
    # A^H r, which zeta_bar gives only in the norm of M.
    gradient = run.scale(zeta_bar, p)
    while run.proceed_from(
        x, mx.abs(zeta_bar) if run.M is None else run.norm(gradient),
        u, p, v, h, h_bar, gradient, alpha, alpha_bar, zeta_bar, rho, rho_bar, c_bar, s_bar,
    ):  # fmt: skip
        u = run.add(A(v), -alpha, u)
        beta = run.norm(u)
        u = run.normalize(beta, u)
        alpha, p, v = advance(run.add(A.H(u), -beta, p))

        older_rho, older_rho_bar, rho = rho, rho_bar, hypot(alpha_bar, beta)
        inverse = run.ratio(alpha, rho)
        theta, alpha_bar = beta * inverse, alpha_bar * inverse
        theta_bar, rho_bar = s_bar * rho, hypot(c_bar * rho, theta)
        c_bar, s_bar = run.ratio(c_bar * rho, rho_bar), run.ratio(theta, rho_bar)
        zeta, zeta_bar = c_bar * zeta_bar, -s_bar * zeta_bar

        h_bar = run.add(h, -run.ratio(theta_bar * rho, older_rho * older_rho_bar), h_bar)
        x = run.add(x, run.ratio(zeta, rho * rho_bar), h_bar)
        h = run.add(v, -run.ratio(theta, rho), h)
        if run.M is not None:
            gradient = kernels.column_combine(mx.square(s_bar), gradient, zeta_bar * c_bar, p)
    return x


LSMR = Method("lsmr", _iterate, hermitian_preconditioner=True, least_squares=True)


def _damped(A: LinearMap, damp: mx.array, rows: int) -> LinearMap:
    """A with damp times the identity below it."""

    def forward(params: Arrays, x: mx.array) -> mx.array:
        top = A.forward(params[1:], x)
        zeros = mx.zeros((*top.shape[:-2], *x.shape[-2:]), x.dtype)
        return mx.concatenate([top, add_scaled(zeros, params[0], x)], axis=-2)

    def backward(params: Arrays, y: mx.array) -> mx.array:
        return add_scaled(A.backward(params[1:], y[..., :rows, :]), params[0], y[..., rows:, :])

    return LinearMap(forward, backward, (damp, *A.params), A.opaque)


def lsmr(
    A: Operator,
    b: Any,
    *,
    damp: float | mx.array = 0.0,
    x0: Any = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    return_info: bool = False,
) -> tuple[mx.array, Any]:
    """Minimize |A x - b|² + damp² |x|², for A of any shape. See `cg`.

    The target is |A^H (b - A x) - damp² x| <= max(atol, rtol |A^H b|), and M approximates the
    inverse of A^H A + damp² I. Of several solutions, this finds the one nearest to x0. Derivatives
    need A to have full rank, or damping.
    """
    problem = prepare(LSMR, A, b, x0, M, rtol, atol, maxiter)
    (rows, columns), matrix, rhs = problem.shape, problem.A, problem.b
    if (amount := problem.coefficient(damp, "damp")) is not None:
        zeros = mx.zeros((*rhs.shape[:-2], columns, rhs.shape[-1]), rhs.dtype)
        padded = mx.concatenate([rhs, zeros], axis=-2)
        problem = problem._replace(A=_damped(matrix, amount, rows), b=padded)
    wide = rows < columns and (amount is None or read(amount == 0) is True)
    if wide and M is not None:
        raise ValueError(
            f"[lsmr] M would change which solution is found, since A of shape {rows, columns} "
            "is underdetermined. Leave it out, or set damp."
        )
    outcome = problem.iterate(callback)
    x, start, A_H = outcome.x, problem.x0, problem.A.H
    # Derivatives solve the normal equations.
    normal = replace(problem.settings, method=CG._replace(name="lsmr"))
    if in_transform() and not wide:
        x = as_solution(normal, A_H.compose(problem.A), problem.M, x, A_H(problem.b))
    elif in_transform():
        # x = x0 + A^H y, where (A A^H + damp²) y = b - A x0. Only the derivative of that is taken.
        gram = matrix.compose(matrix.H)
        gram = gram if amount is None else gram.shifted(-mx.square(amount))
        residual = rhs if start is None else rhs - matrix(start)
        again = matrix.H(solve_for_derivative(normal, gram, None, residual))
        again = again if start is None else again + start
        x = x + (again - mx.stop_gradient(again))
    return problem.report(x, outcome, return_info)
