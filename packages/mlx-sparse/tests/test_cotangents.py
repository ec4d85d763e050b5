"""Sparse arrays as arguments and results of transforms."""

import itertools

import mlx.core as mx
import mlx.optimizers as optim
import numpy as np
import pytest
from mlx.utils import tree_map
from operation_table import FORMATS, example
from twins import assert_close

import mlx_sparse as ms

X = mx.arange(4.0)


def loss(a):
    return (a @ X).square().sum()


def batched(f):
    def mapped(a):
        results = mx.vmap(f)(a.with_data(mx.stack([-a.data, a.data])))
        return tree_map(lambda leaf: leaf[1], results)

    return mapped


WRAPPERS = {
    "compile": mx.compile,
    "ms.compile": ms.compile,
    "checkpoint": mx.checkpoint,
    "vmap": batched,
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(WRAPPERS, repeat=2)))
def test_a_cotangent_keeps_type_and_pattern_in_any_nesting(format, outer, inner):
    a, densify = example(format)
    expected = mx.grad(lambda values: loss(densify(values)))(a.data)
    # MLX cannot map the gradient of a checkpoint, of dense arrays either.
    count = 2 if (outer, inner) == ("vmap", "checkpoint") else 3
    outer, inner = WRAPPERS[outer], WRAPPERS[inner]
    nestings = outer(inner(mx.grad(loss))), mx.grad(outer(inner(loss))), outer(mx.grad(inner(loss)))
    for gradient in nestings[:count]:
        result = gradient(a)
        assert (type(result), result.pattern, result.dtype) == (type(a), a.pattern, a.dtype)
        assert_close(result.data, expected)


def test_the_gradient_of_a_gradient():
    a, densify = example("csc")
    result = mx.grad(lambda a: mx.grad(loss)(a).data.square().sum())(a)
    dense_gradient = mx.grad(lambda values: loss(densify(values)))
    assert_close(result.data, mx.grad(lambda values: dense_gradient(values).square().sum())(a.data))


@pytest.mark.parametrize("optimizer", [optim.Adam, optim.SGD, optim.Lion, optim.Adafactor])
def test_optimizers_treat_an_array_as_its_values(optimizer):
    a = example("coo")[0]
    sparse, plain = {"w": a}, {"w": a.data}
    first, second = (optimizer(learning_rate=0.01) for _ in range(2))
    for _ in range(3):
        sparse = first.apply_gradients(mx.grad(lambda p: loss(p["w"]))(sparse), sparse)
        plain = second.apply_gradients(mx.grad(lambda p: loss(a.with_data(p["w"])))(plain), plain)
    assert sparse["w"].pattern is a.pattern
    assert_close(sparse["w"].data, plain["w"])
    assert "COOArray" in repr(first.state)


def test_a_custom_function_with_sparse_arguments():
    @mx.custom_function
    def product(a, x):
        return a @ x

    @product.vjp
    def _(primals, cotangent, _):
        a, x = primals
        return 10 * ms.sampled_matmul(a, cotangent[:, None], x[None]), a.T @ cotangent

    @product.jvp
    def _(primals, tangents):
        return 10 * (tangents[0] @ primals[1]) + primals[0] @ tangents[1]

    a = ms.csr_array([[0, 1, 0, 2], [3, 0, 0, 0]])
    gradient = mx.grad(lambda a, x: product(a, x).sum(), argnums=(0, 1))
    for d_a, d_x in (gradient(a, X), mx.compile(gradient)(a, X)):
        assert (d_a.pattern, d_a.data.tolist(), d_x.tolist()) == (
            a.pattern,
            [10, 30, 0],
            [3, 1, 0, 2],
        )
    assert ms.jvp(product, [a, X], [a, 0 * X])[1][0].tolist() == [70, 0]
    assert ms.jvp(lambda x: product(a, x), [X], [X])[1][0].tolist() == [7, 0]


def test_vjp_and_jvp_return_sparse_arrays():
    a, b = ms.csr_array([[1, 0], [2, 3]]), ms.csc_array([[0, 4], [5, 0]])
    (product,), (d_a, d_b) = ms.vjp(lambda a, b: a @ b, [a, b], [(a @ b).sign()])
    assert (d_a.pattern, d_b.pattern) == (a.pattern, b.pattern)
    assert (d_a.data.tolist(), d_b.data.tolist()) == ([4, 4, 5], [3, 3])
    _, (tangent,) = ms.jvp(lambda a, b: a @ b, [a, b], [a, b])
    assert (tangent.pattern, tangent.data.tolist()) == (
        product.pattern,
        (2 * product).data.tolist(),
    )


def test_our_compile_traces_once_and_returns_new_structure():
    traces = []

    @ms.compile
    def symmetric(a):
        traces.append(1)
        return a + a.T

    for seed in range(3):
        a = ms.random(6, 6, 0.4, "csr", rng=seed)
        assert_close(symmetric(a).todense(), a.todense() + a.todense().T)
    assert len(traces) == 1


def test_gradients_through_a_product_of_two_sparse_arrays():
    steps, x = ms.csr_array([[1, 0], [-1, 1]]), mx.array([1.0, 3.0])
    value, gradient = mx.value_and_grad(lambda k: (ms.diags(k) @ steps @ x).sum())(
        mx.array([2.0, 3.0])
    )
    assert (value.item(), gradient.tolist()) == (8, [1, 2])
    eye = ms.eye(3)
    assert mx.grad(lambda a: (a @ eye).sum())(eye).data.tolist() == [1, 1, 1]


def test_batched_attention_scores():
    mask = ms.coo_array(([1], ([0], [1])), (2, 2))
    q, k = (mx.array([rows] * 2) for rows in ([[1.0], [2.0]], [[3.0], [4.0]]))
    d_q, d_k = mx.grad(
        lambda q, k: ms.sampled_matmul(mask, q, k.swapaxes(1, 2)).sum().sum(), (0, 1)
    )(q, k)
    assert (d_q.tolist(), d_k.tolist()) == ([[[4], [0]]] * 2, [[[0], [1]]] * 2)


def test_the_tangent_of_assembled_values():
    diagonal = mx.arange(2)

    def assembled(left, right):
        blocks = [
            ms.coo_array((v, (diagonal, diagonal)), shape=(2, 2), canonical=True)
            for v in (left, right)
        ]
        return ms.block_array([blocks], format="coo").data

    _, (tangent,) = mx.jvp(assembled, (mx.ones(2), mx.ones(2)), (mx.ones(2), 2 * mx.ones(2)))
    assert tangent.tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    "build",
    [
        lambda s: ms.csr_array(([s, 2 * s], [0, 1], [0, 1, 2])),
        lambda s: ms.csr_array([[s, 0], [1.5, 2 * s]], dtype=mx.float64),
        lambda s: ms.eye(2).with_data([s, 2 * s]),
        lambda s: ms.eye(2) @ [s, 2 * s],
        lambda s: ms.eye(2) * (s, 2 * s),
        lambda s: ms.diags([[s, s], [s]], [0, 1]),
        lambda s: ms.kron([[s - 2]], ms.eye(3)),
    ],
)
def test_mlx_scalars_inside_lists_keep_their_gradient(build):
    with mx.stream(mx.cpu):
        assert mx.grad(lambda s: build(s).sum())(mx.array(2.0)).item() == 3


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


def test_our_compile_with_empty_shared_and_optimized_patterns():
    assert ms.compile(lambda a: ms.softmax(a).max(1))(ms.csr_array((2, 2))).tolist() == [0, 0]
    a = example("csr")[0]
    assert_close(ms.compile(lambda b: (a + b).todense())(2 * a), 3 * a.todense())
    assert ms.compile(lambda a: a - a / 2)(a).pattern is a.pattern

    optimizer, parameters = optim.SGD(1.0, momentum=0.5), {"a": a}
    optimizer.init(parameters)
    state = optimizer.state
    step = ms.compile(lambda p: optimizer.apply_gradients(p, p), inputs=state, outputs=state)
    assert_close(step(step(parameters))["a"].data, -a.data / 2)


def test_a_cotangent_may_have_an_equal_pattern():
    a = ms.eye(3)
    assert ms.vjp(lambda a: a[:2, :], [a], [a[:2, :]])[1][0].data.tolist() == [1, 1, 0]
    with pytest.raises(TypeError, match="list"):
        ms.vjp(lambda a: a @ X[:3], [a], X[:3])


@pytest.mark.large
def test_second_derivative_of_cg_along_parameters_that_break_symmetry():
    with mx.stream(mx.cpu):
        matrix = mx.array(np.array([[3.0, 1.0], [1.0, 2.0]]), mx.float64)
        b = mx.array(np.array([1.0, -2.0]), mx.float64)
        direction = mx.array(np.array([[0.0, 1.0], [0.0, 0.0]]), mx.float64)

        def total(m):
            operator = ms.linalg.LinearOperator((2, 2), lambda p, x: p @ x, params=m, dtype=m.dtype)
            return ms.linalg.cg(operator, b, rtol=1e-14)[0].sum()

        (curvature,) = mx.jvp(mx.grad(total), [matrix], [direction])[1]
    inverse, b, direction = np.linalg.inv(np.array(matrix)), np.array(b), np.array(direction)
    x, y = inverse @ b, inverse.T @ np.ones(2)
    d_x, d_y = -inverse @ direction @ x, -inverse.T @ direction.T @ y
    assert_close(curvature, -np.outer(d_y, x) - np.outer(y, d_x))
