import mlx.core as mx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operation_table import example

import mlx_sparse as ms

UNARY = sorted(
    {
        f
        for f in vars(np).values()
        if isinstance(f, np.ufunc) and (f.nin, f.nout) == (1, 1) and {"d->d", "d->?"} & {*f.types}
    },
    key=lambda f: f.__name__,
)
with np.errstate(all="ignore"):
    KEEP_ZERO = [f for f in UNARY if f(0.0) == 0]

A = example("coo")[0].with_data(mx.array(np.linspace(-0.43, 0.47, 11), mx.float64))
DENSE = np.array(A.todense())


@pytest.mark.parametrize("ufunc", KEEP_ZERO, ids=lambda f: f.__name__)
def test_every_ufunc_that_keeps_zero(ufunc):
    odd = np.array([[0, 27, -2.5, 1.5, np.inf, -np.inf, np.nan]])
    for a, dense in (A, DENSE), (ms.csc_array(odd, dtype=mx.float64), odd):
        with np.errstate(all="ignore"):
            expected = ufunc(dense)
        found = np.array(ufunc(a).todense())
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, rtol=1e-14)
        if hasattr(a, ufunc.__name__):
            assert_array_equal(getattr(a, ufunc.__name__)().todense(), found)
    assert ufunc(A.astype(mx.float16)).dtype in (mx.float16, mx.bool_)


@pytest.mark.parametrize("ufunc", KEEP_ZERO, ids=lambda f: f.__name__)
@pytest.mark.parametrize("kind", ["real", "complex"])
def test_derivatives_match_finite_differences(ufunc, kind):
    x, step = np.array([0.3, 0.8]), np.array([1.0, -2.0])
    if kind == "complex":
        x, step = x + np.array([0.2j, -0.4j]), step + 0.5j
    values, direction = (mx.array(v.astype("F" if kind == "complex" else "f")) for v in (x, step))

    def f(values):
        data = ufunc(ms.eye(2).with_data(values)).data
        return data.astype(values.dtype)

    if kind == "complex" and not any(types[0] == "D" for types in ufunc.types):
        with pytest.raises(TypeError, match="real"):
            f(values)
        return
    expected = (1.0 * ufunc(x + 1e-6 * step) - 1.0 * ufunc(x - 1e-6 * step)) / 2e-6
    if ufunc is np.sign and kind == "complex" and np.__version__ < "2":
        return  # it was the sign of the real part
    assert_allclose(mx.jvp(f, [values], [direction])[1][0], expected, rtol=1e-5, atol=1e-6)
    (pulled,) = mx.vjp(f, [values], [mx.ones_like(values)])[1]
    assert_allclose((np.conj(pulled) * step).real, expected.real, rtol=1e-5, atol=1e-5)


def test_the_other_ufuncs_say_that_they_would_be_dense():
    for ufunc in {*UNARY} - {*KEEP_ZERO}:
        with pytest.raises(TypeError, match="would be dense"):
            ufunc(A)


def test_binary_ufuncs_and_rounding():
    for call in (
        lambda a: np.add(a, a),
        lambda a: np.subtract(0, a),
        lambda a: np.multiply(DENSE[0], a),
        lambda a: np.divide(a, 4),
        lambda a: np.power(a, 3),
        lambda a: np.maximum(0, a),
        lambda a: np.minimum(a, -a),
        lambda a: np.matmul(a, a.T),
    ):
        assert_allclose(call(A).todense(), call(DENSE), rtol=1e-14)
    assert_allclose(round(A, 1).todense(), DENSE.round(1), rtol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DENSE / A, "not supported"),
        (lambda: np.modf(A), "not supported"),
        (lambda: np.add.reduce(A), "add.reduce"),
        (lambda: np.sin(A, out=DENSE.copy()), "out"),
        (lambda: DENSE.copy().__iadd__(A), r"x = x \+ A"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(TypeError, match=message):
        call()
