"""Sparse convolution in other hands: a gather, matmul and index_add_ loop, and spconv."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import spconv.pytorch as spconv
import torch

TapPairs = list[tuple[torch.Tensor, torch.Tensor]]

# Coordinates move by a multiple of this, so that each stride up to it groups the same cells.
_ALIGNMENT = 16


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


def spconv_grid(cells: np.ndarray) -> tuple[torch.Tensor, list[int], int]:
    """What follows the features among the arguments of a SparseConvTensor."""
    cells = cells - cells.min(axis=0) // _ALIGNMENT * _ALIGNMENT
    extent = (cells.max(axis=0) // _ALIGNMENT + 1) * _ALIGNMENT
    return torch.tensor(np.pad(cells, ((0, 0), (1, 0))), dtype=torch.int32), extent.tolist(), 1


def spconv_layer(kind: type, weights: torch.Tensor, key: str, **geometry: int) -> torch.nn.Module:
    """A layer with these (taps, in, out) weights, which shares its map with others of that key."""
    taps, width_in, width_out = weights.shape
    size = round(taps ** (1 / 3))
    layer = kind(width_in, width_out, size, bias=False, indice_key=key, **geometry)
    layer.weight.data = weights.detach().permute(2, 0, 1).reshape(layer.weight.shape).contiguous()
    return layer.eval()


def spconv_submanifold(weights: torch.Tensor, key: str = "only") -> torch.nn.Module:
    return spconv_layer(spconv.SubMConv3d, weights, key)


@contextmanager
def spconv_mode() -> Iterator[None]:
    """On the CPU, spconv has no gradients, and gives wrong rows with more than one thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(threads)
