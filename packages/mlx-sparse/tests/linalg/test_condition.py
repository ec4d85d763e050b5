import mlx.core as mx
import numpy as np
import pytest
from systems import as_mlx, dominant, grid, random_dense, stored
from twins import assert_close, to_numpy

import mlx_sparse as ms
import mlx_sparse_kernels as kernels
from mlx_sparse import linalg


def sparse(dense, dtype=mx.float32):
    return ms.from_pattern(*stored(np.asarray(dense), dtype))


def with_condition(rng, shape, condition, dtype):
    u, _, vh = np.linalg.svd(random_dense(rng, shape, dtype), full_matrices=False)
    return u * np.geomspace(1, 1 / condition, min(shape)) @ vh


def beam(rng, n=300):
    bending = np.diff(np.eye(n + 2), 2, axis=0)[:, 2:]
    return bending.T @ (rng.uniform(0.5, 1.5, (n, 1)) * bending)


def warnings_of(solve):
    with pytest.warns(ms.PrecisionWarning, match="ill-conditioned") as caught:
        solve()
    assert [warning.filename for warning in caught] == [__file__]
    return str(caught[0].message)


@pytest.mark.parametrize("dtype", [mx.float32, mx.complex64], ids=str)
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("shape", [(2, 2), (9, 9), (100, 100), (30, 8), (8, 30)], ids=str)
def test_the_estimate_covers_the_true_error(rng, shape, transpose, dtype):
    for condition in (1e1, 1e3, 1e5, 1e6):
        exact = with_condition(rng, shape, condition, dtype)
        matrix = exact.T if transpose else exact
        b = matrix @ random_dense(rng, (matrix.shape[1], 2), dtype)
        factors = kernels.factor(*stored(exact, dtype), "lu" if shape[0] == shape[1] else "qr")
        x = factors.solve(as_mlx(b, dtype), transpose=transpose)
        wanted = np.linalg.lstsq(matrix, b, rcond=None)[0]
        error = np.abs(to_numpy(x) - wanted).max() / np.abs(wanted).max()
        estimate = factors.rounding_error(x, transpose=transpose).item()
        assert error / 3 < estimate < 2**-24 * condition * 10 * max(shape)


@pytest.mark.parametrize("method", ["auto", "lu", "cholesky", "ldl", "qr"])
def test_a_beam_warns_and_the_advice_works(rng, method):
    dense, b = beam(rng, 100), np.ones(100)
    message = warnings_of(lambda: linalg.spsolve(sparse(dense), b, method=method))
    assert "set_default_dtype(mx.float64)" in message
    x = linalg.spsolve(sparse(dense, mx.float64), b, method=method)
    np.testing.assert_allclose(np.array(x), np.linalg.solve(dense, b), rtol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_a_matrix_that_rounding_made_regular_warns_or_raises(seed):
    rng = np.random.default_rng(seed)
    D = ms.csr_array(np.diff(np.eye(50), axis=0))
    A = D.T @ ms.diags(rng.uniform(0.5, 1.5, 49)) @ D
    for b in (np.ones(50), rng.standard_normal(50)):
        with pytest.raises((ms.PrecisionWarning, linalg.SingularMatrixError)):
            linalg.spsolve(A, b)


def test_one_warning_serves_a_batch_a_list_or_a_factorization(rng):
    A, b = sparse(beam(rng)), np.ones(300)
    mild = A + ms.eye(300)
    batch = mild.with_data(mx.stack([mild.data] * 6 + [(A + 0 * ms.eye(300)).data] * 2))
    warnings_of(lambda: linalg.spsolve(batch, b))
    warnings_of(lambda: linalg.spsolve([mild, A, A], b))
    warnings_of(lambda: mx.grad(lambda A: linalg.spsolve(A, b).sum())(A))
    assert "spsolve_complex" in warnings_of(lambda: linalg.spsolve(A * (1 + 1j), b))
    solve = linalg.factorized(A)
    solve(0 * b)
    warnings_of(lambda: [solve(b, trans) for trans in "HTN"])


@pytest.mark.parametrize("dtype", [mx.float32, mx.complex64], ids=str)
def test_units_do_not_make_a_matrix_ill_conditioned(rng, dtype):
    dense = dominant(rng, (80, 80), dtype)
    rows, columns = 10 ** rng.uniform(-8, 8, (2, 80))
    b = random_dense(rng, (80,), dtype)
    x = linalg.spsolve(sparse(rows[:, None] * dense * columns, dtype), rows * b)
    np.testing.assert_allclose(np.array(x) * columns, np.linalg.solve(dense, b), rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6, 1j])
def test_least_squares_counts_its_residual(rng, unit):
    dtype = mx.complex64 if unit == 1j else mx.float32
    dense = unit * with_condition(rng, (80, 6), 1e4, dtype)
    fitted, residual = dense @ np.ones(6), unit * np.linalg.svd(dense)[0][:, -1]
    A = sparse(dense, dtype)
    np.testing.assert_allclose(np.array(linalg.spsolve(A, fitted)), 1, rtol=1e-2)
    warnings_of(lambda: linalg.spsolve(A, fitted + residual))
    warnings_of(lambda: linalg.factorized(A.conj().T).solve(fitted + residual, "H"))


def test_a_well_conditioned_fit_of_nothing_stays_quiet(rng):
    dense = with_condition(rng, (80, 6), 10, mx.float32)
    x = linalg.spsolve(sparse(dense), np.linalg.svd(dense)[0][:, -1])
    assert mx.abs(x).max() < 1e-5


def test_a_mesh_stays_quiet():
    A = ms.from_pattern(*grid(100)).astype(mx.float32)
    x = linalg.spsolve(A, mx.ones(10_000))
    assert mx.abs(A @ x - 1).max() < 1e-2


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64, mx.complex64], ids=str)
def test_condest_is_a_close_lower_bound(rng, dtype):
    for n, condition in [(1, 1), (2, 10), (7, 1e2), (40, 1e4), (90, 1e3)]:
        A = sparse(with_condition(rng, (n, n), condition, dtype), dtype)
        exact = np.linalg.cond(to_numpy(A.todense()), 1).real
        assert exact / 3 < linalg.condest(A).item() < exact * 1.0001


def test_condest_of_a_batch_with_duplicates_and_a_singular_member():
    values = mx.array([[3.0, -1.0, 8.0], [1.0, -1.0, 1.0], [1.0, 1.0, 1.0]])
    batch = ms.coo_array((values, ([0, 0, 1], [0, 0, 1])))
    for estimate in (linalg.condest, mx.vmap(linalg.condest), mx.compile(linalg.condest)):
        assert estimate(batch).tolist() == [4, np.inf, 2]


def test_the_gradient_of_condest(rng):
    A = sparse(dominant(rng, (6, 6), mx.float64), mx.float64)
    step = as_mlx(1e-6 * rng.standard_normal(A.nnz), mx.float64)
    ends = [np.linalg.cond(to_numpy(A.with_data(A.data + s).todense()), 1) for s in (step, -step)]
    slope = (mx.grad(linalg.condest)(A).data * step).sum().item()
    assert slope == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-6)


def test_condest_refuses():
    with pytest.raises(ValueError, match=r"\[condest\] A must be square"):
        linalg.condest(ms.eye(2, 3))
    with pytest.raises(linalg.FactorizationError, match="NaN or infinity"):
        linalg.condest(ms.diags([1, np.nan]))
    assert_close(linalg.condest(ms.eye(0)), mx.array(0.0))
