import itertools

import mlx.core as mx
import mlx.optimizers as optim
import pytest
from mlx.utils import tree_map
from operation_table import FORMATS, example
from twins import assert_close, batches_of, check_shapeless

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


def test_rebuilding_inside_a_transform_finds_the_pattern():
    a, _ = example("csr")

    def loss(values):
        rebuilt = ms.csr_array((values, a.indices, a.indptr), shape=a.shape)
        assert rebuilt.pattern is a.pattern
        return (rebuilt @ mx.arange(4.0)).sum()

    assert mx.compile(mx.grad(loss))(a.data).tolist() == a.indices.tolist()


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


@pytest.mark.parametrize(
    "function", [lambda a: a.maximum(a.T) @ X, lambda a: (a + a.T) @ ((a + a.T) @ X)]
)
def test_our_compile_builds_one_structure_twice(function):
    compiled = ms.compile(function)
    for seed in range(2):
        a = ms.random(4, 4, 0.5, "csr", rng=seed)
        assert_close(compiled(a), function(a))


@pytest.mark.parametrize(("n", "sizes"), [(3, (2, 4)), (3000, (64, 2))])
def test_shapeless_compile_of_a_shifted_product(n, sizes):
    a, x, identity = ms.diags([-1, 2, -1], [-1, 0, 1], (n, n)), mx.arange(float(n)), ms.eye(n)
    calls = batches_of([a.data], sizes)
    assert check_shapeless(lambda values: (a.with_data(values) + identity) @ x, calls)
