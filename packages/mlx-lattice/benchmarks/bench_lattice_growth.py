"""Convolution and a transformer, on a sphere and on one of ten times the area."""

from collections.abc import Iterator

import mlx.core as mx
import numpy as np
from growth import Job, compare_sizes
from scans import point_transformer, sphere

from mlx_lattice import SparseTensor, ops

WIDTH = 64


def jobs(scale: int) -> Iterator[Job]:
    voxels = sphere(400_000 * scale)
    coords, rows = np.array(voxels.coords), voxels.capacity
    x, weights = mx.random.normal((rows, WIDTH)), mx.random.normal((27, WIDTH, WIDTH))
    ones = voxels.replace(feats=mx.ones((rows, 1)))
    pairs = np.array(ops.subm_conv3d(ones, mx.ones((27, 1, 1))).feats).sum(dtype=np.float64)

    def convolve(x: mx.array, weights: mx.array) -> mx.array:
        return ops.subm_conv3d(voxels.replace(feats=x), weights).feats

    operation = f"Submanifold 3³, {WIDTH} channels"
    yield Job(operation, pairs, lambda: convolve(x, weights))
    yield Job(
        f"{operation}, new map",
        pairs,
        lambda: ops.subm_conv3d(SparseTensor(coords, x), weights).feats,
    )
    yield Job(f"{operation}, gradients", pairs, lambda: mx.vjp(convolve, [x, weights], [x]))

    model, small = point_transformer(), sphere(40_000 * scale)
    cells = np.array(small.coords - small.coords.min(axis=0))
    yield Job("PTv3 inference", len(cells), lambda: model(SparseTensor(cells, small.feats)).feats)


if __name__ == "__main__":
    compare_sizes(jobs)
