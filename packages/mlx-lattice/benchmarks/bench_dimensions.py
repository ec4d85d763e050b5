"""Submanifold convolution in 2D and 4D, and with 125 taps, against spconv."""

from collections.abc import Iterator

import mlx.core as mx
import numpy as np
import spconv.pytorch as spconv
import torch
from harness import Case, race
from peers import spconv_grid, spconv_mode
from scans import scans

from mlx_lattice import SparseTensor, ops

WIDTH = 32

rng = np.random.default_rng(0)


def convolutions(name: str, coords: np.ndarray, size: int) -> Iterator[Case]:
    ndim = coords.shape[1] - 1
    shapes = (len(coords), WIDTH), (WIDTH, *[size] * ndim, WIDTH)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    (feats, weight), (feats_torch, weight_torch) = map(mx.array, arrays), map(torch.tensor, arrays)
    layer = getattr(spconv, f"SubMConv{ndim}d")(WIDTH, WIDTH, size, bias=False, indice_key="only")
    layer.eval().weight.data = weight_torch
    grid = spconv_grid(coords[:, 1:])

    def ours(x: SparseTensor) -> mx.array:
        return ops.subm_conv(x, weight, kernel_size=size).feats

    def theirs(x: spconv.SparseConvTensor) -> spconv.SparseConvTensor:
        with spconv_mode():
            return layer(x)

    x = SparseTensor(coords, feats, ndim=ndim)
    mapped = theirs(spconv.SparseConvTensor(feats_torch, *grid)).replace_feature(feats_torch)
    operation = f"Submanifold {ndim}D, {size**ndim} taps, {WIDTH} channels"
    yield Case(operation, name, lambda: ours(x), {"spconv": lambda: theirs(mapped).features})
    yield Case(
        f"{operation}, new map",
        name,
        lambda: ours(SparseTensor(coords, feats, ndim=ndim)),
        {"spconv": lambda: theirs(spconv.SparseConvTensor(feats_torch, *grid)).features},
    )


def cases() -> Iterator[Case]:
    name, voxels = next(scans())
    coords = np.array(voxels.coords)
    yield from convolutions(
        name, np.array(ops.downsample_coords(coords[:, :3], 1, ndim=2).coords), 3
    )
    yield from convolutions(name, coords, 5)
    # Three sweeps from a sensor that moves along x, at half the resolution.
    sweeps = [np.c_[np.add(coords, (0, 3 * t, 0, 0)), np.full(len(coords), t)] for t in range(3)]
    events = ops.downsample_coords(np.concatenate(sweeps), (2, 2, 2, 1), ndim=4)
    yield from convolutions(name, np.array(events.coords), 3)


if __name__ == "__main__":
    race(cases)
