import mlx.core as mx
import numpy as np
import pytest
from solver_cases import dtypes, matrix, sparse
from systems import as_mlx, grid
from twins import assert_close, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large


def widened(A):
    dense = to_numpy(A.todense())
    return dense.astype(np.result_type(dense, float))


def expm(dense):
    values, vectors = np.linalg.eig(dense)
    result = (vectors * np.exp(values)) @ np.linalg.inv(vectors)
    return result if np.iscomplexobj(dense) else result.real


@dtypes
@pytest.mark.parametrize("kind", ["general", "heat", "rotation", "hub", "small"])
def test_expm_multiply_matches_the_dense_exponential(rng, dtype, kind):
    general = matrix(rng, (16, 16), dtype)[1] + np.diag(rng.normal(size=16))
    star = np.zeros((16, 16))
    star[0, 1:] = star[1:, 0] = 1
    dense = {
        "general": general,
        "heat": -4 * to_numpy(ms.from_pattern(*grid(4)).todense()),
        "rotation": 3 * (general - general.conj().T),
        "hub": star,
        "small": general * 1e-3,
    }[kind]
    A, B = sparse(dense, dtype), random_array(rng, (16, 2), dtype)
    expected = expm(widened(A)) @ to_numpy(B)
    assert_close(linalg.expm_multiply(A, B), expected)
    free = linalg.LinearOperator(A.shape, lambda x: A @ x)
    assert_close(linalg.expm_multiply(free, B[:, 0], traceA=np.trace(dense)), expected[:, 0])


def test_a_nilpotent_a_zero_and_an_empty_matrix():
    jordan = sparse(100 * np.eye(3, k=1), mx.float64)
    for A in (jordan, linalg.LinearOperator((3, 3), jordan.dot)):
        assert_close(linalg.expm_multiply(A, mx.array([0.0, 0, 1])), [5000, 100, 1])
    # The derivative of exp at zero is the direction itself.
    gradient = mx.grad(lambda d: linalg.expm_multiply(jordan.with_data(d), mx.ones(3)).sum())
    assert_close(gradient(0 * jordan.data), [1, 1])
    assert linalg.expm_multiply(ms.eye(0), mx.ones(0)).shape == (0,)


@pytest.mark.parametrize("endpoint", [True, False])
def test_evenly_spaced_times_and_a_batch(rng, endpoint):
    A, b = sparse(rng.normal(size=(6, 6)), mx.float64), rng.normal(size=6)
    dense, batch = to_numpy(A.todense()), A.with_data(mx.stack([A.data, 3 * A.data]))
    times = np.linspace(-0.5, 1, 4, endpoint)
    expected = [[expm(dense * t * scale) @ b for scale in (1, 3)] for t in times]
    assert_close(linalg.expm_multiply(batch, b, -0.5, 1, 4, endpoint), expected)


@pytest.mark.parametrize("free", [False, True])
def test_derivatives_match_finite_differences(rng, free):
    dense, change, b, db, weights = (rng.normal(size=s) for s in [(6, 6), (6, 6), 6, 6, 6])
    A = sparse(3 * dense, mx.float64)
    moved, start, speed = (as_mlx(a, mx.float64) for a in (change[dense != 0], b, db))
    change = to_numpy(A.with_data(moved).todense())

    def loss(t):
        B = A.with_data(A.data + t * moved)
        x = linalg.expm_multiply(
            linalg.LinearOperator(B.shape, B.dot) if free else B, start + t * speed
        )
        return (x * as_mlx(weights, mx.float64)).sum()

    def exact(t):
        return weights @ expm(3 * dense + t * change) @ (b + t * db)

    zero = mx.zeros((), mx.float64)
    slope = pytest.approx((exact(1e-5) - exact(-1e-5)) / 2e-5, rel=1e-7)
    assert mx.grad(loss)(zero).item() == slope
    assert mx.jvp(loss, [zero], [zero + 1])[1][0].item() == slope
    curvature = pytest.approx((exact(3e-4) - 2 * exact(0) + exact(-3e-4)) / 9e-8, rel=1e-5)
    assert mx.grad(mx.grad(loss))(zero).item() == curvature
    assert mx.jvp(mx.grad(loss), [zero], [zero + 1])[1][0].item() == curvature


def test_a_traced_matrix_needs_a_bound_on_its_norm():
    A, b, times = -ms.diags([1.0, 2, 4]), mx.ones(3), mx.array([0.5, 1])
    expected = np.exp(-np.outer(times, [1, 2, 4]))
    assert_close(mx.vmap(lambda t: linalg.expm_multiply(A * t, b, norm=4))(times), expected)
    assert_close(mx.compile(lambda b: linalg.expm_multiply(A, b))(b), expected[1])
    with pytest.raises(ValueError, match="norm="):
        mx.compile(lambda t: linalg.expm_multiply(A * t, b))(times[0])


def test_bad_arguments_are_refused():
    A, b = ms.diags([1.0, 2]), mx.ones(2)
    for call, error, message in [
        (lambda: linalg.expm_multiply(ms.eye(2, 3), b), ValueError, "square"),
        (lambda: linalg.expm_multiply(A, mx.ones(3)), ValueError, "B must have shape"),
        (lambda: linalg.expm_multiply(A, b, stop=1), TypeError, "start"),
        (lambda: linalg.expm_multiply(A * np.nan, b), ValueError, "finite"),
        (lambda: linalg.expm_multiply(A * 1e30, b), ValueError, "too many"),
    ]:
        with pytest.raises(error, match=message):
            call()
