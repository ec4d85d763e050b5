import warnings

import mlx.core as mx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operation_table import FORMATS

import mlx_sparse as ms


def matrices(rng, format, special):
    """Small integers, so that stored values tie with each other and with zeros."""
    for density in (0, 0.3, 0.7, 0.9, 1):
        for low, high in ((-2, 3), (-2, 1), (-3, 0), (1, 3)):
            shape = rng.integers(1, 8, 2)
            stored = rng.random(shape) < density
            dense = np.where(rng.random(shape) < 0.3, rng.choice(special, shape), 0)
            dense = np.where(stored, dense + rng.integers(low, high, shape), 0).astype(np.float32)
            row, col = rng.permutation(np.argwhere(stored)).T
            yield ms.coo_array((dense[row, col], (row, col)), shape).asformat(format), dense, stored


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("special", [[0], [np.nan, np.inf, -np.inf]])
def test_positions_are_numpys(format, special, rng):
    for a, dense, _ in matrices(rng, format, special):
        for axis in (None, 0, -1):
            assert_array_equal(np.argmax(a, axis), dense.argmax(axis))
            assert_array_equal(a.argmin(axis), dense.argmin(axis))


def test_explicit_positions_skip_what_is_not_stored(rng):
    for a, dense, stored in matrices(rng, "csr", [0]):
        for axis in (None, 0, 1):
            expected = np.where(stored, dense, -np.inf).argmax(axis)
            assert_array_equal(a.argmax(axis, explicit=True), expected)


@pytest.mark.parametrize("format", FORMATS)
def test_reductions_that_skip_nan_are_numpys(format, rng):
    for turn, (a, dense, _) in enumerate(matrices(rng, format, [np.nan, np.nan, -np.inf])):
        for name in ("nanmax", "nanmin", "nansum", "nanmean"):
            axis = (None, 0, 1)[turn % 3]
            with warnings.catch_warnings(action="ignore"):
                expected = getattr(np, name)(dense, axis)
            assert_allclose(getattr(a, name)(axis), expected, rtol=1e-6)


def test_explicit_maxima_that_skip_nan():
    a = ms.csr_array([[np.nan, -1, 0], [np.nan, 0, 0], [0, 0, 0]])
    assert_array_equal(a.nanmax(1, explicit=True), [-1, np.nan, 0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.csr_array((0, 3)).argmax(0), ValueError, "length 0"),
        (lambda: ms.csr_array((0, 3)).nanmin(), ValueError, "nanmin.*no elements"),
        (lambda: ms.eye(2).argmin(2), ValueError, "argmin.*axis"),
        (lambda: ms.eye(2).argmax(out=mx.zeros(1)), TypeError, "out"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [mx.float32, mx.float64])
def test_nan_extrema_of_many_entries(format, dtype, rng):
    dense = rng.choice([np.nan, 0, -1, -np.inf, 2], (90, 90), p=[0.9, 0.01, 0.01, 0.07, 0.01])
    dense[0], dense[1], dense[2] = np.nan, 0, np.resize([np.nan, 0], 90)
    for a, host in (ms.csr_array(dense, dtype=dtype), dense), (ms.csr_array(dense.T), dense.T):
        stored = np.where(host == 0, np.nan, host)
        for name in ("nanmax", "nanmin"):
            for axis in (0, 1):
                with warnings.catch_warnings(action="ignore"):
                    whole, explicit = (getattr(np, name)(x, axis) for x in (host, stored))
                method = getattr(a.asformat(format), name)
                assert_array_equal(method(axis), whole)
                assert_array_equal(
                    method(axis, explicit=True), np.where((host == 0).all(axis), 0, explicit)
                )
