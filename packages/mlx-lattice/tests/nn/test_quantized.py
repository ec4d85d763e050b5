"""Quantized layers against float ones that hold the same rounded weights."""

import copy
import dataclasses
import pickle

import mlx.core as mx
import mlx.nn
import numpy as np
import pytest
from mlx.utils import tree_flatten
from twins import SINGLES, assert_close, name_of, random_array, transformed

import mlx_lattice as ml
from mlx_lattice import SparseTensor, models, nn, ops


def cloud(rng, channels, ndim=3, padding=0):
    cells = np.unique(rng.integers(0, [2, *[4] * ndim], (40, ndim + 1)), axis=0)
    feats = random_array(rng, (len(cells), channels))
    if padding:
        feats[-padding:] = mx.nan
    active = [len(cells) - padding] if padding else None
    return SparseTensor(cells, feats, 2, active_rows=active, ndim=ndim)


def rounded(weight, bits):
    """By MLX alone."""
    width = weight.shape[-1]
    size = 64 if width >= 64 else 32
    rows = mx.pad(weight.reshape(-1, width), [(0, 0), (0, -width % size)])
    values = mx.dequantize(*mx.quantize(rows, size, bits), size, bits, stream=mx.cpu)
    return values[:, :width].reshape(weight.shape)


def twins(model, bits=4):
    for layer in model.modules():
        if "bias" in layer:
            layer.bias = mx.random.normal(layer.bias.shape)
    packed, plain = (mlx.nn.Sequential(copy.deepcopy(model)).eval() for _ in range(2))
    mlx.nn.quantize(packed, bits=bits)
    for layer in plain.modules():
        if hasattr(layer, "to_quantized"):
            layer.weight = rounded(layer.weight, bits)
    return packed.layers[0], plain.layers[0]


LAYERS = {
    "conv": lambda: nn.Conv3d(70, 9, kernel_size=(2, 3, 1), stride=2, convention="dense"),
    "subm": lambda: nn.SubmConv3d(70, 12, bias=False),
    "grouped": lambda: nn.SubmConv3d(70, 18, groups=2),
    "depthwise": lambda: nn.SubmConv3d(70, 70, groups=70),
    "pointwise": lambda: nn.SubmConv3d(70, 5, kernel_size=1),
    "transposed": lambda: nn.ConvTranspose3d(70, 8),
    "generative": lambda: nn.GenerativeConvTranspose3d(70, 3),
    "normalized": lambda: nn.NormalizedSubmConv3d(70, 3),
    "linear": lambda: nn.Linear(70, 11),
    "1d": lambda: nn.SubmConv1d(70, 3),
    "2d": lambda: nn.Conv2d(70, 8, stride=2),
    "4d": lambda: nn.SubmConv4d(70, 8),
}


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_feature_gradients(rng, name, bits):
    packed, plain = twins(LAYERS[name](), bits)
    assert packed.weight.dtype == mx.uint32
    assert not tree_flatten(packed.trainable_parameters())
    x = cloud(rng, 70, int(name[0]) if name[0].isdigit() else 3, padding=2)
    assert packed(x).coords.tolist() == plain(x).coords.tolist()
    assert_close(packed(x).feats, plain(x).feats)

    def gradient(layer):
        return mx.grad(lambda f: (layer(x.replace(feats=f)).feats ** 2).sum())(x.feats)

    assert_close(gradient(packed), gradient(plain))


@pytest.mark.parametrize("stack", SINGLES, ids=name_of)
@pytest.mark.parametrize("name", ["subm", "linear"])
def test_transforms(rng, name, stack):
    x = cloud(rng, 70)
    results = [
        transformed(lambda f, layer=layer: layer(x.replace(feats=f)).feats, stack)(x.feats)
        for layer in twins(LAYERS[name]())
    ]
    assert_close(*results)


def test_linear_takes_arrays_and_the_weights_of_mlx(rng):
    stock, ours = mlx.nn.QuantizedLinear(128, 6), nn.QuantizedLinear(128, 6)
    ours.load_weights(tree_flatten(stock.parameters()))
    for shape in (128,), (2, 3, 128), (0, 128):
        x = random_array(rng, shape)
        assert_close(ours(x), stock(x))


def test_networks_and_attention(rng):
    x = cloud(rng, 4)
    packed, plain = twins(models.MinkUNet(4, 5, widths=(16, 8), depths=1, stem_width=8))
    assert not any(hasattr(layer, "to_quantized") for layer in packed.modules())
    assert_close(packed(x).feats, plain(x).feats)
    packed, plain = twins(nn.CrossAttention(4, 2, context_channels=7), bits=8)
    context = random_array(rng, (2, 3, 7))
    assert_close(packed(x, context).feats, plain(x, context).feats)


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_saving_and_loading(rng, tmp_path, suffix):
    model = mlx.nn.Sequential(
        nn.Conv3d(5, 8, stride=2), nn.SubmConv3d(8, 8), nn.ConvTranspose3d(8, 8),
        nn.GenerativeConvTranspose3d(8, 8), nn.Linear(8, 2),
    )  # fmt: skip
    mlx.nn.quantize(model, bits=8)
    model.save_weights(path := str(tmp_path / f"model.{suffix}"))
    built = mlx.nn.Sequential(
        nn.QuantizedConv3d(5, 8, stride=2, bits=8), nn.QuantizedSubmConv3d(8, 8, bits=8),
        nn.QuantizedConvTranspose3d(8, 8, bits=8),
        nn.QuantizedGenerativeConvTranspose3d(8, 8, bits=8), nn.QuantizedLinear(8, 2, bits=8),
    )  # fmt: skip
    assert list(map(type, built.layers)) == list(map(type, model.layers))
    x = cloud(rng, 5)
    for other in built.load_weights(path), pickle.loads(pickle.dumps(model)):
        assert mx.array_equal(other(x).feats, model(x).feats)
    assert "SubmConv3d(8, 8" in repr(model)


@pytest.mark.parametrize(
    ("shape", "layout", "packed_shape"),
    [
        ((5, 40), "linear", (1, 5, 8)),
        ((27, 70, 5), "kernel_major", (27, 16, 5)),
        ((5, 3, 3, 3, 70), "dense_5d", (27, 16, 5)),
        ((5, 1, 1, 1, 3), "dense_5d", (1, 5, 4)),
    ],
)
def test_weights_in_each_layout(rng, shape, layout, packed_shape):
    weight = random_array(rng, shape)
    packed = ml.quantize_weight(weight)
    assert (packed.layout, packed.weight.shape, packed.shape) == (layout, packed_shape, shape)
    axis = 1 if layout == "kernel_major" else -1
    expected = rounded(weight.swapaxes(axis, -1), 4).swapaxes(axis, -1)
    assert_close(ml.dequantize_weight(packed), expected)
    x, size = cloud(rng, packed.in_channels), 1 if packed.is_pointwise else 3
    assert_close(*(ops.subm_conv3d(x, w, kernel_size=size).feats for w in (packed, expected)))


def test_memory_holds_no_expanded_weights(rng):
    model = mlx.nn.Sequential(*(nn.SubmConv3d(64, 64) for _ in range(12)))
    one_layer = model.layers[0].weight.nbytes
    mlx.nn.quantize(model)
    x = cloud(rng, 64)
    gradient = mx.grad(lambda feats: model(x.replace(feats=feats)).feats.sum())
    mx.eval(gradient(x.feats))
    mx.synchronize()
    before = mx.get_active_memory()
    mx.reset_peak_memory()
    mx.eval(gradient(x.feats))
    # The CPU keeps up to two buffers of scratch, however many layers there are.
    assert mx.get_peak_memory() - before < 3 * one_layer


class Gated(nn.Linear):
    def __call__(self, x):
        return ops.relu(super().__call__(x))


def test_errors(rng):
    x, weight = cloud(rng, 6), mx.ones((4, 3, 3, 3, 6))
    packed, model = ml.quantize_weight(weight), mlx.nn.Sequential(nn.SubmConv3d(6, 4), Gated(4, 4))
    for call, message in [
        (lambda: mlx.nn.quantize(model, bits=3), "bits must be 4 or 8"),
        (lambda: mlx.nn.quantize(model, group_size=16), "group_size must be"),
        (lambda: mlx.nn.quantize(model, mode="mxfp4"), "mode must be 'affine'"),
        (lambda: mlx.nn.quantize(model, quantize_input=True), "quantize_input"),
        (lambda: mlx.nn.quantize(model), "would lose its __call__"),
        (lambda: nn.QuantizedConv3d.from_conv(model.layers[0]), "must be a Conv3d"),
        (lambda: nn.QuantizedLinear(6, 2)(mx.ones((2, 7))), r"shape \(..., 6\)"),
        (lambda: ml.quantize_weight(weight.astype(mx.int32)), "floating"),
        (lambda: ml.quantize_weight(mx.ones(4)), "must have shape"),
        (lambda: ops.subm_conv3d(cloud(rng, 7), packed), "does not fit"),
        (lambda: ops.conv3d(x, packed, kernel_size=(9, 3, 1)), "does not fit"),
        (lambda: ops.linear(x, packed), "does not fit"),
        (lambda: dataclasses.replace(packed, bits=8), "weight must have shape"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert type(model.layers[0]) is nn.SubmConv3d


def test_unfrozen_scales_get_their_gradients(rng):
    x, layer = cloud(rng, 40), nn.QuantizedSubmConv3d(40, 3)
    layer.unfreeze(keys=["scales", "biases"])
    packed = ml.quantize_weight(mx.ones((3, 3, 3, 3, 40)))

    def dense_loss(parts):
        weight = ml.dequantize_weight(dataclasses.replace(packed, weight=layer.weight, **parts))
        return (ops.subm_conv3d(x, weight).feats ** 2).sum()

    expected = mx.grad(dense_loss)(layer.trainable_parameters())
    _, found = mlx.nn.value_and_grad(layer, lambda: (layer(x).feats ** 2).sum())()
    for name in "scales", "biases":
        assert_close(found[name], expected[name])


@pytest.mark.parametrize("convolve", [ops.subm_conv, ops.normalized_subm_conv])
def test_a_1d_weight_is_not_read_by_taps(rng, convolve):
    x, weight = cloud(rng, 3, ndim=1), mx.array(rng.standard_normal((3, 3, 3)))
    with pytest.raises(ValueError, match='layout="dense_3d"'):
        convolve(x, ml.quantize_weight(weight))
    packed = ml.quantize_weight(weight, layout="dense_3d")
    assert_close(convolve(x, packed).feats, convolve(x, ml.dequantize_weight(packed)).feats)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_weight_that_is_not_finite_stays_so(value):
    packed = ml.quantize_weight(mx.array([[1.0, value, 2.0], [1.0, 3.0, 2.0]]))
    assert mx.isnan(ops.linear_features(mx.ones((1, 3)), packed)).tolist() == [[True, False]]
