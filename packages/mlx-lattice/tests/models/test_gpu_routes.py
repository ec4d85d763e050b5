"""The routes that are taken with the GPU as default give what those of the CPU do."""

import mlx.core as mx
import mlx.nn
import pytest
from lattice_reference import along_x, random_tensor, tensor
from mlx.utils import tree_flatten
from twins import assert_close, random_array

import mlx_sparse_kernels as kernels
from mlx_lattice import models, ops
from mlx_lattice.models import _unet
from mlx_lattice.ops import _tap_products


@pytest.fixture
def as_on_gpu(monkeypatch):
    def choose(chosen):
        for module in (_unet, _tap_products):
            monkeypatch.setattr(module, "on_gpu", lambda: chosen)

    return choose


@pytest.mark.parametrize("biased", [False, True])
def test_one_tap_keeps_padding_out_of_results_and_gradients(biased, as_on_gpu, monkeypatch, rng):
    x = tensor(along_x(range(5)), random_array(rng, (5, 3)), padding=2)
    arrays = [x.feats, random_array(rng, (4, 3)), random_array(rng, (4,))][: 2 + biased]
    cotangent = mx.concatenate([random_array(rng, (5, 4)), mx.full((2, 4), mx.nan)])

    def run():
        y, gradients = mx.vjp(
            lambda f, *rest: ops.linear(x.replace(feats=f), *rest).feats, arrays, [cotangent]
        )
        return [*y, *gradients, ops.linear_features(x.feats[:5], *arrays[1:])]

    as_on_gpu(False)
    expected = run()
    as_on_gpu(True)
    monkeypatch.delattr(kernels, "relation_matmul")
    for actual, wanted in zip(run(), expected, strict=True):
        assert not mx.isnan(actual).any()
        assert_close(actual, wanted)


def test_one_tap_that_moves_rows_keeps_its_relation(as_on_gpu):
    as_on_gpu(True)
    x = tensor(along_x([0, 1, 3]), mx.array([[1.0], [2.0], [3.0]]))
    for options, expected in [
        ({"padding": (1, 0, 0)}, [0, 1, 0]),
        ({"stride": 2}, [1, 0]),
        ({"coordinates": along_x([3, 2, 0])}, [3, 0, 1]),
    ]:
        y = ops.conv3d(x, mx.ones((1, 1)), kernel_size=1, **options)
        assert y.feats[:, 0].tolist() == expected


def test_minkunet_builds_all_its_relations_together(as_on_gpu, monkeypatch):
    model = models.MinkUNet(2, 3, widths=(4, 6, 6, 4), depths=1, stem_width=3)
    step = mlx.nn.value_and_grad(model, lambda x: model(x).feats.square().sum())
    x, copy = (random_tensor(rows=40, padding=3) for _ in range(2))
    as_on_gpu(False)
    expected = step(x)
    as_on_gpu(True)
    monkeypatch.setattr(kernels, "map_kernel", lambda *_, **__: pytest.fail("built on its own"))
    assert not copy.same_coords(x)
    results = [
        mx.concatenate([leaf.flatten() for _, leaf in tree_flatten(result)])
        for result in (step(copy), expected)
    ]
    assert_close(*results)
