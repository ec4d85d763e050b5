import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import tensor
from lattice_transformers import curve_code

from mlx_lattice import SparseTensor, ops

ORDERS = ["z", "z-trans", "hilbert", "hilbert-trans"]
CELLS = [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 1, 1, 1], [0, 3, 5, 6], [0, 7, 0, 2]]


@pytest.mark.parametrize(
    ("order", "depth", "codes"),
    [
        ("z", 3, [4, 2, 1, 7, 238, 300]),
        ("z-trans", 16, [2, 4, 1, 7, 350, 154]),
        ("hilbert", 3, [1, 7, 3, 5, 176, 451]),
        ("hilbert-trans", 3, [7, 1, 3, 5, 400, 213]),
        ("hilbert", None, [7, 3, 1, 5, 390, 229]),
        ("hilbert-trans", 10, [3, 7, 1, 5, 304, 81]),
    ],
)
def test_the_codes_of_pointcept(order, depth, codes):
    assert ops.serialization_codes(CELLS, order, depth=depth).tolist() == codes


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("depth", [0, 1, 5, 16, 21])
def test_codes_and_orders_of_random_cells(order, depth, rng):
    coords = rng.integers(0, (1 if depth == 21 else 3, *[2**depth] * 3), (100, 4))
    codes = [b * 8**depth + curve_code(cell, order, depth) for b, *cell in coords.tolist()]
    assert ops.serialization_codes(coords, order, depth=depth).tolist() == codes
    found = ops.serialization_order(coords, order, depth=depth)
    assert found.tolist() == np.argsort(codes, kind="stable").tolist()


@pytest.mark.parametrize("function", [ops.serialization_codes, ops.serialization_order])
def test_padding_comes_last_and_a_trace_finds_the_depth(function):
    x = tensor(CELLS, mx.ones((6, 1)), padding=2)
    expected = function(CELLS, "hilbert").tolist()
    expected += [6, 7] if function is ops.serialization_order else [-1, -1]
    traced = mx.vmap(lambda c: function(SparseTensor(c, x.feats, active_rows=[6]), "hilbert"))
    assert function(x, "hilbert").tolist() == expected
    assert traced(mx.stack([x.coords, -x.coords])).tolist() == [expected, [-1] * 8]
    assert function(mx.zeros((0, 4), mx.int32)).shape == (0,)


@pytest.mark.parametrize(
    ("coords", "keywords", "message"),
    [
        ([[0, -1, 0, 0]], {}, "Subtract the least"),
        ([[0, 8, 0, 0]], {"depth": 3}, "from 0 to 7"),
        ([[0, 2**21, 0, 0]], {}, "from 0 to 2097151"),
        ([[8, 0, 0, 0]], {"depth": 20}, "batch indices"),
        (CELLS, {"depth": 22}, "at most 21"),
        (CELLS, {"order": "morton"}, "order must"),
    ],
)
def test_bad_arguments(coords, keywords, message):
    with pytest.raises(ValueError, match=message):
        ops.serialization_codes(coords, **keywords)
