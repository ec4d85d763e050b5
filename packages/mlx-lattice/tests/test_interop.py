import itertools

import mlx.core as mx
import mlx.nn
import numpy as np
import pytest
from mlx.utils import tree_flatten
from twins import assert_close

from mlx_lattice import SparseTensor, interop, nn, ops


def test_minkowski_tap_order():
    kernel = np.zeros((27, 1, 1))
    kernel[14] = 1
    x = SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [2.0]])
    weight = interop.convert_weight(kernel, "minkowski")
    assert ops.subm_conv3d(x, weight).feats.tolist() == [[2], [0]]


def their_offsets(library, size):
    """Odd axes are centred and even ones start at zero."""
    ranges = [range(-(k // 2), k // 2 + 1) if k % 2 else range(k) for k in size]
    if library != "minkowski" and np.prod(size) % 2 == 0:
        return list(itertools.product(*ranges))
    return [offset[::-1] for offset in itertools.product(*ranges[::-1])]


def scattered(rng, channels, scale=1):
    cells = np.unique(rng.integers(-3, 3, (60, 3)), axis=0) * scale
    return np.c_[np.zeros(len(cells), int), cells], rng.standard_normal((len(cells), channels))


@pytest.mark.filterwarnings("ignore:.*torchsparse-2.0 (rounds|gives output rows)")
@pytest.mark.parametrize("axes", ["xyz", "zyx", "yzx"])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("size", [(3, 3, 3), (2, 2, 2), (3, 1, 5), (2, 3, 1)])
@pytest.mark.parametrize("library", ["minkowski", "torchsparse-2.0"])
def test_a_strided_layer_on_the_finest_grid(rng, library, size, transposed, axes):
    """The reference works in the other library's own coordinates and tap order."""
    stride, fine = (4, 2) if transposed else (2, 2)
    coords, feats = scattered(rng, 2, stride)
    kernel = rng.standard_normal((np.prod(size), 2, 3))
    batch_last = library == "torchsparse-2.0"
    theirs = np.roll(coords, -1, axis=1) if batch_last else coords
    our_size = tuple(size[axes.index(axis)] for axis in "xyz")

    converted = interop.convert_coordinates(theirs, library, stride=stride, axes=axes)
    x = SparseTensor(converted, feats, stride)
    assert interop.export_coordinates(x, library, axes=axes).tolist() == theirs.tolist()
    y = (ops.conv_transpose3d if transposed else ops.conv3d)(
        x,
        interop.convert_weight(kernel, library, kernel_size=our_size, axes=axes),
        **interop.convolution_options(library, our_size, 2, transposed=transposed),
    )
    outputs = np.array(interop.export_coordinates(y, library, axes=axes))
    rows = {tuple(cell): row for cell, row in zip(coords[:, 1:], feats, strict=True)}
    step = -fine if transposed else fine
    expected = [
        sum(
            rows.get(tuple(cell + step * np.array(offset)), np.zeros(2)) @ matrix
            for offset, matrix in zip(their_offsets(library, size), kernel, strict=True)
        )
        for cell in (outputs[:, :3] if batch_last else outputs[:, 1:])
    ]
    assert_close(y.feats, expected)


def test_spconv_in_zyx_order_against_dense_convolution(rng):
    indices, feats = scattered(rng, 2)
    indices[:, 1:] += 3
    weight = mx.array(rng.standard_normal((4, 3, 2, 1, 2)))
    grid = np.zeros((1, 6, 6, 6, 2), np.float32)
    grid[tuple(indices.T)] = feats
    dense = np.array(mx.conv3d(mx.array(grid), weight, stride=2, padding=(1, 0, 0)))

    y = ops.conv3d(
        SparseTensor(interop.convert_coordinates(indices, "spconv", axes="zyx"), feats),
        interop.convert_weight(weight, "spconv", axes="zyx"),
        spatial_shape=6,
        **interop.convolution_options("spconv", (1, 2, 3), 2, (0, 0, 1)),
    )
    actual = np.zeros_like(dense)
    actual[tuple(np.array(interop.export_coordinates(y, "spconv", axes="zyx")).T)] = y.feats
    assert_close(actual, dense, mx.float32)


def test_torchsparse_at_stride_1_stays_on_its_coordinates(rng):
    x, kernel = SparseTensor(*scattered(rng, 2)), rng.standard_normal((27, 2, 3))
    weight = interop.convert_weight(kernel, "torchsparse")
    y = ops.conv3d(x, weight, **interop.convolution_options("torchsparse", 3, padding=1))
    assert_close(y.feats, ops.subm_conv3d(x, interop.convert_weight(kernel, "minkowski")).feats)


def test_spconv_reads_a_pointwise_weight_as_in_by_out():
    weight = np.arange(6.0).reshape(3, 1, 1, 1, 2)
    assert interop.convert_weight(weight, "spconv").squeeze().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert interop.convert_weight(weight, "spconv", stride=2).tolist() == weight.tolist()


@pytest.fixture
def state(rng):
    shapes = {
        "0.kernel": (27, 2, 3), "0.bias": (1, 3), "1.bn.weight": (3,), "1.bn.bias": (3,),
        "1.bn.running_mean": (3,), "1.bn.running_var": (3,), "1.bn.num_batches_tracked": (),
        "2.kernel": (3, 3), "3.linear.weight": (5, 3), "3.linear.bias": (5,),
    }  # fmt: skip
    return {f"module.{name}": rng.random(shape, np.float32) for name, shape in shapes.items()}


def network():
    layers = nn.SubmConv3d(2, 3), nn.BatchNorm(3), nn.Linear(3, 3, bias=False), nn.Linear(3, 5)
    return mlx.nn.Sequential(*layers).eval()


def test_a_minkowski_state_dict(state):
    model = network()
    interop.load_weights(model, state, "minkowski")
    kernel, bias, scale, shift, mean, var, _, pointwise, weight, last = state.values()
    hidden = (np.ones(2) @ kernel[13] + bias - mean) / np.sqrt(var + 1e-5) * scale + shift
    y = model(SparseTensor([[0, 0, 0, 0]], mx.ones((1, 2))))
    assert_close(y.feats, hidden @ pointwise @ weight.T + last)


def test_weights_that_do_not_fit_are_all_listed_and_none_is_loaded(state):
    model = network()
    before = tree_flatten(model.parameters())
    state["module.0.kernel"] = np.zeros((8, 2, 3))
    state["extra.weight"] = state.pop("module.3.linear.bias")
    with pytest.raises(ValueError, match=r"(?s)0\.kernel.*8 taps.*extra\.weight.*layers\.3\.bias"):
        interop.load_weights(model, state, "minkowski")
    assert all(
        a is b for (_, a), (_, b) in zip(before, tree_flatten(model.parameters()), strict=True)
    )


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: interop.convert_weight(np.ones((9, 1, 1)), "torchsparse"), "Pass its kernel_size"),
        (lambda: interop.convert_weight(np.ones((27, 1, 1)), "spconv"), "spconv has weights"),
        (lambda: interop.convert_weight(np.ones((27, 1, 1)), "other"), "library must be"),
        (lambda: interop.convert_coordinates([[0, 2, 3, 4]], "minkowski", stride=2), "multiples"),
        (lambda: interop.convert_coordinates([[0, 2**32, 0, 0]], "spconv"), "int32"),
        (lambda: interop.convert_coordinates([[0, 0, 0, 0]], "spconv", axes="xxz"), "axes"),
        (lambda: interop.convolution_options("minkowski", 3, padding=1), "no padding"),
        (
            lambda: interop.export_coordinates(SparseTensor([[0, -1, 0, 0]], [[1.0]]), "spconv"),
            "negative",
        ),
    ],
)
def test_bad_arguments(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
