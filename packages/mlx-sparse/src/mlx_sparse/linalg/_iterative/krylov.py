"""The Krylov methods. Each solves A x = r from x = 0, and is told by its `Run` when to stop.

A column that has stopped gets zero from `run.ratio`, and so its x no longer changes.
"""

import mlx.core as mx

import mlx_sparse_kernels as kernels

from .._linear_map import Map
from .driver import Run, safe_ratio


def _proceed(run: Run, x: mx.array, estimate: mx.array, *state: mx.array) -> bool:
    if run.traced and x.shape[-2] > 0:
        # No step needs x, so MLX would put off its updates and keep every direction until the end.
        estimate = estimate + 0 * mx.abs(x[..., :1, :])
    return run.proceed(lambda: x, estimate, x, *state)


def _hypot(a: mx.array, b: mx.array) -> mx.array:
    return mx.sqrt(mx.square(a) + mx.square(b))


def _unit_step(run: Run, length: mx.array, v: mx.array) -> mx.array:
    """v over its length, or zero where the space is exhausted, which is no fault."""
    return run.scale(mx.where(run.active, safe_ratio(1.0, length), 0), v)


def cg(run: Run, A: Map, r: mx.array) -> mx.array:
    x = mx.zeros_like(r)
    p, rho = run.weigh(r)
    while _proceed(run, x, mx.sqrt(rho) if run.M is None else run.norm(r), r, p, rho):
        q = A(p)
        alpha = run.ratio(rho, run.real_inner(p, q))
        x, r = run.add(x, alpha, p), run.add(r, -alpha, q)
        previous, (z, rho) = rho, run.weigh(r)
        p = run.add(z, run.ratio(rho, previous), p)
    return x


def bicgstab(run: Run, A: Map, r: mx.array) -> mx.array:
    x, shadow, p = mx.zeros_like(r), r, r
    rho = run.inner(shadow, r)
    while _proceed(run, x, run.norm(r), r, p, rho):
        y = run.precondition(p)
        v = A(y)
        alpha = run.ratio(rho, run.inner(shadow, v))
        x, r = run.add(x, alpha, y), run.add(r, -alpha, v)
        z = run.precondition(r)
        t = A(z)
        omega = mx.where(run.active, safe_ratio(run.inner(t, r), run.inner(t, t)), 0)
        x, r = run.add(x, omega, z), run.add(r, -omega, t)
        previous, rho = rho, run.inner(shadow, r)
        # A zero omega makes the next rho zero too, and the step after it reports the breakdown.
        beta = run.ratio(rho, previous) * safe_ratio(alpha, omega)
        p = run.add(r, beta, run.add(p, -omega, v))
    return x


def gmres(run: Run, A: Map, r: mx.array, restart: int) -> mx.array:
    """One cycle, preconditioned on the right so that the true residual is what it minimizes.

    With A Z = V H, rotations Q make H triangular. Its rows are kept whole and padded, on a first
    axis, so that a step costs the same few operations however many came before.
    """
    length = run.norm(r)
    basis = [_unit_step(run, length, r)]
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
        w, overlaps = A(directions[-1]), []
        for v in basis:
            overlaps.append(run.inner(v, w))
            w = run.add(w, -overlaps[-1], v)
        rest = run.norm(w)
        column = mx.stack([*overlaps, zero + rest, *[zero] * (restart - len(basis))])
        pivot = mx.sum(last_row * column, axis=0)
        size = _hypot(mx.abs(pivot), rest)
        cosine, sine = run.ratio(pivot, size), run.ratio(rest, size)
        unit = places == len(basis)
        columns.append(mx.where(run.active, column, 0))
        rows.append(mx.conj(cosine) * last_row + sine * unit)
        last_row = cosine * unit - sine * last_row
        basis.append(_unit_step(run, rest, w))
        if len(rows) == restart:
            run.finish()
    return solution()


def minres(run: Run, A: Map, r: mx.array) -> mx.array:
    """Paige and Saunders' method. u are the Lanczos vectors, v = M u, and w the directions."""
    x = w = older_w = older_u = mx.zeros_like(r)
    z, weight = run.weigh(r)
    beta = phi = mx.sqrt(weight)
    u, v = _unit_step(run, beta, r), _unit_step(run, beta, z)
    sine = next_delta = next_epsilon = mx.zeros_like(beta)
    cosine = sine - 1
    while _proceed(
        run, x, mx.abs(phi) if run.M is None else run.norm(r),
        r, u, v, w, older_u, older_w, beta, phi, cosine, sine, next_delta, next_epsilon,
    ):  # fmt: skip
        q = run.add(A(v), -beta, older_u)
        alpha = run.real_inner(v, q)
        q = run.add(q, -alpha, u)
        z, weight = run.weigh(q)
        beta = mx.sqrt(weight)

        epsilon, delta = next_epsilon, cosine * next_delta + sine * alpha
        pivot = sine * next_delta - cosine * alpha
        next_epsilon, next_delta = sine * beta, -cosine * beta
        inverse = run.ratio(1.0, _hypot(pivot, beta))
        cosine, sine = pivot * inverse, beta * inverse

        older_w, w = w, run.scale(inverse, run.add(run.add(v, -epsilon, older_w), -delta, w))
        x = run.add(x, mx.where(run.active, cosine * phi, 0), w)
        phi = sine * phi
        older_u, u = u, _unit_step(run, beta, q)
        v = u if run.M is None else _unit_step(run, beta, z)
        if run.M is not None:
            # phi is the residual in the norm of M, so the plain one needs its own recurrence.
            r = kernels.column_combine(mx.square(sine), r, -phi * cosine, u)
    return x


def lsmr(run: Run, A: Map, r: mx.array) -> mx.array:
    """Fong and Saunders' method. With M, p are the vectors of the bidiagonalization and v = M p."""

    def advance(q: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        z, weight = run.weigh(q)
        alpha = mx.sqrt(weight)
        p = _unit_step(run, alpha, q)
        return alpha, p, p if run.M is None else _unit_step(run, alpha, z)

    beta = run.norm(r)
    u = _unit_step(run, beta, r)
    alpha, p, v = advance(A.H(u))
    x = h_bar = mx.zeros_like(v)
    h, alpha_bar, zeta_bar = v, alpha, alpha * beta
    rho = rho_bar = c_bar = mx.ones_like(alpha)
    s_bar = mx.zeros_like(alpha)
    # A^H r, which zeta_bar gives only in the norm of M.
    gradient = run.scale(zeta_bar, p)
    while _proceed(
        run, x, mx.abs(zeta_bar) if run.M is None else run.norm(gradient),
        u, p, v, h, h_bar, gradient, alpha, alpha_bar, zeta_bar, rho, rho_bar, c_bar, s_bar,
    ):  # fmt: skip
        u = run.add(A(v), -alpha, u)
        beta = run.norm(u)
        u = _unit_step(run, beta, u)
        alpha, p, v = advance(run.add(A.H(u), -beta, p))

        older_rho, older_rho_bar, rho = rho, rho_bar, _hypot(alpha_bar, beta)
        inverse = run.ratio(alpha, rho)
        theta, alpha_bar = beta * inverse, alpha_bar * inverse
        theta_bar, rho_bar = s_bar * rho, _hypot(c_bar * rho, theta)
        c_bar, s_bar = run.ratio(c_bar * rho, rho_bar), run.ratio(theta, rho_bar)
        zeta, zeta_bar = c_bar * zeta_bar, -s_bar * zeta_bar

        h_bar = run.add(h, -run.ratio(theta_bar * rho, older_rho * older_rho_bar), h_bar)
        x = run.add(x, run.ratio(zeta, rho * rho_bar), h_bar)
        h = run.add(v, -run.ratio(theta, rho), h)
        if run.M is not None:
            gradient = kernels.column_combine(mx.square(s_bar), gradient, zeta_bar * c_bar, p)
    return x
