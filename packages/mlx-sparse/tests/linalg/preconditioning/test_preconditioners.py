import mlx.core as mx
import numpy as np
import pytest
from solver_cases import (
    PRECONDITIONERS,
    assert_near,
    system,
)
from systems import as_mlx, grid, stored
from twins import assert_close, name_of, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg
from mlx_sparse.linalg import preconditioners as pc

# Thousands of small products.
pytestmark = pytest.mark.large

THIRD = np.array([1 / 3])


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


def test_a_numpy_diagonal_keeps_float64():
    M = ms.linalg.preconditioners.diagonal(THIRD, inverse=True, dtype=mx.float64)
    assert M.inverse_diagonal.tolist() == [1 / 3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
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
