import itertools

import mlx.core as mx
import numpy as np
from twins import assert_close

from mlx_lattice import ops


def test_convolution_and_both_gradients_on_a_real_sweep(data_folder, rng):
    points = np.fromfile(data_folder / "clouds/semantickitti_000000.bin", "<f4").reshape(-1, 4)
    cells = np.floor(points[:, :3] / np.float32(0.05)).astype(np.int64)
    rows = {cell: row for row, cell in enumerate(dict.fromkeys(map(tuple, cells.tolist())))}
    voxels = ops.voxelize(mx.array(points[:, :3]), mx.array(points), 0.05)
    np.testing.assert_array_equal(voxels.coords[:, 1:], list(rows))

    shapes = (len(rows), 64), (48, 3, 3, 3, 64), (len(rows), 48)
    x, weight, cotangent = (rng.standard_normal(s, np.float32).astype(np.float64) for s in shapes)
    y, d_x, d_weight = np.zeros_like(cotangent), np.zeros_like(x), np.zeros_like(weight)
    for i, j, k in itertools.product(range(3), repeat=3):
        found = np.array([rows.get((a + i - 1, b + j - 1, c + k - 1), -1) for a, b, c in rows])
        outputs, inputs = np.flatnonzero(found >= 0), found[found >= 0]
        y[outputs] += x[inputs] @ weight[:, i, j, k].T
        d_x[inputs] += cotangent[outputs] @ weight[:, i, j, k]
        d_weight[:, i, j, k] = cotangent[outputs].T @ x[inputs]

    results, gradients = mx.vjp(
        lambda feats, weight: ops.subm_conv3d(voxels.replace(feats=feats), weight).feats,
        [mx.array(x), mx.array(weight)],
        [mx.array(cotangent)],
    )
    for actual, expected in zip([*results, *gradients], [y, d_x, d_weight], strict=True):
        assert_close(actual, expected, mx.float32)
