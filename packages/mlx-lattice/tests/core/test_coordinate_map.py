import mlx.core as mx
import pytest
from lattice_memory import assert_flat_memory
from lattice_reference import random_tensor

from mlx_lattice import ops


@pytest.mark.large
def test_memory_is_flat_over_passes_on_one_cloud():
    x, other, weight = random_tensor(), random_tensor(1), mx.ones((8, 2, 2))

    def step(i):
        grown = ops.generative_conv_transpose3d(ops.max_pool3d(x), weight)
        pruned = ops.prune_mask(grown, grown.feats[:, 0] > 0)
        mx.eval(
            x * other,
            x + pruned,
            ops.conv_transpose3d(ops.sum_pool3d(x), weight, coordinates=pruned),
        )

    assert_flat_memory(step)
