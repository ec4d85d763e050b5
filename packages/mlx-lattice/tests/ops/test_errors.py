import lattice_reference as ref
import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import line

import mlx_lattice
from mlx_lattice import SparseTensor, nn, ops

X, COARSE = ref.line([0, 1], [1, 2]), ref.line([0], [1], 2)


W = mx.ones((8, 1, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: X + COARSE, "same stride"),
        (lambda: X + ops.cat([X, X]), "number of channels"),
        (lambda: X * mx.ones((3, 1)), "other operand"),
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
