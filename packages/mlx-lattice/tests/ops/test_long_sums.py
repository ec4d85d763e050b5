import mlx.core as mx
import numpy as np
import pytest
from twins import random_array

from mlx_lattice import SparseTensor, ops


@pytest.mark.large
def test_same_bits_on_any_threads(rng, assert_same_bits_on_any_threads):
    coords = np.unique(rng.integers(0, 24, (9000, 4)) * (0, 1, 1, 1), axis=0)
    feats, weight = random_array(rng, (len(coords), 16)), random_array(rng, (27, 16, 16))

    def loss(feats, weight):
        y = ops.batch_norm(ops.subm_conv3d(SparseTensor(coords, feats), weight))
        return ops.global_avg_pool(ops.max_pool3d(y)).square().sum()

    assert_same_bits_on_any_threads(lambda: mx.grad(loss, (0, 1))(feats, weight))
