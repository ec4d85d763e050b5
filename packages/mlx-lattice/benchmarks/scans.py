"""The benchmarks' point clouds, as voxels, and the transformer that two of them run."""

from collections.abc import Iterator

import mlx.core as mx
import numpy as np
from timing import data_file

from mlx_lattice import SparseTensor, io, models, ops

SCANS = [
    ("SemanticKITTI, 5 cm", "clouds/semantickitti_000000.bin", 0.05),
    ("office, 2 cm", "clouds/office1.pcd", 0.02),
]


def voxels_of(points: np.ndarray, size: float) -> SparseTensor:
    points = points.astype(np.float32)
    return ops.voxelize(points, points, size)


def sphere(points: int) -> SparseTensor:
    """A surface with about a quarter as many voxels as points, in the order of a scan."""
    directions = np.random.default_rng(0).standard_normal((points, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return voxels_of(directions[np.argsort(directions[:, 2])], 7.5 / np.sqrt(points))


def scans() -> Iterator[tuple[str, SparseTensor]]:
    """The real scans that are at hand; without any, a sphere."""
    found = [(name, path, size) for name, file, size in SCANS if (path := data_file(file))]
    for name, path, size in found:
        yield name, voxels_of(io.read_points(path, labels=False).points, size)
    if not found:
        yield "sphere", sphere(200_000)


def point_transformer() -> models.PointTransformerV3:
    """At the sizes of the published outdoor configuration."""
    mx.random.seed(0)
    orders = "z", "z-trans", "hilbert", "hilbert-trans"
    return models.PointTransformerV3(3, order=orders, enc_patch_size=[1024] * 5).eval()
