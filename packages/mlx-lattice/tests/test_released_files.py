"""Files of the first release, which every later one must read. Never write them again."""

import pickle
import pkgutil
from pathlib import Path

import mlx.core as mx
import pytest
from pickles import our_names_in
from twins import assert_close

from mlx_lattice import SparseTensor, io, models, ops

STORED = Path(__file__).with_name("stored")
COORDS = [[0, 1, 2, 3], [2, 4, 5, 6], [0, 0, 0, 0]]
SMALL = {"depths": 1, "stem_width": 2}
NETWORKS = {
    "unet": lambda: models.MinkUNet(1, 2, widths=(3, 2), **SMALL),
    "resnet": lambda: models.SparseResNet(1, 2, widths=(3,), **SMALL),
}


def assert_is_the_sample(x, feats, dtype):
    assert (x.coords.tolist(), x.active_rows.tolist()) == (COORDS, [2])
    assert (x.feats.tolist(), x.feats.dtype) == (feats, dtype)
    assert (x.stride, x.batch_counts, x.spatial_shape) == ((1, 2, 4), (1, 0, 1, 0), (5, 6, 7))


def test_safetensors_of_version_1():
    x = io.load(STORED / "tensor_version_1.safetensors")
    assert x.coords.tolist() == [[0, -1, 2, 3], [2, 4, 5, -6]]
    assert x.feats.tolist() == [[1.5, -2], [0.25, 8]]
    assert (x.stride, x.batch_counts, x.active_rows.tolist()) == ((1, 2, 4), (1, 0, 1), [2])
    doubles = io.load(STORED / "doubles_version_1.safetensors")
    assert_is_the_sample(doubles, [[1 / 3], [2 / 3], [0]], mx.float64)


def test_pickles():
    halves, doubles, components = pickle.loads((STORED / "tensors.pickle").read_bytes())
    assert type(halves) is type(doubles) is SparseTensor
    assert_is_the_sample(halves, [[1], [2], [0]], mx.bfloat16)
    assert_is_the_sample(doubles, [[1 / 3], [2 / 3], [0]], mx.float64)
    assert_is_the_sample(components, [[1 / 3], [2 / 3], [0]], mx.float64)


def test_a_new_pickle_needs_only_public_names():
    fresh = pickle.dumps(pickle.loads((STORED / "tensors.pickle").read_bytes()))
    assert our_names_in(fresh) == {
        "mlx_lattice.core.tensor.SparseTensor",
        "mlx_lattice.core.tensor.SparseTensorComponents",
    }


@pytest.mark.parametrize("name", NETWORKS)
def test_weights_keep_their_names_and_their_meaning(name):
    stored = mx.load(str(STORED / f"{name}.safetensors"))
    x, expected = SparseTensor(stored.pop("coords"), stored.pop("feats")), stored.pop("output")
    output = NETWORKS[name]().load_weights(list(stored.items())).eval()(x)
    assert_close(getattr(output, "feats", output), expected)


def unpickle(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def test_pickled_functions_and_classes_are_those_of_today():
    stored = unpickle("names")
    assert len(stored) > 150
    # It was an alias, so it was stored under the name of the function that it now calls.
    assert stored.pop("mlx_lattice.ops.inverse_map") is ops.lookup_coords
    assert stored == {name: pkgutil.resolve_name(name) for name in stored}


def test_pickled_layers_and_models_compute_what_they_did():
    stored = unpickle("layers")
    assert len(stored) == 43
    for layer, arguments, expected in stored:
        output = layer(*arguments)
        assert_close(getattr(output, "feats", output), expected)


def test_pickled_relations_and_records():
    stored = unpickle("records")
    assert stored["key"].stride == (2, 2, 2)
    edges = [[0, 1, 0, 1], [0, 0, 1, 1], [1, 2, 0, 1]]
    assert [a.tolist() for a in stored["edges"]] == edges
    assert [a.tolist() for a in stored["relation"].edges] == edges
    assert stored["relation"].neighbors.tolist() == [[-1, 0, 1], [0, 1, -1]]
    assert stored["transposed"].to_sparse().todense().tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    assert stored["set"].coords.tolist() == [[0, 0, 0, 0]]
    assert stored["alignment"].rhs_rows.tolist() == [0, 1]
    feats = mx.array([[4.0], [8.0]])
    assert ops.voxelize_with_quantization(stored["quantization"], feats).feats.tolist() == [[6]]
    assert ops.interpolate_point_features(feats, stored["point_map"]).tolist() == [[5], [6]]
    cloud = stored["cloud"]
    assert (len(cloud), list(cloud.fields), cloud.dropped) == (2, ["label"], 1)
