"""What an iterative solve reports."""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx

BREAKDOWN, NOT_POSITIVE, NOT_FINITE = -1, -2, -3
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
    """How an iterative solve ended, as a solver reports it with `return_info=True`.

    With several right-hand sides or a batch, `status`, `iterations` and the norms are the worst of
    all. Under `mx.compile` or `mx.vmap`, the numbers are arrays.

    Attributes:
        solver: The solver's name, such as "cg".
        status: As `cg` returns it. `int(info)` gives it too.
        iterations: The number of iterations done.
        residual_norm: The norm of the true residual.
        preconditioned_residual_norm: That of M times the residual, or None without M.
        column_status: The status of each right-hand side.
        column_iterations: The iterations of each.
        column_residual_norm: The norm of each one's residual.
        rtol: The relative tolerance that was used.
        atol: The absolute tolerance that was used.
        maxiter: The limit on the iterations.
        restart: The steps in a cycle of `gmres`, or None for another solver.
        preconditioner: The `kind` of M, or None.

    Example:
        >>> x, info = ms.linalg.cg(ms.diags([1.0, 2.0, 4.0]), mx.ones(3), return_info=True)
        >>> info.converged, info.iterations
        (True, 3)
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
