import mlx.core as mx
import numpy as np
import pytest
from solver_cases import dtypes, matrix, sparse
from systems import SOLVER_DTYPES, random_dense
from twins import assert_close, name_of, to_numpy

from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large


@pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)
@pytest.mark.parametrize("rotated", [False, True])
def test_a_large_singular_value_does_not_spoil_the_others(rng, dtype, rotated):
    top, error = (1e8, 1e-7) if dtype == mx.float64 else (1e4, 1e-3)
    Q = np.linalg.qr(rng.standard_normal((101, 101)))[0] if rotated else np.eye(101)
    A = sparse(Q @ np.diag(np.r_[top, np.linspace(1, 2, 100)]) @ Q.T, dtype)
    spectrum = np.linalg.svd(to_numpy(A.todense()).astype(complex))[1]
    free = linalg.LinearOperator(A.shape, lambda x: A @ x, dtype=dtype)
    for given in (A, free):
        np.testing.assert_allclose(linalg.svds(given, 3)[1], spectrum[:3], rtol=error)
    with pytest.raises(linalg.ConvergenceError, match="too small beside"):
        linalg.svds(free, 2, which="SM")


def test_the_rounding_errors_of_a_deflated_value_do_not_end_the_search(rng):
    spectrum = np.r_[1e8, np.linspace(2, 1, 200)]
    Q = np.linalg.qr(rng.standard_normal((201, 201)))[0]
    s = linalg.svds(sparse(Q * spectrum @ Q.T, mx.float64), 3)[1]
    np.testing.assert_allclose(to_numpy(s), spectrum[:3], rtol=1e-7)


@pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)
@pytest.mark.parametrize("columns", [5, 30])
def test_svds_beyond_the_rank(rng, dtype, columns):
    dense = rng.integers(-3, 4, (40, 2)) @ rng.integers(-3, 4, (2, columns)) / 64
    _, s, Vh = linalg.svds(sparse(dense, dtype), 4)
    assert_close(s + 1, np.linalg.svd(dense)[1][:4] + 1)
    assert_close(Vh @ mx.conj(Vh.T), np.eye(4))


def test_one_smallest_singular_value_in_double_precision():
    assert_close(linalg.svds(sparse(np.diag([1.0, 2, 3]), mx.float64), 1, which="SM")[1], [1])


@dtypes
@pytest.mark.parametrize("shape", [(70, 40), (40, 70), (4, 9)])
def test_svds_matches_lapack(rng, dtype, shape):
    A, dense = matrix(rng, shape, dtype)
    spectrum = np.linalg.svd(dense, compute_uv=False)
    U, s, Vh = linalg.svds(A, 3)
    assert_close(s, spectrum[:3])
    assert_close(A @ mx.conj(Vh.T), U * s)
    assert_close(A.H @ U, mx.conj(Vh.T) * s)
    for vectors in (U, Vh.T):
        assert_close(mx.conj(vectors.T) @ vectors, np.eye(3))
    smallest = linalg.svds(A, 2, which="SM", return_singular_vectors=False)
    assert_close(smallest + 1, spectrum[:-3:-1] + 1)
    for only, missing in [("u", [False, False, True]), ("vh", [True, False, False])]:
        assert [part is None for part in linalg.svds(A, 1, return_singular_vectors=only)] == missing


@dtypes
@pytest.mark.parametrize("shape", [(30, 12), (12, 30), (12, 12), (90, 60)])
@pytest.mark.parametrize("k", [2, 3, 5])
def test_null_vectors_of_both_sides(rng, dtype, shape, k):
    rank = min(shape) - 3
    A = sparse(
        random_dense(rng, (shape[0], rank), dtype) @ rng.normal(size=(rank, shape[1])), dtype
    )
    spectrum = np.linalg.svd(to_numpy(A.todense()).astype(complex))[1]
    free = linalg.LinearOperator(shape, lambda x: A @ x, rmatvec=lambda y: A.H @ y)
    for given in (A, free) if 12 in shape else (A,):
        U, s, Vh = linalg.svds(given, k, which="SM")
        V, top = mx.conj(Vh.T), float(spectrum[0])
        assert_close(s / top + 1, spectrum[::-1][:k] / top + 1)
        assert_close((A @ V - U * s) / top + 1, np.ones(U.shape))
        assert_close((A.H @ U - V * s) / top + 1, np.ones(V.shape))
        for vectors in (U, V):
            assert_close(mx.conj(vectors.T) @ vectors, np.eye(k))


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_principal_components_without_centering_the_matrix(rng, format):
    dense, operator = rng.poisson(0.8, (200, 70)).astype(float), linalg.aslinearoperator
    X = sparse(dense).asformat(format)
    mean = X.mean(axis=0)
    expected = np.linalg.svd(dense - dense.mean(axis=0))
    for centered in (
        operator(X) - operator(mx.ones((200, 1))) @ operator(mean[None]),
        linalg.LinearOperator(X.shape, lambda v: X @ v - mean @ v),
    ):
        _, s, Vh = linalg.svds(centered, 4)
        assert_close(s, expected[1][:4])
        np.testing.assert_allclose(abs(to_numpy(Vh) @ expected[2][:4].T), np.eye(4), atol=1e-4)
