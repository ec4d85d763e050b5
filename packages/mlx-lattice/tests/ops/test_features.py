import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import along_x, assert_same, pair, tensor
from lattice_tables import ACTIVATIONS, CELLS, standardized
from twins import assert_close, random_array

from mlx_lattice import SparseTensor, ops


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name, rng):
    operation, reference = ACTIVATIONS[name]
    feats = random_array(rng, (14, 3))
    x = tensor(CELLS, feats, padding=2)
    assert operation(x).same_coords(x)
    assert_close(operation(x).feats, np.pad(reference(np.array(feats)), [(0, 2), (0, 0)]))
    assert mx.isfinite(mx.grad(lambda x: operation(x).feats.sum())(x).feats).all()
    assert operation(tensor([], feats[:0])).feats.tolist() == []


def test_operations_on_plain_arrays(rng):
    feats, weight, vector = (random_array(rng, shape) for shape in [(5, 3), (3, 3), (3,)])
    assert_close(ops.linear_features(feats, weight, vector), feats @ weight.T + vector)
    normalized = ops.batch_norm_features(feats, vector, None, feats.mean(0), feats.var(0))
    assert_close(normalized, standardized(feats, 0) * vector)


def test_dropout():
    mx.random.seed(0)
    x = SparseTensor(along_x(range(100)), mx.ones((100, 40)))
    kept = np.array(ops.dropout(x, p=0.75).feats)
    assert set(kept.flat) == {0, 4}
    assert abs(kept.mean() - 1) < 0.1
    assert_same(ops.dropout(x, training=False), x)


@pytest.mark.parametrize(
    "apply",
    [
        lambda x, w: ops.map_features(x, lambda f: w * f / mx.abs(f)),
        lambda x, w: ops.map_features(x, lambda f: 2 * mx.log(f * w)),
        lambda x, w: ops.sparse_binary(x, x, lambda a, b: w * (a / b)),
    ],
)
def test_a_function_that_is_singular_at_zero_never_sees_padding(apply):
    for x in (pair(), pair().pad_to(4)):
        assert mx.grad(lambda w, x=x: apply(x, w).feats.sum())(mx.array(2.0)).item() == 2
