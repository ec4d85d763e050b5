import mlx.core as mx
import numpy as np
import pytest
from solver_cases import (
    DENSE,
    operator,
    sparse,
    system,
)
from systems import as_mlx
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
