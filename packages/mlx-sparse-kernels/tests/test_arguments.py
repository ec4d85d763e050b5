import mlx.core as mx
import numpy as np
import pytest

from mlx_sparse_kernels.arguments import as_integer, as_size, as_values, require_choice, widen
from mlx_sparse_kernels.tracing import all_of


def test_integers_of_any_type_become_int():
    for value in (3, np.uint8(3)):
        sizes = as_size(value, "f", "n", least=3), as_size(value, "f", "n", strict=True)
        assert [(type(n), n) for n in (as_integer(value, "f", "n"), *sizes)] == [(int, 3)] * 3
    assert as_integer(-(2**70), "f", "n") == -(2**70)
    assert as_size(True, "f", "n") == 1


@pytest.mark.parametrize(
    ("value", "error"),
    [
        (1.0, TypeError),
        ("1", TypeError),
        (None, TypeError),
        (0, ValueError),
        (2**31, OverflowError),
    ],
)
def test_bad_sizes(value, error):
    with pytest.raises(error, match=r"\[f\] n must be"):
        as_size(value, "f", "n", least=1)
    for refused in (value, True):
        with pytest.raises(ValueError, match=r"\[f\] n must be"):
            as_size(refused, "f", "n", least=1, strict=True)


@pytest.mark.parametrize("value", ["c", None, ["a"], np.array(["a", "b"])])
def test_bad_choices(value):
    require_choice("a", {"a": 1, "b": 2}, "f", "mode")
    with pytest.raises(ValueError, match=r'\[f\] mode must be one of "a", "b" but is'):
        require_choice(value, {"a": 1, "b": 2}, "f", "mode")


def test_widen():
    given = mx.bfloat16, mx.int32, mx.float64, mx.complex64
    wanted = [mx.float32, mx.float32, mx.float64, mx.complex64]
    assert [widen(mx.ones(1, dtype)).dtype for dtype in given] == wanted


def test_all_of_with_one_side_mapped():
    mapped, fixed = mx.array([[True, True], [False, True]]), mx.array([True, False])
    result = mx.vmap(lambda column: all_of(column, None, fixed), in_axes=1)(mapped)
    assert result.tolist() == [[True, False], [True, False]]
    assert all_of(None, None) is None


@pytest.mark.parametrize("source", [np.float32, np.float64, ">f8", np.longdouble])
@pytest.mark.parametrize("double", [False, True])
def test_long_vectors_are_copied_and_rounded_as_by_numpy(source, double, rng):
    host = rng.standard_normal(70_001).astype(source)
    host[:2] = np.nan, np.inf if double else 0
    expected = host.astype(np.float64 if double and host.itemsize > 4 else np.float32)
    values = as_values(host, "test", "host", double=double)
    host[:] = 0
    np.testing.assert_array_equal(np.array(values), expected, strict=True)


def test_a_long_vector_that_overflows_float32_warns():
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert as_values(np.full(70_000, 1e300), "test", "host")[0] == np.inf
