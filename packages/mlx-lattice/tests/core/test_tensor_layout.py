import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import cells_of, example, line

import mlx_lattice
from mlx_lattice import SparseTensor, ops


def test_empty_batches_survive_a_stride():
    assert ops.sum_pool3d(example(batch_counts=[2, 1, 0])).batch_counts == (1, 1, 0)


def test_a_batch_that_is_pruned_away_still_counts():
    assert ops.global_sum_pool(ops.sum_pool3d(ops.prune(example(), [0]))).tolist() == [[1], [0]]


def test_our_compile_keeps_a_number_of_batches_that_was_not_declared():
    x = SparseTensor([[0, 0, 0, 0], [1, 1, 0, 0]], [[1.0], [2.0]])
    pruned = mlx_lattice.compile(lambda x: ops.prune_mask(x, x.feats[:, 0] < 2))(x)
    assert ops.global_sum_pool(pruned).tolist() == [[1], [0]]


@pytest.mark.parametrize("layer", [ops.sum_pool3d, ops.pool_transpose3d])
@pytest.mark.parametrize("declared", [True, False])
def test_traced_rows_outside_the_spatial_shape_give_nan(layer, declared):
    def total(coords, feats, active_rows):
        x = SparseTensor(
            coords, feats, 2, active_rows=active_rows, spatial_shape=4 if declared else None
        )
        return layer(x, convention="dense", spatial_shape=None if declared else 4).feats.sum()

    coords, feats = mx.array([[0, 3, 0, 0], [0, 4, 0, 0]]), mx.array([[1.0], [2.0]])
    both = mx.value_and_grad(total, argnums=1)
    value, gradient = mx.compile(both)(coords, feats, mx.array([2]))
    assert mx.isnan(value)
    assert mx.isnan(gradient[0])
    traced, eager = (f(coords, feats, mx.array([1])) for f in (mx.compile(both), both))
    assert [part.tolist() for part in traced] == [part.tolist() for part in eager]
    with pytest.raises(ValueError, match="within spatial_shape"):
        total(coords, feats, mx.array([2]))


def voxel(stride=1, position=1):
    return line([position], [5], stride, spatial_shape=8)


@pytest.mark.parametrize(
    ("operation", "shape"),
    [
        (lambda x: x.replace(stride=4), 8),
        (lambda x: x.replace(coords=x.coords + 1), 8),
        (lambda x: x.astype(mx.float16).pad_to(3).trim(), 8),
        (lambda x: ops.prune(ops.crop(x, min_coord=0, max_coord=3), [0]), 8),
        (lambda x: ops.subm_conv3d(ops.relu(ops.batch_norm(x)), mx.ones((27, 1, 1))), 8),
        (lambda x: x + line([2], [1], 2), 8),
        (lambda x: line([1], [1], 2) * x, 8),
        (lambda x: x + line([9], [1], 2, spatial_shape=10), 10),
        (lambda x: ops.reindex_sparse(x, line([2], [1], 2)), 8),
        (ops.max_pool3d, 4),
        (lambda x: ops.sum_pool3d(x, kernel_size=4, stride=3), 3),
        (lambda x: ops.conv3d(x, mx.ones((27, 1, 1)), stride=2), 4),
        (lambda x: ops.conv3d(x, mx.ones((27, 1, 1)), stride=2, coordinates=[[0, 3, 0, 0]]), 4),
        (lambda x: ops.generative_conv_transpose3d(x, mx.ones((8, 1, 1))), 16),
        (lambda x: ops.conv_transpose3d(x, mx.ones((27, 1, 1)), kernel_size=3), 17),
        (lambda x: ops.pool_transpose3d(ops.max_pool3d(x), x), 8),
    ],
)
@pytest.mark.parametrize("transform", [lambda f: f, mlx_lattice.compile], ids=["eager", "compiled"])
def test_the_spatial_shape_is_kept(operation, shape, transform):
    y = transform(operation)(voxel(2))
    assert y.spatial_shape == (shape,) * 3
    assert y.to_dense().shape[1:4] == (shape,) * 3


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: x.replace(coords=x.coords - mx.array([0, 2, 0, 0])),
        lambda x: x + line([9], [1], 2),
        lambda x: ops.pool_transpose3d(x, kernel_size=3, padding=1),
    ],
)
@pytest.mark.parametrize("transform", [lambda f: f, mlx_lattice.compile], ids=["eager", "compiled"])
def test_a_shape_that_does_not_hold_the_rows_is_dropped(operation, transform):
    assert transform(operation)(voxel(2)).spatial_shape is None


def test_layers_still_clip_after_replace():
    x = voxel(position=7).replace(stride=4)
    y = ops.sum_pool3d(x, kernel_size=3, stride=1, padding=1, convention="dense")
    assert {cell[1] for cell in cells_of(y)} == {6, 7}
    assert x.batch_counts is None


def dense_layers(x):
    options = {"kernel_size": 3, "stride": 1, "padding": 1, "convention": "dense"}
    x = ops.conv3d(x, mx.ones((27, 1, 1)), **options)
    return ops.pool_transpose3d(x, **options)


@pytest.mark.parametrize(
    "move",
    [
        lambda x, coords: x.replace(coords=coords),
        lambda x, coords: x + SparseTensor(coords, x.feats),
        lambda x, coords: x.replace(coords=coords) + x,
        lambda x, coords: x.replace(coords=coords).replace(coords=x.coords),
        lambda x, coords: ops.conv3d(x, mx.ones((27, 1, 1)), coordinates=coords),
        lambda x, coords: ops.reindex_sparse(x, SparseTensor(coords, x.feats), fill=1),
        lambda x, coords: ops.crop(x.replace(coords=coords), min_coord=0, max_coord=7),
    ],
)
def test_traced_rows_are_clipped_only_if_they_stayed_on_the_grid(move):
    def network(x, coords):
        return dense_layers(move(x, coords))

    def loss(feats, coords, network):
        return network(x.replace(feats=feats), coords).trim().feats.square().sum()

    x, compiled = line([1, 6], [5, 3], spatial_shape=8), mlx_lattice.compile(network)
    nested = mlx_lattice.compile(lambda *args: dense_layers(mlx_lattice.compile(move)(*args)))
    for shift in 1, 2:
        coords = x.coords + mx.array([0, shift, 0, 0])
        expected = network(x, coords)
        assert expected.spatial_shape == ((8, 8, 8) if shift == 1 else None)
        for found in compiled(x, coords).trim(), nested(x, coords).trim():
            assert found.spatial_shape == expected.spatial_shape
            assert found.coords.tolist() == expected.coords.tolist()
            np.testing.assert_allclose(found.feats, expected.feats, rtol=1e-6)
        gradients = (mx.grad(loss)(x.feats, coords, f) for f in (compiled, network))
        np.testing.assert_allclose(*gradients, rtol=1e-5)
