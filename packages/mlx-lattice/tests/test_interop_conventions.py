"""Layouts and geometries of other libraries that are easily imported wrong in silence."""

import contextlib
import itertools

import mlx.core as mx
import mlx.nn
import numpy as np
import pytest
from twins import assert_close

from mlx_lattice import KernelSpec, SparseTensor, interop, nn, ops


def scattered(rng, ndim=3, channels=2):
    cells = np.unique(rng.integers(0, 5, (50, ndim)), axis=0)
    feats = rng.standard_normal((len(cells), channels))
    return SparseTensor(np.c_[np.zeros(len(cells), int), cells], feats, ndim=ndim)


def first_axis_fastest(*ranges):
    return [offset[::-1] for offset in itertools.product(*ranges[::-1])]


def convolved(inputs, feats, outputs, offsets, kernel, stride=1):
    """Output o is the sum of input[o * stride + offset] @ matrix."""
    rows = {
        tuple(cell[1:]): row for cell, row in zip(np.array(inputs), np.array(feats), strict=True)
    }
    absent = np.zeros(feats.shape[1])
    return [
        sum(
            rows.get(tuple(cell[1:] * stride + offset), absent) @ matrix
            for offset, matrix in zip(offsets, kernel, strict=True)
        )
        for cell in np.array(outputs)
    ]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("ndim", [1, 2, 3])
@pytest.mark.parametrize("outputs", [3, 4])
def test_dense_convolutions_of_pytorch(rng, outputs, ndim, transposed):
    """With three channels and three taps, every order of the axes has the right shape."""
    layer = getattr(mlx.nn, f"Conv{'Transpose' * transposed}{ndim}d")(3, outputs, 3, bias=False)
    weight = rng.standard_normal(((3, outputs) if transposed else (outputs, 3)) + (3,) * ndim)
    interop.load_weights(mlx.nn.Sequential(layer), {"0.weight": weight}, "spconv", axes="zyx")
    grid = rng.standard_normal((3,) * (1 + ndim) if not transposed else (3,) + (1,) * ndim)
    expected = (
        np.tensordot(grid.ravel(), weight, 1)
        if transposed
        else np.tensordot(weight, grid, 1 + ndim)
    )
    actual = layer(mx.array(np.moveaxis(grid, 0, -1)[None]))[0]
    assert_close(mx.moveaxis(actual, -1, 0).squeeze(), expected)


def test_dense_weights_that_the_user_has_converted(rng):
    """The first fits either layout, and must follow the second."""
    model = mlx.nn.Sequential(*(mlx.nn.Conv2d(n, 4, 3, bias=False) for n in (3, 4)))
    weights = [rng.standard_normal((4, 3, 3, n)) for n in (3, 4)]
    for store in np.asarray, lambda w: np.moveaxis(w, -1, 1):
        state = {f"{i}.weight": store(weight) for i, weight in enumerate(weights)}
        interop.load_weights(model, state, "spconv")
        for layer, weight in zip(model.layers, weights, strict=True):
            assert_close(layer.weight, weight)


@pytest.mark.parametrize("library", ["minkowski", "torchsparse", "torchsparse-2.0"])
@pytest.mark.parametrize("outputs", [3, 4])
def test_a_pointwise_kernel_that_the_user_has_named_weight(rng, library, outputs):
    layer, kernel = nn.Conv3d(3, outputs, kernel_size=1), rng.standard_normal((3, outputs))
    with pytest.warns(UserWarning, match="square") if outputs == 3 else contextlib.nullcontext():
        interop.load_weights(layer, {"weight": kernel, "bias": np.zeros(outputs)}, library)
    assert_close(layer.weight.reshape(outputs, 3), kernel.T)


def test_a_sparse_layer_of_the_users_own(rng):
    layer, kernel = mlx.nn.Module(), rng.standard_normal((27, 3, 3))
    layer.spec, layer.kernel = KernelSpec(3), mx.zeros((3, 3, 3, 3, 3))
    interop.load_weights(layer, {"kernel": kernel}, "minkowski")
    assert_close(layer.kernel, kernel.reshape(3, 3, 3, 3, 3).transpose(4, 2, 1, 0, 3))


def test_a_bilinear_layer_of_pytorch(rng):
    layer, weight = mlx.nn.Bilinear(3, 3, 2, bias=False), rng.standard_normal((2, 3, 3))
    interop.load_weights(layer, {"weight": weight}, "minkowski")
    a, b = rng.standard_normal((2, 1, 3))
    assert_close(layer(mx.array(a), mx.array(b)), np.einsum("ni,oij,nj->no", a, weight, b))


@pytest.mark.parametrize(
    ("library", "name", "store"),
    [
        ("minkowski", "kernel", lambda w: w.T),
        ("minkowski", "linear.weight", lambda w: w),
        ("torchsparse", "kernel", lambda w: w.T[None]),
        ("spconv", "weight", lambda w: w.T.reshape(3, 1, 1, 1, 3)),
        ("spconv-1", "weight", lambda w: w.T.reshape(1, 1, 1, 3, 3)),
    ],
)
@pytest.mark.parametrize("kind", [nn.Linear, lambda *a, **k: nn.SubmConv3d(*a, kernel_size=1, **k)])
def test_square_pointwise_weights(rng, kind, library, name, store):
    layer, weight = kind(3, 3, bias=False), rng.standard_normal((3, 3))
    interop.load_weights(layer, {name: store(weight)}, library, rename=lambda _: "weight")
    assert_close(layer.weight.reshape(3, 3), weight)


def test_2d_pointwise_weights_into_a_linear_layer(rng):
    layer, weight = nn.Linear(3, 3, bias=False), rng.standard_normal((3, 3))
    for stored in weight.reshape(3, 3, 1, 1), weight.T.reshape(3, 1, 1, 3):  # dense, and sparse
        interop.load_weights(layer, {"weight": stored}, "spconv")
        assert_close(layer.weight, weight)


@pytest.mark.parametrize(
    ("library", "geometry", "ranges"),
    [
        ("torchsparse", (3, 1, 0, 2), [(-1, 1)] * 3),
        ("torchsparse", (3, 2, 1, 2), [(-1, 1)] * 3),
        ("torchsparse", (3, (2, 2, 1)), [(0, 2), (0, 2), (-1, 1)]),
        ("torchsparse", ((3, 5, 2), (2, 1, 1), (1, 0, 0)), [(-1, 1), (-2, 2), (0, 1)]),
        ("torchsparse", ((4, 2, 1), 1), [(0, 3), (0, 1), (0, 0)]),
        ("torchsparse-2.0", (3, 1, 0, 2), [(-1, 1)] * 3),
        ("torchsparse-2.0", (4, 1), [(-1, 2)] * 3),
        ("torchsparse-2.0", (4, 4), [(-1, 2)] * 3),
        ("torchsparse-2.0", ((6, 3, 2), (1, 1, 2)), [(-2, 3), (-1, 1), (0, 1)]),
    ],
)
def test_the_offsets_of_torchsparse(rng, library, geometry, ranges):
    ranges = [range(low, high + 1) for low, high in ranges]
    offsets = list(itertools.product(*ranges))
    offsets = first_axis_fastest(*ranges) if len(offsets) % 2 else offsets
    x, kernel = scattered(rng), rng.standard_normal((len(offsets), 2, 2))
    down = nn.Conv3d(2, 2, bias=False, **interop.convolution_options(library, *geometry))
    options = interop.convolution_options(library, *geometry, transposed=True)
    up = nn.ConvTranspose3d(2, 2, bias=False, **options)
    interop.load_weights(down, {"kernel": kernel}, library)
    interop.load_weights(up, {"kernel": kernel.swapaxes(1, 2)}, library)
    y = down(x)
    assert_close(y.feats, convolved(x.coords, x.feats, y.coords, offsets, kernel, geometry[1]))
    adjoint = mx.vjp(lambda feats: down(x.replace(feats=feats)).feats, [x.feats], [y.feats])[1][0]
    assert_close(up(y, coordinates=x).feats, adjoint)


def test_an_uneven_kernel_of_torchsparse_at_stride_1(rng):
    with pytest.raises(ValueError, match=r'starts every axis.*convention="dense"'):
        interop.convolution_options("torchsparse", (3, 3, 2))
    x, kernel = scattered(rng), rng.standard_normal((18, 2, 2))
    layer = nn.Conv3d(2, 2, kernel_size=(3, 3, 2), bias=False, convention="dense")
    interop.load_weights(layer, {"kernel": kernel}, "torchsparse")
    expected = convolved(x.coords, x.feats, x.coords, list(np.ndindex(3, 3, 2)), kernel)
    assert_close(layer(x, coordinates=x).feats, expected)


@pytest.mark.parametrize(
    ("library", "kind", "keywords", "cause"),
    [
        ("torchsparse", nn.SubmConv3d, {"dilation": 2}, "ignores"),
        ("torchsparse-2.0", nn.SubmConv3d, {"dilation": (1, 1, 2)}, "ignores"),
        ("torchsparse", nn.Conv3d, {"stride": (2, 2, 1), "convention": "dense"}, r"\(0, 0, -1\)"),
        ("torchsparse", nn.Conv3d, {"kernel_size": (3, 3, 2)}, r"\(-1, -1, 0\).*\(0, 0, 0\)"),
        ("torchsparse-2.0", nn.Conv3d, {"kernel_size": 4}, r"\(-1, -1, -1\)"),
        ("torchsparse-2.0", nn.Conv3d, {"stride": 2}, "output rows"),
        ("minkowski", nn.GenerativeConvTranspose3d, {"kernel_size": 3}, r"\(-1, -1, -1\)"),
        ("minkowski", nn.Conv2d, {"padding": 1}, r"\(-2, -2\)"),
    ],
)
def test_a_layer_of_another_geometry_is_named(library, kind, keywords, cause):
    layer = kind(1, 1, bias=False, **keywords)
    before, state = layer.weight, {"1.kernel": np.ones((layer.spec.volume, 1, 1))}
    with pytest.raises(ValueError, match=rf"the layer layers\.1: .*{cause}"):
        interop.load_weights(mlx.nn.Sequential(nn.ReLU(), layer), state, library)
    assert layer.weight is before


def test_other_layers_that_would_be_wrong_are_named():
    model = mlx.nn.Module()
    model.own, model.norm = mlx.nn.Module(), mlx.nn.GroupNorm(2, 4, affine=False)
    model.own.weight, model.packed = mx.zeros((3, 3, 3, 3)), mlx.nn.QuantizedLinear(64, 2, False)
    state = {"own.weight": np.ones((3, 3, 3, 3)), "packed.weight": np.ones((2, 8))}
    causes = r"(?s)norm: .*pytorch_compatible.*own\.weight: .*unknown.*packed\.weight: .*quantized"
    with pytest.raises(ValueError, match=causes):
        interop.load_weights(model, state, "spconv")


def test_what_torchsparse_2_0_does_otherwise_gives_a_warning():
    with pytest.warns(UserWarning, match="toward zero"):
        coords = interop.convert_coordinates([[-1, 2, 3, 0]], "torchsparse-2.0")
    with pytest.warns(UserWarning, match="toward zero"):
        interop.export_coordinates(SparseTensor(coords, [[1.0]]), "torchsparse-2.0")
    with pytest.warns(UserWarning, match="output rows"):
        interop.convolution_options("torchsparse-2.0", 3, 2)


@pytest.mark.parametrize("size", [(3, 3, 3), (2, 2, 2), (1, 1, 1), (3, 1, 2), (3, 3), (3,) * 4])
def test_a_channelwise_convolution_of_minkowski(rng, size):
    x, kernel = scattered(rng, len(size), 8), rng.standard_normal((np.prod(size), 8))
    layer = getattr(nn, f"Conv{len(size)}d")(8, 8, kernel_size=size, groups=8)
    interop.load_weights(layer, {"kernel": kernel, "bias": np.zeros((1, 8))}, "minkowski")
    offsets = first_axis_fastest(*(range(-1, 2) if k == 3 else range(k) for k in size))
    expected = convolved(x.coords, x.feats, x.coords, offsets, [np.diag(row) for row in kernel])
    assert_close(layer(x).feats, expected)


@pytest.mark.parametrize(
    ("shape", "keywords", "expected"),
    [
        ((27, 8), {}, (8, 3, 3, 3, 1)),
        ((27, 8), {"kernel_size": 1}, (8, 1, 1, 1, 27)),
        ((64, 8), {}, (8, 1, 1, 1, 64)),
        ((64, 8), {"kernel_size": 4}, (8, 4, 4, 4, 1)),
        ((9, 2, 8), {"ndim": 2}, (8, 3, 3, 2)),
        ((9, 2, 8), {"axes": "yx"}, (8, 3, 3, 2)),
        ((16, 2, 8), {"kernel_size": 2}, (8, 2, 2, 2, 2, 2)),
    ],
)
def test_the_kernel_of_a_bare_weight(shape, keywords, expected):
    assert interop.convert_weight(np.ones(shape), "minkowski", **keywords).shape == expected


def test_a_weight_of_spconv_1_is_not_taken_for_a_later_one():
    weight = np.ones((3, 3, 3, 4, 16))
    assert interop.convert_weight(weight, "spconv-1").shape == (16, 3, 3, 3, 4)
    with pytest.warns(UserWarning, match='"spconv-1"'):
        interop.convert_weight(weight, "spconv")
    with pytest.raises(ValueError, match=r'weight: .*"spconv-1"'):
        interop.load_weights(nn.SubmConv3d(4, 16, bias=False), {"weight": weight}, "spconv")


@pytest.mark.parametrize("library", ["minkowski", "spconv", "spconv-1"])
@pytest.mark.parametrize("axes", ["x", "xy", "yx", "yzx", "xyzt", "tzxy"])
def test_any_number_of_axes(rng, library, axes):
    """The reference works in the other library's own columns and tap order."""
    ndim = len(axes)
    theirs, size = scattered(rng, ndim), (3, 5, 1, 3)[:ndim]
    ranges = [range(-(k // 2), k // 2 + 1) for k in size]
    kernel = rng.standard_normal((np.prod(size), 2, 3))
    offsets, state = list(itertools.product(*ranges)), {"weight": kernel.reshape(*size, 2, 3)}
    if library == "minkowski":
        offsets, state = first_axis_fastest(*ranges), {"kernel": kernel}
    elif library == "spconv":
        state["weight"] = np.moveaxis(state["weight"], -1, 0)

    our_size = [size[axes.index(axis)] for axis in "xyzt"[:ndim]]
    options = interop.convolution_options(library, our_size)
    layer = getattr(nn, f"SubmConv{ndim}d")(2, 3, kernel_size=options["kernel_size"], bias=False)
    interop.load_weights(layer, state, library, axes=axes)
    coords = interop.convert_coordinates(theirs.coords, library, axes=axes)
    y = layer(SparseTensor(coords, theirs.feats, ndim=ndim))
    assert interop.export_coordinates(y, library, axes=axes).tolist() == theirs.coords.tolist()
    assert_close(y.feats, convolved(theirs.coords, theirs.feats, theirs.coords, offsets, kernel))


def test_a_2d_layer_keeps_the_order_of_a_3d_models_axes(rng):
    weight = rng.standard_normal((4, 3, 1, 2))
    for axes in "zyx", ("z", "y", "x"):
        assert_close(interop.convert_weight(weight, "spconv", axes=axes), weight.swapaxes(1, 2))


@pytest.mark.parametrize("pool", [ops.max_pool3d, ops.sum_pool, ops.avg_pool3d])
@pytest.mark.parametrize(
    ("size", "stride", "warns"),
    [
        (3, 3, True),
        (5, 4, True),
        ((2, 1, 3), (2, 1, 3), True),
        (3, 2, False),
        (4, 4, False),
        (5, 3, False),
    ],
)
def test_a_pool_warns_if_its_centered_windows_lose_inputs(pool, size, stride, warns):
    x = SparseTensor([[0, *np.broadcast_to(stride, 3) - 1]], [[7.0]])
    expectation = pytest.warns(UserWarning, match='convention="dense"')
    with expectation if warns else contextlib.nullcontext():
        assert pool(x, kernel_size=size, stride=stride).feats.item() == (0 if warns else 7)
    assert pool(x, kernel_size=size, stride=stride, convention="dense").feats.max().item() == 7
