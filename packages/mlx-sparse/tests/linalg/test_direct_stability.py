import mlx.core as mx
import numpy as np
import pytest
from systems import as_mlx, grid, stored
from twins import assert_close, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg


def sparse(dense, dtype=mx.float64):
    return ms.from_pattern(*stored(np.asarray(dense), dtype))


def growing(n, diagonal):
    """Well conditioned, but pivots on the diagonal multiply the last row at every step."""
    dense = diagonal * np.eye(n) - np.eye(n, k=1)
    dense[-1] = 1
    return dense


def neumann(side, shift=0.0):
    pattern, values = grid(side)
    links = mx.where(values < 0, mx.ones_like(values), 0)
    degrees = ms.from_pattern(pattern, links) @ mx.ones(side**2)
    diagonal = degrees[pattern.row] + mx.array(shift, mx.float64)
    return ms.from_pattern(pattern, mx.where(values < 0, -links, diagonal))


@pytest.mark.parametrize("method", ["auto", "lu"])
@pytest.mark.parametrize(
    ("n", "diagonal", "dtype"),
    [
        (10, 0.002, mx.float32),
        (25, 0.5, mx.float32),
        (100, 0.5, mx.float32),
        (100, 0.5j, mx.complex64),
        (300, 0.5, mx.float64),
        (1100, 0.5, mx.float64),
    ],
)
def test_pivot_growth_spoils_no_solution(libraries, method, n, diagonal, dtype):
    b = as_mlx(np.cos(np.arange(n)), dtype)
    right = to_numpy(b)
    for dense in (growing(n, diagonal), growing(n, diagonal).T):
        factors = linalg.factorized(sparse(dense, dtype), method=method)
        assert_close(factors.solve(b), np.linalg.solve(dense, right))
        assert_close(factors.solve(b, "T"), np.linalg.solve(dense.T, right))
        for ours, theirs in zip(factors.slogdet(), np.linalg.slogdet(dense), strict=True):
            assert_close(ours, theirs)


@pytest.mark.parametrize("method", ["auto", "lu"])
def test_pivot_growth_spoils_no_gradient_in_a_batch(libraries, method):
    g = np.cos(np.arange(100))
    stack = np.stack([growing(100, 2), growing(100, 0.5)])
    for dense in (stack, stack.transpose(0, 2, 1)):
        A = sparse(dense[0], mx.float32)
        A = A.with_data(as_mlx(dense[:, np.array(A.row), np.array(A.col)], mx.float32))

        def loss(b, A=A):
            return (linalg.spsolve(A, b, method=method)[..., 0] * as_mlx(g, mx.float32)).sum()

        expected = np.linalg.solve(dense.transpose(0, 2, 1), g[None, :, None])
        assert_close(mx.grad(loss)(mx.ones((2, 100, 1))), expected)


@pytest.mark.parametrize("n", [40, 200])
@pytest.mark.parametrize("method", ["auto", "lu"])
def test_growth_under_strict_pivoting_is_repaired_or_reported(libraries, method, n):
    dense = np.eye(n) - 0.9 * np.tri(n, k=-1)
    dense[:, -1] = 1
    b = np.cos(np.arange(n))
    q, r = np.linalg.qr(dense)  # NumPy's own LU fails here.
    try:
        x = linalg.spsolve(sparse(dense), as_mlx(b, mx.float64), method=method)
    except linalg.FactorizationError as error:
        if n == 40 or '"qr"' not in str(error):
            raise
        x = linalg.spsolve(sparse(dense), as_mlx(b, mx.float64), method="qr")
    assert_close(x, np.linalg.solve(r, q.T @ b))


@pytest.mark.parametrize("method", ["auto", "lu", "cholesky"])
@pytest.mark.parametrize("side", [7, 40, 80, 100])
def test_a_neumann_laplacian_is_singular(libraries, method, side):
    A = neumann(side)
    with pytest.raises(linalg.SingularMatrixError):
        linalg.spsolve(A, mx.ones(side**2), method=method)
    assert [part.item() for part in linalg.slogdet(A, method=method)] == [0, -np.inf]


@pytest.mark.parametrize("method", ["auto", "lu", "cholesky"])
def test_a_nearly_singular_laplacian_is_solved(libraries, method):
    x = linalg.spsolve(neumann(80, 2.0**-40), mx.ones(6400), method=method)
    np.testing.assert_allclose(x, 2.0**40, rtol=2e-3)  # The condition number times epsilon.


def test_cholesky_names_the_fault(libraries):
    with pytest.raises(linalg.NotPositiveDefiniteError, match="diagonal is not real"):
        linalg.cholesky(sparse([[2 + 1j, 1], [0, 3]], mx.complex64))
    with pytest.raises(linalg.NotPositiveDefiniteError, match="is singular"):
        linalg.cholesky(sparse(np.ones((2, 2))))
