import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lattice_reference import (
    adjacency,
    along_x,
    as_coords,
    cells_of,
    clouds,
    column,
    dense_convolution,
    downsampled,
    geometries,
    line,
    tensor,
    triples,
)
from lattice_tables import STRIDE
from twins import DTYPES, PAIRS, SINGLES, assert_close, check_twins, exact_array, name_of

from mlx_lattice import SparseTensor, ops


def twins(cloud, geometry, dtype):
    outputs = downsampled(cloud.cells, geometry["stride"])
    pairs, coords = adjacency(cloud.cells, outputs, **geometry), as_coords(cloud.cells)

    def sparse(feats, weight, bias):
        y = ops.conv3d(SparseTensor(coords, feats), weight, bias, **geometry)
        assert (y.coords.tolist(), y.stride) == (as_coords(outputs).tolist(), geometry["stride"])
        return y.feats

    shapes = (len(cloud.cells), 3), (5, *geometry["kernel_size"], 3), (5,)
    arrays = [exact_array(cloud.rng, shape, dtype) for shape in shapes]
    return sparse, lambda *arrays: dense_convolution(pairs, *arrays), arrays


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@given(clouds(), geometries)
def test_strided_convolution(dtype, cloud, geometry):
    check_twins(*twins(cloud, geometry, dtype))


@pytest.mark.parametrize("stack", SINGLES + PAIRS, ids=name_of)
@settings(max_examples=3)
@given(clouds(), geometries)
def test_transforms(stack, cloud, geometry):
    check_twins(*twins(cloud, geometry, mx.float64), stack)


@given(clouds(), triples(0, 2), triples(1, 2))
def test_submanifold_against_dense_mlx(cloud, radius, dilation):
    size = tuple(2 * r + 1 for r in radius)
    feats, weight = (
        exact_array(cloud.rng, (len(cloud.cells), 2)),
        exact_array(cloud.rng, (3, *size, 2)),
    )
    x = SparseTensor(as_coords(cloud.cells), feats)
    y = ops.subm_conv3d(x, weight, kernel_size=size, dilation=dilation)
    assert y.same_coords(x)
    places = tuple((np.array(cloud.cells) + np.array([0, 3, 2, 2])).T)
    grid = np.zeros((3, 6, 4, 4, 2), np.float32)
    grid[places] = feats
    padding = tuple(r * d for r, d in zip(radius, dilation, strict=True))
    assert_close(y.feats, np.array(mx.conv3d(mx.array(grid), weight, 1, padding, dilation))[places])


@given(clouds(), clouds(), geometries)
def test_onto_given_coordinates(cloud, target, geometry):
    x = SparseTensor(as_coords(cloud.cells), exact_array(cloud.rng, (len(cloud.cells), 2)))
    weight = exact_array(cloud.rng, (2, *geometry["kernel_size"], 2))
    expected = dense_convolution(
        adjacency(cloud.cells, target.cells, **geometry), x.feats, weight, 0
    )
    coords = as_coords(target.cells)
    tensor = SparseTensor(coords, expected, geometry["stride"], coord_manager=x.coord_manager)
    for coordinates in (coords, tensor, tensor.coord_key):
        y = ops.conv3d(x, weight, coordinates=coordinates, **geometry)
        assert y.same_coords(tensor)
        assert_close(y.feats, expected)


def test_tap_order_padding_and_weight_layouts():
    x = SparseTensor(along_x(range(3)), [[1.0], [2.0], [3.0]])
    taps, size = mx.array([1.0, 10.0, 100.0]), (3, 1, 1)
    for weight in (taps.reshape(3, 1, 1), taps.reshape(1, 3, 1, 1, 1)):
        assert ops.subm_conv3d(x, weight, kernel_size=size).feats.tolist() == [[210], [321], [32]]
    shifted = ops.conv3d(x, weight, kernel_size=size, padding=(1, 0, 0))
    assert shifted.feats.tolist() == [[100], [210], [321]]
    assert ops.conv3d(x, taps[:, None], kernel_size=1).feats[1].tolist() == [2, 20, 200]


@pytest.mark.parametrize("sizes", [(2, 3), (3, 2)])
def test_each_kernel_size_has_its_own_relation(sizes):
    x = SparseTensor(along_x(range(4)), mx.ones((4, 1)))
    for size in sizes:
        y = ops.conv3d(x, mx.ones((size, 1, 1)), kernel_size=(size, 1, 1), stride=2)
        assert y.feats.tolist() == [[2], [size]]


def test_empty_input():
    x = SparseTensor(mx.zeros((0, 4), mx.int32), mx.zeros((0, 1)))
    weight = mx.ones((3, 3, 3, 3, 1))
    assert ops.conv3d(x, weight, stride=2).feats.shape == (0, 3)
    assert not mx.grad(lambda w: ops.subm_conv3d(x, w).feats.sum())(weight).any()


def test_a_huge_extent():
    x = SparseTensor([[0, 65535, 65535, 0], [31, 65535, 65535, 0]], mx.ones((2, 1)))
    y = ops.conv3d(x, mx.ones((8, 1, 1)), kernel_size=2, stride=2)
    assert y.coords.tolist() == [[0, 32767, 32767, 0], [31, 32767, 32767, 0]]
    assert y.feats.tolist() == [[1], [1]]


def test_padding_rows_reach_no_result_or_gradient(rng):
    feats, weight = exact_array(rng, (5, 2)), exact_array(rng, (27, 2, 2))

    def loss(weight, x):
        y = ops.conv3d(ops.subm_conv3d(x, weight), weight, stride=2)
        return ops.max_pool3d(ops.avg_pool3d(y)).feats.sum()

    plain = SparseTensor(along_x(range(5)), feats)
    with_nan = mx.concatenate([feats, mx.full((2, 2), mx.nan)])
    padded = SparseTensor(along_x([*range(5), 1, 5]), with_nan, active_rows=mx.array([5]))
    gradient = mx.value_and_grad(loss, argnums=(0, 1))
    (value, (d_weight, d_x)), expected = gradient(weight, padded), gradient(weight, plain)
    assert value == expected[0]
    assert mx.array_equal(d_weight, expected[1][0])
    assert d_x.feats.tolist() == [*expected[1][1].feats.tolist(), [0, 0], [0, 0]]


X = SparseTensor(along_x([0]), mx.ones((1, 2)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.conv3d(X, mx.ones((4, 3, 3, 3, 5))), "2 input channels"),
        (lambda: ops.conv3d(X, mx.ones((4, 3, 1, 1, 2)), kernel_size=(1, 1, 3)), "weight must"),
        (lambda: ops.conv3d(X, mx.ones((4, 2))), "weight must"),
        (lambda: ops.conv3d(X, mx.ones((27, 2, 4)), mx.ones(2)), "bias must"),
        (lambda: ops.conv3d(X, mx.ones((27, 2, 4)), stride=0), "stride must"),
        (lambda: ops.conv3d(X, mx.ones((27, 2, 4)), stride=(1, 2)), "one integer or three"),
        (lambda: ops.conv3d(X, mx.ones((27, 2, 4)), stride=2, coordinates=X), "output's stride"),
        (lambda: ops.conv3d(X, mx.ones((27, 2, 4)), kernel_size=10**6), "taps"),
        (lambda: ops.subm_conv3d(X, mx.ones((8, 2, 4)), kernel_size=2), "odd"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@given(clouds(), geometries, st.booleans())
def test_the_dense_convention_matches_dense_mlx(cloud, g, transposed):
    cells = (np.array(cloud.cells) + np.array([0, 3, 2, 2])).tolist()
    feats = exact_array(cloud.rng, (len(cells), 2))
    weight = exact_array(cloud.rng, (3, *g["kernel_size"], 2))
    x = tensor(cells, feats, STRIDE, 1, spatial_shape=(6, 5, 5))
    sparse, dense = (
        (ops.conv_transpose3d, mx.conv_transpose3d) if transposed else (ops.conv3d, mx.conv3d)
    )
    y = sparse(x, weight, convention="dense", **g)
    steps = g["stride"], g["padding"], g["dilation"]
    assert_close(y.to_dense(), dense(x.to_dense(), weight, *steps))
    occupied = x.replace(feats=mx.ones(x.shape)).to_dense()
    held = dense(occupied, mx.ones(weight.shape), *steps)
    assert sorted(cells_of(y)) == cells_of(SparseTensor.from_dense(held))


def test_a_minkowski_kernel_after_conversion():
    theirs = mx.zeros((27, 1, 1)).at[14].add(1)  # x fastest
    ours = theirs.reshape(3, 3, 3, 1, 1).transpose(4, 2, 1, 0, 3)
    assert column(ops.subm_conv3d(line([0, 1], [1, 2]), ours)) == [2, 0]


def test_grouped_convolution():
    weight = mx.zeros((2, 3, 3, 3, 1))
    weight[:, 1, 1, 1, 0] = mx.array([3.0, 5.0])
    x = SparseTensor(along_x([0]), [[1.0, 2.0]])
    assert ops.subm_conv3d(x, weight, groups=2).feats.tolist() == [[3, 10]]


def test_overlapping_generative_windows_merge():
    y = ops.generative_conv_transpose3d(
        line([0, 1], [1, 10], 2), mx.ones((3, 1, 1)), kernel_size=(3, 1, 1)
    )
    assert (y.coords.tolist(), column(y)) == (along_x(range(5)), [1, 1, 11, 10, 10])


def test_weights_edited_in_place_are_seen():
    x, target, weight = line([0], [1], 2), line([0, 1], [0, 0]), mx.ones((8, 1, 1))
    assert column(ops.conv_transpose3d(x, weight, coordinates=target)) == [1, 1]
    weight *= 5
    assert column(ops.conv_transpose3d(x, weight, coordinates=target)) == [5, 5]


def test_an_unmatched_row_of_a_normalized_half_is_its_bias():
    x, weight = line([0], [3], 2).astype(mx.float16), mx.full((8, 1, 1), 300, mx.float16)
    y = ops.normalized_conv_transpose3d(x, weight, mx.ones(1), coordinates=line([0, 9], [0, 0]))
    assert (column(y), y.dtype) == ([4, 1], mx.float16)


def test_wide_half_convolution():
    x = SparseTensor(along_x([0, 1]), mx.ones((2, 32), mx.float16))
    assert (ops.subm_conv3d(x, mx.ones((32, 3, 3, 3, 32), mx.float16)).feats == 64).all()
