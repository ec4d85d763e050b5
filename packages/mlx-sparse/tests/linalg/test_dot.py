import mlx.core as mx
import numpy as np
import pytest
from solver_cases import matrix
from twins import assert_close

from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large


def test_inner_products(rng):
    (A, a), (B, b) = (matrix(rng, (9, 7), mx.complex64) for _ in range(2))
    assert_close(linalg.vdot(A, B.tocsc()), np.vdot(a, b))
    assert_close(linalg.dot(A.tocsr(), B), (a * b).sum())
