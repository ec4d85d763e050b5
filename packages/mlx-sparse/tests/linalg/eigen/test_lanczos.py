import mlx.core as mx
import numpy as np
import pytest
from solver_cases import DENSE, dtypes, sparse
from systems import dominant, grid, stored
from twins import assert_close, name_of, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large


@pytest.mark.parametrize("dtype", [mx.float32, mx.complex64], ids=name_of)
@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_lanczos_at_the_ends_of_the_range(dtype, scale):
    # From the first unit vector, a tridiagonal matrix is its own result.
    alphas, betas, _ = linalg.lanczos(sparse(DENSE * scale, dtype), 2, v0=np.eye(6)[0] * scale)
    assert_close(alphas / scale, [3, 3])
    assert_close(betas / scale, [1, 1])


@dtypes
def test_lanczos_tridiagonalizes(rng, dtype):
    dense = dominant(rng, (10, 10), dtype, "indefinite")
    for A in (ms.from_pattern(*stored(dense, dtype)), ms.diags([1, 2] * 5, 0, dtype=dtype)):
        alphas, betas, Q = map(to_numpy, linalg.lanczos(A, 10))
        T = np.diag(alphas) + np.diag(betas[:-1], 1) + np.diag(betas[:-1], -1)
        assert_close(Q.conj().T @ Q, np.eye(10), dtype)
        assert_close(to_numpy(A.todense()) @ Q, Q @ T, dtype)
        assert betas[-1] == 0


def test_lanczos_passes_through_transforms():
    A = ms.from_pattern(*grid(4))

    def total(scale):
        return sum(part.sum() for part in linalg.lanczos(A * scale, 4, return_basis=False))

    # The total is proportional to the scale, and each alpha exceeds the least eigenvalue.
    assert total(1).item() > 4 * np.linalg.eigvalsh(to_numpy(A.todense()))[0]
    assert_close(mx.vmap(mx.grad(total))(mx.array([1.0, 3], mx.float64)), [total(1).item()] * 2)
