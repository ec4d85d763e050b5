"""The iterative solvers as users call them."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.tracing import in_transform

from .._arguments import (
    as_count,
    as_number,
    read,
    require_choice,
)
from .._linear_map import Arrays, Map
from .._operator import Operator
from . import krylov
from .implicit_diff import as_solution, solve_for_derivative
from .problem import Callback, Problem


def _scalar(value: Any, dtype: mx.Dtype, operation: str, name: str) -> mx.array | None:
    """A real coefficient, which may be an array to differentiate. None for a plain zero."""
    if not isinstance(value, mx.array):
        number = as_number(value, operation, name)
        real = mx.float64 if dtype == mx.float64 else mx.float32
        return mx.array(number, dtype=real) if number else None
    if value.ndim != 0 or value.dtype == mx.complex64:
        raise ValueError(
            f"[{operation}] {name} must be a real scalar but is {value.dtype} "
            f"of shape {value.shape}."
        )
    return value


def _shifted(A: Map, shift: mx.array) -> Map:
    def lower(action: Callable[[Arrays, mx.array], mx.array]) -> Any:
        return lambda params, x: action(params[1:], x) - params[0] * x

    return Map(lower(A.forward), lower(A.backward), (shift, *A.params), A.opaque)


def _damped(A: Map, damp: mx.array, rows: int) -> Map:
    """A with damp times the identity below it."""

    def forward(params: Arrays, x: mx.array) -> mx.array:
        top = A.forward(params[1:], x)
        bottom = mx.broadcast_to(params[0] * x, (*top.shape[:-2], *x.shape[-2:]))
        return mx.concatenate([top, bottom], axis=-2)

    def backward(params: Arrays, y: mx.array) -> mx.array:
        return A.backward(params[1:], y[..., :rows, :]) + params[0] * y[..., rows:, :]

    return Map(forward, backward, (damp, *A.params), A.opaque)


def cg(
    A: Operator,
    b: Any,
    *,
    x0: Any = None,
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
        x0: Where to start; zero by default.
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
    return Problem("cg", A, b, x0, M, rtol, atol, maxiter).solve(callback, return_info)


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
    return Problem("bicgstab", A, b, x0, M, rtol, atol, maxiter).solve(callback, return_info)


def gmres(
    A: Operator,
    b: Any,
    *,
    x0: Any = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callback = None,
    callback_type: str = "x",
    return_info: bool = False,
) -> tuple[mx.array, Any]:
    """Solve a square system by restarted GMRES. See `cg`.

    `restart` is 20 by default, and `maxiter` counts the steps of all cycles. With `callback_type`
    "pr_norm" or "legacy", the callback gets the estimated norm of the residual in place of x.
    """
    require_choice(callback_type, ("x", "pr_norm", "legacy"), "gmres", "callback_type")
    problem = Problem("gmres", A, b, x0, M, rtol, atol, maxiter)
    steps = 20 if restart is None else as_count(restart, "gmres", "restart", 1)
    steps = min(steps, problem.operator.shape[0])
    method = functools.partial(krylov.gmres, restart=steps)
    problem.settings = replace(problem.settings, method=method)
    return problem.solve(callback, return_info, callback_type, steps)


def minres(
    A: Operator,
    b: Any,
    *,
    x0: Any = None,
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
    be; otherwise the status is -2 if that shows.
    """
    problem = Problem("minres", A, b, x0, M, rtol, atol, maxiter)
    if check_preconditioner and problem.preconditioner and problem.preconditioner._is_indefinite():
        raise ValueError(
            f"[minres] M must be positive definite, but this {problem.preconditioner.kind} "
            "preconditioner is not."
        )
    if (amount := _scalar(shift, problem.b.dtype, "minres", "shift")) is not None:
        problem.A = _shifted(problem.A, amount)
    return problem.solve(callback, return_info)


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
    problem = Problem("lsmr", A, b, x0, M, rtol, atol, maxiter)
    rows, columns = problem.operator.shape
    matrix, right = problem.A, problem.b
    if (amount := _scalar(damp, problem.b.dtype, "lsmr", "damp")) is not None:
        problem.A = _damped(problem.A, amount, rows)
        zeros = mx.zeros((*problem.b.shape[:-2], columns, problem.b.shape[-1]), problem.b.dtype)
        problem.b = mx.concatenate([problem.b, zeros], axis=-2)
    wide = rows < columns and (amount is None or read(amount == 0) is True)
    if wide and M is not None:
        raise ValueError(
            f"[lsmr] M would change which solution is found, since A of shape {rows, columns} "
            "leaves many. Leave it out, or set damp."
        )
    normal = replace(problem.settings, method=krylov.cg)
    problem.settings = replace(problem.settings, least_squares=True)
    found = problem.iterate(callback)
    x, start = found.x, problem.x0
    if in_transform() and not wide:
        x = as_solution(normal, problem.A.H.after(problem.A), problem.M, x, problem.A.H(problem.b))
    elif in_transform():
        # x = x0 + A^H y, where (A A^H + damp²) y = b - A x0. Only the derivative of that is taken.
        gram = matrix.after(matrix.H)
        gram = gram if amount is None else _shifted(gram, -mx.square(amount))
        left = right if start is None else right - matrix(start)
        again = matrix.H(solve_for_derivative(normal, gram, None, left))
        again = again if start is None else again + start
        x = x + (again - mx.stop_gradient(again))
    return problem.report(x, found, return_info)
