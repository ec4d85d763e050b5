import mlx.core as mx
import mlx.nn as nn
import pytest
from twins import SINGLES, assert_close, check_twins, exact_array, name_of

import mlx_sparse as ms


def through(layer):
    return lambda x, *values: layer.update(dict(zip(("weight", "bias"), values, strict=False)))(x)


@pytest.mark.parametrize("stack", [(), *SINGLES], ids=name_of)
@pytest.mark.parametrize(("leading", "bias"), [((), True), ((2, 500), True), ((1000,), False)])
def test_it_is_the_stock_layer(leading, bias, stack, rng):
    arrays = [exact_array(rng, shape) for shape in [(*leading, 33), (35, 33), (35,)][: 2 + bias]]
    layers = ms.nn.Linear(33, 35, bias), nn.Linear(33, 35, bias)
    check_twins(through(layers[0]), lambda x, w, b=0: x @ w.T + b, arrays, stack)
    assert_close(*(through(layer)(*arrays) for layer in layers))


def test_sparse_features():
    layer, x = ms.nn.Linear(6, 3), ms.random(5, 6, density=0.4, rng=0)
    assert_close(layer(x), x.todense() @ layer.weight.T + layer.bias)


def test_errors_name_the_rule():
    with pytest.raises(ValueError, match="6 columns"):
        ms.nn.Linear(6, 3)(mx.ones((2, 5)))
    with pytest.raises(TypeError, match="list"):
        ms.nn.Linear(1, 3)([1.0])
