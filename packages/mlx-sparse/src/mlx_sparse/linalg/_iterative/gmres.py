"""Restarted GMRES."""

import functools
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_integer, require_choice

from .._linear_map import LinearMap
from .._operator import Operator
from .method import Method, Run, hypot, safe_ratio
from .problem import Callback, prepare


def _iterate(run: Run, A: LinearMap, r: mx.array, restart: int) -> mx.array:
    """One cycle, preconditioned on the right so that the true residual is what it minimizes.

    With A Z = V H, rotations Q make H triangular. Its rows are kept whole and padded, on a first
    axis, so that a step costs the same few operations however many came before.
    """
    restart, length = min(restart, r.shape[-2]), run.norm(r)
    basis = [run.normalize(length, r)]
    directions: list[mx.array] = []
    columns: list[mx.array] = []
    rows: list[mx.array] = []
    places = mx.arange(restart + 1).reshape(-1, *[1] * length.ndim)
    zero = mx.zeros(length.shape, r.dtype)
    last_row = zero + (places == 0)

    def solution() -> mx.array:
        x = mx.zeros_like(r)
        if rows:
            Q = mx.stack(rows)
            right = Q[:, 0] * length
            for j in reversed(range(len(rows))):
                column = mx.sum(Q * columns[j], axis=1)
                weight = safe_ratio(right[j], column[j])
                x, right = run.add(x, weight, directions[j]), right - weight * column
        return x

    while run.proceed(
        solution, length * mx.abs(last_row[0]), last_row, basis[-1], *columns[-1:], *rows[-1:]
    ):
        directions.append(run.precondition(basis[-1]))
        w, projections = A(directions[-1]), []
        for v in basis:
            projections.append(run.inner(v, w))
            w = run.add(w, -projections[-1], v)
        next_norm = run.norm(w)
        column = mx.stack([*projections, zero + next_norm, *[zero] * (restart - len(basis))])
        pivot = mx.sum(last_row * column, axis=0)
        size = hypot(mx.abs(pivot), next_norm)
        cosine, sine = run.ratio(pivot, size), run.ratio(next_norm, size)
        unit = places == len(basis)
        columns.append(mx.where(run.active, column, 0))
        rows.append(mx.conj(cosine) * last_row + sine * unit)
        last_row = cosine * unit - sine * last_row
        basis.append(run.normalize(next_norm, w))
        if len(rows) == restart:
            run.finish()
    return solution()


def gmres(
    A: Operator,
    b: Any,
    x0: Any = None,
    *,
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
    steps = 20 if restart is None else as_integer(restart, "gmres", "restart", least=1)
    method = Method("gmres", functools.partial(_iterate, restart=steps))
    problem = prepare(method, A, b, x0, M, rtol, atol, maxiter)
    return problem.solve(callback, return_info, callback_type != "x", min(steps, problem.shape[0]))
