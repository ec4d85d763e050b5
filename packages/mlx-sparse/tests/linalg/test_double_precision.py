"""NumPy's float64 stays float64 beside a float64 partner, in the places that are easy to miss."""

import mlx.core as mx
import numpy as np

import mlx_sparse as ms

THIRD = np.array([1 / 3])


def test_an_operator_that_computes_in_numpy():
    matrix, b = np.array([[1 / 3, 0.1], [0.1, 1 / 7]]), np.array([1.0, 2.0])
    operator = ms.linalg.LinearOperator((2, 2), lambda x: matrix @ np.array(x))
    x, status = ms.linalg.cg(operator, mx.array(b, dtype=mx.float64), rtol=1e-13)
    assert status == 0
    np.testing.assert_allclose(np.array(x), np.linalg.solve(matrix, b), rtol=1e-12)


def test_a_diagonal_preconditioner():
    M = ms.linalg.preconditioners.diagonal(THIRD, inverse=True, dtype=mx.float64)
    assert M.inverse_diagonal.tolist() == [1 / 3]


def test_a_distributed_matrix():
    A = ms.distributed.shard(ms.eye(1, dtype=mx.float64))
    assert (A @ THIRD).tolist() == A.with_data(THIRD).data.tolist() == [1 / 3]
