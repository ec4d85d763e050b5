"""A mask is a matrix of zeros and ones to every solver."""

import mlx.core as mx
import numpy as np
import pytest
from solver_cases import assert_near

import mlx_sparse as ms
from mlx_sparse import linalg
from mlx_sparse.linalg import preconditioners as pc

pytestmark = pytest.mark.large

# The negative entries are stored in the mask as False. The rest is symmetric and invertible.
VALUES = np.diag([2.0, 3.0, 4.0], 1) + np.diag([5.0, 6.0, 7.0], -1) - np.eye(4)
DENSE, B = (VALUES > 0).astype(float), np.arange(1.0, 5.0)


@pytest.fixture
def mask():
    return ms.csr_array(VALUES) > 0


@pytest.mark.parametrize(
    "solve",
    [
        linalg.spsolve,
        lambda A, b: linalg.splu(A).solve(b),
        lambda A, b: linalg.spilu(A).solve(b),
        lambda A, b: linalg.spsolve_complex(A, A > 1, b, 0 * b)[0],
        lambda A, b: linalg.gmres(A, b, M=pc.exact(A))[0],
        lambda A, b: linalg.gmres(A, b, M=A)[0],
        lambda A, b: linalg.minres(A, b)[0],
        lambda A, b: linalg.lsmr(A, b)[0],
        lambda A, b: linalg.lsqr(A, b)[0],
    ],
)
def test_as_the_matrix(mask, solve):
    assert_near(solve(mask, B), np.linalg.solve(DENSE, B), 1e-4)


def test_as_a_diagonal_or_a_triangle():
    lower = ms.csr_array(np.tril(VALUES + 2 * np.eye(4))) > 0
    expected = np.linalg.solve(np.tril(DENSE) + np.eye(4), B)
    assert_near(linalg.spsolve_triangular(lower, B), expected, 1e-6)
    eye = ms.csr_array(-VALUES) > 0
    for make in (pc.jacobi, pc.ilu0, pc.ichol0, pc.chebyshev):
        assert_near(linalg.cg(eye, B, M=make(eye))[0], B, 1e-5)


def test_as_the_right_side(mask):
    A = ms.diags([1.0, 2.0, 4.0, 8.0])
    expected = DENSE / [[1], [2], [4], [8]]
    assert_near(linalg.spsolve(A, mask).todense(), expected, 1e-6)
    assert_near(linalg.cg(A, mask, mask)[0], expected, 1e-5)


def test_spectra_and_other_functions(mask):
    values, vectors = np.linalg.eigh(DENSE)
    assert_near(linalg.eigsh(mask, 2, which="LA")[0], values[2:], 1e-5)
    assert_near(linalg.eigsh(mask, 1, sigma=0.5)[0], values[2:3], 1e-5)
    assert_near(linalg.lobpcg(mask, mx.ones((4, 1)))[0], values[3:], 1e-4)
    assert_near(linalg.svds(mask, 1)[1], values[3:], 1e-5)
    assert_near(linalg.expm_multiply(mask, B), vectors * np.exp(values) @ vectors.T @ B, 1e-5)
    assert [part.item() for part in linalg.slogdet(mask)] == pytest.approx([1, 0], abs=1e-6)
    assert float(linalg.condest(mask)) == pytest.approx(np.linalg.cond(DENSE, 1))
    assert linalg.vdot(mask, mask).item() == linalg.dot(mask, mask).item() == 6
