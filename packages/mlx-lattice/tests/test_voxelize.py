import mlx.core as mx
import numpy as np
import pytest
from twins import SINGLES, assert_close, check_twins, name_of, random_array

from mlx_lattice import ops


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("stack", [(), *SINGLES], ids=name_of)
def test_against_a_dictionary(reduction, stack, rng):
    points, batches = rng.normal(size=(80, 3)).astype(np.float32), rng.integers(0, 2, 80)
    size, origin = np.float32([1.0, 0.7, 2.0]), np.float32([0.1, 0, -1])
    cells = [(b, *c) for b, c in zip(batches, np.floor((points - origin) / size), strict=True)]
    voxels = list(dict.fromkeys(cells))
    member = np.array([[cell == voxel for cell in cells] for voxel in voxels], np.float64)
    weights = member / member.sum(1, keepdims=True) if reduction == "mean" else member

    def sparse(feats):
        x = ops.voxelize(
            points, feats, size, batch_indices=batches, origin=origin, reduction=reduction, stride=2
        )
        assert (list(map(tuple, x.coords.tolist())), x.stride) == (voxels, (2, 2, 2))
        return x.feats

    feats = random_array(rng, (80, 3), mx.float64)
    check_twins(sparse, lambda feats: mx.array(weights, mx.float64) @ feats, [feats], stack)


def test_survey_coordinates_keep_their_precision():
    points = np.array([[770_500.05, 6_277_500.05, 0], [770_500.05, 6_277_500.15, 0]])
    x = ops.voxelize(points, mx.ones((2, 1)), 0.1)
    assert x.coords.tolist() == [[0, 7_705_000, 62_775_000, 0], [0, 7_705_000, 62_775_001, 0]]


def test_padding_points_are_ignored():
    points = mx.array([[0.2, 0, 0], [0.9, 0, 0], [mx.nan, 0, 0]])
    x = ops.voxelize(points, mx.array([[1.0], [3.0], [mx.nan]]), active_rows=mx.array([2]))
    assert (x.coords.tolist(), x.feats.tolist()) == ([[0, 0, 0, 0]], [[2]])


def test_a_whole_pipeline_compiles_over_points(rng):
    weight = random_array(rng, (27, 3, 3))

    def loss(weight, points):
        x = ops.subm_conv3d(ops.voxelize(points, points, 0.5), weight)
        return ops.max_pool3d(ops.avg_pool3d(x)).feats.square().sum()

    step = mx.value_and_grad(loss)
    compiled = mx.compile(step)
    for _ in range(2):
        points = random_array(rng, (200, 3))
        for actual, expected in zip(compiled(weight, points), step(weight, points), strict=True):
            assert_close(actual, expected)
    points[0, 0] = mx.inf
    assert mx.isnan(compiled(weight, points)[0])


def test_no_points():
    assert ops.voxelize(mx.zeros((0, 3)), mx.zeros((0, 2))).shape == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": [[0, np.nan, 0]]}, "finite"),
        ({"points": [[0, 1e12, 0]]}, "int32"),
        ({"points": [[0.0, 0.0]]}, r"\(N, 3\)"),
        ({"feats": [[1.0], [2.0]]}, "feats"),
        ({"voxel_size": 0}, "voxel_size"),
        ({"origin": (0, 1)}, "origin"),
        ({"batch_indices": [-1]}, "batch"),
        ({"batch_indices": [0, 0]}, "batch_indices"),
        ({"reduction": "max"}, "reduction"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ops.voxelize(**{"points": [[0.0, 0.0, 0.0]], "feats": [[1.0]], **arguments})
