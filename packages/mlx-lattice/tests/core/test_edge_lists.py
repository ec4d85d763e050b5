import pickle

import mlx.core as mx
import numpy as np
import pytest

from mlx_lattice import KernelRelation, ops

CELLS = np.unique(np.random.default_rng(0).integers(0, 4, (40, 4)), axis=0)


def members(relation):
    arrays = "row_offsets", "neighbors", "counts", "out_coords"
    sizes = "n_in_capacity", "n_out_capacity", "n_kernels", "edge_capacity", "kernel_offsets"
    matrix = relation.to_sparse(mx.arange(relation.n_kernels) + 1.0).todense()
    listed = [*relation.edges, matrix, *(getattr(relation, name) for name in arrays)]
    return [array.tolist() for array in listed] + [getattr(relation, name) for name in sizes]


@pytest.mark.parametrize(
    "build",
    [
        lambda: ops.build_kernel_relation(CELLS, None, 2, 2, 0, 1),
        lambda: ops.build_submanifold_kernel_relation(CELLS, None, 3, 1),
        lambda: ops.build_transposed_kernel_relation(CELLS, None, 3, 2, 1, 1),
        lambda: ops.build_generative_relation(CELLS, None, 2, 2),
    ],
)
def test_shuffled_and_padded_edges_give_the_relation_again(build):
    built = build()
    order = np.random.default_rng(0).permutation(built.edge_capacity)
    relation = KernelRelation(
        *(np.append(np.asarray(column)[order], -7) for column in built.edges),
        row_offsets=built.row_offsets,
        counts=built.counts,
        kernel_offsets=built.kernel_offsets,
        out_coords=built.out_coords,
        n_in_capacity=built.n_in_capacity,
    )
    assert members(relation) == members(built) == members(pickle.loads(pickle.dumps(relation)))
    assert relation.input_exclusive == built.input_exclusive


def test_sizes_are_inferred_and_a_tap_may_repeat():
    relation = KernelRelation([0, 2, 1], [1, 1, 0], [1, 1, 0])
    assert relation.to_sparse([2.0, 3.0]).todense().tolist() == [[0, 2, 0], [3, 0, 3]]
    assert (relation.out_coords, relation.kernel_offsets) == (None, ())
    assert mx.grad(lambda taps: relation.to_sparse(taps).data.sum())(mx.ones(2)).tolist() == [1, 2]
    with pytest.raises(ValueError, match="several edges of one tap"):
        _ = relation.neighbors
    assert KernelRelation([], [], [], n_out_capacity=2).neighbors.tolist() == [[-1], [-1]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"in_rows": [0]}, "in_rows must have shape"),
        ({"in_rows": [0, -1]}, "edge 1 has -1"),
        ({"out_rows": [0, 2**31]}, "out_rows must be from 0"),
        ({"kernel_ids": [0.0, 1.0]}, "must hold integers"),
        ({"n_kernels": 1}, "kernel_ids must be from 0"),
        ({"n_out_capacity": 1}, "out_rows must be from 0"),
        ({"n_in_capacity": 2.5}, "must be an integer"),
        ({"counts": [3, 2]}, "counts must"),
        ({"counts": [2, 1]}, r"counts\[1\]"),
        ({"row_offsets": [0, 2, 2]}, "row_offsets must"),
        ({"kernel_offsets": [(0, 0, 0)], "n_kernels": 2}, "kernel_offsets must have shape"),
        ({"out_coords": [[0, 0, 0, 0]], "n_out_capacity": 2}, "out_coords must have shape"),
    ],
)
def test_bad_edges(change, message):
    with pytest.raises(ValueError, match=rf"\[KernelRelation\] .*{message}"):
        KernelRelation(**{"in_rows": [0, 1], "out_rows": [0, 1], "kernel_ids": [0, 1]} | change)


def test_traced_edges_are_refused():
    with pytest.raises(ValueError, match="Build the relation outside"):
        mx.compile(lambda rows: KernelRelation(rows, rows, rows).counts)(mx.array([0]))
