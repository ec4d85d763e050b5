"""Containers under MLX's own tree handling, much of which is undocumented."""

import collections
import copy
import dataclasses
import itertools
import json
import operator
import pickle

import mlx.core as mx
import mlx.optimizers as optim
import numpy as np
import pytest
from mlx.utils import tree_flatten, tree_map

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, pack, unpack


class Matrix(kernels.Container):
    advice = "Use unpack."


def matrix(columns=(0, 2, 1, 3)):
    return pack(Matrix, mx.array([2.0, -1, 4, 5]), Pattern.csr(columns, [0, 2, 2, 4], (3, 4)))


def loss(a):
    values, pattern = unpack(a)
    return kernels.spmm(pattern, values, mx.arange(4.0)).sum()


@pytest.mark.parametrize(
    "gradient",
    [
        mx.grad(loss),
        mx.compile(mx.grad(loss)),
        mx.grad(mx.compile(loss)),
        mx.grad(mx.checkpoint(loss)),
        lambda a: mx.value_and_grad(lambda tree: loss(tree["a"][0]))({"a": [a]})[1]["a"][0],
    ],
)
def test_a_gradient_keeps_type_and_pattern(gradient):
    # Each pattern is freed before the next is made, which would expose a key made from an address.
    for columns in ([0, 2, 1, 3], [3, 3, 0, 1], [1, 0, 0, 2]):
        a = matrix(columns)
        result = gradient(a)
        assert type(result) is Matrix
        assert unpack(result)[1] is unpack(a)[1]
        assert unpack(result)[0].tolist() == columns


def test_vmap_maps_the_values():
    batch = pack(Matrix, mx.arange(8.0).reshape(2, 4), unpack(matrix())[1])
    assert mx.vmap(loss)(batch).tolist() == [13, 37]
    assert unpack(mx.vmap(mx.grad(loss))(batch))[0].tolist() == [[0, 2, 1, 3]] * 2


def test_an_array_that_is_both_passed_and_closed_over():
    a = matrix()
    gradient = mx.grad(lambda b: loss(b) * loss(a))(a)
    assert unpack(gradient)[0].tolist() == [0, 34, 17, 51]


def test_tree_functions_and_optimizers():
    a = matrix()
    mx.eval(a)
    assert [value.tolist() for _, value in tree_flatten(a)] == [[2, -1, 4, 5]]
    assert loss(tree_map(operator.add, a, a)).item() == 34
    optimizer = optim.SGD(1.0, momentum=0.5)
    parameters = optimizer.apply_gradients({"a": a}, {"a": a})
    optimizer.state = optimizer.state
    parameters = optimizer.apply_gradients({"a": a}, parameters)
    assert unpack(parameters["a"])[0].tolist() == [-3, 1.5, -6, -7.5]


@pytest.mark.parametrize(
    "use",
    [
        len,
        bool,
        np.asarray,
        pickle.dumps,
        lambda a: a + a,
        lambda a: (1,) + a,  # noqa: RUF005
        lambda a: a * 2,
        lambda a: 2 * a,
        lambda a: a == a,
        lambda a: a < a,
        lambda a: 1 in a,
        lambda a: a.count(1),
    ],
)
def test_the_tuple_never_shows(use):
    with pytest.raises(TypeError, match="Use unpack"):
        use(matrix())
    (item,) = tuple.__iter__(matrix())
    with pytest.raises(TypeError, match="Use unpack"):
        use(item)


class Rows(Matrix):
    def _index(self, index):
        return "abc"[index]

    def _iterate(self):
        return iter("abc")

    def __radd__(self, other):
        return NotImplemented


def rows():
    return pack(Rows, *unpack(matrix()))


def as_list(*items):
    return list(items)


def extended(a):
    items = []
    items.extend(a)
    items += a
    return items[:3] if items[:3] == items[3:] else None


@pytest.mark.parametrize(
    "use",
    [
        lambda a: [row for row in a],  # noqa: C416
        lambda a: [row for row, _ in zip(a, range(5), strict=False)],
        lambda a: list(dict(enumerate(a)).values()),
        lambda a: list(map(str, a)),
        lambda a: list(a),
        lambda a: [*tuple(a)],
        lambda a: sorted(a),
        lambda a: [*a],
        lambda a: [*next(zip(*a, strict=True))],
        lambda a: as_list(*a),
        lambda a: list(itertools.chain(*a)),
        lambda a: list(reversed(a))[::-1],
        lambda a: [a[0][0], a[1], a[-1]],
        lambda a: [next(iter(a)), "b", "c"],
        extended,
    ],
)
def test_iteration_and_indexing_are_the_subclass_s_or_raise(use):
    for _ in range(100):  # Python specializes its instructions as they repeat
        assert use(rows()) == ["a", "b", "c"]
    with pytest.raises(TypeError, match="Use unpack"):
        use(matrix())


def unpacked(a):
    (item,) = a
    return item


def matched(a):
    match a:
        case [*items]:
            return items


@pytest.mark.parametrize(
    "use",
    [
        *(unpacked, matched, sum, max, any, json.dumps, collections.deque, copy.copy),
        *(np.concatenate, lambda a: (lambda x: x + 1)(*a), lambda a: (lambda x: x[0])(*a)),
    ],
)
def test_what_cannot_be_told_from_mlx_raises(use):
    with pytest.raises(TypeError, match="Use unpack"):
        use(rows())


def test_new_code_is_not_taken_for_freed_code_that_called_mlx():
    names = {"a": rows(), "walk": mx.eval}
    for _ in range(20):
        eval("walk(a)", names)
        assert eval("list(a)", names) == ["a", "b", "c"]


def test_formatting():
    a = rows()
    assert {"%s" % a, "%r" % a, f"{a}", str(a)} == {repr(a)}  # noqa: UP031


def test_transforms_see_the_tree_wherever_they_are_called():
    gradient, both = mx.grad(loss), [rows(), rows()]
    first, second = map(gradient, both)
    results = [first, second, *map(gradient, both), gradient(*both[:1])]
    results += list(map(gradient, both))
    results.extend(map(mx.compile(gradient), both))
    results.append(tree_map(operator.sub, tree_map(operator.add, first, both[0]), both[0]))
    assert [unpack(result)[0].tolist() for result in results] == [[0, 2, 1, 3]] * 10


def test_state_that_a_compiled_function_only_writes():
    state, pattern = [rows()], unpack(rows())[1]

    def write(values):
        state[0] = pack(Rows, values + 1, pattern)
        return values

    compiled = mx.compile(write, outputs=state)
    compiled(mx.zeros(4))
    compiled(mx.ones(4))
    compiled(*[mx.full(4, 2.0)])
    assert unpack(state[0])[0].tolist() == [3] * 4
    names = {"step": compiled, "get_step": lambda: compiled}
    for value, call in enumerate(["step(x)", "get_step()(x)", "step(*[x])"]):
        eval(call, names | {"x": mx.full(4, float(value))})
        assert unpack(state[0])[0].tolist() == [value + 1] * 4


def test_construction_says_what_is_wrong():
    class Graph(kernels.Container):
        def __new__(cls, edges, weights=None, directed=False, *, name=None):
            return super().__new__(cls, edges)

    for argument in (mx.ones(1), np.ones(1), [1], 3, matrix()):
        with pytest.raises(TypeError, match="Matrix requires values and a structure; use pack"):
            Matrix(argument)
        with pytest.raises(TypeError, match=r"Graph requires edges and weights\."):
            Graph(argument)


@pytest.mark.parametrize("transform", [mx.compile, mx.vmap])
def test_structure_that_escapes_a_trace_raises_on_every_use(transform):
    def build(columns, values):
        return pack(Matrix, values, Pattern.coo([0] * columns.size, columns.flatten(), (1, 4)))

    escaped = transform(build)(mx.array([[1], [2]]), mx.ones((2, 1)))
    for use in (unpack, mx.grad(loss), mx.compile(loss)):
        with pytest.raises(ValueError, match="outside"):
            use(escaped)


@pytest.mark.parametrize("convert", [dataclasses.asdict, dataclasses.astuple])
def test_a_dataclass_that_holds_a_container_can_be_converted(convert):
    fields = convert(dataclasses.make_dataclass("Record", ["a"])(matrix()))
    (a,) = fields.values() if isinstance(fields, dict) else fields
    assert type(a) is Matrix
    assert loss(a).item() == loss(matrix()).item()
