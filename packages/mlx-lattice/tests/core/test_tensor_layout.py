import mlx.core as mx
import pytest
from lattice_reference import example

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
