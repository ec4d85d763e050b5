import mlx.core as mx
import mlx.nn
import mlx.optimizers as optim
import numpy as np
import pytest
from lattice_memory import assert_flat_memory
from lattice_reference import assert_same, fixed_cloud, leaves, random_tensor, tensor
from mlx.utils import tree_map
from twins import assert_close, name_of

import mlx_lattice
from mlx_lattice import SparseTensor, models, ops

SMALL = {"widths": (4, 6, 6, 4), "depths": 1, "stem_width": 3}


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
    model, x = models.MinkUNet(2, 3, **SMALL), random_tensor(rows=40, padding=3)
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
    model, x = network(2, 3, **SMALL | {"widths": (8, 8)}), random_tensor(rows=40, dtype=dtype)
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
    first(random_tensor())
    first.save_weights(str(tmp_path / "unet.safetensors"))
    second.load_weights(str(tmp_path / "unet.safetensors"))
    assert_same(first.eval()(random_tensor()), second.eval()(random_tensor()))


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
    expected = [step(parameters, random_tensor(rows, rows)) for rows in (40, 25, 33)]
    traces.clear()
    compiled = mlx_lattice.compile(step, inputs=model.state, outputs=model.state)
    for rows, ((value, fine, coarse), gradients) in zip((40, 25, 33), expected, strict=True):
        x = random_tensor(rows, rows).pad_to(40)
        result, actual = compiled(parameters, x)
        assert_close(result[0], value)
        assert result[1].same_coords(x)
        assert_same(result[1], fine)
        assert_same(result[2], coarse)
        assert result[2].batch_counts == coarse.batch_counts
        assert_close(leaves(actual), leaves(gradients))
    assert len(traces) == 1


def test_stock_transforms_take_tensors():
    block, x = models.BasicBlock(2, 2).eval(), random_tensor(padding=1).pad_to(16)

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
