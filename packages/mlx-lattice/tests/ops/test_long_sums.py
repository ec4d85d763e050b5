"""Sums over half a million float32 rows, which drift by more than 0.1% if added one by one."""

import functools

import mlx.core as mx
import numpy as np
import pytest
from twins import random_array

from mlx_lattice import SparseTensor, nn, ops

pytestmark = pytest.mark.large

N = 2**19
TENTH = 0.1 * N


@pytest.fixture(scope="module")
def x():
    """Channel 0 is 0.1 throughout, and channel 1 alternates between 0.1 and 0.3."""
    feats = np.full((N, 2), 0.1, np.float32)
    feats[1::2, 1] = 0.3
    return SparseTensor(np.argwhere(np.ones((1, 128, 64, 64))), feats, 128)


def gradient(function, *shape, value=1.0):
    """With respect to a parameter, for a cotangent of 0.1."""

    def of(x):
        def total(parameter):
            y = function(x, parameter)
            return (getattr(y, "feats", y) * 0.1).sum()

        return mx.grad(total)(mx.full(shape, value))

    return of


def one_voxel(x, **options):
    return ops.voxelize(mx.zeros((N, 3)), x.feats, **options).feats


def one_row(feats):
    return SparseTensor([[0, 0, 0, 0]], feats, 128)


def with_parameter(layer, name):
    return lambda x, parameter: layer.update({name: parameter})(x)


def running_statistics(x):
    norm = nn.BatchNorm(2, momentum=1)
    norm(x)
    return mx.concatenate([norm.running_mean, norm.running_var[1:]])


def signs(x):
    """Rows of (-1, 1), which a layer norm and an RMS norm leave as they are."""
    return x.replace(feats=mx.broadcast_to(mx.array([-10.0, 10.0]), x.shape))


SUMS, MEANS, BIAS = np.array([TENTH, 2 * TENTH]), [0.1, 0.2], [TENTH, TENTH]
ONE_TAP, CENTRE = mx.eye(2)[None], np.full((N, 3), 0.5, np.float32)

CASES = {
    "global sum": (ops.global_sum_pool, [SUMS]),
    "global average": (ops.global_avg_pool, [MEANS]),
    "voxel sum": (functools.partial(one_voxel, reduction="sum"), [SUMS]),
    "voxel mean": (one_voxel, [MEANS]),
    "duplicates": (
        lambda x: (
            ops.sparse_from_coordinates(x.coords * 0, x.feats, duplicate_reduction="sum").feats
        ),
        [SUMS],
    ),
    **{
        f"global sum of {width} channels": (
            lambda x, width=width: ops.global_sum_pool(x.replace(feats=mx.full((N, width), 0.1))),
            [[TENTH] * width],
        )
        for width in (1, 17)
    },
    "batch norm": (running_statistics, [0.1, 0.2, 0.01]),
    "instance norm": (lambda x: ops.instance_norm(x, batch_size=2, eps=1e-9).feats[:2, 1], [-1, 1]),
    "linear weight": (gradient(ops.linear, 1, 2), [0.1 * SUMS]),
    "linear bias": (gradient(lambda x, b: ops.linear(x, mx.eye(2), b), 2), BIAS),
    "depthwise weight": (
        gradient(lambda x, w: ops.conv3d(x, w, kernel_size=1, groups=2), 2, 1),
        0.1 * SUMS[:, None],
    ),
    "normalized weight": (
        # The derivative of w / sqrt(w² + 3) at 1 is 3 / 8.
        gradient(
            lambda x, w: ops.normalized_conv_transpose3d(
                x, w, kernel_size=1, stride=1, groups=2, eps=3
            ),
            2,
            1,
        ),
        0.1 * 3 / 8 * SUMS[:, None],
    ),
    "normalized bias": (
        gradient(
            lambda x, b: ops.normalized_conv_transpose3d(x, ONE_TAP, b, kernel_size=1, stride=1), 2
        ),
        BIAS,
    ),
    "batch norm bias": (gradient(lambda x, b: ops.batch_norm(x, bias=b), 2), BIAS),
    "batch norm weight": (
        gradient(lambda x, w: ops.batch_norm(x, weight=w, mean=mx.zeros(2), var=mx.ones(2)), 2),
        0.1 * SUMS,
    ),
    "instance norm bias": (
        gradient(lambda x, b: ops.instance_norm(x, bias=b, batch_size=2), 2),
        BIAS,
    ),
    "layer norm bias": (gradient(lambda x, b: ops.layer_norm(x, bias=b), 2), BIAS),
    "LayerNorm weight": (
        lambda x: gradient(with_parameter(nn.LayerNorm(2), "weight"), 2)(signs(x)),
        [-TENTH, TENTH],
    ),
    "RMSNorm weight": (
        lambda x: gradient(with_parameter(nn.RMSNorm(2), "weight"), 2)(signs(x)),
        [-TENTH, TENTH],
    ),
    "times a vector": (gradient(lambda x, w: x * w, 2), 0.1 * SUMS),
    "over a vector": (gradient(lambda x, w: x / w, 2), -0.1 * SUMS),
    "minus a number": (gradient(lambda x, w: x - w), -2 * TENTH),
    "broadcast": (gradient(ops.broadcast, 1, 2), [BIAS]),
    "fill": (
        gradient(lambda x, fill: ops.reindex_sparse(one_row([[0.0]]), x, fill=fill)),
        0.1 * (N - 1),
    ),
    "gather": (
        gradient(lambda x, f: ops.gather_aligned_features(one_row(f), mx.zeros(N, mx.int32)), 1, 2),
        [BIAS],
    ),
    "devoxelize features": (
        gradient(lambda x, f: ops.devoxelize(CENTRE, one_row(f), interpolation="nearest"), 1, 2),
        [BIAS],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_within_a_thousandth_with_the_same_bits_on_any_threads(
    name, x, assert_same_bits_on_any_threads
):
    function, expected = CASES[name]

    def checked():
        actual = function(x)
        np.testing.assert_allclose(actual, expected, rtol=1e-3)
        return [actual]

    assert_same_bits_on_any_threads(checked)


def test_the_gradient_of_the_origin(x):
    of = gradient(lambda x, o: ops.devoxelize(CENTRE, one_row([[4.0]]), origin=o), 3, value=0.0)
    np.testing.assert_allclose(of(x), [TENTH] * 3, rtol=1e-3)


def test_a_network_has_the_same_bits_on_any_threads(rng, assert_same_bits_on_any_threads):
    coords = np.unique(rng.integers(0, 24, (9000, 4)) * (0, 1, 1, 1), axis=0)
    feats, weight = random_array(rng, (len(coords), 16)), random_array(rng, (27, 16, 16))

    def loss(feats, weight):
        y = ops.batch_norm(ops.subm_conv3d(SparseTensor(coords, feats), weight))
        return ops.global_avg_pool(ops.max_pool3d(y)).square().sum()

    assert_same_bits_on_any_threads(lambda: mx.grad(loss, (0, 1))(feats, weight))
