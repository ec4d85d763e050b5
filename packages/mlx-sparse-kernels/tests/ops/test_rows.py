import contextlib
import functools
import math

import mlx.core as mx
import numpy as np
import pytest
from twins import (
    DTYPES,
    STACKS,
    assert_close,
    batches_of,
    check_shapeless,
    check_twins,
    check_unmapped,
    name_of,
    random_array,
    to_numpy,
    transformed,
    widen,
)

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels._ops import rows

REALS = [dtype for dtype in DTYPES if dtype != mx.complex64]


def sigmoid(x):
    return 1 / (1 + mx.exp(-x))


def normal(x):
    """1/2 plus the integral of the density from 0 to x, by Gauss-Legendre quadrature."""
    nodes, weights = (mx.array(a, x.dtype) for a in np.polynomial.legendre.leggauss(32))
    t = mx.expand_dims(x, -1) * (nodes + 1) / 2
    return 0.5 + x * (mx.exp(t * t / -2) * weights).sum(-1) * mx.array((8 * np.pi) ** -0.5, x.dtype)


def gelu_by_tanh(x):
    a, b = (mx.array(c, x.dtype) for c in (math.sqrt(8 / math.pi), 0.044715))
    return x * sigmoid(a * (x + b * x * x * x))


def layer_norm(x, weight=1, bias=0):
    x = x - x.sum(-1, keepdims=True) / x.shape[-1]
    return x / mx.sqrt((x * x).sum(-1, keepdims=True) / x.shape[-1] + 0.25) * weight + bias


def softmax(x, axis=-1):
    return mx.exp(x) / mx.exp(x).sum(axis, keepdims=True)


def gelu(approximate):
    return functools.partial(kernels.gelu, approximate=approximate)


ACTIVATIONS = {
    "sigmoid": (kernels.sigmoid, sigmoid),
    "silu": (kernels.silu, lambda x: x * sigmoid(x)),
    "gelu": (kernels.gelu, lambda x: x * normal(x)),
    "gelu_tanh": (gelu("tanh"), gelu_by_tanh),
    "gelu_fast": (gelu("fast"), lambda x: x * sigmoid(mx.array(1.702, x.dtype) * x)),
}
FUNCTIONS = ACTIVATIONS | {
    "softmax": (kernels.softmax, softmax),
    "softmax_0": (lambda x: kernels.softmax(x, 0), lambda x: softmax(x, 0)),
    "standardize": (lambda x: kernels.layer_norm(x, eps=0.25), layer_norm),
    "layer_norm": (functools.partial(kernels.layer_norm, eps=0.25), layer_norm),
}


def operands(name, rng, shape, dtype=mx.float32):
    shapes = [shape, shape[-1:], shape[-1:]] if name == "layer_norm" else [shape]
    return [random_array(rng, shape, dtype) for shape in shapes]


def with_gradients(function, arrays, cotangent):
    out, gradients = mx.vjp(function, arrays, [cotangent])
    return *out, *gradients


def check(name, arrays, cotangent):
    function, twin = FUNCTIONS[name]
    found = with_gradients(function, arrays, cotangent)
    with mx.stream(mx.cpu):
        wanted = with_gradients(twin, [widen(a) for a in arrays], widen(cotangent))
    for actual, expected in zip(found, wanted, strict=True):
        assert actual.dtype == arrays[0].dtype
        assert_close(actual, expected)


@contextlib.contextmanager
def on_cpu():
    """For tests of the kernels themselves, which a GPU would replace with stock operations."""
    with mx.stream(mx.cpu):
        yield


@pytest.mark.parametrize("dtype", REALS, ids=name_of)
@pytest.mark.parametrize("name", FUNCTIONS)
@on_cpu()
def test_values_and_gradients(name, dtype, instruction_set, rng):
    for shape in [(9, 3), (5, 32), (2, 3, 37)]:
        check(name, operands(name, rng, shape, dtype), random_array(rng, shape, dtype))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=name_of)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_stock_operations_of_a_gpu(name, dtype, rng, monkeypatch):
    monkeypatch.setattr(rows, "_has_kernel", lambda dtype, stream: False)
    check(name, operands(name, rng, (9, 5), dtype), random_array(rng, (9, 5), dtype))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_strided_and_broadcast_operands(name, rng):
    x, *vectors = operands(name, rng, (4, 6, 20))
    for view in (x[:, 1:4], x[::-1, ::2], x.swapaxes(0, 1), x[:, 2, ::-1], x[:1, :2]):
        for shape in (view.shape, view.shape[-2:]):
            cotangent = mx.broadcast_to(random_array(rng, shape), view.shape)
            if name != "softmax_0" or (len(view) > 1 and shape == view.shape):
                check(name, [view, *(v[::-1] for v in vectors)], cotangent)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("stack", STACKS, ids=name_of)
@on_cpu()
def test_under_transforms(stack, name, rng):
    check_twins(*FUNCTIONS[name], operands(name, rng, (2, 2, 3), mx.float64), stack)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_second_derivatives_on_the_default_device(name, rng):
    check_twins(*FUNCTIONS[name], operands(name, rng, (3, 5)), ("grad", "grad"))


@pytest.mark.parametrize("name", ["silu", "softmax", "layer_norm"])
@on_cpu()
def test_shapeless_and_unmapped(name, rng):
    function, arrays = FUNCTIONS[name][0], operands(name, rng, (3, 5))
    assert check_unmapped(function, arrays)
    assert check_shapeless(function, batches_of(arrays, batched=[0]))
    gradient = mx.grad(lambda x, *rest: (function(x, *rest) * x).sum())
    check_shapeless(gradient, batches_of(arrays, (2, 4, 3), batched=[0]))


@pytest.mark.parametrize("name", ACTIVATIONS)
@on_cpu()
def test_activations_at_their_limits(name, instruction_set):
    function = ACTIVATIONS[name][0]
    x = mx.array([-np.inf, -1e30, -200, 200, 1e30, np.inf, np.nan])
    y, slope = with_gradients(function, [x], mx.ones_like(x))
    step = np.array([0, 0, 0, 1, 1, 1, np.nan])
    np.testing.assert_array_equal(y, step if name == "sigmoid" else np.maximum(x, 0))
    np.testing.assert_array_equal(slope, 0 * step if name == "sigmoid" else step)
    curvature = mx.grad(lambda x: mx.grad(lambda x: function(x).sum())(x).sum())(x)
    np.testing.assert_array_equal(curvature, 0 * step)
    assert function(mx.array(2)).item() == function(mx.array([2.0])).item()


@on_cpu()
def test_tails_keep_their_relative_accuracy(instruction_set):
    x = mx.linspace(-9, 9, 2001)
    exact = to_numpy(x) * np.vectorize(math.erfc)(to_numpy(x) / -math.sqrt(2)) / 2
    np.testing.assert_allclose(kernels.gelu(x), exact, rtol=1e-5)
    np.testing.assert_allclose(kernels.sigmoid(8 * x), 1 / (1 + np.exp(-8 * to_numpy(x))), 1e-5)


@on_cpu()
def test_rows_far_from_zero(instruction_set, rng):
    x = random_array(rng, (3, 50)) + 1e5
    assert_close(kernels.layer_norm(x, eps=0.25), layer_norm(widen(x)))
    assert_close(kernels.softmax(-x), softmax(1e5 - widen(x)))
    assert not kernels.layer_norm(mx.full((2, 50), 1000.1)).any()


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_arrays(name, shape, rng):
    arrays = operands(name, rng, shape)
    found = with_gradients(FUNCTIONS[name][0], arrays, arrays[0])
    assert [a.tolist() for a in found] == [mx.zeros_like(a).tolist() for a in (arrays[0], *arrays)]


@pytest.mark.large
@pytest.mark.parametrize("name", ["gelu", "softmax", "layer_norm"])
@on_cpu()
def test_any_number_of_threads(name, rng, assert_same_bits_on_any_threads):
    arrays = operands(name, rng, (3001, 37))
    assert_same_bits_on_any_threads(lambda: [transformed(FUNCTIONS[name][0], ["grad"])(*arrays)])
    twin = FUNCTIONS[name][1](arrays[0][-9:], *arrays[1:])
    assert_close(FUNCTIONS[name][0](*arrays)[-9:], twin)


@pytest.mark.large
@on_cpu()
def test_long_sums_do_not_drift():
    x = mx.tile(mx.array([0.0, 0.1]), 1 << 20)
    assert_close(kernels.layer_norm(x, eps=0)[:2], [-1, 1], mx.float16)
    assert abs(to_numpy(kernels.softmax(x)).sum() - 1) < 1e-4
    pairs, g = x.reshape(-1, 2), mx.full((1 << 20, 2), 0.1)
    found = with_gradients(kernels.layer_norm, [pairs, mx.ones(2), mx.zeros(2)], g)
    assert_close(found[3], [0.1 * len(pairs)] * 2, mx.float16)
