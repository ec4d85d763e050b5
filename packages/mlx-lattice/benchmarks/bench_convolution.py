"""Submanifold convolution, against a gather, matmul and index_add_ loop in PyTorch."""

import itertools
from collections.abc import Iterator

import mlx.core as mx
import numpy as np
import torch
from harness import Case, data_file, main

from mlx_lattice import SparseTensor, ops

rng = np.random.default_rng(0)

TapPairs = list[tuple[torch.Tensor, torch.Tensor]]


def scans() -> Iterator[tuple[str, np.ndarray, float]]:
    if path := data_file("clouds/semantickitti_000000.bin"):
        yield "SemanticKITTI, 5 cm", np.fromfile(path, "<f4").reshape(-1, 4)[:, :3], 0.05
    directions = rng.standard_normal((200_000, 3)).astype(np.float32)
    yield "sphere", directions / np.linalg.norm(directions, axis=1, keepdims=True), 0.016


def tap_pairs(cells: np.ndarray) -> TapPairs:
    """The input and output rows of each tap of a 3x3x3 kernel."""
    cells = cells - cells.min(axis=0) + 1
    extent = cells.max(axis=0) + 2
    keys = np.ravel_multi_index(cells.T, extent)
    order = np.argsort(keys)
    pairs = []
    for offset in itertools.product((-1, 0, 1), repeat=3):
        wanted = np.ravel_multi_index((cells + offset).T, extent)
        nearest = order[np.searchsorted(keys, wanted, sorter=order) % len(keys)]
        outputs = np.flatnonzero(keys[nearest] == wanted)
        pairs.append((torch.from_numpy(nearest[outputs]), torch.from_numpy(outputs)))
    return pairs


def torch_convolution(x: torch.Tensor, weights: torch.Tensor, pairs: TapPairs) -> torch.Tensor:
    # The centre tap pairs each row with itself, so it needs no gather.
    centre = len(pairs) // 2
    out = x @ weights[centre]
    for tap, (inputs, outputs) in enumerate(pairs):
        if tap != centre:
            out.index_add_(0, outputs, x.index_select(0, inputs) @ weights[tap])
    return out


def convolutions(name: str, voxels: SparseTensor, pairs: TapPairs, width: int) -> Iterator[Case]:
    shapes = (voxels.capacity, width), (len(pairs), width, width), (voxels.capacity, width)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    x, weights, cotangent = map(mx.array, arrays)
    x_torch, weights_torch, cotangent_torch = map(torch.tensor, arrays)
    leaves = [t.detach().requires_grad_() for t in (x_torch, weights_torch)]

    def convolve(x: mx.array, weights: mx.array) -> mx.array:
        return ops.subm_conv3d(voxels.replace(feats=x), weights).feats

    def our_gradients() -> list[mx.array]:
        y, gradients = mx.vjp(convolve, [x, weights], [cotangent])
        return [*y, *gradients]

    def their_gradients() -> list[torch.Tensor]:
        y = torch_convolution(*leaves, pairs)
        return [y, *torch.autograd.grad(y, leaves, cotangent_torch)]

    operation = f"Submanifold 3³, {width} channels"
    peer = {"PyTorch": lambda: torch_convolution(x_torch, weights_torch, pairs)}
    yield Case(operation, name, lambda: convolve(x, weights), peer)
    yield Case(f"{operation}, gradients", name, our_gradients, {"PyTorch": their_gradients})


def cases() -> Iterator[Case]:
    for name, points, size in scans():
        voxels = ops.voxelize(points, points, size)
        pairs = tap_pairs(np.array(voxels.coords)[:, 1:])
        for width in (32, 64, 128):
            yield from convolutions(name, voxels, pairs, width)


if __name__ == "__main__":
    main(cases)
