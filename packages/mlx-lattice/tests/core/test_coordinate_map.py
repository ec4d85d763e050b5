import mlx.core as mx
import pytest
from lattice_memory import assert_bounded_memory, assert_flat_memory, building_nothing
from lattice_reference import along_x, assert_same, cells_of, line, random_tensor

from mlx_lattice import SparseTensor, ops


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


def test_downsampling_then_generating_in_a_loop_returns_to_one_map():
    first, weight = random_tensor(channels=1), mx.full((8, 1, 1), 8**-0.5)

    def down_and_up(x):
        x = ops.conv3d(x, weight, kernel_size=2, stride=2)
        return ops.generative_conv_transpose3d(x, weight)

    x = grown = down_and_up(first)
    down_and_up(grown)
    with building_nothing():
        for _ in range(200):
            x = down_and_up(x)
    assert x.same_coords(grown)
    assert_same(x, grown)  # because the two layers project


def test_a_reused_map_that_was_freed_is_built_again():
    grown = ops.pool_transpose3d(random_tensor(stride=2))
    cells, coarse = cells_of(grown), ops.sum_pool3d(grown)
    assert ops.pool_transpose3d(coarse).same_coords(grown)
    del grown
    assert cells_of(ops.pool_transpose3d(coarse)) == cells
    assert ops.pool_transpose3d(coarse).same_coords(ops.pool_transpose3d(coarse))


def test_the_same_rows_in_another_order_are_another_map():
    x, pairs = line([1, 0], [1, 2]), {"kernel_size": (2, 1, 1), "stride": (2, 1, 1)}
    y = ops.pool_transpose3d(ops.sum_pool3d(x, **pairs), **pairs)
    assert (cells_of(y), y.same_coords(x)) == (cells_of(x)[::-1], False)


@pytest.mark.large
@pytest.mark.parametrize(
    "move",
    [
        lambda x, i: ops.sum_pool3d(x, kernel_size=1, stride=1, padding=1, convention="dense"),
        lambda x, i: ops.pool_transpose3d(x, kernel_size=1, stride=1, padding=1),
        lambda x, i: x.pad_to(300 - i),
    ],
)
def test_a_chain_of_maps_that_never_repeats_is_freed(move):
    tensors = [random_tensor()] * 2  # the first stays alive

    def step(i):
        tensors[1] = move(tensors[1], i)
        mx.eval(tensors)

    assert_bounded_memory(step)


def with_shape(x, n):
    return SparseTensor(x.coords, x.feats, x.stride, spatial_shape=n)


# Each derives something else from one tensor for each n.
SWEEPS = {
    "pad_to": lambda x, n: x.pad_to(n),
    "dilation": lambda x, n: ops.subm_conv3d(x, mx.ones((27, 1, 1)), dilation=n),
    "stride": lambda x, n: ops.sum_pool3d(x, stride=n),
    "padding": lambda x, n: ops.pool_transpose3d(x, padding=n),
    "relation": lambda x, n: ops.kernel_relation(x, dilation=n).neighbors,
    "spatial_shape": lambda x, n: ops.sum_pool3d(with_shape(x, n), convention="dense"),
    "batch_size": lambda x, n: ops.global_sum_pool(x, batch_size=n),
    "join": lambda x, n: x + line([n], [1], 2),
    "target": lambda x, n: ops.pool_transpose3d(x, mx.array(along_x([n]))),
}


@pytest.mark.large
@pytest.mark.parametrize("name", SWEEPS)
def test_what_is_derived_from_one_map_is_bounded(name):
    x = line([0, 1, 2], [1, 2, 3], 2)
    assert_bounded_memory(lambda i: mx.eval(SWEEPS[name](x, 300 - i)))
