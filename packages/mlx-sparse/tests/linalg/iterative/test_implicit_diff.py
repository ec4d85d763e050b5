import mlx.core as mx
import numpy as np
import pytest
from solver_cases import (
    DENSE,
    PRECONDITIONERS,
    assert_near,
    check_derivatives,
    operator,
    solvers,
    sparse,
    system,
)
from systems import as_mlx, dense_solve, grid
from twins import STACKS, assert_close, name_of, random_array, to_numpy, transformed

import mlx_sparse as ms
from mlx_sparse import linalg
from mlx_sparse.linalg import preconditioners as pc

# Thousands of small products.
pytestmark = pytest.mark.large


@pytest.mark.large
def test_second_derivative_of_cg_along_parameters_that_break_symmetry():
    with mx.stream(mx.cpu):
        matrix = mx.array(np.array([[3.0, 1.0], [1.0, 2.0]]), mx.float64)
        b = mx.array(np.array([1.0, -2.0]), mx.float64)
        direction = mx.array(np.array([[0.0, 1.0], [0.0, 0.0]]), mx.float64)

        def total(m):
            operator = ms.linalg.LinearOperator((2, 2), lambda p, x: p @ x, params=m, dtype=m.dtype)
            return ms.linalg.cg(operator, b, rtol=1e-14)[0].sum()

        (curvature,) = mx.jvp(mx.grad(total), [matrix], [direction])[1]
    inverse, b, direction = np.linalg.inv(np.array(matrix)), np.array(b), np.array(direction)
    x, y = inverse @ b, inverse.T @ np.ones(2)
    d_x, d_y = -inverse @ direction @ x, -inverse.T @ direction.T @ y
    assert_close(curvature, -np.outer(d_y, x) - np.outer(y, d_x))


@solvers
@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
@pytest.mark.parametrize("stack", [("grad",), ("jvp",), ("vmap",), ("grad", "grad")], ids=name_of)
def test_derivatives_match_the_dense_solve(rng, name, dtype, stack):
    check_derivatives(rng, name, dtype, stack)


# Each new compiled graph runs a C++ compiler many times, so mapped ones are left out.
@pytest.mark.parametrize(
    "stack", [s for s in STACKS if len(s) > 1 and s[:2] != ("compile", "vmap")], ids=name_of
)
def test_transforms_nest_with_a_preconditioner_made_inside(rng, stack):
    check_derivatives(rng, "cg", mx.float64, stack, M=pc.ichol0)


@pytest.mark.parametrize("make", PRECONDITIONERS[1:], ids=lambda make: make.__name__)
def test_gradients_with_each_preconditioner(rng, make):
    name = "cg" if make in (pc.ichol0, pc.chebyshev) else "gmres"
    check_derivatives(rng, name, mx.complex64, ("grad",), M=make)


@pytest.mark.parametrize("make", [pc.jacobi, pc.ilu0, pc.exact], ids=lambda make: make.__name__)
def test_the_backward_pass_uses_the_adjoint_of_the_preconditioner(rng, make):
    """Each is the exact inverse here, so one step is enough only with the right adjoint."""
    band = [0] if make is pc.jacobi else [-1, 0, 1]
    diagonals = [random_array(rng, (9 - abs(k),), mx.complex64) + 4 * (k == 0) for k in band]
    A, (b, g) = ms.diags(diagonals, band), random_array(rng, (2, 9), mx.complex64)
    _, (found,) = mx.vjp(lambda b: linalg.gmres(A, b, M=make(A), maxiter=1)[0], [b], [g])
    assert_close(found, np.linalg.solve(to_numpy(A.todense()).conj().T, to_numpy(g)))


def test_damping_and_shifts_are_differentiable(rng):
    (tall, _), (square, _) = system(rng, "lsmr", shape=(6, 9)), system(rng, "minres", shape=(6, 6))
    b, amount = random_array(rng, (6, 1), mx.float64), as_mlx(0.7, mx.float64)
    pairs = [
        (
            lambda t: linalg.lsmr(tall, b, damp=t, x0=mx.ones(9), rtol=1e-14)[0],
            lambda t: dense_solve(
                mx.concatenate([tall.todense(), t * mx.eye(9)]), mx.pad(b, ((0, 9), (0, 0)))
            ),
        ),
        (
            lambda t: linalg.minres(square, b, shift=t, rtol=1e-14)[0],
            lambda t: dense_solve(square.todense() - t * mx.eye(6), b),
        ),
    ]
    for ours, twin in pairs:
        for stack in [(), ("grad",)]:
            assert_near(transformed(ours, stack)(amount), transformed(twin, stack)(amount), 1e-12)


@solvers
def test_an_operator_is_differentiable_in_params_and_never_in_what_it_closes_over(rng, name):
    solve, (A, _) = getattr(linalg, name), system(rng, name)
    b, shift = mx.ones(12, mx.float64), as_mlx(rng.random(12), mx.float64)

    def explicit(A, shift):
        params = {"matrix": A, "rest": [shift, mx.arange(12), 1]}
        product = lambda p, x: p["matrix"] @ x + p["rest"][0][p["rest"][1]] * x  # noqa: E731
        return solve(linalg.LinearOperator((12, 12), product, params=params), b, rtol=1e-14)[0][0]

    def closed(shift, b):
        return solve(linalg.LinearOperator((12, 12), lambda x: A @ x + shift * x), b)[0][0]

    ours = mx.grad(explicit, (0, 1))(A, shift)
    theirs = mx.grad(lambda A, s: linalg.spsolve(A + ms.diags(s), b)[0], (0, 1))(A, shift)
    assert_near(ours[0].data, theirs[0].data, 1e-12)
    assert_near(ours[1], theirs[1], 1e-12)
    expected = mx.grad(lambda b: linalg.spsolve(A + ms.diags(shift), b)[0])(b)
    assert_near(mx.grad(closed, 1)(shift, b), expected, 1e-4)
    with pytest.raises(ValueError, match="params"):
        mx.grad(closed)(shift, b)
    with pytest.raises(ValueError, match="params"):
        mx.jvp(closed, [shift, b], [shift, b])


@pytest.mark.parametrize("stack", [("vmap", "grad"), ("grad", "vmap"), ("jvp", "jvp")], ids=name_of)
def test_an_operator_passes_through_nested_transforms(rng, stack):
    A, _ = system(rng, "gmres", shape=(4, 4))
    b, shift = mx.ones(4, mx.float64), as_mlx(rng.random(4), mx.float64)

    def solve(*function, **params):
        operator = linalg.LinearOperator((4, 4), *function, **params)
        return linalg.gmres(operator, b, rtol=1e-14, maxiter=8)[0]

    ours = transformed(lambda s: solve(lambda s, x: A @ x + s * x, params=s), stack)
    direct = transformed(lambda s: linalg.spsolve(A + ms.diags(s), b), stack)
    assert_near(ours(shift), direct(shift), 1e-12)
    with pytest.raises(ValueError, match="params"):
        transformed(lambda s: solve(lambda x: A @ x + s * x), stack)(shift)


def test_a_derivative_that_does_not_converge_raises():
    A = ms.from_pattern(*grid(12))
    with pytest.raises(linalg.ConvergenceError, match="derivative"):
        mx.grad(lambda b: linalg.cg(A, b, maxiter=3)[0][0])(mx.ones(144))


@solvers
def test_memory_under_grad_does_not_grow_with_the_iterations(name):
    A, b = ms.diags([-1, 2, -1], [-1, 0, 1], shape=(5000, 5000)), mx.ones(5000)
    options = {"restart": 5} if name == "gmres" else {}
    used = []

    def loss(b):
        note = lambda _: used.append(mx.get_active_memory())  # noqa: E731
        x = getattr(linalg, name)(A, b, maxiter=60, rtol=0, callback=note, **options)[0]
        return x.sum()

    mx.jvp(loss, [b], [0 * b])
    assert len(used) == 60
    assert max(used[40:]) - max(used[:20]) < 10 * b.nbytes


@solvers
def test_mixed_derivatives_in_a_closed_over_array_raise(name):
    A, b, w, solve = sparse(DENSE), mx.arange(6.0), mx.ones(6), getattr(linalg, name)

    def closed(w, b):
        return solve(operator(lambda x: A @ x + w * x), b)[0].sum()

    def explicit(w, b):
        return solve(operator(lambda w, x: A @ x + w * x, params=w), b)[0].sum()

    inverse = np.linalg.inv(DENSE + np.eye(6))
    for slope in (
        lambda f, w: mx.grad(f, 1)(w, b).sum(),
        lambda f, w: mx.jvp(lambda b: f(w, b), [b], [mx.ones(6)])[1][0],
    ):
        found = mx.grad(slope, 1)(explicit, w)
        np.testing.assert_allclose(found, -(inverse.sum(0) ** 2), rtol=1e-3)
        with pytest.raises(ValueError, match="closes over"):
            mx.grad(slope, 1)(closed, w)
        with pytest.raises(ValueError, match="closes over"):
            mx.jvp(lambda w, slope=slope: slope(closed, w), [w], [w])


@solvers
def test_an_operator_that_changes_after_the_solve_has_no_derivative(name):
    A, b = sparse(DENSE), mx.ones(6)

    def chain(x, late=True):
        for c in (1.0, 5.0):
            product = (lambda v: A @ v + c * v) if late else (lambda v, c=c: A @ v + c * v)  # noqa: B023
            x = getattr(linalg, name)(operator(product), x, maxiter=8)[0]
        return x.sum()

    expected = np.linalg.inv((DENSE + np.eye(6)) @ (DENSE + 5 * np.eye(6))).sum(0)
    np.testing.assert_allclose(mx.grad(chain)(b, late=False), expected, rtol=1e-3)
    for derivative in (
        mx.grad(chain),
        lambda b: mx.jvp(chain, [b], [b]),
        lambda b: mx.grad(lambda B: mx.vmap(chain)(B).sum())(mx.stack([b, 0 * b])),
    ):
        with pytest.raises(ValueError, match="changed since the solve"):
            derivative(b)


def test_closing_over_a_mapped_array_is_explained():
    A, b, scales = sparse(DENSE), mx.ones(6), mx.array([1.0, 2])

    def in_preconditioner(t, b):
        return linalg.cg(A * t, b, M=lambda r: r / t, maxiter=8)[0].sum()

    def in_operator(t, b):
        return linalg.cg(operator(lambda x: t * (A @ x)), b, maxiter=8)[0].sum()

    expected = np.linalg.inv(DENSE).sum(0)
    for loss in (in_preconditioner, in_operator):
        inside = mx.vmap(mx.grad(loss, 1), (0, None))(scales, b)
        np.testing.assert_allclose(inside, [expected, expected / 2], rtol=1e-4)
        with pytest.raises(ValueError, match=r"mx\.vmap maps.*params"):
            mx.grad(lambda b, loss=loss: mx.vmap(loss, (0, None))(scales, b).sum())(b)
