import itertools

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_close, random_array

import mlx_sparse_kernels as kernels

CUBE = list(itertools.product((-1, 0, 1), repeat=3))
cells = st.lists(st.tuples(st.integers(0, 1), *[st.integers(-4, 4)] * 3), max_size=60)
strides = st.tuples(*[st.integers(1, 3)] * 3)


def as_coords(rows, dtype=np.int32):
    return mx.array(np.array(rows, dtype).reshape(-1, 4))


def reference_pairs(inputs, outputs, offsets, stride):
    rows = {tuple(cell): i for i, cell in enumerate(inputs)}
    return [
        (output, rows[wanted], tap)
        for output, (batch, *position) in enumerate(outputs)
        for tap, offset in enumerate(offsets)
        if (
            wanted := (
                batch,
                *(p * s + o for p, s, o in zip(position, stride, offset, strict=True)),
            )
        )
        in rows
    ]


def pairs_of(relation):
    columns = relation.pattern.row, relation.pattern.col, relation.taps
    return list(zip(*(column.tolist() for column in columns), strict=True))


@given(cells, strides, st.integers(0, 5), st.sampled_from([np.int32, np.int64]))
def test_distinct_cells_by_first_appearance(rows, stride, padding, dtype):
    coords = as_coords([*rows, *[(7, np.iinfo(dtype).max, 0, 0)] * padding], dtype)
    table = kernels.hash_coordinates(coords, active_rows=[len(rows)], stride=stride)
    coarse = [(b, *(c // s for c, s in zip(xyz, stride, strict=True))) for b, *xyz in rows]
    distinct = list(dict.fromkeys(coarse))
    assert list(map(tuple, table.coords.tolist())) == distinct
    assert table.active_rows.tolist() == [len(distinct)]
    assert table.inverse.tolist() == [*map(distinct.index, coarse), *[-1] * padding]
    found = [distinct.index(row) if row in distinct else -1 for row in rows]
    assert table.lookup(as_coords(rows, dtype)).tolist() == found


@given(
    cells, cells, strides, st.lists(st.tuples(*[st.integers(-3, 3)] * 3), min_size=1, max_size=70)
)
def test_kernel_map(input_rows, output_rows, stride, offsets):
    inputs, outputs = (
        kernels.hash_coordinates(as_coords(rows)) for rows in (input_rows, output_rows)
    )
    relation = kernels.map_kernel(inputs, outputs, offsets, stride=stride)
    assert relation.shape == (outputs.capacity, inputs.capacity)
    expected = reference_pairs(inputs.coords.tolist(), outputs.coords.tolist(), offsets, stride)
    assert pairs_of(relation) == expected
    assert pairs_of(relation.T) == [(i, o, tap) for o, i, tap in expected]


@pytest.mark.parametrize("ndim", [1, 2, 4])
@pytest.mark.parametrize("corner", [0, 2**31 - 5, -(2**31) + 4])
def test_other_numbers_of_axes(rng, ndim, corner):
    rows = rng.integers(-4, 5, (300, 1 + ndim)) + corner
    rows[:, 0] %= 2
    stride, offsets = (2, 1, 3, 4)[:ndim], rng.integers(-2, 4, (81, ndim)).tolist()
    inputs = kernels.hash_coordinates(rows, ndim=ndim)
    outputs = kernels.hash_coordinates(rows, stride=stride, keep_capacity=True, ndim=ndim)
    fine, coarse = (
        list(dict.fromkeys(map(tuple, r.tolist()))) for r in (rows, rows // (1, *stride))
    )
    assert list(map(tuple, inputs.coords.tolist())) == fine
    assert list(map(tuple, outputs.coords.tolist())) == coarse + [(0,) * (1 + ndim)] * (
        300 - len(coarse)
    )
    assert inputs.lookup(rows).tolist() == [fine.index(tuple(row)) for row in rows.tolist()]
    relation = kernels.map_kernel(inputs, outputs, offsets, stride=stride)
    assert pairs_of(relation) == reference_pairs(fine, coarse, offsets, stride) != []


def test_the_numbers_of_axes_must_agree():
    flat, solid = kernels.hash_coordinates([[0, 0, 0]], ndim=2), kernels.hash_coordinates([[0] * 4])
    for call, message in [
        (lambda: kernels.hash_coordinates([[0] * 6], ndim=5), "from 1 to 4"),
        (lambda: kernels.hash_coordinates([[0]], ndim=0), "ndim"),
        (lambda: kernels.hash_coordinates([[0] * 3], stride=(1, 1, 1), ndim=2), "each of 2 axes"),
        (lambda: flat.lookup(solid.coords), r"\(N, 3\)"),
        (lambda: kernels.map_kernel(flat, solid, [[0, 0]]), "same number of axes"),
        (lambda: kernels.map_kernel(flat, flat, CUBE), r"\(N, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_large_map_on_any_threads(rng, assert_same_bits_on_any_threads):
    table = kernels.hash_coordinates(rng.integers(0, (2, 30, 30, 30), (12_000, 4)))
    rows = table.coords.tolist()
    expected = reference_pairs(rows, rows, CUBE, (1, 1, 1))

    def compute():
        relation = kernels.map_kernel(table, table, CUBE)
        assert pairs_of(relation) == expected
        return [relation.pattern.indptr]

    assert_same_bits_on_any_threads(compute)


def test_the_ends_of_int32_do_not_wrap():
    low, high = -(2**31), 2**31 - 1
    table = kernels.hash_coordinates(as_coords([(0, high, 0, 0), (0, low, 0, 0), (0, 0, 0, 0)]))
    assert pairs_of(kernels.map_kernel(table, table, [(1, 0, 0), (-1, 0, 0)])) == []
    assert pairs_of(kernels.map_kernel(table, table, [(0, 0, 0)], stride=2)) == [(2, 2, 0)]
    assert table.lookup(as_coords([(0, 2**32, 0, 0), (0, low, 0, 0)], np.int64)).tolist() == [-1, 1]


def convolve(coords, active_rows, x, weights):
    table = kernels.hash_coordinates(coords, active_rows=active_rows, keep_capacity=True)
    relation = kernels.map_kernel(table, table, CUBE)
    return kernels.relation_matmul(relation, x, weights) + kernels.spmm(relation.pattern.T, None, x)


def test_traced_coordinates_are_padded_to_an_upper_bound(rng):
    grid = np.array(list(itertools.product([0], range(4), range(4), range(4))), np.int32)
    coords = mx.array(np.stack([rng.permutation(grid)[:30] for _ in range(3)]))
    active = mx.array([[30], [11], [0]])
    x, weights = random_array(rng, (30, 3)), random_array(rng, (27, 3, 3))
    gradient = mx.grad(lambda *args: convolve(*args).square().sum(), argnums=3)
    for f in (convolve, gradient):
        expected = mx.stack([f(coords[i], active[i], x, weights) for i in range(3)])
        compiled = mx.compile(f)
        assert_close(
            mx.stack([compiled(coords[i], active[i], x, weights) for i in range(3)]), expected
        )
        assert_close(mx.vmap(f, (0, 0, None, None))(coords, active, x, weights), expected)


@pytest.mark.parametrize(("x", "active"), [(2**40, 1), (0, 2), (0, -1)])
def test_bad_coordinates_raise_or_if_traced_give_nan(x, active):
    args = (
        as_coords([(0, x, 0, 0)], np.int64),
        mx.array([active]),
        mx.ones((1, 1)),
        mx.ones((27, 1, 1)),
    )
    with pytest.raises(ValueError, match="must lie in"):
        convolve(*args)
    assert mx.isnan(mx.compile(convolve)(*args)).all()


TABLE = kernels.hash_coordinates([[0, 0, 0, 0]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: kernels.hash_coordinates([[0, 0, 0]]), ValueError, r"\(N, 4\)"),
        (lambda: kernels.hash_coordinates(mx.zeros((1, 4))), TypeError, "integers"),
        (lambda: kernels.hash_coordinates(TABLE.coords, stride=0), ValueError, "stride"),
        (lambda: kernels.hash_coordinates(TABLE.coords, stride=(1, 2)), ValueError, "stride"),
        (
            lambda: kernels.hash_coordinates(TABLE.coords, active_rows=[1, 1]),
            ValueError,
            "one integer",
        ),
        (lambda: kernels.map_kernel(TABLE, TABLE, np.zeros((0, 3), int)), ValueError, "offsets"),
        (lambda: kernels.map_kernel(TABLE, TABLE, [[0, 0, 2**31]]), ValueError, "offsets"),
        (lambda: kernels.map_kernel(TABLE, TABLE.coords, CUBE), TypeError, "outputs"),
        (lambda: TABLE.lookup([0, 0, 0, 0]), ValueError, "queries"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_map_kernels_takes_readable_and_traced_tables_together():
    coords = mx.array([[0, 0, 0, 0], [0, 1, 0, 0], [0, 3, 0, 0]])
    fine, coarse = (kernels.hash_coordinates(coords, stride=step) for step in (1, 2))
    offsets, x = np.array([[0, 0, 0], [1, 0, 0]]), mx.array([1.0, 10.0, 100.0])

    def sums(coords):
        own = kernels.hash_coordinates(coords)
        requests = [(fine, coarse, offsets, 2), (own, own, offsets, 1), (fine, fine, -offsets, 1)]
        relations = kernels.map_kernels(requests)
        assert [relations[i].pattern.nnz for i in (0, 2)] == [3, 4]
        return [kernels.spmm(relation.pattern, None, x) for relation in relations]

    for f in (sums, mx.compile(sums)):
        assert [y.tolist() for y in f(coords)] == [[11, 100], [11, 10, 100], [1, 11, 100]]
    assert kernels.map_kernels([]) == []
    with pytest.raises(TypeError, match="each request"):
        kernels.map_kernels([(fine, fine, offsets)])
    with pytest.raises(ValueError, match="offsets must lie in"):
        kernels.map_kernel(fine, fine, offsets << 32)
