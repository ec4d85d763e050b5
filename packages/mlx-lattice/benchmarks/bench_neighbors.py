"""Searches for neighbors, with the building of the tree, against SciPy's cKDTree."""

from collections.abc import Iterator

import numpy as np
from harness import Case, race
from scipy.spatial import cKDTree
from timing import THREADS, data_file

from mlx_lattice import io, ops

rng = np.random.default_rng(0)

SWEEPS = {
    "SemanticKITTI sweep": "clouds/semantickitti_000000.bin",
    "nuScenes sweep": "clouds/nuscenes_lidar_top.pcd.bin",
}


def nearest(name: str, points: np.ndarray, k: int, queries: np.ndarray | None = None) -> Case:
    def in_scipy() -> tuple[np.ndarray, np.ndarray]:
        targets = points if queries is None else queries
        distances, rows = cKDTree(points).query(targets, k, workers=THREADS)
        return rows, distances

    def summary(result: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        """Distances, since the two break ties differently."""
        rows = np.asarray(result[0]).reshape(-1, k)
        return np.linalg.norm(
            points[rows] - (points if queries is None else queries)[:, None], axis=2
        )

    return Case(
        "Nearest neighbors",
        f"{name}, {len(points):,} points, k = {k}",
        lambda: tuple(ops.knn(points, queries, k=k)),
        {"cKDTree": in_scipy},
        summary=summary,
    )


def cases() -> Iterator[Case]:
    for name, file in SWEEPS.items():
        if path := data_file(file):
            yield nearest(name, io.read_points(path, labels=False).points.astype(np.float32), 16)
    cube = rng.random((100_000, 3), np.float32)
    yield nearest("uniform cube", cube, 16)
    yield nearest("uniform cube, other queries", cube, 1, rng.random(cube.shape, np.float32))
    features = rng.standard_normal((2, 5000, 32), np.float32)
    yield nearest("32 axes, other queries", features[0], 1, features[1])


if __name__ == "__main__":
    race(cases)
