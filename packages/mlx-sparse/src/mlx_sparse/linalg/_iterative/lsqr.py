"""LSQR, with SciPy's arguments and results."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_integer
from mlx_sparse_kernels.recurrences import Vector

from .._arguments import as_number
from .._operator import Operator
from .implicit_diff import guard_captured
from .least_squares import advance_bidiagonal, solve_least_squares, start_bidiagonal
from .method import Method, Run, Steps, hypot, norm
from .problem import largest, prepare

_AT_ROUNDING, _AT_LIMIT = 5, 7
# The reasons to stop, from the best to the worst.
_REASONS = {
    0: "the start is a solution",
    1: "the residual is within atol and btol",
    2: "the least-squares solution is within atol",
    4: "the residual is as small as the precision allows",
    5: "the least-squares solution is as good as the precision allows",
    3: "the condition number is above conlim",
    6: "the condition number is too large for the precision",
    7: "the iteration limit was reached",
    -1: "the iteration broke down",
    -3: "NaN or infinity was met",
}


class LsqrResult(NamedTuple):
    """What `lsqr` returns."""

    x: mx.array
    istop: Any
    itn: Any
    r1norm: Any
    r2norm: Any
    anorm: Any
    acond: Any
    arnorm: Any
    xnorm: Any
    var: mx.array


def _record(run: Run, s: Any, r: Vector, variances: bool) -> Steps:
    """Paige and Saunders' method, with their stopping rules."""

    def step() -> None:
        older_alpha = s.alpha
        v = advance_bidiagonal(run, s)
        rho = hypot(s.rho_bar, s.beta)
        inverse = run.ratio(1, rho)
        cosine, sine = s.rho_bar * inverse, s.beta * inverse
        phi, s.phi_bar, s.rho_bar = cosine * s.phi_bar, sine * s.phi_bar, -cosine * s.alpha
        # The Frobenius norms of the bidiagonal matrix and of its pseudoinverse.
        s.anorm = run.if_active(hypot(s.anorm, hypot(older_alpha, s.beta)), s.anorm)
        s.inverse_norm = hypot(s.inverse_norm, norm(inverse * s.w))
        if variances:
            s.variances += (inverse * s.w).multiply(inverse * s.w)
        s.x += run.if_active(phi * inverse) * s.w
        s.w = v - sine * s.alpha * inverse * s.w

        gradient, size = s.alpha * abs(sine * phi), s.anorm * norm(s.x)
        rhs, condition = s.rhs_length / s.scale, s.anorm * s.inverse_norm
        rules = {
            1: s.phi_bar <= s.rhs_error * rhs + s.matrix_error * size,
            2: gradient <= s.matrix_error * s.anorm * s.phi_bar,
            3: (s.conlim > 0) & (condition >= s.conlim),
            4: s.phi_bar <= s.epsilon * (rhs + size),
            5: gradient <= s.epsilon * s.anorm * s.phi_bar,
            6: condition * s.epsilon >= 1,
        }
        for reason, holds in reversed(rules.items()):
            s.reason = (s.active & holds).where(reason, s.reason)
        run.proceed(gradient)
        s.active &= s.reason == 0

    s.w = start_bidiagonal(run, s, r)
    s.x = 0 * s.w
    if variances:
        s.variances = s.x
    s.phi_bar, s.rho_bar, s.anorm, s.inverse_norm, s.reason, s.aim = s.beta, s.alpha, 0, 0, 0, 0
    return Steps(step, lambda: s.x)


_METHODS = [
    Method(
        "lsqr",
        functools.partial(_record, variances=variances),
        least_squares=True,
        stops_itself=True,
        options=("matrix_error", "rhs_error", "conlim"),
    )
    for variances in (False, True)
]


def _length(a: mx.array) -> mx.array:
    a = mx.stop_gradient(a)
    return mx.sqrt(mx.real(kernels.column_inner(a, a)))


def _worst_reason(reasons: mx.array) -> Any:
    order = mx.array(list(_REASONS))
    rank = largest(mx.argmax(reasons[..., None] == order, axis=-1))
    return order[rank] if isinstance(rank, mx.array) else list(_REASONS)[rank]


def lsqr(
    A: Operator,
    b: Any,
    damp: float | mx.array = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    iter_lim: int | None = None,
    show: bool = False,
    calc_var: bool = False,
    x0: Any = None,
) -> LsqrResult:
    """Minimize |A x - b|² + damp² |x - x0|² by LSQR, for A of any shape.

    The arguments and the ten results are SciPy's. `lsmr` solves the same problem with the interface
    of `cg`. x has derivatives if A has full rank, or with damping.

    Args:
        A: A sparse array of shape (m, n), whose values may be a batch, or a `LinearOperator`.
        b: (m,) or (..., m, k). Each column stops on its own.
        damp: The weight of the distance from x0.
        atol: The relative error of A. With r = b - A x, the iteration stops when
            |r| <= btol |b| + atol |A| |x|, or when |A^H r| <= atol |A| |r|.
        btol: The relative error of b.
        conlim: It also stops when the estimated condition number is above this, unless that is 0.
        iter_lim: 2 n by default. It must be given under `mx.compile` or `mx.vmap`.
        show: Print how it ended.
        calc_var: Estimate the diagonal of the inverse of A^H A + damp² I.
        x0: The initial guess; zero by default. Of several solutions, the nearest is found.

    Returns:
        A named tuple: `x`; `istop`; the iterations `itn`; |r| as `r1norm`, and with the damping as
        `r2norm`; estimates `anorm` and `acond` of the Frobenius norm and condition number; the norm
        `arnorm` of the gradient; `xnorm`; and `var`, which is zero without `calc_var`. The numbers
        are those of the worst column.

        `istop` is 0 if the start is a solution, 1 or 2 for the two rules of `atol`, 3 for `conlim`,
        4 to 6 for the same three at the precision of the type, 7 at `iter_lim`, -1 for a breakdown,
        and -3 for NaN or infinity.

    Example:
        >>> A = ms.csr_array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
        >>> x, istop = ms.linalg.lsqr(A, [1.0, 2.0, 6.0])[:2]
        >>> [round(value, 4) for value in x.tolist()], istop
        ([2.0, 3.0], 2)
    """
    atol, btol = as_number(atol, "lsqr", "atol", 0), as_number(btol, "lsqr", "btol", 0)
    options = {
        "matrix_error": atol,
        "rhs_error": btol,
        "conlim": 0.0 if conlim == float("inf") else as_number(conlim, "lsqr", "conlim", 0),
    }
    limit = None if iter_lim is None else as_integer(iter_lim, "lsqr", "iter_lim", least=0)
    plain = prepare(_METHODS[bool(calc_var)], A, b, x0, None, 0.0, 0.0, limit)
    settings = replace(plain.settings, options=options, default_maxiter=2 * plain.shape[1])
    problem, x, outcome = solve_least_squares(
        plain._replace(settings=settings),
        damp,
        damp_from_start=True,
        derivatives=replace(plain.settings, rtol=max(atol, btol)),
    )

    state, status = outcome.state, outcome.status
    reason, anorm = mx.real(state["reason"]).astype(mx.int32), mx.real(state["anorm"])
    unexplained = mx.where(outcome.stalled, _AT_ROUNDING, mx.where(status == 0, 0, _AT_LIMIT))
    istop = _worst_reason(mx.where(status < 0, status, mx.where(reason > 0, reason, unexplained)))
    r2norm = r1norm = largest(mx.real(state["length"]))
    if problem.A is not plain.A:
        r1norm = largest(_length(plain.b - plain.A(outcome.x)))
    has_variances = calc_var and limit != 0 and plain.shape[1] > 0
    result = LsqrResult(
        x=problem.restore(guard_captured("lsqr", problem.A, x)),
        istop=istop,
        itn=largest(outcome.iterations),
        r1norm=r1norm,
        r2norm=r2norm,
        anorm=largest(anorm),
        acond=largest(anorm * mx.real(state["inverse_norm"])),
        arnorm=largest(outcome.residual_norm),
        xnorm=largest(_length(outcome.x)),
        var=problem.restore(state["variances"] if has_variances else mx.zeros_like(x)),
    )
    if show and isinstance(istop, int):
        print(f"lsqr: {_REASONS[istop]} after {result.itn} iterations; |r| = {r1norm:.3g}")
    return result
