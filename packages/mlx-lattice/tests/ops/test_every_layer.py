"""Every convolution and pool against dictionaries, from one table."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lattice_reference import cells_of, clouds, fixed_cloud, geometries, tensor
from lattice_tables import DISJOINT, LAYERS, STRIDE, UNEVEN
from mlx.utils import tree_flatten
from twins import PAIRS, SINGLES, assert_close, check_twins, exact_array, name_of

from mlx_lattice import SparseTensor

# Some of the random windows lose inputs, as their references do.
pytestmark = pytest.mark.filterwarnings("ignore:.*an odd kernel is centered")


def checked(layer, cells, geometry, padding):
    def sparse(feats, *parameters):
        y = layer(tensor(cells, feats, STRIDE, padding, batch_size=4), *parameters)
        assert (cells_of(y), y.stride, y.batch_size) == (geometry.outputs, geometry.stride, 4)
        return y.feats

    return sparse


def with_padding(dense, geometry, kept_padding):
    """Results are zero in padding rows."""
    rows = 1 if geometry.target is not None else kept_padding
    return lambda *arrays: mx.pad(dense(*arrays), [(0, rows), (0, 0)])


each_layer = pytest.mark.parametrize("name", LAYERS)


def twins(name, cloud, g, others, dtype, padding):
    layer, dense, arrays, geometry = LAYERS[name](cloud, g, others, dtype, padding)
    x = tensor(cloud.cells, arrays[0], STRIDE, padding)
    kept = padding if layer(x, *arrays[1:]).same_coords(x) else 0
    sparse = checked(layer, cloud.cells, geometry, padding)
    return sparse, with_padding(dense, geometry, kept), arrays


@each_layer
@settings(max_examples=15)
@given(clouds(), geometries, clouds(), st.integers(0, 2))
def test_values_and_gradients(name, cloud, geometry, target, padding):
    sparse, dense, arrays = twins(name, cloud, geometry, target.cells, mx.float32, padding)
    if sparse(*arrays).size:
        check_twins(sparse, dense, arrays)
        check_twins(sparse, dense, arrays, ("grad",))


@each_layer
@pytest.mark.parametrize("stack", [s for s in SINGLES + PAIRS if "compile" not in s], ids=name_of)
def test_transforms_of_layers(name, stack):
    for geometry in (UNEVEN, DISJOINT):
        check_twins(
            *twins(name, fixed_cloud(), geometry, fixed_cloud(1).cells, mx.float64, 2), stack
        )


@each_layer
def test_layers_compile(name):
    problem = twins(name, fixed_cloud(), DISJOINT, fixed_cloud(1).cells, mx.float32, 2)
    sparse, dense, arrays = problem
    check_twins(sparse, dense, arrays, ("compile",))


@each_layer
@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=name_of)
def test_halves_round_once_and_train(name, dtype):
    sparse, dense, arrays = twins(name, fixed_cloud(), UNEVEN, fixed_cloud(1).cells, dtype, 1)
    check_twins(sparse, dense, arrays)
    cotangent = exact_array(np.random.default_rng(0), sparse(*arrays).shape, dtype)
    wide = [a.astype(mx.float64) for a in (*arrays, cotangent)]
    expected = mx.vjp(dense, wide[:-1], wide[-1:])[1]
    for actual, wanted in zip(mx.vjp(sparse, arrays, [cotangent])[1], expected, strict=True):
        assert actual.dtype == dtype
        assert_close(actual, wanted)


@each_layer
def test_traced_coordinates_give_the_same_rows(name):
    """Mapping over coordinates traces them as compile does, but needs no C++ compiler."""
    members = [fixed_cloud(seed) for seed in (0, 2)]
    layer, _, arrays, _ = LAYERS[name](members[0], DISJOINT, fixed_cloud(1).cells, mx.float32, 0)

    def run(coords, active_rows):
        def loss(arrays):
            y = layer(SparseTensor(coords, arrays[0], STRIDE, active_rows=active_rows), *arrays[1:])
            return y.feats.square().sum(), (y.coords, y.feats, y.active_rows)

        (_, parts), gradients = mx.value_and_grad(loss)(arrays)
        return *parts, *gradients

    coords, active = mx.array([m.cells for m in members]), mx.array([[14], [9]])
    mapped = mx.vmap(run)(coords, active)
    for i in range(2):
        cells, feats, count, *gradients = run(coords[i], active[i])
        rows = count.item()
        assert mapped[2][i].item() == rows
        assert mapped[0][i, :rows].tolist() == cells[:rows].tolist()
        assert_close(mapped[1][i, :rows], feats[:rows])
        assert not mapped[1][i, rows:].any()
        for actual, expected in zip(mapped[3:], gradients, strict=True):
            assert_close(actual[i], expected)


@each_layer
@pytest.mark.parametrize("padding", [0, 2])
def test_layers_take_an_empty_tensor(name, padding):
    layer, _, arrays, _ = LAYERS[name](fixed_cloud(), UNEVEN, fixed_cloud(1).cells, mx.float32, 0)
    x = tensor([], arrays[0][:0], STRIDE, padding, batch_size=3)
    y = layer(x, *arrays[1:])
    assert y.active_rows.item() == (14 if "onto" in name or name == "target" else 0)
    assert y.batch_size == 3
    gradient = mx.grad(lambda x, *rest: layer(x, *rest).feats.sum(), range(len(arrays[:2])))
    for _, leaf in tree_flatten(gradient(x, *arrays[1:])):
        assert not leaf.any()
