"""Padding, batches and precision where a user's own code meets the package's."""

import pickle

import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import along_x
from twins import assert_close

import mlx_lattice
from mlx_lattice import SparseTensor, ops


def pair():
    return SparseTensor(along_x([0, 1]), [[1.0], [2.0]])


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


def test_editing_a_result_in_place_leaves_the_operand():
    def in_place(feats):
        feats += 1
        return feats

    x = pair()
    in_place(ops.reindex_sparse(x, x).feats)
    ops.map_features(x, in_place)
    assert x.feats.tolist() == [[1], [2]]


def test_our_compile_keeps_a_number_of_batches_that_was_not_declared():
    x = SparseTensor([[0, 0, 0, 0], [1, 1, 0, 0]], [[1.0], [2.0]])
    pruned = mlx_lattice.compile(lambda x: ops.prune_mask(x, x.feats[:, 0] < 2))(x)
    assert ops.global_sum_pool(pruned).tolist() == [[1], [0]]


def test_padding_one_cloud_again_gives_the_same_key():
    x = pair()
    assert x.pad_to(4).same_coords(x.pad_to(4))


def test_row_norms_in_double_precision():
    rows = np.array([[1e8, 1e8 + 1, 1e8 + 2]])
    with mx.stream(mx.cpu):
        x = SparseTensor(along_x([0]), mx.array(rows, mx.float64))
        assert_close(ops.layer_norm(x).feats, (rows - rows.mean()) / np.sqrt(rows.var() + 1e-5))
        assert_close(ops.rms_norm(x).feats, rows / np.sqrt((rows**2).mean() + 1e-5))


def test_sets_and_tensors_as_queries():
    coords = along_x([1, 0])
    assert ops.lookup_coords(coords, pair().pad_to(3)).tolist() == [1, 0, -1]
    assert ops.contains_coords(coords, ops.downsample_coords(coords)).tolist() == [True]


def test_a_quantization_pickles_and_gives_no_labels_to_bad_traced_points():
    def labels(points):
        return ops.majority_labels(ops.sparse_quantize(points), mx.array([5, 1]))

    points = mx.array([[0.0, 0, 0], [1, 1, 1]])
    copy = pickle.loads(pickle.dumps(ops.sparse_quantize(points)))
    assert ops.majority_labels(copy, [5, 1]).tolist() == [5, 1]
    spoiled = points * mx.array([[mx.nan], [1]])
    assert mx.vmap(labels)(mx.stack([points, spoiled])).tolist() == [[5, 1], [-1, -1]]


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
