import mlx.core as mx
import mlx.nn
import numpy as np
import pytest
from lattice_reference import assert_same, leaves, line, random_tensor
from twins import assert_close

from mlx_lattice import nn, ops

WINDOW = {"kernel_size": (3, 2, 1), "stride": 2, "padding": 1, "dilation": 2}


CONVOLUTIONS = [
    (nn.Conv3d, ops.conv3d, {**WINDOW, "convention": "dense"}),
    (nn.SubmConv3d, ops.subm_conv3d, {"dilation": 2}),
    (nn.ConvTranspose3d, ops.conv_transpose3d, WINDOW),
    (nn.GenerativeConvTranspose3d, ops.generative_conv_transpose3d, {"kernel_size": 3}),
    (nn.NormalizedSubmConv3d, ops.normalized_subm_conv3d, {"eps": 0.5}),
    (nn.NormalizedConvTranspose3d, ops.normalized_conv_transpose3d, WINDOW),
    (nn.NormalizedGenerativeConvTranspose3d, ops.normalized_generative_conv_transpose3d, {}),
]


@pytest.mark.parametrize(("layer", "function", "keywords"), CONVOLUTIONS)
def test_convolution_layers(layer, function, keywords):
    module, x = layer(4, 6, groups=2, **keywords), random_tensor(channels=4, stride=2)
    assert list(module.parameters()) == ["weight", "bias"]
    assert module.weight.shape == (6, *module.spec.size, 2)
    assert 0.8 < mx.abs(module.weight).max() * (2 * module.spec.volume) ** 0.5 <= 1
    module.bias += 1
    assert_same(module(x), function(x, module.weight, module.bias, groups=2, **keywords))
    assert "bias=False" in repr(layer(1, 1, bias=False))


def test_layers_without_parameters():
    x, other, fine = random_tensor(stride=2), random_tensor(1, stride=2), random_tensor(2)
    points, mask = np.array(fine.coords)[:, 1:] / 2, x.feats[:, 0] > 0
    for actual, expected in [
        (nn.Pool3d(mode="max", **WINDOW)(x), ops.max_pool3d(x, **WINDOW)),
        (nn.SumPool3d(convention="dense")(x), ops.sum_pool3d(x, convention="dense")),
        (nn.AvgPool3d()(x), ops.avg_pool3d(x)),
        (nn.MaxPool3d()(x), ops.max_pool3d(x)),
        (nn.PoolTranspose3d()(x, fine), ops.pool_transpose3d(x, fine)),
        (nn.TrilinearUpsample3d()(x), ops.trilinear_upsample3d(x)),
        (nn.Broadcast()(x, nn.GlobalAvgPool()(x)), ops.broadcast(x, ops.global_avg_pool(x))),
        (nn.Add()(x, other), x + other),
        (nn.Concatenate(join="left")(x, other), ops.cat([x, other], join="left")),
        (nn.Reindex(fill=2)(x, other), ops.reindex_sparse(x, other, fill=2)),
        (nn.Prune()(x, mask), ops.prune_mask(x, mask)),
        (nn.TopK()(x, [2, 0, 1], -x), ops.prune(x, ops.topk_rows(-x, [2, 0, 1]))),
        (nn.Crop(min_coord=0, max_coord=1)(x), ops.crop(x, min_coord=0, max_coord=1)),
        (nn.Voxelize(0.7)(points, x.feats), ops.voxelize(points, x.feats, 0.7)),
        (nn.InstanceNorm(2, affine=True)(x), ops.instance_norm(x)),
    ]:
        assert_same(actual, expected)
    assert_close(nn.Devoxelize(0.7)(points, x), ops.devoxelize(points, x, 0.7))
    assert_close(nn.GlobalSumPool()(x), ops.global_sum_pool(x))
    assert nn.GlobalMaxPool()(line([0, 1], [-3, -2])).item() == -2


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Linear", (2, 5)), ("BatchNorm", (2,)), ("LayerNorm", (2,)), ("RMSNorm", (2,))]
    + [(name, ()) for name in ("ReLU", "LeakyReLU", "GELU", "SiLU", "Sigmoid", "Tanh", "Softplus")]
    + [("Dropout", (0.0,)), ("Softmax", ()), ("GELU", ("precise",)), ("GELU", ("fast",))],
)
def test_layers_agree_with_their_stock_bases(name, arguments):
    ours, stock = getattr(nn, name)(*arguments), getattr(mlx.nn, name)(*arguments)
    assert isinstance(ours, type(stock))
    ours.update(stock.parameters())
    x = random_tensor(padding=2)
    for training in (True, True, False):
        assert_close(ours.train(training)(x).feats[:14], stock.train(training)(x.feats[:14]))
    assert_close(ours(x.feats[:14]), stock(x.feats[:14]))


def test_running_statistics_ignore_a_batch_without_a_variance():
    norm = nn.BatchNorm(2)
    for rows in (0, 1):
        assert not norm(random_tensor(rows=rows, padding=1)).feats.any()
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0, 0], [1, 1])


def test_all_of_batch_norms_sums_pass_through_total():
    class Twice(nn.BatchNorm):
        def _total(self, sums):
            return 2 * sums

    x, shared, whole = random_tensor(), Twice(2), mlx.nn.BatchNorm(2)
    assert_close(shared(x).feats, whole(mx.concatenate([x.feats, x.feats]))[:14])
    assert_close(leaves(shared.parameters()), leaves(whole.parameters()))
