import mlx.core as mx
import numpy as np
import pytest
from twins import assert_close

import mlx_sparse as ms


@pytest.mark.parametrize(
    ("method", "function"),
    [
        ("__abs__", np.abs),
        ("sign", lambda z: z / abs(z)),
        *((n, getattr(np, n)) for n in ("sqrt", "sin", "tanh", "expm1", "log1p")),
    ],
)
def test_complex_functions_against_finite_differences(method, function):
    z, direction, h = np.array([1 + 2j, -0.3 + 0.2j]), 0.6 - 0.8j, 1e-4

    def gradient(z):
        def f(z):
            return (function(z) * (2 - 1j)).real

        return (f(z + h) - f(z - h) + 1j * (f(z + 1j * h) - f(z - 1j * h))) / (2 * h)

    a = ms.diags(z)
    ours = mx.grad(lambda a: (getattr(a, method)().data * (2 - 1j)).real.sum())
    (first,), (second,) = ms.jvp(ours, [a], [a.with_data([direction] * 2)])
    assert_close(getattr(a, method)().data, function(z))
    assert_close(first.data, gradient(z))
    assert_close(second.data, (gradient(z + h * direction) - gradient(z - h * direction)) / (2 * h))
