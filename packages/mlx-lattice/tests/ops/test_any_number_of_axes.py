"""Convolution and pooling in 1, 2 and 4 dimensions, against dense references."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from lattice_axes import cloud, random_tensor, tensor
from lattice_reference import cells_of, dense_convolution, dense_pool
from twins import SINGLES, STACKS, assert_close, check_twins, exact_array, name_of

import mlx_lattice
from mlx_lattice import SparseTensor, nn, ops

each_ndim = pytest.mark.parametrize("ndim", [1, 2, 4])

# Each axis differs from the others, so that none can stand in for another.
GEOMETRY = {
    "kernel_size": (3, 2, 3, 2),
    "stride": (2, 1, 1, 2),
    "padding": (0, 1, 1, 0),
    "dilation": (1, 2, 1, 1),
}
STRIDE = 2


def distinct(rows):
    return list(dict.fromkeys(map(tuple, np.reshape(rows, (-1, np.shape(rows)[-1])).tolist())))


def geometry_of(kind, cells, kernel_size, stride=1, padding=0, dilation=1):
    """The output rows, and the dense (taps, outputs, inputs) matrix of the pairs."""
    cells, size = np.array(cells), np.array(kernel_size)
    taps = np.array(list(itertools.product(*map(range, size))))
    if kind == "centered":
        taps = taps - size // 2 * (size % 2)
    offsets = np.pad(taps * dilation - padding, ((0, 0), (1, 0)))
    step = np.array([1, *np.broadcast_to(stride, size.shape)])
    if kind == "centered":
        outputs = distinct(cells // step)
    elif kind == "dense":
        corners, rest = np.divmod(cells[:, None] - offsets, step)
        outputs = distinct(corners[~rest.any(axis=-1)])
    else:
        outputs = distinct(cells[:, None] * step + offsets)
    coarse, fine = (cells, outputs) if kind == "transposed" else (outputs, cells)
    pairs = (np.array(coarse)[:, None] * step + offsets[:, None, None] == np.array(fine)).all(-1)
    return outputs, mx.array(pairs.swapaxes(1, 2) if kind == "transposed" else pairs, mx.float32)


def normalized(pairs, feats, weight, bias):
    scale = dense_convolution(pairs, mx.ones_like(feats), weight * weight, 0)
    return dense_convolution(pairs, feats, weight, 0) * mx.rsqrt(scale + 0.5) + bias


ALL, SAME_ROWS, UPSAMPLE = list(GEOMETRY), ["kernel_size", "dilation"], ["kernel_size", "stride"]

# The operation's kind of window, its geometry, its reference and its other keywords.
LAYERS = {
    "conv": ("centered", ALL, dense_convolution, {}),
    "conv dense": ("dense", ALL, dense_convolution, {"convention": "dense"}),
    "subm_conv": ("centered", SAME_ROWS, dense_convolution, {}),
    "conv_transpose": ("transposed", ALL, dense_convolution, {}),
    "generative_conv_transpose": ("transposed", UPSAMPLE, dense_convolution, {}),
    "normalized_subm_conv": ("centered", SAME_ROWS, normalized, {"eps": 0.5}),
    "normalized_conv_transpose": ("transposed", ALL, normalized, {"eps": 0.5}),
    "normalized_generative_conv_transpose": ("transposed", UPSAMPLE, normalized, {"eps": 0.5}),
    "pool": ("centered", ALL, "avg", {"mode": "avg"}),
    "sum_pool": ("centered", ALL, "sum", {}),
    "avg_pool dense": ("dense", ALL, "avg", {"convention": "dense"}),
    "max_pool": ("centered", ALL, "max", {}),
    "pool_transpose": ("transposed", ALL, "avg", {}),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


def problem(name, ndim, dtype=mx.float32):
    """The layer's keywords, its output rows, its dense twin, and the arrays that it takes."""
    kind, keys, reference, options = LAYERS[name]
    geometry = {key: GEOMETRY[key][:ndim] for key in keys}
    if keys is SAME_ROWS:
        geometry["kernel_size"] = (3, 5, 1, 3)[:ndim]
    rng, cells = np.random.default_rng(0), cloud(ndim)
    outputs, pairs = geometry_of(kind, cells, **geometry)
    assert pairs.sum((0, 2)).max().item() > 1  # some windows hold several inputs
    shapes = [(len(cells), 2), (3, *geometry["kernel_size"], 2), (3,)]
    arrays = [exact_array(rng, shape, dtype) for shape in shapes]
    if isinstance(reference, str):
        return geometry | options, outputs, lambda f: dense_pool(pairs, f, reference), arrays[:1]
    return geometry | options, outputs, lambda *given: reference(pairs, *given), arrays


def check_layer(name, ndim, stack):
    dtype = mx.float64 if len(stack) > 1 and "compile" not in stack else mx.float32
    keywords, outputs, dense, arrays = problem(name, ndim, dtype)
    coords = mx.array(cloud(ndim))

    def sparse(feats, *parameters):
        x = SparseTensor(coords, feats, STRIDE, ndim=ndim)
        y = getattr(ops, name.split()[0])(x, *parameters, **keywords)
        assert (cells_of(y), y.ndim) == (outputs, ndim)
        return y.feats

    check_twins(sparse, dense, arrays, stack)


@each_ndim
@each_layer
@pytest.mark.parametrize("stack", [(), *SINGLES], ids=name_of)
def test_each_layer_under_each_transform(name, ndim, stack):
    check_layer(name, ndim, stack)


@each_ndim
@pytest.mark.parametrize("name", ["conv", "max_pool"])
@pytest.mark.parametrize("stack", [stack for stack in STACKS if len(stack) > 1], ids=name_of)
def test_nested_transforms(name, ndim, stack):
    check_layer(name, ndim, stack)


@each_ndim
@each_layer
def test_modules_on_traced_and_padded_coordinates(name, ndim):
    keywords, outputs, dense, (feats, *parameters) = problem(name, ndim)
    module = getattr(nn, f"{name.split()[0].title().replace('_', '')}{ndim}d")
    layer = module(2, 3, **keywords) if parameters else module(**keywords)
    if parameters:
        assert layer.weight.shape == parameters[0].shape
        layer.weight, layer.bias = parameters
    x = tensor(cloud(ndim), feats, STRIDE, padding=2)
    y = mlx_lattice.compile(layer)(x)
    assert cells_of(y) == outputs
    assert_close(y.trim().feats, dense(feats, *parameters))
    with pytest.raises(ValueError, match=rf"\[{module.__name__}\] needs a {ndim}D tensor"):
        layer(random_tensor(3))


def stock_convolution(grid, weight, stride, padding):
    """MLX's own, which in 4D is a sum of 3D ones over the taps of the first axis."""
    if grid.ndim < 6:
        return mx.conv_general(grid, weight, stride, padding)
    grid = mx.pad(grid, [(0, 0), (padding, padding)] + [(0, 0)] * 4)
    taps = range(weight.shape[1])
    planes = [
        sum(stock_convolution(grid[:, at + j], weight[:, j], stride, padding) for j in taps)
        for at in range(0, grid.shape[1] - len(taps) + 1, stride)
    ]
    return mx.stack(planes, axis=1)


def sparse_grid(rng, ndim, channels, side=5):
    shape = (2, *[side] * ndim)
    mask = mx.array(rng.random(shape) < 0.3)
    return exact_array(rng, (*shape, channels)) * mask[..., None], mask


@each_ndim
def test_the_dense_convention_is_mlxs_convolution(ndim):
    rng = np.random.default_rng(0)
    grid, weight = sparse_grid(rng, ndim, 2)[0], exact_array(rng, (3, *[3] * ndim, 2))
    x = SparseTensor.from_dense(grid, ndim=ndim)
    y = ops.conv(x, weight, stride=2, padding=1, convention="dense")
    assert_close(y.to_dense(), stock_convolution(grid, weight, 2, 1))


@pytest.mark.parametrize("size", [(9, 9), (5, 5, 5), (3, 3, 3, 3), (5, 5, 5, 1)], ids=str)
@pytest.mark.parametrize("channels", [2, 9])  # the GPU tiles only the second
def test_kernels_of_81_and_125_taps(size, channels):
    rng, ndim = np.random.default_rng(0), len(size)
    grid, mask = sparse_grid(rng, ndim, channels, side={2: 11, 3: 5, 4: 4}[ndim])
    x = SparseTensor.from_dense(grid, mask=mask, ndim=ndim)
    pairs = geometry_of("centered", cells_of(x), size)[1]
    assert pairs.any(axis=(1, 2)).all()
    arrays = [x.feats, exact_array(rng, (channels, *size, channels)), exact_array(rng, (channels,))]

    def sparse(feats, *parameters):
        return ops.subm_conv(x.replace(feats=feats), *parameters, kernel_size=size).feats

    for stack in (), ("grad",):
        check_twins(sparse, lambda *given: dense_convolution(pairs, *given), arrays, stack)
    assert_close(
        ops.max_pool(x, kernel_size=size, stride=1).feats, dense_pool(pairs, x.feats, "max")
    )


@each_ndim
def test_transposing_back_onto_given_rows(ndim):
    x = random_tensor(ndim)
    coarse = ops.max_pool(x)
    parents = ops.parent_rows(x, coarse)
    for target in x, x.coord_key, x.coords:
        y = ops.conv_transpose(coarse, mx.ones((1, *[2] * ndim, 2)), coordinates=target)
        assert y.same_coords(x)
        assert_close(y.feats[:, 0], coarse.feats.sum(axis=1)[parents])


@each_ndim
def test_linear_upsampling(ndim):
    x = random_tensor(ndim, stride=2)
    y = ops.linear_upsample(x)
    apart = np.abs(np.array(y.coords)[:, None] - np.array(x.coords) * [1, *[2] * ndim])
    weights = (apart[..., 0] == 0) * np.maximum(1 - apart[..., 1:] / 2, 0).prod(axis=-1)
    assert_close(y.feats, weights @ np.array(x.feats) / weights.sum(axis=1, keepdims=True))


def test_a_1d_weight_has_one_layout():
    x = SparseTensor([[0, 0]], [[1.0, 0.0, 0.0]], ndim=1)
    weight = mx.arange(27.0).reshape(3, 3, 3)
    assert ops.conv(x, weight).feats.tolist() == [weight[:, 1, 0].tolist()]
    with pytest.raises(ValueError, match=r"shape \(c_out, 3, 3\), but"):
        ops.conv(x, mx.ones((3, 3, 5)))


@pytest.mark.parametrize("name", [name for name in ops.__all__ if name.endswith("3d")])
def test_3d_functions_refuse_other_tensors(name):
    arguments = [mx.ones((1, 3, 3, 2))] if "conv" in name else []
    with pytest.raises(ValueError, match=rf"\[{name}\] needs a 3D tensor but got one with ndim=2"):
        getattr(ops, name)(random_tensor(2, stride=2), *arguments)


@pytest.mark.parametrize("ndim", [1, 2, 4])
def test_layers_that_read_rows_alone_ignore_the_axes(rng, ndim):
    feats = rng.standard_normal((3, 8))
    x, flat = (
        SparseTensor([[0] + [row] * n for row in range(3)], feats, ndim=n) for n in (ndim, 3)
    )
    for layer in [
        nn.Linear(8, 5),
        nn.GlobalAttention(8, 2),
        nn.PatchAttention(8, 2),
        nn.WindowAttention(8, 2, window_size=2),
        nn.BatchNorm(8),
        nn.InstanceNorm(8),
        nn.GroupNorm(2, 8),
        nn.LayerNorm(8),
        nn.RMSNorm(8),
    ]:
        assert_close(layer(x).feats, layer(flat).feats)
