"""The benchmarks' point clouds, as voxels."""

from collections.abc import Iterator

import numpy as np
from timing import data_file

from mlx_lattice import SparseTensor, io, ops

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
