"""Layers, whole networks, compilation and memory."""

import gc

import mlx.core as mx
import mlx.nn
import mlx.optimizers as optim
import numpy as np
import pytest
from lattice_reference import cells_of, fixed_cloud, line, tensor
from mlx.utils import tree_flatten, tree_map
from twins import assert_close, name_of, random_array

import mlx_lattice
from mlx_lattice import SparseTensor, models, nn, ops

SMALL = {"widths": (4, 6, 6, 4), "depths": 1, "stem_width": 3}


@pytest.fixture(autouse=True)
def _seeded():
    mx.random.seed(0)


def cloud(seed=0, rows=14, channels=2, stride=1, padding=0, dtype=mx.float32):
    made = fixed_cloud(seed, rows)
    feats = random_array(made.rng, (rows, channels), dtype)
    return tensor(made.cells, feats, stride, padding, batch_size=3)


def assert_same(x, y):
    assert cells_of(x) == cells_of(y)
    assert_close(x.trim().feats, y.trim().feats)


def leaves(tree):
    return mx.concatenate([leaf.flatten() for _, leaf in tree_flatten(tree)])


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
    module, x = layer(4, 6, groups=2, **keywords), cloud(channels=4, stride=2)
    assert list(module.parameters()) == ["weight", "bias"]
    assert module.weight.shape == (6, *module.spec.size, 2)
    assert 0.8 < mx.abs(module.weight).max() * (2 * module.spec.volume) ** 0.5 <= 1
    module.bias += 1
    assert_same(module(x), function(x, module.weight, module.bias, groups=2, **keywords))
    assert "bias=False" in repr(layer(1, 1, bias=False))


def test_layers_without_parameters():
    x, other, fine = cloud(stride=2), cloud(1, stride=2), cloud(2)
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
    + [("Dropout", (0.0,))],
)
def test_layers_agree_with_their_stock_bases(name, arguments):
    ours, stock = getattr(nn, name)(*arguments), getattr(mlx.nn, name)(*arguments)
    assert isinstance(ours, type(stock))
    ours.update(stock.parameters())
    x = cloud(padding=2)
    for training in (True, True, False):
        assert_close(ours.train(training)(x).feats[:14], stock.train(training)(x.feats[:14]))
    assert_close(ours(x.feats[:14]), stock(x.feats[:14]))


def test_running_statistics_ignore_a_batch_without_a_variance():
    norm = nn.BatchNorm(2)
    for rows in (0, 1):
        assert not norm(cloud(rows=rows, padding=1)).feats.any()
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0, 0], [1, 1])


def test_all_of_batch_norms_sums_pass_through_total():
    class Twice(nn.BatchNorm):
        def _total(self, sums):
            return 2 * sums

    x, shared, whole = cloud(), Twice(2), mlx.nn.BatchNorm(2)
    assert_close(shared(x).feats, whole(mx.concatenate([x.feats, x.feats]))[:14])
    assert_close(leaves(shared.parameters()), leaves(whole.parameters()))


def dense_unet(model, x):
    """The same network from stock dense layers, with a mask of occupied cells at each level."""

    def norm(layer, grid, mask):
        mean = (grid * mask).sum((0, 1, 2, 3)) / mask.sum()
        variance = ((grid - mean) ** 2 * mask).sum((0, 1, 2, 3)) / mask.sum()
        return ((grid - mean) / mx.sqrt(variance + layer.eps) * layer.weight + layer.bias) * mask

    def same(conv, layer, grid, mask):
        return norm(layer, mx.conv3d(grid, conv.weight, padding=conv.spec.size[0] // 2), mask)

    def residual(stage, grid, mask):
        for block in stage.blocks.layers:
            y = mx.maximum(same(block.conv1, block.norm1, grid, mask), 0)
            skip = same(*block.shortcut.layers, grid, mask) if "shortcut" in block else grid
            grid = mx.maximum(same(block.conv2, block.norm2, y, mask) + skip, 0)
        return grid

    mask, skips = x.replace(feats=mx.ones((x.capacity, 1))).to_dense(8, origin=-4), []
    grid = mx.maximum(same(model.stem.conv, model.stem.norm, x.to_dense(8, origin=-4), mask), 0)
    for stage in model.encoder:
        skips.append((grid, mask))
        mask = mx.minimum(mx.conv3d(mask, mx.ones((1, 2, 2, 2, 1)), 2), 1)
        grid = norm(stage.down.norm, mx.conv3d(grid, stage.down.conv.weight, 2), mask)
        grid = residual(stage, mx.maximum(grid, 0), mask)
    for stage in model.decoder:
        skip, mask = skips.pop()
        grid = norm(stage.up.norm, mx.conv_transpose3d(grid, stage.up.conv.weight, 2), mask)
        grid = residual(stage, mx.concatenate([mx.maximum(grid, 0), skip], -1), mask)
    return model.head(grid) * mask


def test_minkunet_and_its_gradients_match_a_dense_network():
    model, x = models.MinkUNet(2, 3, **SMALL), cloud(rows=40, padding=3)
    assert model(x).same_coords(x)
    goal = mx.random.normal((3, 8, 8, 8, 3))
    results = [
        mlx.nn.value_and_grad(model, lambda run=run: ((y := run()) * goal).sum() + (y * y).sum())()
        for run in (lambda: model(x).to_dense(8, origin=-4), lambda: dense_unet(model, x))
    ]
    assert_close(results[0][0], results[1][0])
    # Twenty float32 layers deep, each side has rounded many times.
    expected = np.array(leaves(results[1][1]))
    np.testing.assert_allclose(leaves(results[0][1]), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.large
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=name_of)
@pytest.mark.parametrize("network", [models.MinkUNet, models.SparseResNet])
def test_networks_learn(network, dtype):
    model, x = network(2, 3, **SMALL | {"widths": (8, 8)}), cloud(rows=40, dtype=dtype)
    model.set_dtype(dtype)
    labels = (x.feats[:, 0] > 0).astype(mx.int32) if network is models.MinkUNet else mx.arange(3)

    def loss():
        y = model(x)
        logits = y.feats if isinstance(y, SparseTensor) else y
        assert logits.dtype == dtype
        picked = mx.take_along_axis(logits, labels[:, None], 1)[:, 0]
        return (mx.logsumexp(logits, 1) - picked).mean()

    first, optimizer = loss().item(), optim.SGD(0.3)
    for _ in range(60):
        optimizer.update(model, mlx.nn.value_and_grad(model, loss)()[1])
        mx.eval(model.parameters())
    assert loss().item() < first / 4


def test_weights_survive_a_file(tmp_path):
    first, second = (models.MinkUNet(2, 3, **SMALL) for _ in range(2))
    first(cloud())
    first.save_weights(str(tmp_path / "unet.safetensors"))
    second.load_weights(str(tmp_path / "unet.safetensors"))
    assert_same(first.eval()(cloud()), second.eval()(cloud()))


def test_one_trace_serves_clouds_of_different_sizes():
    model, traces = models.MinkUNet(2, 3, **SMALL), []

    def step(parameters, x):
        def loss(parameters):
            model.update(parameters)
            coarse = ops.sum_pool3d(y := model(x))
            return ops.global_avg_pool(coarse).square().sum(), y, coarse

        traces.append(1)
        return mx.value_and_grad(loss)(parameters)

    parameters = model.trainable_parameters()
    expected = [step(parameters, cloud(rows, rows)) for rows in (40, 25, 33)]
    traces.clear()
    compiled = mlx_lattice.compile(step, inputs=model.state, outputs=model.state)
    for rows, ((value, fine, coarse), gradients) in zip((40, 25, 33), expected, strict=True):
        x = cloud(rows, rows).pad_to(40)
        result, actual = compiled(parameters, x)
        assert_close(result[0], value)
        assert result[1].same_coords(x)
        assert_same(result[1], fine)
        assert_same(result[2], coarse)
        assert result[2].batch_counts == coarse.batch_counts
        assert_close(leaves(actual), leaves(gradients))
    assert len(traces) == 1


def test_stock_transforms_take_tensors():
    block, x = models.BasicBlock(2, 2).eval(), cloud(padding=1).pad_to(16)

    def loss(x):
        return block(x).feats.square().sum()

    assert_same(mx.grad(mx.checkpoint(loss))(x), mx.grad(loss)(x))
    stack = tree_map(lambda feats: mx.stack([feats, -feats]), x)
    mapped = mx.vmap(block)(stack)
    mx.eval(mapped)
    assert mapped.same_coords(x)
    assert_close(mapped.feats[1], block(-x).feats)
    with pytest.raises(ValueError, match=r"mx\.vmap"):
        block(stack)
    (_,), (tangent,) = mlx_lattice.jvp(ops.avg_pool3d, [x], [2 * x])
    assert_same(tangent, 2 * ops.avg_pool3d(x))


def assert_flat_memory(step):
    def memory_after(steps):
        # Arrays must be freed without the garbage collector, which does not know their size.
        gc.disable()
        try:
            for i in steps:
                step(i)
            mx.synchronize()
            array_bytes = mx.get_active_memory()
        finally:
            gc.enable()
        gc.collect()
        return np.array([array_bytes, len(gc.get_objects())])

    gc.collect()
    before, after = memory_after(range(200)), memory_after(range(200, 1000))
    # Half of what the smallest array, or one Python object, left behind by each step would add.
    assert np.all(after - before < [800 * 2, 800 / 2]), (before, after)


@pytest.mark.large
def test_memory_is_flat_over_training_on_changing_clouds():
    model = models.MinkUNet(2, 2, **SMALL | {"widths": (3, 3)})
    optimizer, manager = optim.SGD(0.01), mlx_lattice.CoordinateManager()
    gradient = mlx.nn.value_and_grad(model, lambda x: model(x).feats.square().mean())

    def step(i):
        made = fixed_cloud(i, 10 + i % 20)
        x = tensor(made.cells, mx.ones((len(made.cells), 2)), coord_manager=manager)
        optimizer.update(model, gradient(x)[1])
        mx.eval(model.parameters(), optimizer.state)

    assert_flat_memory(step)


@pytest.mark.large
def test_memory_is_flat_over_passes_on_one_cloud():
    x, other, weight = cloud(), cloud(1), mx.ones((8, 2, 2))

    def step(i):
        grown = ops.generative_conv_transpose3d(ops.max_pool3d(x), weight)
        pruned = ops.prune_mask(grown, grown.feats[:, 0] > 0)
        mx.eval(
            x * other,
            x + pruned,
            ops.conv_transpose3d(ops.sum_pool3d(x), weight, coordinates=pruned),
        )

    assert_flat_memory(step)
