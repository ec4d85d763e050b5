"""Submanifold convolution, against a PyTorch loop and spconv."""

from collections.abc import Iterator

import mlx.core as mx
import numpy as np
import torch
from harness import Case, Work, race
from peers import (
    TapPairs,
    spconv_grid,
    spconv_mode,
    spconv_submanifold,
    tap_pairs,
    torch_convolution,
)
from scans import scans
from spconv.pytorch import SparseConvTensor

from mlx_lattice import SparseTensor, ops

rng = np.random.default_rng(0)


def convolutions(name: str, voxels: SparseTensor, pairs: TapPairs, width: int) -> Iterator[Case]:
    shapes = (voxels.capacity, width), (len(pairs), width, width), (voxels.capacity, width)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    x, weights, cotangent = map(mx.array, arrays)
    x_torch, weights_torch, cotangent_torch = map(torch.tensor, arrays)
    leaves = [t.detach().requires_grad_() for t in (x_torch, weights_torch)]
    coords = np.array(voxels.coords)
    layer, grid = spconv_submanifold(weights_torch), spconv_grid(coords[:, 1:])
    with spconv_mode():
        mapped = layer(SparseConvTensor(x_torch, *grid)).replace_feature(x_torch)

    def convolve(x: mx.array, weights: mx.array) -> mx.array:
        return ops.subm_conv3d(voxels.replace(feats=x), weights).feats

    def our_gradients() -> list[mx.array]:
        y, gradients = mx.vjp(convolve, [x, weights], [cotangent])
        return [*y, *gradients]

    def their_gradients() -> list[torch.Tensor]:
        y = torch_convolution(*leaves, pairs)
        return [y, *torch.autograd.grad(y, leaves, cotangent_torch)]

    def in_spconv(tensor: SparseConvTensor) -> torch.Tensor:
        with spconv_mode():
            return layer(tensor).features

    operation = f"Submanifold 3³, {width} channels"
    work = Work(2 * x.nbytes, 2 * width**2 * sum(len(inputs) for inputs, _ in pairs))
    peers = {
        "PyTorch": lambda: torch_convolution(x_torch, weights_torch, pairs),
        "spconv": lambda: in_spconv(mapped),
    }
    yield Case(operation, name, lambda: convolve(x, weights), peers, work)
    yield Case(
        f"{operation}, new map",
        name,
        # From NumPy's array, so that the coordinates are new each time.
        lambda: ops.subm_conv3d(SparseTensor(coords, x), weights).feats,
        {"spconv": lambda: in_spconv(SparseConvTensor(x_torch, *grid))},
        work,
    )
    work = Work(2 * work.bytes, 3 * work.flops)
    yield Case(f"{operation}, gradients", name, our_gradients, {"PyTorch": their_gradients}, work)


def cases() -> Iterator[Case]:
    for name, voxels in scans():
        pairs = tap_pairs(np.array(voxels.coords)[:, 1:])
        for width in (32, 64, 128):
            yield from convolutions(name, voxels, pairs, width)


if __name__ == "__main__":
    race(cases)
