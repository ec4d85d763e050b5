import operator

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lattice_reference import along_x, assert_rows, clouds, column, filled, joined, line
from lattice_tables import JOINS

from mlx_lattice import SparseTensor, ops


@pytest.mark.parametrize("join", JOINS)
@given(clouds(0), clouds(0), st.integers(0, 1))
def test_joins(join, first, second, padding):
    (x, a), (y, b) = filled(first, padding), filled(second, batch_size=5)
    cells, zero = joined(a, b, join), np.zeros(2)
    functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
    for name, function in {**functions, "maximum": np.maximum, "minimum": np.minimum}.items():
        result = getattr(ops, f"sparse_{name}")(x, y, join=join)
        assert_rows(result, cells, [function(a.get(c, zero), b.get(c, zero)) for c in cells])
        assert result.batch_size == 5
    result = ops.sparse_binary(x, y, "sub", join=join, lhs_fill=7, rhs_fill=2)
    assert_rows(result, cells, [a.get(c, zero + 7) - b.get(c, zero + 2) for c in cells])
    side_by_side = ops.sparse_cat_aligned(x, y, join=join)
    assert_rows(side_by_side, cells, [[*a.get(c, zero), *b.get(c, zero)] for c in cells])
    assert side_by_side.same_coords(result)

    alignment = ops.align_sparse(x, y, join=join)
    for rows, side in ((alignment.lhs_rows, list(a)), (alignment.rhs_rows, list(b))):
        assert rows[: len(cells)].tolist() == [side.index(c) if c in side else -1 for c in cells]
    gathered = ops.gather_aligned_features(x, alignment.lhs_rows, fill=9)[: len(cells)]
    assert gathered.tolist() == [a.get(c, zero + 9).tolist() for c in cells]
    assert_rows(ops.reindex_sparse(x, y, fill=3), list(b), [a.get(c, zero + 3) for c in b])


def test_operators():
    x, y = line([0, 1], [1, 2]), line([1, 2], [3, 4])
    results = [x + y, x - y, x & y, y / x, 2 * x, x / 2, 1 - x, -x, x + mx.ones(1), sum([x, x])]
    assert list(map(column, results)) == [
        [1, 5, 4], [1, -1, -4], [6], [1.5], [2, 4], [0.5, 1], [0, -1], [-1, -2], [2, 3], [2, 4]
    ]  # fmt: skip
    assert (x + x).same_coords(x)
    assert (x + line([1], [1])).same_coords(x)
    assert ops.cat([x, y, x], join="outer").feats.tolist() == [[1, 0, 1], [2, 3, 2], [0, 4, 0]]
    for refused in (len, bool, np.asarray, lambda x: operator.eq(x, x)):
        with pytest.raises(TypeError, match="feats"):
            refused(x)


def test_a_fill_that_is_an_array_has_a_gradient_even_at_zero():
    x = SparseTensor([[0, 0, 0, 0]], [[1.0, 2.0]])
    target = SparseTensor([[0, i, 0, 0] for i in range(4)], mx.ones((4, 1)))
    gradient = mx.grad(lambda fill: ops.reindex_sparse(x, target, fill=fill).feats.sum())
    assert gradient(mx.array(0.0)).item() == 3 * 2


@pytest.mark.parametrize("capacity", [3, 8])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_sum_that_adds_no_row_keeps_the_left_key(capacity, rows):
    coords = [[0, 0, 0, 0], [0, 1, 0, 0], [0, 2, 0, 0]]
    x = SparseTensor(coords, mx.ones((3, 1))).pad_to(capacity)
    y = SparseTensor(coords[:rows], mx.ones((rows, 1)), coord_manager=x.coord_manager)
    assert (x + y).same_coords(x)
    assert (x + y).feats[:3, 0].tolist() == [2] * rows + [1] * (3 - rows)


def test_a_product_is_an_inner_join():
    y = line([0, 1], [1, 2]) * line([1, 2], [3, 4])
    assert (y.coords.tolist(), column(y)) == (along_x([1]), [6])
