"""Run by every rank: holds SyncBatchNorm against MLX's BatchNorm on the rows of all ranks."""

import mlx.core as mx
import mlx.nn
import numpy as np
from twins import assert_close, random_array

import mlx_lattice as ml

world = mx.distributed.init(strict=True)
rank, size = world.rank(), world.size()
rng = np.random.default_rng(0)  # the same on every rank


def on_tensor(layer, feats):
    """Through a tensor whose padding must stay out of the statistics."""
    padded = mx.concatenate([feats, mx.full((2, 4), mx.nan)])
    coords = np.arange(len(padded))[:, None] * [0, 1, 0, 0]
    x = ml.SparseTensor(coords, padded, active_rows=mx.array([len(feats)]))
    return layer(x).feats[: len(feats)]


def on_array(layer, feats):
    return layer(feats)


def results(layer, call, feats, cotangent):
    def output(feats, weight, bias):
        layer.update({"weight": weight, "bias": bias})
        return call(layer, feats)

    arguments = [feats, mx.arange(1.0, 5.0), mx.arange(4.0)]
    (y,), gradients = mx.vjp(output, arguments, [cotangent])
    running = [layer.running_mean, layer.running_var]
    _, (tangent,) = mx.jvp(lambda feats: output(feats, *arguments[1:]), [feats], [cotangent])
    return [y, gradients[0], tangent], gradients[1:], running


for counts in [3 + 4 * r for r in range(size)], [0] + [6] * (size - 1):
    feats, cotangent = (random_array(rng, (sum(counts), 4)) for _ in range(2))
    feats = feats + mx.arange(len(feats))[:, None] / 3  # the ranks' means differ
    mine = slice(sum(counts[:rank]), sum(counts[: rank + 1]))
    expected = results(mlx.nn.BatchNorm(4), on_array, feats, cotangent)
    for call in on_tensor, on_array:
        rows, parameters, running = results(
            ml.nn.SyncBatchNorm(4), call, feats[mine], cotangent[mine]
        )
        for actual, whole in zip(rows, expected[0], strict=True):
            assert_close(actual, whole[mine])
        for actual, whole in zip(parameters, expected[1], strict=True):
            assert_close(mx.distributed.all_sum(actual), whole)
        for actual, whole in zip(running, expected[2], strict=True):
            assert_close(actual, whole)
print(f"rank {rank} passed", flush=True)
