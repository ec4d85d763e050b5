import mlx.core as mx
import pytest
from hypothesis import given, settings
from lattice_reference import (
    adjacency,
    along_x,
    as_coords,
    clouds,
    column,
    dense_pool,
    downsampled,
    geometries,
    line,
)
from twins import PAIRS, SINGLES, check_twins, exact_array, name_of

from mlx_lattice import SparseTensor, ops

# Some of the random windows lose inputs, as their references do.
pytestmark = pytest.mark.filterwarnings("ignore:.*an odd kernel is centered")

each_mode = pytest.mark.parametrize("mode", ["sum", "avg", "max"])


def twins(cloud, geometry, mode, dtype):
    pairs = adjacency(cloud.cells, downsampled(cloud.cells, geometry["stride"]), **geometry)
    coords, pool = as_coords(cloud.cells), getattr(ops, f"{mode}_pool3d")
    return (
        lambda feats: pool(SparseTensor(coords, feats), **geometry).feats,
        lambda feats: dense_pool(pairs, feats, mode),
        [exact_array(cloud.rng, (len(cloud.cells), 3), dtype)],
    )


@each_mode
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=name_of)
@given(clouds(), geometries)
def test_values(mode, dtype, cloud, geometry):
    sparse, dense, arrays = twins(cloud, geometry, mode, dtype)
    assert sparse(*arrays).dtype == dtype
    check_twins(sparse, dense, arrays)


@each_mode
@pytest.mark.parametrize("stack", SINGLES + PAIRS, ids=name_of)
@settings(max_examples=3)
@given(clouds(), geometries)
def test_transforms(mode, stack, cloud, geometry):
    check_twins(*twins(cloud, geometry, mode, mx.float64), stack)


def test_max_of_negative_empty_and_nan_windows():
    def pooled(positions, feats, size):
        x = SparseTensor(along_x(positions), mx.array(feats)[:, None])
        return ops.pool3d(x, mode="max", kernel_size=size, stride=size).feats

    assert pooled([0, 1], [-3.0, -1.0], 2).tolist() == [[-1]]
    assert pooled([2], [-3.0], 3).tolist() == [[0]]
    assert mx.isnan(pooled([0, 1], [5.0, mx.nan], 2)).all()


def test_an_unknown_mode():
    with pytest.raises(ValueError, match="mode"):
        ops.pool3d(SparseTensor(along_x([0]), [[1.0]]), mode="median")


def test_upsampled_coordinates_never_wrap():
    with pytest.raises(ValueError, match="int32"):
        ops.pool_transpose3d(line([2**30], [1], 2))


def test_the_trilinear_example():
    y = ops.trilinear_upsample3d(line([0, 1], [0, 6], (3, 1, 1)), stride=(3, 1, 1))
    assert (y.coords.tolist(), column(y)) == (along_x(range(-2, 6)), [0, 0, 0, 2, 4, 6, 6, 6])


@pytest.mark.parametrize("size", [2, 3])
def test_a_tie_goes_to_the_lowest_row_in_both_modes(size):
    x = line([1, 0], [5, 5])

    def pooled(feats):
        return ops.max_pool3d(x.replace(feats=feats), kernel_size=size).feats.sum()

    assert mx.grad(pooled)(x.feats).tolist() == [[1], [0]]
    assert mx.jvp(pooled, [x.feats], [mx.array([[1.0], [10.0]])])[1][0].item() == 1
