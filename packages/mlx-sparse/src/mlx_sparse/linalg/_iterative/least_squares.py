"""What `lsmr` and `lsqr` share: the bidiagonalization, damping and derivatives."""

from dataclasses import replace
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.recurrences import Vector
from mlx_sparse_kernels.tracing import in_transform

from .._arguments import read
from .._linear_map import Arrays, LinearMap, add_scaled
from .cg import CG
from .driver import Outcome, Settings
from .implicit_diff import as_solution, solve_for_derivative
from .method import Run, norm
from .problem import Callback, Problem


def _extend(run: Run, s: Any, left: Vector, first: bool) -> Vector:
    s.beta = norm(left)
    s.u = run.normalize(s.beta, left)
    q = run.adjoint(s.u)
    if not first:
        q -= s.beta * s.p
    z, weight = run.precondition_and_dot(q)
    s.alpha = weight.sqrt()
    s.p = run.normalize(s.alpha, q)
    if run.preconditioner is not None:
        s.v = run.normalize(s.alpha, z)
    v: Vector = s.p if run.preconditioner is None else s.v
    return v


def start_bidiagonal(run: Run, s: Any, r: Vector) -> Vector:
    """Golub and Kahan's process: beta u = r and alpha p = A^H u. It gives v = M p."""
    return _extend(run, s, r, True)


def advance_bidiagonal(run: Run, s: Any) -> Vector:
    """Its next step: beta u = A v - alpha u and alpha p = A^H u - beta p."""
    left = run.A(s.p if run.preconditioner is None else s.v)
    left -= s.alpha * s.u
    return _extend(run, s, left, False)


def _damped(A: LinearMap, damp: mx.array, rows: int) -> LinearMap:
    """A with damp times the identity below it."""

    def forward(params: Arrays, x: mx.array) -> mx.array:
        top = A.forward(params[1:], x)
        zeros = mx.zeros((*top.shape[:-2], *x.shape[-2:]), x.dtype)
        return mx.concatenate([top, add_scaled(zeros, params[0], x)], axis=-2)

    def backward(params: Arrays, y: mx.array) -> mx.array:
        return add_scaled(A.backward(params[1:], y[..., :rows, :]), params[0], y[..., rows:, :])

    return LinearMap(forward, backward, (damp, *A.params), A.opaque)


def solve_least_squares(
    problem: Problem,
    damp: Any,
    callback: Callback = None,
    *,
    damp_from_start: bool = False,
    derivatives: Settings | None = None,
) -> tuple[Problem, mx.array, Outcome]:
    """The damped problem, its differentiable solution and the outcome.

    The damping applies to x, or with `damp_from_start` to x - x0. `derivatives` gives their
    solves other settings than the problem's.
    """
    name, start = problem.settings.method.name, problem.x0
    (rows, columns), matrix, rhs = problem.shape, problem.A, problem.b
    if (amount := problem.coefficient(damp, "damp")) is not None:
        below = mx.zeros((*rhs.shape[:-2], columns, rhs.shape[-1]), rhs.dtype)
        if damp_from_start and start is not None:
            below = add_scaled(below, amount, below + start)
        above = mx.broadcast_to(rhs, (*below.shape[:-2], *rhs.shape[-2:]))
        padded = mx.concatenate([above, below], axis=-2)
        problem = problem._replace(A=_damped(matrix, amount, rows), b=padded)
    wide = rows < columns and (amount is None or read(amount == 0) is True)
    if wide and problem.M is not None:
        raise ValueError(
            f"[{name}] M would change which solution is found, since A of shape {rows, columns} "
            "is underdetermined. Leave it out, or set damp."
        )
    outcome = problem.iterate(callback)
    x, A_H = outcome.x, problem.A.H
    # Derivatives solve the normal equations.
    normal = replace(derivatives or problem.settings, method=CG._replace(name=name))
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
    return problem, x, outcome
