"""Our own compile, vjp and jvp."""

import mlx.core as mx
import pytest

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, pack, unpack


class Matrix(kernels.Container):
    pass


def matrix(columns, values=(1.0, 2.0)):
    return pack(Matrix, mx.array(values), Pattern.coo([0, 1], columns, (2, 3)))


def product(a, x):
    values, pattern = unpack(a)
    return kernels.spmm(pattern, values, x)


X = mx.array([1.0, 10.0, 100.0])


def test_one_trace_serves_every_pattern_of_a_size():
    traces = []

    @kernels.compile
    def step(a, *, x):
        traces.append(1)
        return mx.value_and_grad(lambda a: product(a, x).sum())(a)

    for columns, total in (([0, 1], 21), ([2, 2], 300), ([1, 0], 12)):
        a = matrix(columns)
        value, gradient = step(a, x=X)
        assert (value.item(), unpack(gradient)[0].tolist()) == (
            total,
            X[mx.array(columns)].tolist(),
        )
        assert unpack(gradient)[1] is unpack(a)[1]
    assert len(traces) == 1


def test_arguments_share_structure_inside_only_if_they_do_outside():
    shared = kernels.compile(lambda a, b: mx.array(unpack(a)[1] == unpack(b)[1]))
    a = matrix([0, 1])
    assert [shared(a, b).item() for b in (a, matrix([0, 1]), a)] == [True, False, True]


def test_new_structure_can_be_returned_and_is_checked():
    build = kernels.compile(lambda columns: {"a": matrix(columns)})
    first, second = (build(mx.array(columns))["a"] for columns in ([0, 1], [2, 0]))
    assert [product(a, X).tolist() for a in (first, second)] == [[1, 20], [100, 2]]
    with pytest.raises(ValueError, match="invalid structure"):
        build(mx.array([0, 3]))


def test_compile_inside_other_transforms():
    compiled, a = kernels.compile(product), matrix([2, 0])
    assert unpack(mx.grad(lambda a: compiled(a, X).sum())(a))[0].tolist() == [100, 1]
    outer = mx.compile(lambda columns: compiled(matrix(columns), X))
    assert outer(mx.array([2, 0])).tolist() == [100, 2]
    assert mx.isnan(outer(mx.array([7, 0]))).all()


def test_a_structure_swapped_in_the_state_is_noticed():
    state = {"a": matrix([0, 1])}
    compiled = kernels.compile(lambda x: product(state["a"], x), inputs=state)
    assert compiled(X).tolist() == [1, 20]
    state["a"] = matrix([2, 2])
    assert compiled(X).tolist() == [100, 200]


def doubled_and_applied(tree, x):
    values, pattern = unpack(tree["a"])
    return {"doubled": pack(Matrix, 2 * values, pattern), "y": product(tree["a"], x)}


def test_vjp_and_jvp_take_trees_in_any_key_order():
    a = matrix([2, 0])
    for sparse in (mx.array([1.0, 3.0]), pack(Matrix, mx.array([1.0, 3.0]), unpack(a)[1])):
        cotangent = {"y": mx.array([1.0, 0.0]), "doubled": sparse}
        (result,), (d_tree, d_x) = kernels.vjp(doubled_and_applied, [{"a": a}, X], [cotangent])
        assert result["y"].tolist() == [100, 2]
        assert (unpack(d_tree["a"])[0].tolist(), d_x.tolist()) == ([102, 6], [0, 0, 1])

        _, (tangent,) = kernels.jvp(doubled_and_applied, [{"a": a}, X], [{"a": sparse}, mx.ones(3)])
        assert (unpack(tangent["doubled"])[0].tolist(), tangent["y"].tolist()) == ([2, 6], [101, 5])


def test_a_tangent_on_another_structure_or_nesting_is_refused():
    a = matrix([2, 0])
    with pytest.raises(ValueError, match="structure of its primal"):
        kernels.jvp(product, [a, X], [matrix([0, 1]), X])
    with pytest.raises(ValueError, match="nested"):
        kernels.jvp(product, [a, X], [a])
    with pytest.raises(TypeError, match="list"):
        kernels.vjp(product, a, [X])
