import mlx.core as mx
import numpy as np
import pytest
from twins import name_of, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg


def shuffled(rng, n, dtype=mx.float64):
    """A badly scaled matrix whose large entries are off the diagonal, and its dense form."""
    dense = rng.standard_normal((n, n)) * (rng.random((n, n)) < 4 / n) + 6 * np.eye(n)
    dense = dense[rng.permutation(n)] * 2.0 ** rng.integers(-3, 4, (n, 1))
    if dtype == mx.complex64:
        dense = dense * np.exp(1j * rng.random((n, n)))
    A = ms.csr_array(dense, dtype=dtype)
    return A, to_numpy(A.todense())


def poisson(side):
    line = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(side, side), dtype=mx.float64)
    identity = ms.eye(side, dtype=mx.float64)
    return (ms.kron(line, identity) + ms.kron(identity, line)).tocsr()


@pytest.mark.parametrize("threshold", [0, 0.1, 1])
@pytest.mark.parametrize("dtype", [mx.float64, mx.float32, mx.complex64], ids=name_of)
def test_without_dropping_it_is_exact(rng, dtype, threshold):
    A, dense = shuffled(rng, 60, dtype)
    M = linalg.spilu(A, 0, float("inf"), diag_pivot_thresh=threshold)
    L, U = to_numpy(M.L.todense()), to_numpy(M.U.todense())
    tolerance = 1e-12 if dtype == mx.float64 else 1e-4
    assert np.array_equal(np.triu(L), np.eye(60))
    assert not np.tril(U, -1).any()
    product = (L @ U)[np.array(M.perm_r)][:, np.array(M.perm_c)]
    np.testing.assert_allclose(product, dense, atol=tolerance)
    b = rng.standard_normal((60, 2), np.float32)
    for trans, matrix in {"N": dense, "T": dense.T, "H": dense.conj().T}.items():
        x = to_numpy(M.solve(mx.array(b), trans))
        np.testing.assert_allclose(x, np.linalg.solve(matrix, b), atol=tolerance)


def test_it_pivots_where_elimination_leaves_a_zero():
    dense = np.array([[1.0, 1, 1], [1, 1, 0], [1, 0, 1]])
    M = linalg.spilu(ms.csr_array(dense), diag_pivot_thresh=0)
    np.testing.assert_allclose(M(mx.eye(3)), np.linalg.inv(dense), atol=1e-6)


def test_less_dropping_gives_more_entries_and_fewer_iterations():
    A, b = poisson(30), mx.ones(900)
    sizes, counts = [], []
    for drop_tol in (0.1, 1e-2, 1e-4):
        M = linalg.spilu(A, drop_tol)
        _, info = linalg.gmres(A, b, M=M, rtol=1e-8, return_info=True)
        assert info.converged
        sizes.append(M.nnz), counts.append(info.iterations)
    assert sizes == sorted(set(sizes))
    assert counts == sorted(set(counts), reverse=True)


@pytest.mark.parametrize("fill_factor", [1, 1.5, 3])
def test_the_fill_is_bounded(fill_factor):
    A = poisson(30)
    M = linalg.spilu(A, 0, fill_factor)
    assert 0.7 * fill_factor * A.nnz < M.nnz - 900 <= fill_factor * A.nnz


def test_a_gradient_passes_the_preconditioner_by(rng):
    A, dense = shuffled(rng, 20)
    b = mx.ones(20)

    def total(values):
        B = A.with_data(values)
        return linalg.gmres(B, b, M=linalg.spilu(B, 0.1), rtol=1e-12)[0].sum()

    inverse = np.linalg.inv(dense)
    wanted = -np.outer(inverse.sum(0), inverse.sum(1))[dense != 0]
    with mx.stream(mx.cpu):
        np.testing.assert_allclose(mx.grad(total)(A.data), wanted, atol=1e-9)
        (tangent,) = mx.jvp(total, [A.data], [mx.ones_like(A.data)])[1]
    assert tangent.item() == pytest.approx(wanted.sum())


def test_its_solve_has_a_derivative_in_the_vector_alone(rng):
    A, dense = shuffled(rng, 8, mx.float32)
    b, M = mx.ones(8), linalg.spilu(A, 0)
    found = mx.grad(lambda x: M.solve(x).sum())(b)
    np.testing.assert_allclose(found, np.linalg.inv(dense).sum(0), atol=1e-5)

    def total(values):
        return linalg.spilu(A.with_data(values)).solve(b).sum()

    with pytest.raises(ValueError, match="has no derivative"):
        mx.grad(total)(A.data)
    assert mx.isnan(mx.jvp(total, [A.data], [A.data])[1][0])
    with pytest.raises(ValueError, match=r"traced by mx\.compile"):
        mx.compile(total)(A.data)


@pytest.mark.parametrize(
    ("dense", "options", "error", "message"),
    [
        ([[1.0, 0], [1, 0]], {}, linalg.SingularMatrixError, "singular"),
        ([[1.0, 1], [0, 0]], {}, linalg.SingularMatrixError, "singular"),
        ([[1.0, np.nan], [0, 1]], {}, linalg.FactorizationError, "NaN"),
        ([[1.0, 1]], {}, ValueError, "square"),
        ([[1.0]], {"drop_tol": -1}, ValueError, "drop_tol"),
        ([[1.0]], {"fill_factor": 0.5}, ValueError, "fill_factor"),
        ([[1.0]], {"diag_pivot_thresh": "1"}, TypeError, "diag_pivot_thresh"),
    ],
)
def test_bad_input_is_refused(dense, options, error, message):
    with pytest.raises(error, match=message):
        linalg.spilu(ms.csr_array(dense), **options)


def test_an_empty_matrix():
    assert linalg.spilu(ms.csr_array((0, 0))).solve(mx.zeros(0)).shape == (0,)
