import mlx.core as mx
import numpy as np
import pytest
from operation_table import example
from twins import assert_close

import mlx_sparse as ms

A, _ = example("csr")


def test_sums_of_many_terms_do_not_stall():
    count = 5000
    a = ms.csr_array((np.tile([1, 2], count // 2), np.arange(count), [0, count]), dtype=mx.float16)
    assert (
        a.mean().item()
        == a.mean(1).item()
        == ms.matmul(a, mx.ones(count, mx.float16), reduce="mean").item()
        == 1.5
    )
    assert a.sum().item() == 7500


def test_norms_of_extreme_and_zero_rows():
    a = ms.csr_array(
        ([3e30, 4e30, 3e-30, 4e-30, 0, 0, 1, -1], [0, 1] * 3 + [0, 0], [0, 2, 4, 6, 8, 8])
    )
    np.testing.assert_allclose(a.row_norms(), [5e30, 5e-30, 0, 0, 0], rtol=1e-6)
    gradient = mx.grad(lambda a: a.row_norms().sum())(a)
    assert_close(gradient.data, [0.6, 0.8, 0.6, 0.8, 0, 0, 0, 0])
    complex_gradient = mx.grad(lambda a: a.row_norms().sum())(ms.csr_array([[3 + 4j]]))
    assert_close(complex_gradient.data, [0.6 + 0.8j])


def test_max_counts_zeros_that_are_not_stored():
    a = ms.csr_array([[-1, -2], [-3, 0], [0, 0], [np.nan, 1]])
    np.testing.assert_array_equal(a.max(1), [-1, 0, 0, np.nan])
    np.testing.assert_array_equal(a.max(1, explicit=True), [-1, -3, 0, np.nan])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: A.sum(2), ValueError, "axis"),
        (lambda: A[:0, :].max(0), ValueError, "no elements"),
        (lambda: A.with_data(mx.ones((2, 11))).nonzero(), ValueError, "batch"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_reductions_of_thousands_of_entries(format, axis, rng):
    dense = -rng.random((90, 80), np.float32) - 1
    dense[:40, :30] *= rng.integers(-1, 2, (40, 30)) if axis is not None else 0
    a = ms.csr_array(dense).asformat(format)
    np.testing.assert_array_equal(a.max(axis), dense.max(axis))
    np.testing.assert_array_equal((-a).min(axis), -dense.max(axis))
    stored = np.where(dense == 0, -np.inf, dense)
    np.testing.assert_array_equal(a.max(axis, explicit=True), stored.max(axis))
    np.testing.assert_allclose(a.sum(axis), dense.sum(axis, np.float64), rtol=1e-5)
    for place in np.s_[0, 79], np.s_[50, 3], np.s_[89, 79]:
        spoiled = dense.copy()
        spoiled[place] = np.nan
        largest = ms.csr_array(spoiled).asformat(format).max(axis)
        np.testing.assert_array_equal(largest, spoiled.max(axis))


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_the_gradient_of_a_total_of_thousands_of_entries(format):
    a = ms.csr_array(np.ones((70, 80), np.float16)).asformat(format)
    total, gradient = mx.value_and_grad(lambda v: a.with_data(v).sum())(a.data)
    assert (total.item(), total.dtype, set(gradient.tolist())) == (5600, mx.float16, {1})
