import signal

import mlx.core as mx
import numpy as np
import pytest
from solver_cases import DENSE, assert_near, solvers, sparse, system
from systems import grid
from twins import name_of, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg
from mlx_sparse.linalg import preconditioners as pc


def path_laplacian(size):
    differences = np.diff(np.eye(size), axis=0)
    return differences.T @ differences


def residual(dense, x, b):
    return np.linalg.norm(to_numpy(b) - dense @ to_numpy(x), axis=0)


@solvers
def test_counts_are_exact_however_the_steps_are_grouped(rng, name):
    """Small enough for the simulator, where eight steps run between reads."""
    solve, (A, dense) = getattr(linalg, name), system(rng, name, mx.float32, (6, 6))
    b, seen = random_array(rng, (6, 2), mx.float32) * mx.array([1, 0]), []
    x, info = solve(A, b, rtol=1e-3, return_info=True)
    stepped = solve(A, b, rtol=1e-3, callback=seen.append)[0]
    assert info.column_iterations.tolist() == [len(seen), 0]
    assert x.tolist() == stepped.tolist() == seen[-1].tolist()
    assert_near(x, np.linalg.solve(dense, to_numpy(b)), 1e-2)


@pytest.mark.large
@solvers
@pytest.mark.parametrize("make", [None, pc.jacobi], ids=["plain", "jacobi"])
def test_a_fused_matrix_and_a_function_take_the_same_steps(name, make):
    A, b, solve = ms.from_pattern(*grid(12)), mx.arange(144.0), getattr(linalg, name)
    M, function = make and make(A), linalg.LinearOperator(A.shape, A.__matmul__, rmatvec=A.dot)
    fused, info = solve(A, b, M=M, return_info=True)
    for matrix, inverse in ((function, M), (A, M and M.solve)):
        x, other = solve(matrix, b, M=inverse, return_info=True)
        assert (other.status, other.iterations) == (0, info.iterations)
        assert_near(x, fused, 1e-5)


def test_cg_applies_a_preconditioner_once_for_each_iteration():
    calls = []
    with mx.stream(mx.cpu):
        A, b = sparse(DENSE, mx.float64), mx.arange(6.0)
        info = linalg.cg(A, b, M=lambda r: calls.append(r) or r, maxiter=3)[1]
    assert len(calls) == info == 3


@pytest.mark.large
def test_a_long_gmres_cycle_takes_memory_only_as_it_goes():
    size = 50_000
    A = ms.diags([-1.0, 2.02, -1.0], [-1, 0, 1], shape=(size, size), dtype=mx.float64)
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    info = linalg.gmres(A, mx.ones(size), rtol=1e-7, restart=size, return_info=True)[1]
    assert (info.status, info.iterations > 64) == (0, True)
    assert mx.get_peak_memory() - before < 300 * 8 * size


@pytest.mark.large
@pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres"])
@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
@pytest.mark.parametrize("make", [None, pc.jacobi], ids=["plain", "jacobi"])
def test_without_a_solution_x_is_no_worse_than_the_start(rng, name, dtype, make):
    dense, solve = path_laplacian(50), getattr(linalg, name)
    A, b = sparse(dense, dtype), random_array(rng, (50, 4), dtype) + 0.5
    M = make and make(A)
    for start in (mx.zeros_like(b), random_array(rng, b.shape, dtype)):
        x, info = solve(A, b, start, M=M, return_info=True)
        assert all(info.column_status.tolist())
        assert np.all(residual(dense, x, b) <= residual(dense, start, b) * (1 + 1e-6))
    x, status = mx.vmap(lambda b: solve(A, b, M=M, maxiter=120), 1, (1, 0))(b)
    assert all(status.tolist())
    assert np.all(residual(dense, x, b) <= residual(dense, 0 * b, b) * (1 + 1e-6))


@pytest.mark.large
@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
def test_without_a_solution_minres_falls_back_on_least_squares(rng, dtype):
    dense, b = path_laplacian(50), random_array(rng, (50,), dtype) + 0.5
    x, info = linalg.minres(sparse(dense, dtype), b)
    assert info > 0
    assert residual(dense, x, b) == pytest.approx(abs(b.sum().item()) / 50**0.5, rel=1e-3)


@pytest.mark.large
def test_a_residual_that_has_risen_is_cut_back_to_the_best_point_on_the_way():
    dense, seen = path_laplacian(50) + np.diag([1] + [0] * 49), []
    b = mx.ones(50, mx.float64)
    x, info = linalg.cg(sparse(dense, mx.float64), b, maxiter=3, callback=seen.append)
    last = to_numpy(seen[-1])
    assert (info, residual(dense, seen[-1], b) > 50**0.5) == (3, True)
    factor = np.linalg.lstsq((dense @ last)[:, None], np.ones(50), rcond=None)[0]
    assert_near(x, last * factor, 1e-10)


@solvers
def test_an_operator_that_turns_to_nan_leaves_the_start(name):
    A, start = sparse(DENSE), mx.ones(6)

    def product(x):
        return mx.where(mx.all(x == 1), A @ x, np.nan)

    operator = linalg.LinearOperator((6, 6), product, rmatvec=A.dot)
    x, info = getattr(linalg, name)(operator, mx.arange(6.0), x0=start)
    assert (x.tolist(), info) == (start.tolist(), -3)


@pytest.mark.large
def test_a_signal_interrupts_a_long_solve():
    size = 200_000
    A, b = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(size, size)), mx.ones(size)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            linalg.cg(A, b, rtol=0, maxiter=10**9)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@solvers
def test_a_sparse_right_side_and_start(name):
    solve, A, B = getattr(linalg, name), sparse(DENSE), sparse(np.eye(6, 2))
    inverse = np.linalg.inv(DENSE)
    assert_near(solve(A, B, x0=B)[0], inverse[:, :2], 1e-4)
    assert_near(solve(A, sparse(np.eye(6, 1)))[0], inverse[:, 0], 1e-4)
    with pytest.raises(ValueError, match="b must have 6 rows"):
        solve(A, B.T)
