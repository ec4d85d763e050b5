import mlx.core as mx
import numpy as np
import pytest
from solver_cases import (
    DENSE,
    check_derivatives,
    sparse,
)
from twins import name_of

from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large


@pytest.mark.parametrize("shape", [(7, 4), (4, 7)])
@pytest.mark.parametrize("stack", [(), ("grad",), ("jvp", "grad"), ("grad", "vmap")], ids=name_of)
def test_lsmr_on_rectangles(rng, shape, stack):
    check_derivatives(rng, "lsmr", mx.float64, stack, shape)


@pytest.mark.parametrize("dense", [DENSE[:3], DENSE[:, [0, 1, 1]]], ids=["wide", "deficient"])
def test_lsmr_finds_the_null_vector_nearest_to_the_start(dense):
    start = np.arange(1.0, dense.shape[1] + 1)
    x, info = linalg.lsmr(sparse(dense), mx.zeros(len(dense)), x0=start)
    assert info == 0
    np.testing.assert_allclose(x, start - np.linalg.pinv(dense) @ dense @ start, atol=1e-4)


def test_lsmr_is_differentiable_at_zero_damping():
    def loss(damp, b):
        return linalg.lsmr(sparse(DENSE[:3]), b, damp=damp)[0].sum()

    zero, b, inverse = mx.array(0.0), mx.ones(3), np.linalg.pinv(DENSE[:3])
    in_damp, in_b = mx.grad(loss, (0, 1))(zero, b)
    assert in_damp.item() == 0
    np.testing.assert_allclose(in_b, inverse.sum(0), rtol=1e-4)
    curvature = -2 * (inverse @ inverse.T @ inverse).sum()
    assert mx.grad(mx.grad(loss))(zero, b).item() == pytest.approx(curvature, rel=1e-4)


def test_lsmr_reports_a_residual_that_underflows():
    assert linalg.lsmr(sparse(DENSE * 1e-25), mx.full(6, 1e-25))[1] == -1
