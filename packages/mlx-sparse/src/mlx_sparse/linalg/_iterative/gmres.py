"""Restarted GMRES."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_integer, require_choice
from mlx_sparse_kernels.recurrences import Vector

from .._operator import Operator
from .method import Method, Run, Steps, hypot, norm, quotient
from .problem import Callback, prepare


def _record(run: Run, s: Any, r: Vector) -> Steps:
    """One cycle, preconditioned on the right so that the true residual is what it minimizes.

    With A Z = V H, rotations turn H into the triangle R, and the first residual into g.
    Gram-Schmidt is classical and done twice, which takes three passes whatever the basis's size.
    """
    recurrence, size = run.recurrence, run.cycle
    h, again, g, cosines, sines = (recurrence.table(size + 1) for _ in range(5))
    R, V = recurrence.triangle(size), recurrence.basis()
    # Z is kept, and not made again from V, so that M may vary from step to step.
    Z = V if run.preconditioner is None else recurrence.basis()

    def step() -> None:
        V.append(s.v)
        z = run.precondition(s.v)
        if Z is not V:
            Z.append(z)
        w, j = run.A(z), s.count
        for projections in (h, again):
            V.project(w, projections)
            V.subtract(projections, w)
        length = norm(w)
        h[0] += again[0]
        with recurrence.loop(size, j) as i:
            upper, lower = h[i], h[i + 1] + again[i + 1]
            R[i, j] = cosines[i].conj() * upper + sines[i] * lower
            h[i + 1] = cosines[i] * lower - sines[i] * upper
        R[j, j] = pivot = hypot(abs(h[j]), length)
        cosines[j], sines[j] = run.ratio(h[j], pivot), run.ratio(length, pivot)
        g[j], g[j + 1] = cosines[j].conj() * g[j], -sines[j] * g[j]
        run.proceed(abs(g[j + 1]))
        s.v = run.normalize(length, w)

    def solution() -> Vector:
        # Back substitution, for minus the weights of the directions that each column took.
        with recurrence.loop(size) as i:
            h[i] = (i < s.count).where(-g[i], 0)
        with recurrence.loop(size, s.count) as done:
            j = s.count - 1 - done
            h[j] = weight = quotient(h[j], R[j, j])
            with recurrence.loop(size, j) as i:
                h[i] -= weight * R[i, j]
        x: Vector = Z.subtract(h, 0 * s.v)
        return x

    V.clear()
    Z.clear()
    g[0] = first = norm(r)
    s.v = run.normalize(first, r)
    return Steps(step, solution)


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
    """Solve a square system by restarted GMRES.

    Args:
        A: A sparse array of shape ``(n, n)``, whose values may be a batch, or a `LinearOperator`.
        b: Of shape ``(n,)`` or ``(..., n, k)``.
        restart: The steps in a cycle; 20 by default. Each keeps one vector, or two with M.
        maxiter: The most steps of all cycles together, where SciPy counts cycles. 10 n by default.
        M: Any approximate inverse of A. It is applied on the right, and may vary from step to step.
        callback_type: What the callback gets: "x" for the iterate, and "pr_norm" or "legacy" for
            the estimated norm of the residual.
        x0, rtol, atol, callback, return_info: As in `cg`.

    Returns:
        x and a status, with the guarantees and derivatives of `cg`.

    Example:
        >>> x, info = ms.linalg.gmres(ms.csr_array([[2.0, 1.0], [0.0, 4.0]]), [4.0, 8.0])
        >>> [round(value, 3) for value in x.tolist()], info
        ([1.0, 2.0], 0)
    """
    require_choice(callback_type, ("x", "pr_norm", "legacy"), "gmres", "callback_type")
    steps = 20 if restart is None else as_integer(restart, "gmres", "restart", least=1)
    problem = prepare(Method("gmres", _record), A, b, x0, M, rtol, atol, maxiter)
    steps = min(steps, problem.shape[0])
    problem = problem.with_method(cycle=max(steps, 1))
    return problem.solve(callback, return_info, callback_type != "x", steps)
