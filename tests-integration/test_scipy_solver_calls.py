"""Calls of the iterative solvers as a SciPy program makes them."""

import mlx.core as mx
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import mlx_sparse as ms
from mlx_sparse import linalg

pytestmark = pytest.mark.large

MATRIX = sp.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(6, 6), format="csc")
RIGHT = np.arange(6.0)
SOLUTION = np.linalg.solve(MATRIX.toarray(), RIGHT)


@pytest.mark.parametrize("shape", [(60, 25), (25, 60)])
@pytest.mark.parametrize(
    "options",
    [{}, {"damp": 0.3, "calc_var": True}, {"iter_lim": 4}, {"conlim": 8}, {"atol": 0.01}],
    ids=str,
)
def test_lsqr_gives_all_that_scipys_does(shape, options):
    rng = np.random.default_rng(0)
    matrix = sp.csr_array(rng.standard_normal(shape) * (rng.random(shape) < 0.2))
    matrix, b = matrix + 8 * sp.eye_array(*shape), rng.standard_normal(shape[0])
    ours = linalg.lsqr(matrix, mx.array(b, mx.float64), **options)
    theirs = scipy.sparse.linalg.lsqr(matrix, b, **options)
    for name, mine, expected in zip(ours._fields, ours, theirs, strict=True):
        np.testing.assert_allclose(mine, expected, rtol=1e-5, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("shape", [(6,), (6, 1)], ids=["1d", "2d"])
def test_a_sparse_vector_on_the_right(shape):
    b = (sp.coo_array if len(shape) == 1 else sp.csc_array)(RIGHT.reshape(shape))
    if b.shape != shape:
        pytest.skip("sparse vectors need SciPy 1.13")
    for x in (
        linalg.cg(MATRIX, b, np.ones(6))[0],
        linalg.lsqr(MATRIX, b)[0],
        linalg.spsolve(MATRIX, b),
        linalg.splu(MATRIX).solve(b),
        linalg.spilu(MATRIX).solve(b),
    ):
        np.testing.assert_allclose(x, SOLUTION, rtol=1e-4)


def test_scipys_objects_as_preconditioners():
    factors = scipy.sparse.linalg.splu(MATRIX)
    for M in (
        factors,
        scipy.sparse.linalg.LinearOperator((6, 6), factors.solve),
        np.linalg.inv(MATRIX.toarray()),
        linalg.preconditioners.aspreconditioner(MATRIX, assume_inverse=False),
    ):
        x, info = linalg.gmres(MATRIX, RIGHT, M=M, maxiter=1)
        assert info == 0
        np.testing.assert_allclose(x, SOLUTION, rtol=1e-4)


def test_inner_products_with_scipys_arrays():
    assert linalg.vdot(MATRIX, ms.eye(6)).item() == linalg.dot(ms.eye(6), MATRIX).item() == 18
