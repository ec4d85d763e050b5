from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest
from solver_cases import (
    DENSE,
    operator,
    sparse,
    system,
)
from systems import as_mlx, dense_solve
from twins import assert_close, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large


def test_operators_transpose_and_convert(rng):
    A, dense = system(rng, "lsmr", mx.complex64, (4, 6))
    operator, x = linalg.aslinearoperator(A), random_array(rng, (4, 2), mx.complex64)
    assert linalg.aslinearoperator(operator) is operator
    free = linalg.LinearOperator(A.shape, lambda x: A @ x, rmatvec=lambda y: A.H @ y)
    for given in (operator, free):
        assert_close(given.H @ x, dense.conj().T @ to_numpy(x))
        assert_close(given.T.matvec(x[:, 0]), dense.T @ to_numpy(x[:, 0]))
        assert_close(given.T.T.rmatvec(x), dense.conj().T @ to_numpy(x))
    with pytest.raises(NotImplementedError, match="rmatvec"):
        linalg.aslinearoperator(((4, 6), lambda x: A @ x)).rmatvec(x)


@pytest.mark.parametrize("visible", [0, 1])
def test_an_operator_through_numpy_needs_rmatvec(visible):
    hidden, b = DENSE + np.eye(6, k=2), mx.ones(6)
    dense = hidden + visible * np.eye(6)

    def product(matrix):
        return lambda x: visible * x + as_mlx(matrix @ np.array(x), mx.float32)

    for call, expected in [
        (lambda A: linalg.lsmr(A, b)[0], np.linalg.solve(dense, np.ones(6))),
        (lambda A: linalg.svds(A, 2)[1], np.linalg.svd(dense)[1][:2]),
        (
            lambda A: mx.grad(lambda b: linalg.gmres(A, b)[0].sum())(b),
            np.linalg.solve(dense.T, np.ones(6)),
        ),
    ]:
        with pytest.raises(NotImplementedError, match="rmatvec"):
            call(operator(product(hidden)))
        found = call(operator(product(hidden), rmatvec=product(hidden.T)))
        np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_an_operator_from_a_batch_multiplies_each_member():
    dense, x = np.triu(DENSE)[:4], np.arange(6.0)
    A = sparse(dense)
    batch = linalg.aslinearoperator(A.with_data(mx.stack([A.data, 2 * A.data])))
    assert_close(batch @ x, [dense @ x, 2 * dense @ x])
    for adjoint in (batch.rmatvec, batch.T, batch.H):
        assert_close(adjoint(x[:4]), [x[:4] @ dense, 2 * x[:4] @ dense])


def test_an_operator_in_numpy_keeps_float64():
    matrix, b = np.array([[1 / 3, 0.1], [0.1, 1 / 7]]), np.array([1.0, 2.0])
    operator = ms.linalg.LinearOperator((2, 2), lambda x: matrix @ np.array(x))
    x, status = ms.linalg.cg(operator, mx.array(b, dtype=mx.float64), rtol=1e-13)
    assert status == 0
    np.testing.assert_allclose(np.array(x), np.linalg.solve(matrix, b), rtol=1e-12)


@pytest.mark.parametrize("shape", [5, None, (5,), (5, 5, 5), (5, -1), {5, 6}])
def test_a_shape_that_is_not_two_sizes_is_a_value_error(shape):
    with pytest.raises(ValueError, match=r"\[LinearOperator\] shape"):
        linalg.LinearOperator(shape, lambda x: x)


EXPRESSIONS = {
    "sum": lambda A, B, C: sum([A, B, A]) - C,
    "product": lambda A, B, C: A @ (B - C) @ C.T,
    "scaled": lambda A, B, C: np.float64(0.1) * A - B / 3 + (-C) * 2,
    "complex scalar": lambda A, B, C: (1 + 2j) * A @ B,
    "transposes": lambda A, B, C: (A @ B + C).T @ (B @ C).T.T,
}


@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64])
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_operator_algebra_matches_dense_algebra(rng, dtype, name):
    if name == "complex scalar":
        dtype = mx.complex64
    (A, a), (B, b), (C, c) = (system(rng, "lsmr", dtype, (5, 5)) for _ in range(3))
    free = linalg.LinearOperator(C.shape, lambda x: C @ x, rmatvec=lambda y: C.H @ y)
    found = EXPRESSIONS[name](*map(linalg.aslinearoperator, (A, B.todense(), free)))
    expected, x = EXPRESSIONS[name](a, b, c), random_array(rng, (3, 5, 2), dtype)
    assert isinstance(found, linalg.LinearOperator)
    assert_close(found @ x, expected @ to_numpy(x))
    assert_close(found * x[0, :, 0], expected @ to_numpy(x[0, :, 0]))
    assert_close(to_numpy(x[0].T) @ found, to_numpy(x[0].T) @ expected)
    for adjoint in (found.H, found.rmatmat):
        assert_close(adjoint(x), expected.conj().T @ to_numpy(x))
    assert_close((found**2 + found**0) @ x, (expected @ expected + np.eye(5)) @ to_numpy(x))
    assert_close(linalg.svds(found, 1)[1], np.linalg.svd(expected)[1][:1])


def test_a_solve_is_differentiated_through_operator_algebra(rng):
    A, _ = system(rng, "cg", mx.float64, (6, 6))
    arrays = [mx.array(0.7, mx.float64), A.data, random_array(rng, (6, 2), mx.float64)]

    def loss(t, data, U):
        low_rank = linalg.aslinearoperator(U)
        free = linalg.LinearOperator((6, 6), lambda t, x: t * x, params=t)
        total = low_rank @ low_rank.T * t + A.with_data(data) + free
        return linalg.gmres(total, mx.ones(6), rtol=1e-14)[0].sum()

    def twin(t, data, U):
        return dense_solve(U @ U.T * t + A.with_data(data).todense() + t * mx.eye(6), b).sum()

    b = mx.ones((6, 1), mx.float64)
    for pair in zip(*(mx.grad(f, (0, 1, 2))(*arrays) for f in (loss, twin)), strict=True):
        assert_close(*pair)


def test_operator_algebra_refuses_what_does_not_fit():
    A, no_adjoint = linalg.aslinearoperator(ms.eye(6, 3)), operator(lambda x: x)
    for call, error, message in [
        (lambda: A + A.T, ValueError, "one shape"),
        (lambda: A @ A, ValueError, "inner dimensions"),
        (lambda: A**2, ValueError, "square"),
        (lambda: no_adjoint**-1, ValueError, "power"),
        (lambda: A / A, TypeError, "scalar"),
        (lambda: A + 1, TypeError, "A must be"),
        (lambda: (no_adjoint @ A).T, NotImplementedError, "rmatvec"),
        (lambda: linalg.aslinearoperator(mx.ones(3)), ValueError, "two axes"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_an_operator_of_another_library_is_converted():
    dense = np.triu(DENSE)
    foreign = SimpleNamespace(
        shape=(6, 6), dtype=dense.dtype, matvec=dense.__matmul__, rmatvec=dense.T.__matmul__
    )
    assert_close(linalg.aslinearoperator(foreign).T @ mx.eye(6), dense.T)


@pytest.mark.parametrize("form", ["numpy", "scipy"])
def test_a_matrix_on_the_host_stays_float64_beside_an_operand_that_is(rng, form):
    diagonal = np.arange(1, 31) / 3
    given = np.diag(diagonal)
    given = pytest.importorskip("scipy.sparse").csr_array(given) if form == "scipy" else given
    ones, identity = mx.ones(30, mx.float64, stream=mx.cpu), ms.eye(30, dtype=mx.float64)
    X = mx.array(rng.random((30, 1)), dtype=mx.float64)
    for found, expected in [
        (linalg.cg(given, ones, rtol=1e-14)[0], 1 / diagonal),
        (linalg.expm_multiply(given, ones), np.exp(diagonal)),
        (linalg.eigsh(given, 1, identity, sigma=0)[0], 1 / 3),
        (linalg.eigsh(identity, 1, given)[0], 3),
        (linalg.lobpcg(given, X, largest=False)[0], 1 / 3),
    ]:
        np.testing.assert_allclose(np.array(found), expected, 1e-11)
