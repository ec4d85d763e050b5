import json

import mlx.core as mx
import mlx.nn
import numpy as np
import pytest
from lattice_published import NETWORKS, small_cloud, small_network, state_dict
from lattice_reference import cells_of, tensor
from lattice_transformers import Transformer
from mlx.utils import tree_flatten, tree_map
from twins import assert_close

import mlx_lattice
from mlx_lattice import SparseTensor, interop, models, ops

each_network = pytest.mark.parametrize("name", NETWORKS)

FILES = dict(zip(NETWORKS, ["ptv3", "sonata", "spunet", "voxel_backbone_8x"], strict=True))


@pytest.mark.large
@each_network
def test_every_stage_matches_the_authors_code(name, data_folder):
    with np.load(data_folder / "models" / f"{FILES[name]}.npz") as file:
        data = dict(file)
    model = getattr(models, name)(**json.loads(data["config"].item())).eval()
    state = {k.removeprefix("weights/"): v for k, v in data.items() if k.startswith("weights/")}
    interop.load_weights(model, state, "spconv")
    x = SparseTensor(data["coords"], data["feats"])
    found = {f"stage/{stage}/": y for stage, y in model.stages(x).items()} | {"out_": model(x)}
    for prefix in [k.removesuffix("feats") for k in data if k.endswith(("/feats", "_feats"))]:
        y, coords = found[prefix], data[f"{prefix}coords"]
        rows = ops.lookup_coords(y, coords)
        assert sorted(rows.tolist()) == list(range(y.capacity))
        assert_close(y.feats[rows], data[f"{prefix}feats"])
    if name == "VoxelBackBone8x":
        assert found["out_"].spatial_shape == tuple(data["out_spatial_shape"])
    else:
        assert found["out_"].same_coords(x)


@pytest.mark.parametrize(
    ("name", "side", "keywords"),
    [
        ("PointTransformerV3", 8, {}),
        ("PointTransformerV3", 8, {"legacy_depth": True, "pre_norm": False, "qk_scale": 0.9}),
        ("PointTransformerV3", 3, {"stride": [8, 2], "qkv_bias": False}),
        ("PointTransformerV3", 7, {"stride": [1, 4], "enc_mode": True}),
        ("Sonata", 7, {"pre_norm": False}),
        ("Sonata", 12, {"stride": [5, 1], "enc_mode": True, "layer_scale": None}),
    ],
)
def test_other_settings_match_numpy(name, side, keywords):
    x, model = small_cloud(side), models.Segmentor(small_network(name, **keywords), 4).eval()
    reference = Transformer(state_dict(model.backbone), NETWORKS[name] | keywords)
    expected = model.seg_head(mx.array(reference(cells_of(x), np.array(x.feats))))
    assert_close(model(x).feats, expected)


def loss_of(model, x):
    mx.random.seed(1)
    return mx.sin(model(x).feats).sum()


@pytest.mark.large
@each_network
def test_training_gradients_match_differences(name):
    model, x = small_network(name), small_cloud().astype(mx.float64)
    with mx.stream(mx.cpu):
        model.set_dtype(mx.float64)
        start = model.trainable_parameters()
        gradients = mlx.nn.value_and_grad(model, loss_of)(model, x)[1]
        assert all(g.any() for _, g in tree_flatten(gradients) if g.ndim > 1)
        direction = tree_map(lambda a: mx.random.normal(a.shape).astype(a.dtype), start)
        slope = sum(g.sum() for _, g in tree_flatten(tree_map(mx.multiply, gradients, direction)))
        ends = [
            loss_of(model.update(tree_map(lambda a, d, h=h: a + h * d, start, direction)), x).item()
            for h in mx.array(np.array([1e-8, -1e-8]), mx.float64)
        ]
    assert slope.item() == pytest.approx((ends[0] - ends[1]) / 2e-8, rel=1e-5)


@pytest.mark.large
@each_network
def test_padding_and_traced_coordinates_change_nothing(name):
    keywords = {"drop_path": 0, "shuffle_orders": False} if "order" in NETWORKS[name] else {}
    model, x = small_network(name, **keywords), small_cloud()
    step = mlx.nn.value_and_grad(model, loss_of)
    expected = mx.concatenate([g.flatten() for _, g in tree_flatten(step(model, x))])
    padded = tensor(cells_of(x), x.feats, padding=3)
    actual = mx.concatenate([g.flatten() for _, g in tree_flatten(step(model, padded))])
    assert_close(actual, expected)
    model.eval()
    compiled = mlx_lattice.compile(lambda x: model(x))(padded)
    assert_close(compiled.trim().feats, model(x).feats)
    assert model(tensor([], x.feats[:0])).capacity == 0


@pytest.mark.parametrize("keywords", [{"stride": [8, 2]}, {"stride": [4, 4], "enc_mode": True}])
def test_a_traced_stride_that_exceeds_the_depth_acts_as_one(keywords):
    model = models.Segmentor(small_network("PointTransformerV3", **keywords), 4).eval()
    compiled = mlx_lattice.compile(lambda x: model(x))
    for side in 3, 7, 20:
        x = small_cloud(side).pad_to(43)
        assert_close(compiled(x).feats, model(x).feats)


def test_traced_capacities_stay_within_the_grids():
    model, x = small_network("VoxelBackBone8x").eval(), small_cloud()
    traced = mlx_lattice.compile(lambda x: model.stages(x))(x)
    for name, y in model.stages(x).items():
        assert traced[name].capacity <= 2 * np.prod(y.spatial_shape)
        assert_close(traced[name].to_dense(), y.to_dense())

    def one_batch(coords):
        return model(SparseTensor(coords, x.feats, batch_size=1)).feats

    # The second batch does not fit, and must not vanish without a sign.
    assert mx.isnan(mx.compile(one_batch)(x.coords)).all()


@pytest.mark.parametrize("keywords", [{"drop_path": 0}, {"shuffle_orders": False}], ids=str)
def test_randomness_comes_from_mlx_and_only_in_training(keywords):
    model, x = small_network("Sonata", **keywords), small_cloud()

    def run(seed, function=model):
        mx.random.seed(seed)
        return function(x).feats

    assert mx.array_equal(run(0), run(0))
    assert len({run(seed).sum().item() for seed in range(4)}) > 1
    state = [mx.random.state]
    # Traced coordinates have padding rows, for which drop path draws numbers too.
    for compile in [mx.compile, mlx_lattice.compile] if "drop_path" in keywords else [mx.compile]:
        compiled = compile(lambda x: model(x), inputs=state, outputs=state)
        for seed in range(2):
            assert_close(run(seed, compiled), run(seed))
    model.eval()
    assert mx.array_equal(run(0), run(1))


def test_drop_path_rises_with_depth():
    model = small_network("PointTransformerV3", drop_path=0.6)
    stages = [*model.enc.values(), *model.dec.values()]
    rates = [block.drop_path for s in stages for name, block in s.items() if "block" in name]
    assert rates == pytest.approx([0, 0.2, 0.4, 0.6, 0.6, 0.3, 0])


def test_encoders_alone():
    x, model = small_cloud(), small_network("SpUNet", enc_mode=True).eval()
    assert_close(model(x).feats, ops.global_avg_pool(model.final(model.stages(x)["enc.1"])))
    assert small_network("SpUNet", num_classes=0)(x).channels == 4
    frozen = small_network("Sonata", freeze_encoder=True, mask_token=True)
    assert {name[:4] for name, _ in tree_flatten(frozen.trainable_parameters())} == {"dec."}
    assert small_network("PointTransformerV3", cls_mode=True)(x).stride == (4, 4, 4)
    padded = small_network("VoxelBackBone8x", model_cfg={"last_pad": (1, 0, 0)})
    assert padded(x).spatial_shape == (2, 1, 1)


@pytest.mark.parametrize(
    "keywords",
    [
        {"enable_rpe": True},
        {"enable_flash": False},
        {"upcast_attention": True},
        {"upcast_softmax": True},
        {"attn_drop": 0.1},
        {"pdnorm_bn": True},
        {"pdnorm_ln": True},
    ],
    ids=str,
)
def test_what_we_lack_raises(keywords):
    with pytest.raises(NotImplementedError, match=next(iter(keywords))):
        models.PointTransformerV3(**keywords)


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("PointTransformerV3", {"stride": [2, 3]}, "power of two"),
        ("PointTransformerV3", {"order": []}, "order must"),
        ("PointTransformerV3", {"in_channels": 4}, "4 channels but has 3"),
        ("Sonata", {"enc_num_head": [3, 2, 2]}, "must divide"),
        ("Sonata", {"dec_depths": [1]}, "dec_depths must list 2"),
        ("Sonata", {"drop_path": 1}, "drop_path"),
        ("SpUNet", {"layers": [1, 1]}, "layers must list 4"),
        ("VoxelBackBone8x", {"grid_size": [40, 40, 23]}, "too low"),
        ("VoxelBackBone8x", {"grid_size": [4, 8, 24]}, "batch, z, y and x"),
    ],
)
def test_bad_arguments(name, keywords, message):
    with pytest.raises(ValueError, match=message):
        small_network(name, **keywords)(small_cloud())


@each_network
def test_they_are_3d(name):
    with pytest.raises(ValueError, match=rf"\[{name}\] needs a 3D tensor"):
        small_network(name)(SparseTensor([[0, 1, 2]], mx.ones((1, 3)), ndim=2))
