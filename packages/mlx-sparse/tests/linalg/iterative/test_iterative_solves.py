import mlx.core as mx
import numpy as np
import pytest
from systems import SOLVER_DTYPES, as_mlx, dense_solve, densify, dominant, grid, stored
from twins import STACKS, assert_close, name_of, random_array, to_numpy, transformed, widen

import mlx_sparse as ms
from mlx_sparse import linalg
from mlx_sparse.linalg import preconditioners as pc

# Thousands of small products.
pytestmark = pytest.mark.large

# The kind of matrix that each solver is tried on.
KINDS = {
    "cg": "definite",
    "minres": "indefinite",
    "bicgstab": "general",
    "gmres": "general",
    "lsmr": "general",
}
solvers = pytest.mark.parametrize("name", KINDS)
PRECONDITIONERS = [pc.identity, pc.jacobi, pc.ichol0, pc.ilu0, pc.chebyshev, pc.exact]


def system(rng, name, dtype=mx.float64, shape=(12, 12)):
    dense = dominant(rng, shape, dtype, KINDS[name])
    return ms.from_pattern(*stored(dense, dtype)), dense


def tight(dtype):
    return 1e-14 if dtype == mx.float64 else 1e-6


def assert_near(actual, expected, share):
    expected = to_numpy(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


@solvers
@pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)
def test_each_solver_on_vectors_columns_batches_and_operators(rng, name, dtype):
    solve, (A, dense) = getattr(linalg, name), system(rng, name, dtype)
    b = random_array(rng, (2, 12, 3), dtype) * mx.array([1e-25, 0, 1e25])
    expected = np.linalg.solve(dense, to_numpy(b).astype(complex))
    operator = linalg.LinearOperator((12, 12), lambda x: A @ x)
    for matrix in (A, A.tocsc(), operator):
        x, info = solve(matrix, b, rtol=tight(dtype))
        assert (info, type(info), x.dtype) == (0, int, dtype)
        for column in range(3):
            assert_close(x[..., column], expected[..., column])
    x, info = solve(A.with_data(mx.stack([A.data, 2 * A.data])), b[0, :, 0], rtol=tight(dtype))
    assert info == 0
    assert_close(x, [expected[0, :, 0], expected[0, :, 0] / 2])


def check_derivatives(rng, name, dtype, stack, shape=(5, 5), M=None, **options):
    A, _ = system(rng, name, dtype, shape)
    hermitian = name in ("cg", "minres")

    # The transforms vary their arguments freely, and the matrix must stay fit for the method.
    def matrix(change):
        C = A.with_data(change / 16)
        return A + C + C.H if hermitian else A + C

    def sparse(change, b):
        B = matrix(change)
        solve = getattr(linalg, name)
        return solve(B, b, rtol=tight(dtype), maxiter=16, M=M and M(B), **options)[0]

    def twin(change, b):
        B = matrix(change)
        return dense_solve(densify(B.pattern, B.data), b)

    arrays = [random_array(rng, A.data.shape, dtype), random_array(rng, (shape[0], 2), dtype)]
    expected = transformed(twin, [t for t in stack if t != "compile"])(*map(widen, arrays))
    assert_near(transformed(sparse, stack)(*arrays), expected, 100 * tight(dtype))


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
def test_the_backward_pass_uses_the_adjoint_of_each_preconditioner(rng, make):
    name = "cg" if make in (pc.ichol0, pc.chebyshev) else "gmres"
    check_derivatives(rng, name, mx.complex64, ("grad",), M=make)


@pytest.mark.parametrize("shape", [(7, 4), (4, 7)])
@pytest.mark.parametrize("stack", [(), ("grad",), ("jvp", "grad"), ("grad", "vmap")], ids=name_of)
def test_lsmr_on_rectangles(rng, shape, stack):
    check_derivatives(rng, "lsmr", mx.float64, stack, shape)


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


@pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres", "lsmr"])
def test_preconditioners_save_iterations(rng, name):
    pattern, values = grid(10)
    scales = as_mlx(rng.uniform(1, 4, 100), mx.float64)
    A = ms.from_pattern(pattern, values * scales[pattern.row] * scales[pattern.col])
    b, solve = random_array(rng, (100,), mx.float64), getattr(linalg, name)
    counts = []
    for make in PRECONDITIONERS:
        M = make(A.T @ A, shift=50) if name == "lsmr" and "0" in make.__name__ else None
        M = M or make(A.T @ A if name == "lsmr" else A)
        x, info = solve(A, b, M=M, rtol=1e-10, return_info=True)
        assert (info.converged, info.preconditioner) == (True, M.kind)
        assert_near(x, linalg.spsolve(A, b), 1e-6)
        counts.append(info.iterations)
    assert counts[-1] == 1
    assert max(counts[1:]) < counts[0]


def test_any_approximate_inverse_is_a_preconditioner(rng):
    A, dense = system(rng, "gmres")
    inverse, b = np.linalg.inv(dense), mx.ones(12, mx.float64)
    expected = mx.grad(lambda b: linalg.spsolve(A, b)[0])(b)
    for M in (
        linalg.splu(A),
        ms.from_pattern(*stored(inverse, mx.float64)),
        lambda x: as_mlx(inverse, mx.float64) @ x,
        lambda x: as_mlx(inverse @ np.array(x), mx.float64),
        pc.aspreconditioner(A, assume_inverse=False),
    ):
        assert linalg.gmres(A, b, M=M, return_info=True)[1].iterations == 1
        assert_close(mx.grad(lambda b, M=M: linalg.gmres(A, b, M=M, rtol=1e-14)[0][0])(b), expected)


@pytest.mark.parametrize("dtype", [mx.float32, mx.complex64], ids=name_of)
def test_what_preconditioners_compute(rng, dtype):
    A, dense = system(rng, "cg", dtype)
    x = random_array(rng, (12,), dtype)
    assert_close(pc.jacobi(A, omega=0.5, shift=1)(x), 0.5 * to_numpy(x) / (dense.diagonal() + 1))
    assert_close(pc.diagonal(A.diagonal())(x), pc.diagonal(1 / A.diagonal(), inverse=True)(x))
    lu = pc.ilu0(A, shift=1)
    assert_close((lu.L @ lu.U).todense() * mx.array(dense != 0), dense + np.eye(12))
    assert_close(lu.L @ (lu.U @ lu(x)), x)
    for stored_part in (A, ms.tril(A), ms.triu(A)):
        ic = pc.ichol0(stored_part)
        assert_close((ic.L @ ic.L.H).todense() * mx.array(dense != 0), dense)
        assert_close(ic.L @ (ic.L.H @ ic(x)), x)
    low, high = np.linalg.eigvalsh(dense)[[0, -1]]
    polynomial = pc.chebyshev(A, degree=30, lambda_min=low, lambda_max=high)
    assert_close(polynomial(x), np.linalg.solve(dense, to_numpy(x)))


def test_the_status_comes_from_the_true_residual():
    A, b = ms.from_pattern(*grid(60)).astype(mx.float32), mx.ones(3600)
    x, info = linalg.cg(A, b, rtol=1e-7, return_info=True)
    residual = np.linalg.norm(1 - to_numpy(A.astype(mx.float64) @ x))
    assert 0 < info.status < 2000
    assert 60e-7 < residual < 1e-2
    assert info.residual_norm == pytest.approx(residual, rel=0.5)
    assert info.convergence_reason == "iteration_limit"


def test_a_compiled_solve_can_go_past_convergence():
    solve = mx.compile(lambda A, b: linalg.cg(A, b, maxiter=10))
    x, info = solve(2 * ms.eye(4, dtype=mx.float64), mx.ones(4, mx.float64))
    assert (x.tolist(), type(info), info.item()) == ([0.5] * 4, mx.array, 0)


@solvers
def test_mapped_members_stop_on_their_own(rng, name):
    solve, (A, dense) = getattr(linalg, name), system(rng, name, mx.float32)
    values = mx.stack([A.data, 2.0 * (A.row == A.col), A.data * np.nan])

    def run(maxiter):
        return mx.vmap(lambda A: solve(A, mx.ones(12), rtol=1e-4, maxiter=maxiter))(
            A.with_data(values)
        )

    (x, info), (later, _) = run(18), run(25)
    assert info.tolist() == [0, 0, -3]
    assert x[:2].tolist() == later[:2].tolist()
    assert_near(x[:2], [np.linalg.solve(dense, np.ones(12)), [0.5] * 12], 1e-3)
    with pytest.raises(ValueError, match="maxiter must be given"):
        run(None)


@solvers
def test_budgets_starts_and_callbacks(rng, name):
    solve, (A, _) = getattr(linalg, name), system(rng, name)
    b, seen = random_array(rng, (12,), mx.float64), []
    x, info = solve(A, b, rtol=1e-12, callback=seen.append, return_info=True)
    assert len(seen) == info.iterations > 2
    assert_close(seen[-1], x)
    assert_close(seen[1], solve(A, b, maxiter=2)[0])
    assert [solve(A, b, maxiter=budget)[1] for budget in (0, 2)] == [1, 2]
    # For lsmr, zero need not be the solution that is nearest to the start.
    for right, start in [(b, x), (0 * b, None if name == "lsmr" else x)]:
        found = solve(A, right, x0=start, return_info=True)[1]
        assert (int(found), found.iterations) == (0, 0)
    assert solve(A, b, rtol=0, atol=1e-3)[1] == 0
    assert solve(A, b * np.inf)[1] == -3
    assert solve(A, mx.ones((12, 0)))[0].shape == (12, 0)
    assert solve(ms.eye(0), mx.ones(0))[1] == 0


def test_gmres_restarts_and_reports_norms():
    A, b, norms = ms.from_pattern(*grid(8, 0.5)), mx.ones(64), []
    _, info = linalg.gmres(
        A, b, restart=4, callback=norms.append, callback_type="pr_norm", return_info=True
    )
    assert (info.converged, info.restart, len(norms)) == (True, 4, info.iterations)
    assert norms == sorted(norms, reverse=True)
    assert norms[-1] == pytest.approx(info.residual_norm)
    rotation = ms.fromdense(np.roll(np.eye(5), 1, 0))
    assert linalg.gmres(rotation, [1, 0, 0, 0, 0])[1] == 0
    assert linalg.gmres(rotation, [1, 0, 0, 0, 0], restart=2)[1] > 0


def test_breakdowns_have_their_own_status():
    swap = ms.fromdense([[0.0, 1], [1, 0]])
    for solve in (linalg.cg, linalg.bicgstab):
        x, info = solve(swap, [1, 0], return_info=True)
        assert (x.tolist(), info.status, info.breakdown_reason) == ([0, 0], -1, "breakdown")
    negative = pc.diagonal([-1, -1])
    assert linalg.cg(ms.eye(2), [1, 1], M=negative)[1] == -2
    assert linalg.minres(swap, [1, 0], M=negative, check_preconditioner=False)[1] == -2
    with pytest.raises(ValueError, match="positive definite"):
        linalg.minres(swap, [1, 0], M=negative)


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


def test_memory_of_a_traced_solve_does_not_grow_with_the_iterations():
    A, b = ms.diags([-1, 2, -1], [-1, 0, 1], shape=(5000, 5000)), mx.ones((4, 5000))
    peaks = []
    for maxiter in (50, 200):
        mx.reset_peak_memory()
        mx.eval(mx.vmap(lambda b, maxiter=maxiter: linalg.cg(A, b, maxiter=maxiter)[0])(b))
        peaks.append(mx.get_peak_memory())
    assert peaks[1] - peaks[0] < 40 * b.nbytes


def test_operators_transpose_and_convert(rng):
    A, dense = system(rng, "lsmr", mx.complex64, (4, 6))
    operator, x = linalg.aslinearoperator(A), random_array(rng, (4, 2), mx.complex64)
    assert linalg.aslinearoperator(operator) is operator
    assert_close(operator.H @ x, dense.conj().T @ to_numpy(x))
    assert_close(operator.T.matvec(x[:, 0]), dense.T @ to_numpy(x[:, 0]))
    assert_close(operator.T.T.rmatvec(x), operator.H @ x)
    with pytest.raises(NotImplementedError, match="rmatvec"):
        linalg.aslinearoperator(((4, 6), lambda x: A @ x)).rmatvec(x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A, b: linalg.cg(A.todense(), b), TypeError, "A must be a sparse array"),
        (lambda A, b: linalg.cg(ms.eye(2, 3), b), ValueError, "must be square"),
        (lambda A, b: linalg.cg(A, b, x0=[1]), ValueError, "x0 must have shape"),
        (lambda A, b: linalg.cg(A, b, rtol=-1), ValueError, "rtol must be finite and at least 0"),
        (lambda A, b: linalg.cg(A, b, maxiter=1.5), TypeError, "maxiter must be an integer"),
        (lambda A, b: linalg.cg(A, b, M=pc.identity(3)), ValueError, "M must have shape"),
        (lambda A, b: linalg.cg(A, b, M=1), TypeError, "M must be"),
        (lambda A, b: linalg.cg(((2, 2), lambda x: x[:1]), b), ValueError, "must return shape"),
        (lambda A, b: linalg.gmres(A, b, restart=0), ValueError, "restart must be at least 1"),
        (lambda A, b: linalg.bicgstab(A, b, tol=1, rtol=2), ValueError, "tol means rtol"),
        (lambda A, b: pc.jacobi(0 * A), ValueError, "no zero"),
        (lambda A, b: pc.jacobi(-A, check=True), ValueError, "positive diagonal"),
        (lambda A, b: pc.jacobi(A)(b * np.nan), ValueError, "must be finite"),
        (lambda A, b: pc.ilu0(ms.fromdense([[0.0, 1], [1, 0]])), RuntimeError, "pivot"),
        (lambda A, b: pc.ichol0(-A), RuntimeError, "not positive"),
        (lambda A, b: pc.ichol0(ms.fromdense([[4.0, 1], [2, 4]])), ValueError, "Hermitian"),
        (lambda A, b: pc.chebyshev(A, lambda_min=9), ValueError, "lambda_min < lambda_max"),
        (lambda A, b: pc.aspreconditioner(None), ValueError, "A must be given"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ms.eye(2), mx.ones(2))
