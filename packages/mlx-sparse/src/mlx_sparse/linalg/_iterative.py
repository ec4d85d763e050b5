"""Iterative solves: their arguments and their reports."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.tracing import in_transform

from .._interop import sparse_or_none
from . import _krylov
from ._arguments import (
    as_columns,
    as_count,
    as_number,
    read,
    require_choice,
    require_square,
    working_type,
)
from ._implicit import as_solution, guard_closure, solve_for_derivative
from ._iteration import BREAKDOWN, NOT_FINITE, NOT_POSITIVE, Outcome, Settings, iterate
from ._operator import Arrays, Map, Operator, aslinearoperator, operator_map
from ._preconditioners import aspreconditioner

Callback = Callable[[Any], object] | None

_REASONS = {
    0: ("converged", None),
    1: ("iteration_limit", None),
    BREAKDOWN: ("numerical_breakdown", "breakdown"),
    NOT_POSITIVE: (
        "invalid_preconditioner_or_operator",
        "non_positive_preconditioned_inner_product",
    ),
    NOT_FINITE: ("non_finite", "non_finite"),
}


@dataclass(frozen=True)
class SolverInfo:
    """How an iterative solve ended. Under `mx.compile` or `mx.vmap`, its numbers are arrays.

    With several right-hand sides or a batch, `status`, `iterations` and the norms are the worst of
    all, and the fields that start with `column_` have one entry for each.

    Attributes:
        status: As `cg` returns it. `int(info)` gives it too.
        residual_norm: The norm of the true residual.
        preconditioned_residual_norm: That of M times the residual, or None without M.
        restart: The steps in a cycle of `gmres`, or None for another solver.
        preconditioner: The `kind` of M, or None.
    """

    solver: str
    status: Any
    iterations: Any
    residual_norm: Any
    preconditioned_residual_norm: Any
    column_status: mx.array
    column_iterations: mx.array
    column_residual_norm: mx.array
    rtol: float
    atol: float
    maxiter: int
    restart: int | None
    preconditioner: str | None

    @property
    def info(self) -> Any:
        """Another name for `status`."""
        return self.status

    @property
    def converged(self) -> Any:
        """Whether every column reached its target."""
        return self.status == 0

    @property
    def convergence_reason(self) -> str:
        """Why it stopped.

        One of "converged", "iteration_limit", "numerical_breakdown", "non_finite" and
        "invalid_preconditioner_or_operator".
        """
        return _REASONS[min(int(self), 1)][0]

    @property
    def breakdown_reason(self) -> str | None:
        """The cause of a negative status, or None.

        One of "breakdown", "non_positive_preconditioned_inner_product" and "non_finite".
        """
        return _REASONS[min(int(self), 1)][1]

    @property
    def message(self) -> str:
        """The reason, the iterations and the residual in one line."""
        return (
            f"{self.solver}: {self.convergence_reason.replace('_', ' ')} after "
            f"{int(self.iterations)} iterations, at a residual of {float(self.residual_norm):.3g}"
        )

    def __int__(self) -> int:
        return int(self.status)


def _largest(values: mx.array) -> mx.array:
    return mx.max(values) if values.size else mx.zeros((), values.dtype)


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


class _Problem:
    """The checked arguments of one call."""

    def __init__(
        self, name: str, A: Any, b: Any, x0: Any, M: Any, rtol: Any, atol: Any, maxiter: Any
    ) -> None:
        matrix = sparse_or_none(A, b.dtype if isinstance(b, mx.array) else None)
        self.operator = aslinearoperator(A if matrix is None else matrix)
        rows, columns = self.operator.shape
        if name != "lsmr":
            require_square(self.operator.shape, name)
        self.A = operator_map(self.operator)
        # Not with parameters: a second derivative may move them off the Hermitian matrices.
        if name in ("cg", "minres") and self.operator._matrix is None and not self.A.params:
            self.A = replace(self.A, backward=self.A.forward)
        self.preconditioner = None if M is None else aspreconditioner(M, (columns, columns))
        self.M = self.preconditioner._map if self.preconditioner else None
        if self.M and name in ("cg", "minres", "lsmr"):
            self.M = replace(self.M, backward=self.M.forward)

        b, self.restore = as_columns(b, rows, self.operator.dtype, name)
        self.x0 = None if x0 is None else as_columns(x0, columns, b.dtype, name, "x0")[0]
        given = (b, self.x0, self.operator)
        dtype = working_type(*(part.dtype for part in given if part is not None and part.dtype))
        if self.preconditioner and self.preconditioner.dtype == mx.complex64:
            dtype = mx.complex64
        self.b = b.astype(dtype)
        if self.x0 is not None:
            if self.x0.shape[-1] not in (1, b.shape[-1]):
                raise ValueError(
                    f"[{name}] x0 must have {b.shape[-1]} columns, as b has, "
                    f"but has shape {self.x0.shape}."
                )
            self.x0 = self.x0.astype(dtype)
        self.settings = Settings(
            name,
            getattr(_krylov, name),
            rtol=as_number(rtol, name, "rtol", 0),
            atol=as_number(atol, name, "atol", 0),
            maxiter=None if maxiter is None else as_count(maxiter, name, "maxiter"),
            default_maxiter=10 * columns,
        )

    def iterate(self, callback: Callback, callback_type: str = "x") -> Outcome:
        if callback is None:
            return iterate(self.settings, self.A, self.M, self.b, self.x0)
        if not callable(callback):
            raise TypeError(
                f"[{self.settings.name}] callback must be callable but is {callback!r}."
            )

        def observe(x: Callable[[], mx.array], residual: mx.array) -> None:
            callback(self.restore(x()) if callback_type == "x" else _largest(residual).item())

        return iterate(replace(self.settings, observe=observe), self.A, self.M, self.b, self.x0)

    def solve(
        self,
        callback: Callback,
        return_info: bool,
        callback_type: str = "x",
        restart: int | None = None,
    ) -> tuple[mx.array, Any]:
        found = self.iterate(callback, callback_type)
        x = found.x
        if in_transform():
            x = as_solution(self.settings, self.A, self.M, x, self.b)
        return self.report(x, found, return_info, restart)

    def report(
        self, x: mx.array, found: Outcome, return_info: bool, restart: int | None = None
    ) -> tuple[mx.array, Any]:
        settings = self.settings
        x = guard_closure(settings.name, self.A, x)
        fault = _largest(-found.status)
        status = read(mx.where(fault > 0, -fault, _largest(found.status)))
        if not return_info:
            return self.restore(x), status
        weighted = None
        if self.M is not None:
            r = self.b - self.A(found.x)
            z = mx.stop_gradient(self.M(self.A.H(r) if settings.least_squares else r))
            weighted = read(_largest(mx.sqrt(mx.real(settings.inner(z, z)))))
        return self.restore(x), SolverInfo(
            solver=settings.name,
            status=status,
            iterations=read(_largest(found.iterations)),
            residual_norm=read(_largest(found.residual_norm)),
            preconditioned_residual_norm=weighted,
            column_status=self.restore(found.status.squeeze(-2)),
            column_iterations=self.restore(found.iterations.squeeze(-2)),
            column_residual_norm=self.restore(found.residual_norm.squeeze(-2)),
            rtol=settings.rtol,
            atol=settings.atol,
            maxiter=settings.default_maxiter if settings.maxiter is None else settings.maxiter,
            restart=restart,
            preconditioner=self.preconditioner.kind if self.preconditioner else None,
        )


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
    return _Problem("cg", A, b, x0, M, rtol, atol, maxiter).solve(callback, return_info)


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
    return _Problem("bicgstab", A, b, x0, M, rtol, atol, maxiter).solve(callback, return_info)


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
    problem = _Problem("gmres", A, b, x0, M, rtol, atol, maxiter)
    steps = 20 if restart is None else as_count(restart, "gmres", "restart", 1)
    steps = min(steps, problem.operator.shape[0])
    method = functools.partial(_krylov.gmres, restart=steps)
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
    problem = _Problem("minres", A, b, x0, M, rtol, atol, maxiter)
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
    problem = _Problem("lsmr", A, b, x0, M, rtol, atol, maxiter)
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
    normal = replace(problem.settings, method=_krylov.cg)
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
