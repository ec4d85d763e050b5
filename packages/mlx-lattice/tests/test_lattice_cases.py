"""Inputs that trip other sparse convolution libraries."""

import lattice_reference as ref
import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import along_x, cells_of, column, line, tensor
from twins import assert_close, random_array

import mlx_lattice
from mlx_lattice import SparseTensor, nn, ops


@pytest.mark.large
def test_same_bits_on_any_threads(rng, assert_same_bits_on_any_threads):
    coords = np.unique(rng.integers(0, 24, (9000, 4)) * (0, 1, 1, 1), axis=0)
    feats, weight = random_array(rng, (len(coords), 16)), random_array(rng, (27, 16, 16))

    def loss(feats, weight):
        y = ops.batch_norm(ops.subm_conv3d(SparseTensor(coords, feats), weight))
        return ops.global_avg_pool(ops.max_pool3d(y)).square().sum()

    assert_same_bits_on_any_threads(lambda: mx.grad(loss, (0, 1))(feats, weight))


def test_everything_pruned():
    nothing = ops.prune_mask(line([0, 1], [1, 2], 2), mx.array([False, False]))
    y = ops.generative_conv_transpose3d(nothing, mx.ones((8, 1, 3)))
    assert (y.shape, y.stride, ops.global_sum_pool(y).tolist()) == ((0, 3), (1, 1, 1), [[0, 0, 0]])


def test_duplicates_merge_on_request():
    coords, feats = along_x([0, 0, 1]), [[1.0], [3.0], [5.0]]
    x = ops.sparse_from_coordinates(coords, feats, duplicate_reduction="mean")
    assert (x.coords.tolist(), column(x)) == (along_x([0, 1]), [2, 5])
    with pytest.raises(ValueError, match=r"duplicates.*duplicate_reduction"):
        ops.sparse_from_coordinates(coords, feats)


def test_a_product_is_an_inner_join():
    y = line([0, 1], [1, 2]) * line([1, 2], [3, 4])
    assert (y.coords.tolist(), column(y)) == (along_x([1]), [6])


def test_a_minkowski_kernel_after_conversion():
    theirs = mx.zeros((27, 1, 1)).at[14].add(1)  # x fastest
    ours = theirs.reshape(3, 3, 3, 1, 1).transpose(4, 2, 1, 0, 3)
    assert column(ops.subm_conv3d(line([0, 1], [1, 2]), ours)) == [2, 0]


def test_grouped_convolution():
    weight = mx.zeros((2, 3, 3, 3, 1))
    weight[:, 1, 1, 1, 0] = mx.array([3.0, 5.0])
    x = SparseTensor(along_x([0]), [[1.0, 2.0]])
    assert ops.subm_conv3d(x, weight, groups=2).feats.tolist() == [[3, 10]]


def test_padding_stays_out_of_statistics():
    x = tensor(along_x([0, 1]), mx.array([[3.0], [7.0]]), padding=2)
    for y in (ops.batch_norm(x), nn.BatchNorm(1)(x), ops.instance_norm(x)):
        assert_close(y.feats, [[-1], [1], [0], [0]])


def test_padding_stays_out_of_global_pooling():
    x = tensor(along_x(range(4)), mx.array([[1.0], [2], [3], [4]]), padding=3)
    assert ops.global_avg_pool(ops.max_pool3d(x).pad_to(5)).tolist() == [[3]]


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16])
def test_a_half_precision_mean(dtype):
    x = line(range(5000), [1, 2] * 2500).astype(dtype)
    assert ops.global_avg_pool(x).tolist() == [[1.5]]
    assert ops.global_avg_pool(x * 100).tolist() == [[150]]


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


def test_a_voxel_round_trip():
    point = [[0.9, 0, 0]]
    assert ops.devoxelize(point, ops.voxelize(point, [[7.0]]), interpolation="nearest").item() == 7


def test_global_pooling_follows_the_batch_column():
    x = ops.sparse_collate([[[0, 0, 0]], [[0, 0, 0], [1, 0, 0]]], [[[1.0]], [[2.0], [2.0]]])
    y = ops.prune(x, [2, 0, 1])
    assert ops.global_sum_pool(y).tolist() == [[1], [4]]
    assert ops.topk_rows(y, [1, 0]).tolist() == [1]
    assert column(mx.grad(lambda y: ops.global_max_pool(y).sum())(y)) == [1, 1, 0]


def test_overlapping_generative_windows_merge():
    y = ops.generative_conv_transpose3d(
        line([0, 1], [1, 10], 2), mx.ones((3, 1, 1)), kernel_size=(3, 1, 1)
    )
    assert (y.coords.tolist(), column(y)) == (along_x(range(5)), [1, 1, 11, 10, 10])


def test_replacing_coordinates_keeps_the_padding():
    x = tensor(along_x([5, 6]), mx.ones((2, 1)), padding=2)
    for y in (x.replace(stride=2), x.replace(coords=x.coords + 1)):
        assert y.active_rows.item() == 2


def test_weights_edited_in_place_are_seen():
    x, target, weight = line([0], [1], 2), line([0, 1], [0, 0]), mx.ones((8, 1, 1))
    assert column(ops.conv_transpose3d(x, weight, coordinates=target)) == [1, 1]
    weight *= 5
    assert column(ops.conv_transpose3d(x, weight, coordinates=target)) == [5, 5]


def test_an_unmatched_row_of_a_normalized_half_is_its_bias():
    x, weight = line([0], [3], 2).astype(mx.float16), mx.full((8, 1, 1), 300, mx.float16)
    y = ops.normalized_conv_transpose3d(x, weight, mx.ones(1), coordinates=line([0, 9], [0, 0]))
    assert (column(y), y.dtype) == ([4, 1], mx.float16)


def test_wide_half_convolution():
    x = SparseTensor(along_x([0, 1]), mx.ones((2, 32), mx.float16))
    assert (ops.subm_conv3d(x, mx.ones((32, 3, 3, 3, 32), mx.float16)).feats == 64).all()


def test_upsampled_coordinates_never_wrap():
    with pytest.raises(ValueError, match="int32"):
        ops.pool_transpose3d(line([2**30], [1], 2))


def test_the_trilinear_example():
    y = ops.trilinear_upsample3d(line([0, 1], [0, 6], (3, 1, 1)), stride=(3, 1, 1))
    assert (y.coords.tolist(), column(y)) == (along_x(range(-2, 6)), [0, 0, 0, 2, 4, 6, 6, 6])


@pytest.mark.parametrize("size", [2, 3])
def test_a_tie_goes_to_the_lowest_row_in_both_modes(size):
    x = line([1, 0], [5, 5])

    def pooled(feats):
        return ops.max_pool3d(x.replace(feats=feats), kernel_size=size).feats.sum()

    assert mx.grad(pooled)(x.feats).tolist() == [[1], [0]]
    assert mx.jvp(pooled, [x.feats], [mx.array([[1.0], [10.0]])])[1][0].item() == 1


X, COARSE = ref.line([0, 1], [1, 2]), ref.line([0], [1], 2)
W = mx.ones((8, 1, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: X + COARSE, "same stride"),
        (lambda: X + ops.cat([X, X]), "number of channels"),
        (lambda: X * mx.ones((2, 1)), "other operand"),
        (lambda: ops.cat([]), "at least one"),
        (lambda: ops.sparse_add(X, X, join="full"), "join"),
        (lambda: ops.sparse_binary(X, X, "pow"), "op must"),
        (lambda: ops.reindex_sparse(X, COARSE), "same stride"),
        (lambda: ops.gather_aligned_features(X, [2]), "is 2"),
        (lambda: ops.conv_transpose3d(X, W), "multiple"),
        (lambda: ops.conv_transpose3d(COARSE, W, coordinates=COARSE), "output's stride"),
        (lambda: ops.pool_transpose3d(COARSE, COARSE), "output's stride"),
        (lambda: ops.trilinear_upsample3d(COARSE, stride=3), "multiple"),
        (lambda: ops.target_kernel_relation(X, X, stride=2), "output's stride"),
        (lambda: ops.conv3d(X, W, kernel_size=2, groups=2), "groups must divide"),
        (lambda: ops.conv3d(X, W, kernel_size=2, groups=0), "groups"),
        (lambda: ops.conv3d(X, W, kernel_size=2, convention="torch"), "convention"),
        (lambda: ops.sum_pool3d(X, spatial_shape=4), "only with"),
        (lambda: ops.sum_pool3d(X, convention="dense", spatial_shape=1), "row 1 is at"),
        (lambda: ops.sum_pool3d(X, convention="dense", spatial_shape=(2, 1, 1)), "output shape"),
        (lambda: ops.normalized_conv_transpose3d(COARSE, W, eps=0), "eps"),
        (lambda: ops.linear(X, mx.ones((3, 2))), "weight must"),
        (lambda: ops.global_max_pool(X, batch_size=2), "batch 1 is empty"),
        (lambda: ops.global_sum_pool(X, batch_size=0), "name batch 0"),
        (lambda: ops.global_sum_pool(line([0], [1], batch_size=2), batch_size=1), "has 2 batches"),
        (lambda: ops.broadcast(X, mx.ones((0, 1))), "name batch 0"),
        (lambda: ops.batch_norm(X, weight=mx.ones(2)), "weight must"),
        (lambda: ops.layer_norm(X, eps=0), "eps"),
        (lambda: ops.dropout(X, p=1), "p must"),
        (lambda: ops.gelu(X, approximate="slow"), "approximate"),
        (lambda: ops.prune(X, [0, 0]), "duplicate"),
        (lambda: ops.prune(X, [-1]), "active rows"),
        (lambda: ops.prune(X.pad_to(3), [2]), "active rows"),
        (lambda: ops.prune_mask(X, [1, 0]), "bool"),
        (lambda: ops.prune_mask(X.pad_to(3), [True] * 3), "padding"),
        (lambda: ops.crop(X, min_coord=1, max_coord=0), "exceed"),
        (lambda: ops.topk_rows(X, [-1]), "counts"),
        (lambda: ops.topk_rows(X, []), "each of 1 batches"),
        (lambda: ops.sparse_binary(X, X, lambda a, b: a.sum(0)), "op's result"),
        (lambda: ops.sparse_collate([[[0.5, 0, 0]]], [[[1.0]]]), "integers"),
        (lambda: ops.sparse_collate([[[0, 0, 0]]], []), "as many"),
        (lambda: ops.devoxelize([[np.nan, 0, 0]], X), "NaN"),
        (lambda: ops.devoxelize([[0, 0, 0]], X, interpolation="cubic"), "interpolation"),
        (lambda: X.pad_to(1), "hold 2 rows"),
        (lambda: X.to_dense(1), "outside the grid"),
        (lambda: line([-1], [1]).to_dense(), "origin"),
        (lambda: X.to_dense(2000), "too many"),
        (lambda: SparseTensor.from_dense(mx.ones((2, 2))), "channels"),
        (lambda: X.reuse_coords_from(COARSE), "same coordinate key"),
        (lambda: nn.Conv3d(3, 4, groups=2), "groups"),
        (lambda: nn.SubmConv3d(1, 1, kernel_size=2), "odd"),
        (lambda: nn.BatchNorm(2)(X), "2 channels"),
        (lambda: nn.BatchNorm(1)(X, residual=COARSE), "residual"),
        (lambda: mlx_lattice.models.MinkUNet(1, 1, widths=(4, 4, 4)), "as many stages"),
        (lambda: mlx_lattice.models.SparseResNet(1, 1, depths=(1,)), "a depth for each"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
