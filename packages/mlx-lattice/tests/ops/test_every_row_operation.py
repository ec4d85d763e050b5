"""Joins, selection, normalization and global pooling against plain MLX, from one table."""

import mlx.core as mx
import pytest
from lattice_reference import tensor
from lattice_tables import CELLS, JOINS, OTHERS, ROW_OPERATIONS
from twins import PAIRS, SINGLES, assert_close, check_twins, name_of, random_array

from mlx_lattice import SparseTensor, ops

UNCOMPILED = [stack for stack in [(), *SINGLES, *PAIRS] if "compile" not in stack]


@pytest.mark.parametrize("name", ROW_OPERATIONS)
@pytest.mark.parametrize("stack", UNCOMPILED, ids=name_of)
def test_row_operations_under_transforms(name, stack, rng):
    operation, reference = ROW_OPERATIONS[name]

    def anchored(result, feats, w, m):
        # MLX's jvp cannot take an argument that the result ignores.
        return result + 0 * (w.sum() + m.sum())

    def sparse(feats, w, m):
        y = operation(tensor(CELLS, feats, padding=2), w, m)
        return anchored(y.feats[:14] if isinstance(y, SparseTensor) else y, feats, w, m)

    arrays = [random_array(rng, shape, mx.float64) for shape in [(14, 3), (3,), (3, 3)]]
    check_twins(sparse, lambda *arrays: anchored(reference(*arrays), *arrays), arrays, stack)


def test_traced_rows_match_exact_ones(rng):
    feats, other = random_array(rng, (14, 2)), tensor(OTHERS, random_array(rng, (14, 2)))

    def run(coords, active_rows):
        x = SparseTensor(coords, feats, active_rows=active_rows, batch_size=3)
        results = [
            *(ops.sparse_sub(x, other, join=join) for join in JOINS),
            ops.crop(x, min_coord=-1, max_coord=1),
            ops.prune(x, [3, 1]),
            ops.instance_norm(x),
            ops.batch_norm(x),
            x.pad_to(20),
        ]
        grids = [y.to_dense(6, origin=-2) for y in results]
        again = SparseTensor.from_dense(grids[0]).to_dense()
        return *grids, again, ops.global_avg_pool(x), ops.lookup_coords(x, other.coords) * 1.0

    arguments = mx.array(CELLS), mx.array([11])
    mapped = mx.vmap(run)(*(a[None] for a in arguments))
    for actual, expected in zip(mapped, run(*arguments), strict=True):
        assert_close(actual[0], expected)


def test_bad_traced_structure_gives_nan_or_an_error():
    def traced(function):
        def run(coords):
            return function(SparseTensor(coords, mx.ones((14, 1))))

        return mx.vmap(run)(mx.array([CELLS]))

    with pytest.raises(ValueError, match="Pass batch_size"):
        traced(ops.global_sum_pool)
    assert mx.isnan(traced(lambda x: ops.global_sum_pool(x, batch_size=2))).all()
    maxima = traced(lambda x: ops.global_max_pool(x, batch_size=3))
    assert mx.isnan(maxima).flatten().tolist() == [False, True, False]
    assert mx.isnan(traced(lambda x: ops.prune(x, [0, 0]).feats)).all()
    assert mx.isnan(traced(lambda x: x.to_dense(1, batch_size=3))).all()
