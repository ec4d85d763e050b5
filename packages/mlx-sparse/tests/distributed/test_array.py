import mlx.core as mx
import numpy as np

import mlx_sparse as ms

THIRD = np.array([1 / 3])


def test_a_numpy_operand_keeps_float64():
    A = ms.distributed.shard(ms.eye(1, dtype=mx.float64))
    assert (A @ THIRD).tolist() == A.with_data(THIRD).data.tolist() == [1 / 3]
