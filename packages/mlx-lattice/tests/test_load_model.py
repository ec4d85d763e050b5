import json
import sys

import mlx.core as mx
import numpy as np
import pytest
from lattice_published import NETWORKS, TRANSFORMER, small_network, state_dict
from mlx.utils import tree_flatten

from mlx_lattice import interop, models


@pytest.fixture(params=["safetensors", "pth"])
def save(request, tmp_path):
    def safetensors(name, weights, wrapper="state_dict", config=None):
        metadata = {"config": json.dumps(config)} if config else {}
        arrays = {key: mx.array(value) for key, value in weights.items()}
        mx.save_safetensors(path := tmp_path / f"{name}.safetensors", arrays, metadata)
        return path

    def pth(name, weights, wrapper="state_dict", config=None):
        torch = pytest.importorskip("torch")
        contents = {wrapper: {key: torch.tensor(value) for key, value in weights.items()}}
        contents |= {"best": np.float64(0.7)} | ({"config": config} if config else {})
        torch.save(contents, path := tmp_path / f"{name}.pth")
        return path

    return pth if request.param == "pth" else safetensors


def prefixed(prefix, model):
    return {prefix + name: value for name, value in state_dict(model).items()}


def assert_same(actual, expected):
    assert (type(actual), actual.training) == (type(expected), False)
    ours, theirs = (dict(tree_flatten(model.parameters())) for model in (actual, expected))
    assert ours.keys() == theirs.keys()
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_pointcept_with_a_head_and_its_config_file(save, tmp_path):
    model = models.Segmentor(small_network("PointTransformerV3"), 5)
    path, config = save("best", prefixed("module.", model)), tmp_path / "config.py"
    keywords = ", ".join(f"{name}={value!r}" for name, value in TRANSFORMER.items())
    config.write_text(
        "raise SystemExit\nrate = 0.25\n"
        f"model = dict(type='DefaultSegmentorV2', backbone=dict(type='PT-v3m1', {keywords}, "
        "drop_path=rate, cls_mode=False))"
    )
    assert_same(interop.load_model(path, config), model)
    backbone = interop.load_model(path, config, head=False, order="z")
    assert_same(backbone, model.backbone)
    assert (backbone.order, backbone.enc.enc2.block0.drop_path) == (("z",), 0.25)
    with pytest.raises(ValueError, match="Pass its config"):
        interop.load_model(path)
    config.write_text("model = dict(backbone=open('x'))")
    with pytest.raises(ValueError, match=r"config.py: line 1 needs open"):
        interop.load_model(path, config)


def test_a_config_file_is_read_in_order_and_only_as_far_as_needed(tmp_path):
    state, config = state_dict(small_network("Sonata")), tmp_path / "config.py"

    def load(text):
        config.write_text(text)
        keywords = {k: v for k, v in NETWORKS["Sonata"].items() if k != "order"}
        return interop.load_model(state, config, **keywords)

    first = "order = 'z'\nmodel = {'backbone': dict(order=order), 'classes': len(names)}\n"
    assert load(first + "order = 'hilbert'").order == ("z",)
    for edit in "model['backbone']['order'] = 'hilbert'", "if wide:\n  model.update(backbone={})":
        with pytest.raises(ValueError, match="line 3 needs"):
            load(first + edit)
    with pytest.raises(ValueError, match="continues one in `_base_`"):
        load("_base_ = ['other.py']\n" + first)
    assert load("_base_ = []\nmodel = dict(backbone=dict(type='PT-v3m2'))").order[1] == "z-trans"


def test_pointcept_spunet_and_pretraining(save):
    unet = small_network("SpUNet")
    path = save("unet", prefixed("backbone.", unet))
    assert_same(interop.load_model(path, **NETWORKS["SpUNet"]), unet)
    student = small_network("Sonata")
    weights = {name: 0 * w for name, w in prefixed("module.teacher.backbone.", student).items()}
    path = save("both", weights | prefixed("module.student.backbone.", student))
    assert_same(interop.load_model(path, NETWORKS["Sonata"]), student)


def test_standalone_sonata_has_its_own_defaults_and_a_second_file(save):
    config = {"enc_depths": [1, 1, 0, 0, 0], "enc_mode": True, "mask_token": True}
    sizes = {"enc_channels": (48, 96, 192, 384, 512), "enc_num_head": (3, 6, 12, 24, 32)}
    model = models.Segmentor(models.Sonata(**config, **sizes), 3)
    path = save("sonata", state_dict(model.backbone), config=config)
    head = save("head", prefixed("seg_head.", model.seg_head), config={"num_classes": 3})
    assert_same(loaded := interop.load_model(path, head=head), model)
    assert loaded.backbone.enc.enc1.block0.attn.num_heads == 6
    with pytest.raises(ValueError, match="no weights under seg_head"):
        interop.load_model(path, head=path)


@pytest.mark.parametrize("spconv", [1, 2])
def test_openpcdet(save, spconv):
    model = small_network("VoxelBackBone8x")
    weights = prefixed("backbone_3d.", model) | {"dense_head.bias": np.zeros(2, np.float32)}
    if spconv == 1:
        weights = {k: np.moveaxis(w, 0, 4).copy() if w.ndim == 5 else w for k, w in weights.items()}
    path = save("second", weights, "model_state")
    assert_same(interop.load_model(path, grid_size=(8, 8, 24)), model)
    with pytest.raises(TypeError, match="grid_size"):
        interop.load_model(path)


def test_a_mismatch_lists_every_key():
    state = state_dict(small_network("SpUNet"))
    del state["conv_input.0.weight"], state["final.bias"]
    state |= {"stray": np.zeros(1), "down.0.1.bias": np.zeros(9)}
    with pytest.raises(ValueError, match="do not fit") as caught:
        interop.load_model({"state_dict": state}, NETWORKS["SpUNet"])
    listed = [line.split()[0].rstrip(":") for line in str(caught.value).splitlines()[1:]]
    assert listed == ["down.0.1.bias", "stray", "conv_input.0.weight", "final.bias"]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_recognized_without_its_first_layers(name):
    state = state_dict(small_network(name))
    lost = [key for key in state if key.startswith(("embedding.", "conv_input.", "conv1.", "down"))]
    with pytest.raises(ValueError, match="do not fit") as caught:
        interop.load_model({k: v for k, v in state.items() if k not in lost}, NETWORKS[name])
    assert sorted(line.split()[0] for line in str(caught.value).splitlines()[1:]) == sorted(lost)


def test_a_head_that_the_network_cannot_have_is_left_over():
    model = small_network("SpUNet")
    state = prefixed("backbone.", model) | {"seg_head.bias": np.zeros(2)}
    with pytest.raises(ValueError, match=r"seg_head\.bias matches no"):
        interop.load_model(state, NETWORKS["SpUNet"])
    assert_same(interop.load_model(state, NETWORKS["SpUNet"], head=False), model)
    with pytest.raises(TypeError, match="load_model reads a checkpoint file"):
        interop.load_weights(model, "model.pth", "spconv")


def test_files_that_cannot_be_used(save, tmp_path):
    model = small_network("SpUNet")
    path = save("cut", state_dict(model))
    for contents in path.read_bytes()[:-100], b"", b"not a checkpoint":
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"\[load_model\] .*cut"):
            interop.load_model(path, {})
    with pytest.raises(ValueError, match="none has weights such as"):
        interop.load_model(save("other", {"fc.weight": np.zeros(2, np.float32)}))
    model.save_weights(str(ours := tmp_path / "ours.safetensors"))
    with pytest.raises(ValueError, match="MLX's layout already"):
        interop.load_model(ours, NETWORKS["SpUNet"])


def test_a_pickle_of_other_objects_is_refused(tmp_path):
    pytest.importorskip("torch").save({"state_dict": tmp_path}, tmp_path / "a.pth")
    with pytest.raises(ValueError, match="weights_only loader refuses"):
        interop.load_model(tmp_path / "a.pth")


def test_without_pytorch_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "a.pth").write_bytes(b"PK\x03\x04")
    with pytest.raises(ImportError, match="pip install torch"):
        interop.load_model(tmp_path / "a.pth")
