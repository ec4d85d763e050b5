import mlx.core as mx
import numpy as np
import pytest
from twins import STACKS, check_twins, name_of, random_array

import mlx_sparse_kernels as kernels


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_within_two_units_in_the_last_place(dtype, instruction_set, rng):
    info = np.finfo(dtype)
    sizes = 2 ** rng.uniform(info.minexp, info.maxexp - 1, 5000)
    x = np.concatenate([sizes, -sizes[sizes < 1], rng.uniform(-1, 3, 20001), [info.max]])
    x = np.append(x, np.nextafter(dtype(-1), 0, dtype=dtype)).astype(dtype)
    actual = kernels.log1p(mx.array(x, getattr(mx, dtype.__name__)))
    expected = np.log1p(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_array_max_ulp(np.array(actual), expected, 2)


def test_special_values(instruction_set):
    actual = np.array(kernels.log1p(mx.array([0, -0.0, -1, np.inf, -2, -np.inf, np.nan])))
    np.testing.assert_array_equal(actual, [0, 0, -np.inf, np.inf, np.nan, np.nan, np.nan])
    assert np.signbit(actual[:2]).tolist() == [False, True]


@pytest.mark.parametrize("stack", STACKS, ids=name_of)
def test_under_transforms(stack, rng):
    check_twins(kernels.log1p, mx.log1p, [mx.array(rng.random((2, 5)) / 4).T], stack)


def test_the_same_bits_on_any_threads(assert_same_bits_on_any_threads, rng):
    x = mx.abs(random_array(rng, (3, 100_001)))
    assert_same_bits_on_any_threads(lambda: [kernels.log1p(x)])
