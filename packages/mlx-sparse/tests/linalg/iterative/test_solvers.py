import mlx.core as mx
import numpy as np
import pytest
from solver_cases import (
    DENSE,
    assert_near,
    solvers,
    sparse,
    system,
    tight,
)
from systems import SOLVER_DTYPES, grid
from twins import assert_close, name_of, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg
from mlx_sparse.linalg import preconditioners as pc

# Thousands of small products.
pytestmark = pytest.mark.large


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


def test_memory_of_a_traced_solve_does_not_grow_with_the_iterations():
    A, b = ms.diags([-1, 2, -1], [-1, 0, 1], shape=(5000, 5000)), mx.ones((4, 5000))
    peaks = []
    for maxiter in (50, 200):
        mx.reset_peak_memory()
        mx.eval(mx.vmap(lambda b, maxiter=maxiter: linalg.cg(A, b, maxiter=maxiter)[0])(b))
        peaks.append(mx.get_peak_memory())
    assert peaks[1] - peaks[0] < 40 * b.nbytes


@solvers
def test_nan_in_the_matrix_shows_with_a_zero_on_the_right(name):
    assert getattr(linalg, name)(sparse(DENSE) * np.nan, mx.zeros(6))[1] == -3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A, b: linalg.cg(A.todense().tolist(), b), TypeError, "A must be a sparse array"),
        (lambda A, b: linalg.cg(ms.eye(2, 3), b), ValueError, "must be square"),
        (lambda A, b: linalg.cg(A, b, x0=[1]), ValueError, "x0 must have shape"),
        (lambda A, b: linalg.cg(A, b, rtol=-1), ValueError, "rtol must be finite and at least 0"),
        (lambda A, b: linalg.cg(A, b, maxiter=1.5), TypeError, "maxiter must be an integer"),
        (lambda A, b: linalg.cg(A, b, M=pc.identity(3)), ValueError, "M must have shape"),
        (lambda A, b: linalg.cg(A, b, M=1), TypeError, "M must be"),
        (lambda A, b: linalg.cg(((2, 2), lambda x: x[:1]), b), ValueError, "must return shape"),
        (lambda A, b: linalg.gmres(A, b, restart=0), ValueError, "restart must be at least 1"),
        (lambda A, b: linalg.bicgstab(A, b, tol=1, rtol=2), ValueError, "tol means rtol"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(ms.eye(2), mx.ones(2))
