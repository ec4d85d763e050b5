"""What MinkUNet asks of the GPU."""

import os
from pathlib import Path

import census

# isort: split
import mlx.core as mx
import mlx.nn as nn
import numpy as np
import relation_counts

from mlx_lattice import SparseTensor, models, ops

VOXEL = 0.05
SWEEP = "clouds/semantickitti_000000.bin"
# Each count's limit for the sweep, and for the generated scan.
LIMITS = {
    "Blocking evaluations, inference on a new scan": (10, 10),
    "Primitives launched in an uncompiled training step": (900, 900),
    "Useful over issued multiplies, forward, in %": (60, 80),
    "Weight bytes staged, forward, in GB": (20, 3.3),
    "Bytes that a 256 x 256 weight gradient reads, over each pair once": (4.3, 4.5),
}
AT_LEAST = {"Useful over issued multiplies, forward, in %"}


def generated_scan() -> np.ndarray:
    """What 32 beams see of flat ground, and of walls whose distance changes in steps."""
    azimuth, elevation = np.meshgrid(
        np.linspace(0, 2 * np.pi, 1024, endpoint=False), np.radians(np.linspace(-24, -1, 32))
    )
    walls = 6 + (np.arange(1024) // 32 * 7 % 19)
    reach = np.minimum(1.7 / -np.tan(elevation), walls)
    points = np.stack([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)], -1) * reach[..., None]
    # To millimetres, so that no voxel depends on the last bit of a sine.
    return (points.reshape(-1, 3).round(3) + 0.0005).astype(np.float32)


def measure(points: np.ndarray) -> list[float]:
    """The counts, in the order of `LIMITS`. Coordinates are simulated, and features never made."""
    census.skip_first_use_checks()
    with mx.stream(mx.cpu):
        voxels = ops.voxelize(points, points, VOXEL)
        coords, feats = np.array(voxels.coords), voxels.feats
    model = models.MinkUNet(3, 19)
    mx.eval(feats, model.parameters())

    with census.Census() as inference, relation_counts.recorded_layers() as layers:
        inference.count_without_running(model.eval()(SparseTensor(coords, feats)).feats)
    step = nn.value_and_grad(model.train(), lambda x: model(x).feats.square().mean())
    with census.Census() as training:
        training.count_without_running(step(SparseTensor(coords, feats)), model.state)

    forward = relation_counts.forward_counts(layers)
    widest = [layer for layer in layers if layer.c_in == layer.c_out == 256]
    return [
        inference.waits().total(),
        training.launches().total(),
        100 * forward.useful / forward.issued,
        forward.weight_bytes / 1e9,
        max(map(relation_counts.weight_gradient_reads, widest)),
    ]


def table() -> census.Table:
    if folder := os.environ.get("MLX_SPARSE_DATA"):
        scan, column = "the SemanticKITTI sweep", 0
        points = np.fromfile(Path(folder) / SWEEP, np.float32).reshape(-1, 4)[:, :3].copy()
    else:
        scan, column, points = "a generated scan", 1, generated_scan()
    rows = [
        census.Count(name, count, limits[column], at_least=name in AT_LEAST)
        for (name, limits), count in zip(LIMITS.items(), measure(points), strict=True)
    ]
    return census.Table(f"MinkUNet on {scan} at 5 cm", rows)
