from collections import Counter

import mlx.core as mx
import numpy as np
import pytest
from twins import assert_close, random_array

from mlx_lattice import SparseTensor, ops

SIZE, RANGE = (0.7, 1.0, 1.5), (-1.4, 0, -1.5, 1.4, 2, 1.5)


def one_point_at_a_time(points, batches, max_points, max_voxels):
    voxels, used = {}, Counter()
    for row, (point, batch) in enumerate(zip(points, batches, strict=True)):
        cell = np.floor((point[:3] - np.float32(RANGE[:3])) / np.float32(SIZE))
        if not np.all((cell >= 0) & (cell < (4, 2, 2))):
            continue
        key = (batch, *cell[::-1].astype(int).tolist())
        if key not in voxels and used[batch] < max_voxels:
            voxels[key], used[batch] = [], used[batch] + 1
        if key in voxels and len(voxels[key]) < max_points:
            voxels[key].append(row)
    return voxels


@pytest.mark.parametrize(("max_points", "max_voxels"), [(1, 3), (3, 9), (50, None)])
def test_hard_voxelization(max_points, max_voxels, rng):
    points, batches = rng.normal(size=(200, 4)).astype(np.float32), rng.integers(0, 2, 200)
    points[:3, 0], points[190:] = (np.nan, np.inf, 1e30), np.nan
    expected = one_point_at_a_time(points[:180], batches[:180], max_points, max_voxels or 99)

    def run(points):
        return ops.hard_voxelize(
            points, SIZE, RANGE, max_points=max_points, max_voxels=max_voxels,
            batch_indices=batches, active_rows=[180],
        )  # fmt: skip

    voxels, kept, counts = run(points)
    assert list(map(tuple, voxels.coords.tolist())) == list(expected)
    assert (voxels.spatial_shape, voxels.batch_size) == ((2, 2, 4), 2)
    assert counts.tolist() == [len(rows) for rows in expected.values()]
    padded = [np.pad(points[r], [(0, max_points - len(r)), (0, 0)]) for r in expected.values()]
    assert kept.tolist() == np.array(padded).tolist()
    assert_close(voxels.feats, [points[rows].mean(0) for rows in expected.values()])

    shares = np.zeros((200, 4))
    for rows in expected.values():
        shares[rows] = 1 / len(rows)
    assert_close(mx.grad(lambda p: run(p).voxels.feats.sum())(mx.array(points)), shares)
    traced = mx.vmap(lambda p: [(r := run(p)).voxels.coords, *r[1:]])(mx.array(points[None]))
    for actual, wanted in zip(traced, (voxels.coords, kept, counts), strict=True):
        assert actual[0, : len(wanted)].tolist() == wanted.tolist()
        assert not actual[0, len(wanted) :].any()


def test_a_batch_without_points_in_range_is_kept():
    points = [[0.0, 1.0, 0.0], [9.0, 9.0, 9.0]]
    found = ops.hard_voxelize(points, SIZE, RANGE, max_points=2, batch_indices=[0, 1], axes="xyz")
    assert (found.voxels.coords.tolist(), found.voxels.batch_counts) == ([[0, 2, 1, 1]], (1, 0))
    nothing = ops.hard_voxelize(mx.zeros((0, 3)), SIZE, RANGE, max_points=2, max_voxels=5)
    assert (nothing.points.shape, nothing.voxels.batch_size) == ((0, 2, 3), 1)


@pytest.mark.parametrize(
    "bad",
    [
        {"points": [[0.0, 0.0]]},
        {"voxel_size": (1, 0, 1)},
        {"point_range": (0, 0, 0, 1, 1)},
        {"point_range": (1, 0, 0, 0, 1, 1)},
        {"max_points": 0},
        {"max_voxels": -1},
        {"axes": "xz"},
    ],
)
def test_bad_arguments(bad):
    good = {"points": [[0.0, 1.0, 0.0]], "voxel_size": SIZE, "point_range": RANGE, "max_points": 1}
    with pytest.raises(ValueError, match=next(iter(bad))):
        ops.hard_voxelize(**good | bad)


def test_the_maximum_as_a_reduction():
    def largest(feats):
        return ops.voxelize([[0, 0, 0], [1, 0, 0], [0.5, 0, 0]], feats, reduction="max").feats

    feats = mx.array([[-1.0, 4.0], [-7.0, 0.0], [-3.0, 5.0]])
    assert largest(feats).tolist() == [[-1, 5], [-7, 0]]
    assert mx.grad(lambda f: largest(f).sum())(feats).tolist() == [[1, 0], [1, 1], [0, 1]]


def test_height_compression_is_openpcdet_with_channels_last(rng):
    grid = random_array(rng, (2, 3, 4, 5, 6))
    expected = grid.transpose(0, 4, 1, 2, 3).reshape(2, 18, 4, 5).transpose(0, 2, 3, 1)
    assert_close(ops.height_compression(SparseTensor.from_dense(grid).pad_to(130)), expected)
    upright = SparseTensor.from_dense(mx.moveaxis(grid, 1, 3))
    assert_close(ops.height_compression(upright, axes="xyz"), expected)
