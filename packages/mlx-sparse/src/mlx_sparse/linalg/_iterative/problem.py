"""One iterative solve, from the user's arguments to its report."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.tracing import in_transform

from ..._ops.scipy import sparse_or_none
from .._arguments import (
    as_columns,
    as_count,
    as_number,
    read,
    require_square,
    working_type,
)
from .._operator import aslinearoperator, operator_map
from .._preconditioning.convert import aspreconditioner
from . import krylov
from .driver import BREAKDOWN, NOT_FINITE, NOT_POSITIVE, Outcome, Settings, iterate
from .implicit_diff import as_solution, guard_closure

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


class Problem:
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
            getattr(krylov, name),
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
