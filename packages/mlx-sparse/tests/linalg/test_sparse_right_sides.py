import mlx.core as mx
import numpy as np
import pytest
from systems import dominant
from twins import assert_close

import mlx_sparse as ms
from mlx_sparse import linalg


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
@pytest.mark.parametrize("width", [0, 1, 5])
def test_the_result_is_sparse_but_for_one_column(rng, format, width):
    dense = dominant(rng, (8, 8), mx.float32)
    b = ms.random_array((8, width), density=0.4, format=format, rng=0)
    x, wanted = linalg.spsolve(ms.csr_array(dense), b), np.linalg.solve(dense, b.todense())
    assert ms.issparse(x) == (width != 1)
    found = x.todense() if width != 1 else x[:, None]
    np.testing.assert_allclose(np.array(found), wanted, atol=1e-6)


def test_a_sparse_inverse_is_never_dense():
    n = 6000
    A = ms.diags(np.arange(1.0, n + 1))
    mx.eval(A)
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    inverse = linalg.spsolve(A, ms.eye(n))
    assert inverse.nnz == n
    assert_close(inverse.diagonal(), 1 / mx.arange(1, n + 1))
    assert mx.get_peak_memory() - before < 2 * n * n


def test_a_zero_of_the_solution_keeps_its_derivative():
    A = ms.csr_array([[2.0, 0.0], [1.0, 4.0]])
    b = ms.coo_array((mx.array([0.0, 1.0]), ([0, 1], [0, 1])))
    assert mx.grad(lambda b: linalg.spsolve(A, b).sum())(b).data.tolist() == [0.375, 0.25]


def test_the_rows_must_match():
    with pytest.raises(ValueError, match=r"\[spsolve\] b must have 2 rows"):
        linalg.spsolve(ms.eye(2), ms.eye(3))
