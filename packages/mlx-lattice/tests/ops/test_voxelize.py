import pickle

import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import fixed_cloud, line, tensor
from twins import SINGLES, assert_close, check_twins, name_of, random_array

from mlx_lattice import SparseTensor, ops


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
        ({"reduction": "median"}, "reduction"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ops.voxelize(**{"points": [[0.0, 0.0, 0.0]], "feats": [[1.0]], **arguments})


def test_one_quantization_serves_features_and_labels(rng):
    points, labels = rng.normal(size=(200, 3)), rng.integers(-1, 3, 200)
    quantization = ops.sparse_quantize(points, 1.5, active_rows=[190])
    x = ops.voxelize(points, points, 1.5, active_rows=[190])
    y = ops.voxelize_with_quantization(quantization, points)
    assert (y.coords.tolist(), y.feats.tolist()) == (x.coords.tolist(), x.feats.tolist())
    assert ops.voxelize_with_quantization(quantization, points * 2).same_coords(y)
    assert ops.voxelize_with_quantization(quantization, points, template=x).same_coords(x)
    with pytest.raises(ValueError, match="template"):
        ops.voxelize_with_quantization(quantization, points, template=ops.sum_pool3d(x))

    members = [labels[np.array(quantization.inverse_rows) == row] for row in range(x.capacity)]
    assert quantization.counts.tolist() == list(map(len, members))
    winners = [np.bincount(votes + 1).argmax() - 1 for votes in members]
    assert ops.majority_labels(quantization, labels).tolist() == winners
    winners = [np.bincount(v[v >= 0]).argmax() if (v >= 0).any() else -1 for v in members]
    assert ops.majority_labels(quantization, labels, ignore_label=-1).tolist() == winners

    def traced(points):
        return ops.majority_labels(ops.sparse_quantize(points), [4, 7, 7])

    assert mx.vmap(traced)(mx.zeros((1, 3, 3))).tolist() == [[7, -1, -1]]


@pytest.mark.parametrize(
    "stack", [(), ("grad",), ("jvp",), ("vmap",), ("jvp", "grad")], ids=name_of
)
def test_devoxelize_against_hat_functions(stack, rng):
    made = fixed_cloud(rows=40)
    cells, batches = mx.array(made.cells), mx.array(rng.integers(0, 3, 30))
    size = (1.0, 0.5, 2.0)

    def sparse(feats, points):
        voxels = tensor(made.cells, feats, stride=4, padding=2)
        return ops.devoxelize(points, voxels, size, batch_indices=batches, origin=0.25)

    def dense(feats, points):
        hats = mx.maximum(1 - mx.abs((points[:, None] - 0.25) / mx.array(size) - cells[:, 1:]), 0)
        return (
            hats[..., 0] * hats[..., 1] * hats[..., 2] * (batches[:, None] == cells[:, 0])
        ) @ feats

    check_twins(sparse, dense, [random_array(rng, (40, 2)), random_array(rng, (30, 3))], stack)


def test_a_point_voxel_map_in_two_steps():
    x = line([0, 1], [4, 8])
    points, active = [[0.25, 0, 0], [np.nan, 0, 0]], [1]
    found = ops.build_point_voxel_map(points, x.coords, x.active_rows, point_active_rows=active)
    assert found.rows.tolist() == [[0, 1] + [-1] * 6, [-1] * 8]
    assert ops.interpolate_point_features(x.feats, found).tolist() == [[5], [0]]
    assert ops.devoxelize(points, x, point_voxel_map=found).tolist() == [[5], [0]]
    assert mx.isnan(mx.vmap(lambda p: ops.devoxelize(p, x))(mx.array([points]))[0, 1])


def test_survey_points_read_back_their_own_voxels():
    points = [[770_500.05, 6_277_500.05, 0], [770_500.05, 6_277_500.15, 0]]
    x = ops.voxelize(points, [[1.0], [2.0]], 0.1)
    assert ops.devoxelize(points, x, 0.1, interpolation="nearest").tolist() == [[1], [2]]


def ramp():
    """Eight voxels that hold x + 10 y + 100 z, which linear interpolation reproduces."""
    cells = np.argwhere(np.ones((1, 2, 2, 2)))
    return SparseTensor(cells, cells[:, 1:] @ np.array([[1.0], [10.0], [100.0]]))


@pytest.mark.parametrize("transform", [lambda f: f, mx.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("points", [mx.array([[1.5, 1.0, 0.5]]), np.array([[1.5, 1.0, 0.5]])])
def test_the_grid_of_devoxelize_has_a_gradient(transform, points):
    voxels = ramp()

    def read(size, origin):
        return ops.devoxelize(points, voxels, size, origin=origin).sum()

    d_size, d_origin = transform(mx.grad(read, (0, 1)))(mx.array(2.0), mx.zeros(3))
    assert d_size.item() == -(1.5 + 10 + 50) / 4
    assert d_origin.tolist() == [-0.5, -5, -50]


def test_padding_points_reach_no_gradient_of_the_grid():
    points = mx.array([[1.5, 1.0, 0.5], [mx.nan, mx.inf, 0]])

    def read(size):
        return ops.devoxelize(points, ramp(), size, point_active_rows=mx.array([1])).sum()

    assert mx.grad(read)(mx.array(2.0)).item() == -(1.5 + 10 + 50) / 4


def test_the_voxel_size_may_be_bfloat16():
    x = ops.voxelize(mx.ones((1, 3)), mx.ones((1, 1)), mx.array(0.5, mx.bfloat16))
    assert x.coords.tolist() == [[0, 2, 2, 2]]


def test_a_bad_voxel_size_in_an_array_raises_or_is_nan_if_traced():
    def read(size):
        return ops.devoxelize(mx.array([[-0.5, -0.5, -0.5]]), ramp(), size)

    for size in -1.0, np.inf:
        with pytest.raises(ValueError, match="voxel_size must be one positive number"):
            read(mx.array(size))
        assert mx.isnan(mx.compile(read)(mx.array(size))).all()


def test_a_point_given_as_a_list_with_an_array_in_it_has_a_gradient():
    gradient = mx.grad(lambda y: ops.devoxelize([[0.5, y, 0.5]], ramp()).sum())(mx.array(0.25))
    assert gradient.item() == 10


def test_a_quantization_pickles_and_gives_no_labels_to_bad_traced_points():
    def labels(points):
        return ops.majority_labels(ops.sparse_quantize(points), mx.array([5, 1]))

    points = mx.array([[0.0, 0, 0], [1, 1, 1]])
    copy = pickle.loads(pickle.dumps(ops.sparse_quantize(points)))
    assert ops.majority_labels(copy, [5, 1]).tolist() == [5, 1]
    spoiled = points * mx.array([[mx.nan], [1]])
    assert mx.vmap(labels)(mx.stack([points, spoiled])).tolist() == [[5, 1], [-1, -1]]


def test_a_voxel_round_trip():
    point = [[0.9, 0, 0]]
    assert ops.devoxelize(point, ops.voxelize(point, [[7.0]]), interpolation="nearest").item() == 7
