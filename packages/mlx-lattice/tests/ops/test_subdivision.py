import gc
import itertools

import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import cells_of, tensor
from lattice_tables import CELLS
from twins import assert_close, check_twins, name_of, random_array

from mlx_lattice import SparseTensor, nn, ops

FACTOR = (2, 3, 1)
OFFSETS = [offset[::-1] for offset in itertools.product(*map(range, FACTOR[::-1]))]


def child(cell, offset):
    return (cell[0], *(np.multiply(cell[1:], FACTOR) + offset).tolist())


@pytest.mark.parametrize("stack", [(), ("grad",), ("vmap",), ("jvp", "grad")], ids=name_of)
def test_spatial_to_channel_and_back(stack, rng):
    x = tensor(CELLS, random_array(rng, (14, 2)), padding=2)
    parents = cells_of(ops.spatial_to_channel(x, factor=FACTOR))
    slots = mx.array([[child(p, o) == cell for cell in CELLS] for p in parents for o in OFFSETS])
    assert slots.sum(0).tolist() == [1] * 14
    assert ops.child_mask(x, factor=FACTOR).tolist() == slots.any(1).reshape(-1, 6).tolist()

    def sparse(feats):
        x = tensor(CELLS, feats, padding=2)
        coarse = nn.SpatialToChannel(factor=FACTOR)(x)
        back = nn.ChannelToSpatial(factor=FACTOR)(coarse, x)
        assert back.same_coords(x)
        return mx.concatenate([coarse.feats.reshape(-1, 2), back.feats])

    def dense(feats):
        return mx.pad(mx.concatenate([slots.astype(feats.dtype) @ feats, feats]), [(0, 2), (0, 0)])

    check_twins(sparse, dense, [x.feats[:14]], stack)


def test_a_mask_chooses_children_in_its_order_on_one_key(rng):
    x, mask = tensor(CELLS, random_array(rng, (14, 12)), padding=1), rng.random((15, 6)) < 0.4
    chosen = np.argwhere(mask[:14]).tolist()
    shares = ops.channel_to_spatial(x, factor=FACTOR, mask=mask)
    copies = nn.Subdivide(factor=FACTOR)(x, mask=mx.array(mask))
    assert shares.same_coords(copies)
    assert cells_of(shares) == [child(CELLS[row], OFFSETS[k]) for row, k in chosen]
    assert shares.feats.tolist() == [x.feats[row, 2 * k : 2 * k + 2].tolist() for row, k in chosen]
    assert copies.feats.tolist() == [x.feats[row].tolist() for row, _ in chosen]
    gradient = mx.grad(lambda x: ops.subdivide(x, factor=FACTOR, mask=mask).feats.sum())(x)
    assert gradient.feats[:, 0].tolist() == [*mask[:14].sum(1), 0]

    def run(mask):
        y, z = (f(x, factor=FACTOR, mask=mask) for f in (ops.channel_to_spatial, ops.subdivide))
        assert y.same_coords(z)
        return y.coords[: len(chosen)], y.feats[: len(chosen)]

    traced = [part[0].tolist() for part in mx.vmap(run)(mx.array(mask[None]))]
    assert traced == [shares.coords.tolist(), shares.feats.tolist()]


def test_masks_do_not_pile_up(rng):
    x = tensor(CELLS, mx.ones((14, 1)), 2)
    for _ in range(5):
        ops.subdivide(x, mask=rng.random((14, 8)) < 0.5)
    gc.collect()
    assert repr(x.coord_manager).endswith("maps=1)")


def test_subdividing_goes_below_the_stride(rng):
    x = tensor(CELLS, random_array(rng, (14, 2)), 2)
    once = ops.subdivide(x)
    assert once.same_coords(ops.pool_transpose3d(x))
    twice = ops.subdivide(once)
    assert (twice.stride, twice.capacity) == ((1, 1, 1), 14 * 64)
    parents = ops.parent_rows(twice, x, factor=4)
    assert parents.tolist() == np.repeat(np.arange(14), 64).tolist()
    assert_close(twice.feats, x.feats[parents])
    assert_close(ops.subdivide(once, twice).feats, twice.feats)
    assert (
        ops.subdivide(SparseTensor([[0, 1, 1, 1]], [[1]], spatial_shape=2)).spatial_shape
        == (4,) * 3
    )


@pytest.mark.filterwarnings("ignore:.*an odd kernel is centered")
def test_parents_after_several_pools():
    x = tensor(CELLS, mx.ones((14, 1)), padding=1)
    coarse = ops.sum_pool3d(ops.sum_pool3d(x), kernel_size=FACTOR, stride=FACTOR)
    cells = cells_of(coarse)
    expected = [cells.index(tuple(np.floor_divide(cell, (1, 4, 6, 2)))) for cell in CELLS]
    assert ops.parent_rows(x, coarse).tolist() == [*expected, -1]


@pytest.mark.parametrize("op", [ops.subdivide, ops.spatial_to_channel, ops.channel_to_spatial])
def test_empty_tensors(op):
    y = op(tensor([], mx.ones((0, 8)), batch_size=2))
    assert (y.capacity, y.batch_size) == (0, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.channel_to_spatial(x), "multiple of the 8 children"),
        (lambda x: ops.subdivide(x, mask=mx.ones((14, 4), mx.bool_)), r"\(14, 8\)"),
        (lambda x: ops.subdivide(x, mask=mx.ones((14, 8))), "must be bool"),
        (lambda x: ops.subdivide(x, x, mask=mx.ones((14, 8), mx.bool_)), "both were given"),
        (lambda x: ops.subdivide(x, ops.max_pool3d(x)), "output's stride"),
        (lambda x: ops.subdivide(x, factor=0), "factor"),
        (lambda x: ops.parent_rows(ops.max_pool3d(x), x), "multiple of the fine"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(tensor(CELLS, mx.ones((14, 2))))
