import mlx.core as mx
import pytest
from lattice_reference import along_x, column, line, tensor

from mlx_lattice import ops


def test_padding_stays_out_of_global_pooling():
    x = tensor(along_x(range(4)), mx.array([[1.0], [2], [3], [4]]), padding=3)
    assert ops.global_avg_pool(ops.max_pool3d(x).pad_to(5)).tolist() == [[3]]


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16])
def test_a_half_precision_mean(dtype):
    x = line(range(5000), [1, 2] * 2500).astype(dtype)
    assert ops.global_avg_pool(x).tolist() == [[1.5]]
    assert ops.global_avg_pool(x * 100).tolist() == [[150]]


def test_global_pooling_follows_the_batch_column():
    x = ops.sparse_collate([[[0, 0, 0]], [[0, 0, 0], [1, 0, 0]]], [[[1.0]], [[2.0], [2.0]]])
    y = ops.prune(x, [2, 0, 1])
    assert ops.global_sum_pool(y).tolist() == [[1], [4]]
    assert ops.topk_rows(y, [1, 0]).tolist() == [1]
    assert column(mx.grad(lambda y: ops.global_max_pool(y).sum())(y)) == [1, 1, 0]
