import mlx.core as mx
import numpy as np
from lattice_reference import along_x, tensor
from lattice_tables import standardized
from twins import assert_close, random_array

from mlx_lattice import SparseTensor, nn, ops


def test_batch_norm_is_precise_where_the_mean_dwarfs_the_spread(rng):
    feats = random_array(rng, (3000, 2)) + 10_000
    y = ops.batch_norm(SparseTensor(along_x(range(3000)), feats))
    assert_close(y.feats, standardized(feats.astype(mx.float64), 0))


def test_row_norms_in_double_precision():
    rows = np.array([[1e8, 1e8 + 1, 1e8 + 2]])
    with mx.stream(mx.cpu):
        x = SparseTensor(along_x([0]), mx.array(rows, mx.float64))
        assert_close(ops.layer_norm(x).feats, (rows - rows.mean()) / np.sqrt(rows.var() + 1e-5))
        assert_close(ops.rms_norm(x).feats, rows / np.sqrt((rows**2).mean() + 1e-5))


def test_padding_stays_out_of_statistics():
    x = tensor(along_x([0, 1]), mx.array([[3.0], [7.0]]), padding=2)
    for y in (ops.batch_norm(x), nn.BatchNorm(1)(x), ops.instance_norm(x)):
        assert_close(y.feats, [[-1], [1], [0], [0]])
