import mlx.core as mx
import numpy as np
import pytest
from numpy.testing import assert_allclose
from operation_table import FORMATS, example

import mlx_sparse as ms

norm = ms.linalg.norm


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("factor", [1, -1e30, 1e-30j])
def test_norms_are_numpys_at_any_scale(format, factor):
    a = example(format)[0] * factor
    dense = np.array(a.todense()).astype(complex)
    for order in (None, "fro", 1, -1, np.inf, -np.inf, *([2] if factor == 1 else [])):
        for axis in (None, (1, 0)):
            assert_allclose(norm(a, order, axis), np.linalg.norm(dense, order, axis), rtol=1e-5)
    for order in (None, 0, 1, 2, 3, 0.5, -2, np.inf, -np.inf):
        for axis in (0, -1):
            with np.errstate(divide="ignore"):
                expected = np.linalg.norm(dense, order, axis)
            assert_allclose(norm(a, order, axis), expected, rtol=1e-5)


def test_zeros_have_a_norm_and_a_gradient_of_zero():
    zeros = 0 * example("csr")[0]
    for order, axis in ((None, None), (1, None), (3, 1), (2, 0), (np.inf, 1)):
        value, gradient = mx.value_and_grad(lambda a, o=order, i=axis: norm(a, o, i).sum())(zeros)
        assert (value, gradient.count_nonzero()) == (0, 0)
    for order in (None, 1, 2):
        assert norm(zeros, order) == norm(ms.csr_array((0, 3)), order) == 0
    assert norm(ms.csr_array([[3.0, 4.0]]), 2) == 5


@pytest.mark.parametrize("factor", [1, 0, 1e30, 1e-22, 1e-30, 1j, np.nan])
def test_the_frobenius_norm_of_many_entries_at_any_scale(factor, rng):
    dense = rng.standard_normal((80, 80))
    result = norm(ms.csr_array(dense) * factor)
    assert (result.shape, result.dtype) == ((), mx.float32)
    assert_allclose(result, np.linalg.norm(dense * factor), rtol=1e-5)


def test_nan_and_empty_axes():
    a = ms.csr_array([[np.nan, 0.0], [2.0, 0.0]])
    for order in (-1, -2.5, -np.inf, 1, 3, np.inf):
        assert_allclose(norm(a, order, 1), [np.nan, 2 * (order > 0)])
    for order in (None, 0, 1, 3, np.inf):
        assert norm(ms.csr_array((0, 2)), order, 0).tolist() == [0, 0]


def test_norms_need_no_memory_for_empty_rows_and_columns():
    dense, far = np.array([[1.0, -2.0], [3.0, 5.0]]), 2**31 - 2
    a = ms.coo_array((dense.ravel(), ([5, 5, far, far], [7, far, 7, far])), (far + 1, far + 1))
    for order in (1, 2, np.inf):
        assert_allclose(norm(a, order), np.linalg.norm(dense, order), rtol=1e-5)
    assert norm(a, -1) == norm(a, -np.inf) == 0
    assert mx.grad(lambda a: norm(a, 1))(a).data.tolist() == [0, -1, 0, 1]
    assert norm(a[[5, far], :], -np.inf) == 3


def test_the_gradient_of_the_spectral_norm():
    a = example("csr")[0].sum_duplicates()
    u, _, vh = np.linalg.svd(dense := np.array(a.todense()))
    expected = np.outer(u[:, 0], vh[0]) * (dense != 0)
    assert_allclose(mx.grad(lambda a: norm(a, 2))(a).todense(), expected, atol=1e-5)


@pytest.mark.parametrize("format", FORMATS)
def test_matrix_powers(format):
    a = example(format)[0][1:, :] * mx.array([0.125, -0.25])[:, None, None]
    for power in range(7):
        result = ms.linalg.matrix_power(a, power)
        assert (result.format, result.has_canonical_format) == (format, True)
        expected = np.linalg.matrix_power(np.array(a.todense()), power)
        assert_allclose(result.todense(), expected, rtol=1e-5)
    paths = ms.linalg.matrix_power(ms.eye(4, k=1) > 0, 3)
    assert (paths.dtype, [i.tolist() for i in paths.nonzero()]) == (mx.bool_, [[0], [3]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: norm(mx.eye(2)), TypeError, "sparse"),
        (lambda: norm(ms.eye(2), "nuc"), ValueError, "ord must be"),
        (lambda: norm(ms.eye(2), "fro", 0), ValueError, "ord must be"),
        (lambda: norm(ms.eye(2), axis=(0, 0)), ValueError, "axis"),
        (lambda: ms.linalg.matrix_power(ms.eye(2, 3), 2), ValueError, "square"),
        (lambda: ms.linalg.matrix_power(ms.eye(2), -1), ValueError, "at least 0"),
        (lambda: ms.linalg.matrix_power(ms.eye(2), 0.5), TypeError, "integer"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
