import copy

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import pytest
from mlx.utils import tree_flatten
from operation_table import FORMATS, example
from twins import assert_close, random_array

import mlx_sparse as ms
from mlx_sparse.nn import SparseLinear, SparseParameter


def network(seed):
    mx.random.seed(seed)
    return nn.Sequential(SparseLinear(6, 8, density=0.5), nn.Linear(8, 2))


@pytest.mark.parametrize("shape", [(4,), (3, 4), (2, 3, 4)])
def test_linear_and_its_gradients_against_dense(shape, rng):
    a, densify = example("csc")
    x, bias = random_array(rng, shape), random_array(rng, (5,))
    layer = SparseLinear.from_array(a, bias)
    value, gradients = nn.value_and_grad(layer, lambda: layer(x).square().sum())()
    expected, wanted = mx.value_and_grad(
        lambda v, b: (x @ densify(v).T + b).square().sum(), (0, 1)
    )(a.data, bias)
    assert_close(value, expected)
    assert dict(tree_flatten(gradients)).keys() == {"weight.data", "bias"}
    assert_close(gradients["weight"]["data"], wanted[0])
    assert_close(gradients["bias"], wanted[1])


def test_compiled_training_leaves_the_pattern_alone_even_after_unfreeze(rng):
    model, optimizer = network(0), optim.SGD(0.3)
    model.freeze().unfreeze()
    indices = model.layers[0].weight().indices.tolist()
    x, state = random_array(rng, (32, 6)), [model.state, optimizer.state]

    def step():
        loss, gradients = nn.value_and_grad(model, lambda: (model(x) - x[:, :2]).square().mean())()
        optimizer.update(model, gradients)
        return loss

    step = mx.compile(step, inputs=state, outputs=state)
    losses = [step().item() for _ in range(60)]
    assert losses[-1] < losses[0] / 20
    model.apply(lambda array: array.astype(mx.float16))
    saved = model.layers[0].weight.pattern.indices
    assert (saved.dtype, saved.tolist()) == (mx.int32, indices)


@pytest.mark.parametrize("suffix", ["npz", "safetensors"])
def test_weights_load_only_into_their_own_pattern(suffix, tmp_path):
    path, x = str(tmp_path / f"model.{suffix}"), mx.ones((1, 6))
    trained = network(0)
    trained.layers[0].weight.data *= 2
    trained.save_weights(path)
    assert mx.array_equal(network(0).load_weights(path)(x), trained(x))

    other = network(1)
    before = other(x)
    with pytest.raises(ValueError, match="pattern"):
        other.load_weights(path)
    assert mx.array_equal(other(x), before)
    with pytest.raises(ValueError, match="another sparse pattern"):
        other.load_weights(path, strict=False)

    other.layers[0].weight = SparseParameter.from_weights(mx.load(path), "layers.0.weight")
    assert mx.array_equal(other.load_weights(path)(x), trained(x))


@pytest.mark.parametrize("format", FORMATS)
def test_a_parameter_comes_back_whole(format):
    a = example(format)[0]
    weights = dict(tree_flatten(SparseParameter(a).parameters()))
    for parameter in (SparseParameter.from_weights(weights), copy.deepcopy(SparseParameter(a))):
        assert (parameter().format, parameter().todense().tolist()) == (
            format,
            a.todense().tolist(),
        )


@pytest.mark.parametrize("format", ["coo", "csc"])
def test_a_lenient_load_refuses_the_same_indices_in_another_format(format):
    a = ms.csr_array([[1.0, 2.0], [3.0, 4.0]])
    weights = tree_flatten(SparseParameter(a.asformat(format)).parameters())
    with pytest.raises(ValueError, match="another sparse pattern"):
        SparseParameter(a).load_weights(weights, strict=False)


def test_a_bias_may_be_a_list():
    assert SparseLinear.from_array(ms.eye(2), [3.0, 4.0])(mx.ones(2)).tolist() == [4, 5]
