import mlx.core as mx
import numpy as np
import pytest

from mlx_lattice import SparseTensor, ops

each_ndim = pytest.mark.parametrize("ndim", [1, 2, 3, 4])


def random_cells(ndim, rows=80, low=-5, high=5):
    rng = np.random.default_rng(ndim)
    return np.hstack([rng.integers(0, 3, (rows, 1)), rng.integers(low, high, (rows, ndim))])


def active(record, *fields):
    return [getattr(record, name)[: record.active_count.item()].tolist() for name in fields]


@each_ndim
@pytest.mark.parametrize("wrap", [lambda f: f, mx.compile])
def test_a_level_up_and_down(ndim, wrap):
    cells, codes = random_cells(ndim), {}
    for batch, *cell in cells[:70].tolist():
        parent = batch, *(c // 2 for c in cell)
        codes[parent] = codes.get(parent, 0) | 1 << sum(c % 2 << i for i, c in enumerate(cell))
    pairs = [(r, k) for r, code in enumerate(codes.values()) for k in range(16) if code >> k & 1]

    def both(coords, count):
        up = ops.occupancy_downsample(coords, count, ndim=ndim)
        return up, ops.occupancy_expand(up.coords, up.occupancy, up.active_rows, ndim=ndim)

    up, down = wrap(both)(mx.array(cells), mx.array([70]))
    assert active(up, "coords", "occupancy") == [list(map(list, codes)), list(codes.values())]
    coords, parents, indices = active(down, "coords", "parent_rows", "child_indices")
    assert list(zip(parents, indices, strict=True)) == pairs
    assert sorted(coords) == np.unique(cells[:70], axis=0).tolist()
    rebuilt = ops.child_coords_from_indices(up.coords[mx.array(parents)], indices, ndim=ndim)
    assert rebuilt.tolist() == coords
    assert {array.dtype for array in (*up, *down, rebuilt)} == {mx.int32}


def test_tensors_and_no_rows():
    x = SparseTensor([[0, 1, 0, 0], [0, 0, 0, 1]], mx.ones((2, 1))).pad_to(5)
    assert ops.occupancy_downsample(x).occupancy.tolist() == [18]
    assert ops.morton_codes(x).tolist() == [1, 4, -1, -1, -1]
    assert ops.morton_order(x).tolist() == [0, 1, 2, 3, 4]
    none = ops.occupancy_downsample(mx.zeros((0, 4), mx.int32))
    assert none.capacity == ops.occupancy_expand(none.coords, none.occupancy).capacity == 0
    assert ops.morton_sort_coords(none.coords).coords.shape == (0, 4)


@each_ndim
def test_morton_codes_bit_by_bit(ndim):
    cells = np.vstack([random_cells(ndim), random_cells(ndim, 40, -(2**31), 2**31)])
    cells[::7, 0] += 7
    bits, expected = range(min(63 // ndim, 32)), []
    for batch, *cell in cells.tolist():
        code = sum((c >> i & 1) << ndim * i + axis for axis, c in enumerate(cell) for i in bits)
        expected.append((code + (batch << 60) + 2**63) % 2**64 - 2**63)

    def run(coords):
        return ops.morton_codes(coords, ndim=ndim), *ops.morton_sort_coords(coords, ndim=ndim)

    def mapped(coords):
        return [result[0] for result in mx.vmap(run)(coords[None])]

    for function in run, mx.compile(run), mapped:
        codes, coords, order, inverse = function(mx.array(cells))
        assert codes.tolist() == expected
        assert order.tolist() == np.argsort(expected, kind="stable").tolist()
        assert coords.tolist() == cells[order].tolist()
        assert coords[inverse].tolist() == cells.tolist()


def test_an_octree_keeps_morton_order():
    voxels = ops.morton_sort_coords(np.unique(random_cells(3, 300, 0, 16), axis=0)).coords
    level = ops.occupancy_downsample(voxels)
    assert ops.occupancy_expand(level.coords, level.occupancy).coords.tolist() == voxels.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.morton_codes([[1, 2, 3]]), "must have shape"),
        (lambda: ops.morton_order([[0, 2**31, 0, 0]]), "must fit in int32"),
        (lambda: ops.occupancy_downsample([[0, 0, 0, 0]], [2]), "active_rows"),
        (lambda: ops.occupancy_expand([[0, 0, 0, 0]], [256]), "from 0 to 255"),
        (lambda: ops.occupancy_expand([[0, 0, 0, 0]], [1, 1]), "must have shape"),
        (lambda: ops.occupancy_expand([[0, 2**30, 0, 0]], [1]), "must fit in int32"),
        (lambda: ops.child_coords_from_indices([[0, 0, 0, 0]], [8]), "from 0 to 7"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_bad_traced_codes_give_no_rows():
    root, bad = mx.zeros((1, 4), mx.int32), mx.array([257])
    assert mx.compile(ops.occupancy_expand)(root, bad).active_rows.tolist() == [0]
    assert mx.compile(ops.child_coords_from_indices)(root, bad).tolist() == [[-1] * 4]
