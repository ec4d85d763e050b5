import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from lattice_reference import along_x, assert_rows, cells_of, clouds, column, filled, line
from twins import random_array

import mlx_lattice
from mlx_lattice import SparseTensor, ops


@given(clouds(0))
def test_selection(cloud):
    x, rows = filled(cloud, batch_size=4)
    order = cloud.rng.permutation(len(rows))[: len(rows) // 2]
    chosen = [cloud.cells[i] for i in order]
    boxed = [c for c in rows if -1 <= c[1] <= 1 and c[2] <= 0]
    for y, cells in (
        (ops.prune(x, order), chosen),
        (ops.prune_mask(x, np.isin(range(x.capacity), order)), [c for c in rows if c in chosen]),
        (ops.crop(x, min_coord=(-1, -9, -9), max_coord=(1, 0, 9)), boxed),
    ):
        assert_rows(y, cells, [rows[c] for c in cells])
        assert y.capacity == len(cells)
        assert y.batch_counts == tuple(sum(c[0] == b for c in cells) for b in range(4))

    x = x.replace(feats=random_array(cloud.rng, x.shape))
    scores, counts, expected = x.feats[:, 0].tolist(), [4, 9, 200, 1], []
    for batch, count in enumerate(counts):
        members = sorted((i for i, c in enumerate(rows) if c[0] == batch), key=scores.__getitem__)
        expected += members[::-1][: count // 2][::-1]
    assert ops.topk_rows(x, counts, rho=0.5).tolist() == expected


def test_integer_features_are_moved_exactly():
    x = SparseTensor(along_x(range(3)), [[2**30 + 1], [5], [-7]])
    assert column(ops.prune(x, [2, 0])) == [-7, 2**30 + 1]
    assert x.to_dense((4, 1, 1)).flatten().tolist() == [2**30 + 1, 5, -7, 0]
    assert column(ops.reindex_sparse(x.pad_to(4), line([1, 8], [0, 0]), fill=-1)) == [5, -1]


def test_mapping_over_masks_alone():
    x, masks = line([0, 1, 2], [1, 2, 4]).pad_to(4), mx.array([[1, 0, 1, 0], [0, 1, 0, 1]]) > 0
    sums = mx.vmap(lambda mask: ops.global_sum_pool(ops.prune_mask(x, mask)))(masks)
    assert sums.flatten().tolist() == [5, 2]


def test_everything_pruned():
    nothing = ops.prune_mask(line([0, 1], [1, 2], 2), mx.array([False, False]))
    y = ops.generative_conv_transpose3d(nothing, mx.ones((8, 1, 3)))
    assert (y.shape, y.stride, ops.global_sum_pool(y).tolist()) == ((0, 3), (1, 1, 1), [[0, 0, 0]])


def test_a_prune_that_escapes_stock_compile():
    x, masks = line([0, 1], [1, 2]), [mx.array([True, False]), mx.array([False, True])]

    def total(prune, x):
        return prune(x, masks[0]) + prune(x, masks[1])

    with pytest.raises(ValueError, match=r"mlx_lattice\.compile"):
        total(mx.compile(ops.prune_mask), x)
    # Inside another transform the dead key looks alive, and only evaluation can notice.
    with pytest.raises((ValueError, RuntimeError), match=r"eval|compile"):
        mx.eval(
            mx.grad(lambda w: (total(mx.compile(ops.prune_mask), x).feats * w).sum())(x.feats * 2)
        )
    y = total(mlx_lattice.compile(ops.prune_mask), x)
    assert (cells_of(y), column(y)) == (cells_of(x), [1, 2])
