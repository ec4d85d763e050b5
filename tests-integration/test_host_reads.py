"""Operations that read values to find their structure, between an inner transform and an outer one.

A plain `mx.eval` there cuts the graph that the outer derivative needs.
"""

import mlx.core as mx
import pytest

import mlx_sparse as ms
from mlx_lattice import SparseTensor, ops


def tensor(values):
    return SparseTensor([[0, x, 0, 0] for x in range(3)], values[:, None])


def through_a_pattern(values):
    return ms.coo_array((values, (mx.arange(3), mx.argsort(values))), (3, 3)).data


READERS = {
    "fromdense": lambda v: ms.fromdense(v[None]).data,
    "eliminate_zeros": lambda v: ms.diags(v).eliminate_zeros().data,
    "indexing": lambda v: ms.diags(v)[v > 0, :].data,
    "indices": through_a_pattern,
    "voxelize": lambda v: ops.voxelize(mx.stack([v] * 3, 1), v[:, None]).feats,
    "prune": lambda v: ops.prune(tensor(v), mx.argsort(v)).feats,
    "prune_mask": lambda v: ops.prune_mask(tensor(v), v > 0).feats,
    "from_dense": lambda v: SparseTensor.from_dense(v.reshape(1, 3, 1, 1, 1)).feats,
}


@pytest.mark.parametrize("reader", READERS)
def test_the_outer_derivative_keeps_every_term(reader):
    def outer(x):
        slopes = mx.grad(lambda y: (y * y * y).sum())(2 * x)
        return READERS[reader](slopes).sum()

    assert mx.grad(outer)(mx.array([1.0, 2.0, 3.0])).tolist() == [24, 48, 72]
