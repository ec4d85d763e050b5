import mlx.core as mx
import numpy as np
import pytest
from solver_cases import DENSE, assert_near, dtypes, sparse, system, tight
from twins import random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large


@dtypes
@pytest.mark.parametrize("shape", [(9, 5), (5, 9)])
@pytest.mark.parametrize("damp", [0, 0.7])
def test_it_finds_the_solution_nearest_to_the_start(rng, dtype, shape, damp):
    A, dense = system(rng, "lsmr", dtype, shape)
    b, start = random_array(rng, (2, shape[0], 3), dtype), random_array(rng, shape[1:], dtype)
    result = linalg.lsqr(A, b, damp, tight(dtype), tight(dtype), x0=start)
    inverse = np.linalg.pinv(np.vstack([dense, damp * np.eye(shape[1])]))[:, : shape[0]]
    x0 = to_numpy(start)[:, None]
    expected = x0 + inverse @ (to_numpy(b) - dense @ x0)
    assert result.istop == (1 if shape[0] < shape[1] and not damp else 2)
    assert_near(result.x, expected, 100 * tight(dtype))
    residual = np.linalg.norm(to_numpy(b) - dense @ expected, axis=-2).max()
    assert result.r1norm == pytest.approx(residual, abs=1e-4)


@pytest.mark.parametrize("shape", [(7, 4), (4, 7)])
@pytest.mark.parametrize("damp", [0.0, 0.5])
def test_gradients_match_finite_differences(rng, shape, damp):
    A, _ = system(rng, "lsmr", mx.float64, shape)
    b, start = (random_array(rng, (size,), mx.float64) for size in shape)

    def loss(values, b, amount, start):
        x = linalg.lsqr(A.with_data(values), b, amount, 1e-14, 1e-14, x0=start).x
        return mx.sum(x * x * x)

    point = [A.data, b, mx.array(damp, mx.float64), start]
    for i, gradient in enumerate(mx.grad(loss, (0, 1, 2, 3))(*point)):
        change = random_array(rng, point[i].shape, mx.float64)
        above, below = (
            loss(*point[:i], point[i] + sign * change / 2**20, *point[i + 1 :]).item()
            for sign in (1, -1)
        )
        assert mx.sum(gradient * change).item() == pytest.approx((above - below) * 2**19, abs=1e-6)


def test_each_reason_to_stop():
    A, b = sparse(DENSE), mx.arange(6.0)
    assert linalg.lsqr(A, 0 * b)[1:3] == (0, 0)
    assert linalg.lsqr(A, b, iter_lim=2)[1:3] == (7, 2)
    assert linalg.lsqr(A, b, iter_lim=0, calc_var=True)[1:3] == (7, 0)
    assert linalg.lsqr(A, b, conlim=2).istop == 3
    assert linalg.lsqr(A, b, atol=0, btol=0).istop == 4
    assert linalg.lsqr(A * np.nan, b).istop == -3
    assert linalg.lsqr(ms.eye(3, 0), mx.ones(3), calc_var=True).x.shape == (0,)
    with pytest.raises(ValueError, match="btol must be finite and at least 0"):
        linalg.lsqr(A, b, btol=-1)


def test_it_runs_under_vmap():
    A, b = sparse(DENSE), mx.array([[1.0] * 6, [0] * 6])
    x, istop = mx.vmap(lambda b: linalg.lsqr(A, b, iter_lim=9)[:2])(b)
    assert istop.tolist() == [1, 0]
    assert_near(x, np.linalg.solve(DENSE, to_numpy(b).T).T, 1e-5)
    with pytest.raises(ValueError, match="iter_lim must be given"):
        mx.vmap(lambda b: linalg.lsqr(A, b).x)(b)
