"""One iterative solve, from the user's arguments to its report."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_integer
from mlx_sparse_kernels.tracing import in_transform, is_traced

from ..._base.dtypes import to_numpy
from .._arguments import (
    as_columns,
    as_number,
    real_type,
    require_callable,
    require_square,
    working_type,
)
from .._linear_map import Action, LinearMap
from .._operator import operator_beside, operator_map
from .._preconditioning.base import Preconditioner
from .._preconditioning.convert import aspreconditioner
from .driver import Outcome, Reduce, Settings, iterate
from .implicit_diff import as_solution, guard_captured
from .method import Method
from .result import SolverInfo

Callback = Callable[[Any], object] | None


def largest(values: mx.array) -> Any:
    """The maximum, or zero if there is none. A Python number, unless it is traced."""
    if is_traced(values):
        return mx.max(values) if values.size else mx.zeros((), values.dtype)
    return to_numpy(values).max(initial=0).item()


def worst_status(status: mx.array) -> Any:
    """The lowest if any is negative, and otherwise the highest."""
    if is_traced(status):
        fault = largest(-status)
        return mx.where(fault > 0, -fault, largest(status))
    values = to_numpy(status)
    return int(values.min(initial=0) or values.max(initial=0))


class Problem(NamedTuple):
    """The checked arguments of one call. `restore` gives a result the rank of the user's b."""

    settings: Settings
    shape: tuple[int, int]
    A: LinearMap
    M: LinearMap | None
    preconditioner: Preconditioner | None
    b: mx.array
    x0: mx.array | None
    restore: Callable[[mx.array], mx.array]

    def coefficient(self, value: Any, name: str) -> mx.array | None:
        """A real scalar, which may be an array to differentiate. None for a Python zero."""
        if not isinstance(value, mx.array):
            number = as_number(value, self.settings.method.name, name)
            return mx.array(number, dtype=real_type(self.b.dtype)) if number else None
        if value.ndim != 0 or value.dtype == mx.complex64:
            raise ValueError(
                f"[{self.settings.method.name}] {name} must be a real scalar but is {value.dtype} "
                f"of shape {value.shape}."
            )
        return value

    def with_method(self, **changes: Any) -> "Problem":
        method = self.settings.method._replace(**changes)
        return self._replace(settings=replace(self.settings, method=method))

    def iterate(self, callback: Callback, pass_norm: bool = False) -> Outcome:
        """Solve without derivatives. The callback gets x, or with `pass_norm` the residual norm."""
        settings = self.settings
        if callback is not None:
            require_callable(callback, settings.method.name, "callback")

            def observe(x: Callable[[], mx.array], residual: float) -> None:
                callback(residual if pass_norm else self.restore(x()))

            settings = replace(settings, observe=observe)
        return iterate(settings, self.A, self.M, self.b, self.x0)

    def solve(
        self, callback: Callback, info: bool, pass_norm: bool = False, restart: int | None = None
    ) -> tuple[mx.array, Any]:
        outcome = self.iterate(callback, pass_norm)
        x = outcome.x
        if in_transform():
            x = as_solution(self.settings, self.A, self.M, x, self.b)
        return self.report(x, outcome, info, restart)

    def report(
        self, x: mx.array, outcome: Outcome, return_info: bool, restart: int | None = None
    ) -> tuple[mx.array, Any]:
        settings = self.settings
        x = guard_captured(settings.method.name, self.A, x)
        status = worst_status(outcome.status)
        if not return_info:
            return self.restore(x), status
        weighted = None
        if self.M is not None:
            r = self.b - self.A(outcome.x)
            z = mx.stop_gradient(self.M(self.A.H(r) if settings.method.least_squares else r))
            squares = kernels.column_inner(z, z)
            squares = squares if settings.reduce is None else settings.reduce(squares)
            weighted = largest(mx.sqrt(mx.real(squares)))
        return self.restore(x), SolverInfo(
            solver=settings.method.name,
            status=status,
            iterations=largest(outcome.iterations),
            residual_norm=largest(outcome.residual_norm),
            preconditioned_residual_norm=weighted,
            column_status=self.restore(outcome.status.squeeze(-2)),
            column_iterations=self.restore(outcome.iterations.squeeze(-2)),
            column_residual_norm=self.restore(outcome.residual_norm.squeeze(-2)),
            rtol=settings.rtol,
            atol=settings.atol,
            maxiter=settings.default_maxiter if settings.maxiter is None else settings.maxiter,
            restart=restart,
            preconditioner=self.preconditioner.kind if self.preconditioner else None,
        )


def prepare(
    method: Method,
    A: Any,
    b: Any,
    x0: Any,
    M: Any,
    rtol: Any,
    atol: Any,
    maxiter: Any,
    *,
    reduce: Reduce | None = None,
    adjoint: Action | None = None,
    size: int | None = None,
) -> Problem:
    """Check a solver's arguments.

    For one rank's part of a system, `reduce` sums over all ranks, `adjoint` is that of A as a
    function of its parameters, and `size` counts all the unknowns.
    """
    name = method.name
    operator = operator_beside(A, getattr(b, "dtype", None), name)
    rows, columns = operator.shape
    if not method.least_squares:
        require_square(operator.shape, name)
    A = operator_map(operator)
    if adjoint is not None:
        A = LinearMap(A.forward, adjoint, A.params)
    elif method.hermitian and not A.params:
        # Not with parameters: a second derivative may move them off the Hermitian matrices.
        A = replace(A, backward=A.forward)
    preconditioner = None if M is None else aspreconditioner(M, (columns, columns))
    M = preconditioner._map if preconditioner else None
    if M and method.hermitian_preconditioner:
        M = replace(M, backward=M.forward)

    b, restore = as_columns(b, rows, operator.dtype, name)
    x0 = None if x0 is None else as_columns(x0, columns, b.dtype, name, "x0")[0]
    if x0 is not None and x0.shape[-1] not in (1, b.shape[-1]):
        raise ValueError(f"[{name}] x0 must have {b.shape[-1]} columns but has shape {x0.shape}.")
    dtype = working_type(*(p.dtype for p in (b, x0, operator) if p is not None and p.dtype))
    if preconditioner and preconditioner.dtype == mx.complex64:
        dtype = mx.complex64
    b, x0 = b.astype(dtype), None if x0 is None else x0.astype(dtype)
    rtol, atol = as_number(rtol, name, "rtol", 0), as_number(atol, name, "atol", 0)
    maxiter = None if maxiter is None else as_integer(maxiter, name, "maxiter", least=0)
    settings = Settings(method, rtol, atol, maxiter, 10 * (size or columns), reduce)
    return Problem(settings, operator.shape, A, M, preconditioner, b, x0, restore)
