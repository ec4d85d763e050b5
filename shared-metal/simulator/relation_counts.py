"""Counts the work of the tiled convolution kernels, from the plans and sizes of their launchers.

Nothing is launched, so this needs neither a GPU nor the simulator.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import _ext

# The side of Metal's matrix fragments.
_FRAGMENT = 8


class Layer(NamedTuple):
    relation: kernels.Relation
    c_in: int
    c_out: int
    groups: int = 1
    itemsize: int = 4


class ForwardCounts(NamedTuple):
    useful: int
    issued: int
    weight_bytes: int


@contextmanager
def recorded_layers() -> Iterator[list[Layer]]:
    """List the calls of `mlx_sparse_kernels.relation_matmul`."""
    layers: list[Layer] = []
    original = kernels.relation_matmul

    def record(relation: kernels.Relation, x: mx.array, *rest: Any, **options: Any) -> mx.array:
        out = original(relation, x, *rest, **options)
        layers.append(
            Layer(relation, x.shape[-1], out.shape[-1], options.get("groups", 1), out.itemsize)
        )
        return out

    with mock.patch.object(kernels, "relation_matmul", record):
        yield layers


def _describe(launcher: Any, layer: Layer) -> tuple[dict[str, int], NDArray[np.int32]]:
    sizes, plan = launcher(layer.relation._sparsity, layer.c_in, layer.c_out, layer.groups)
    if not sizes["tiled"]:
        raise ValueError(f"{layer} is too narrow for the tiled kernels.")
    return sizes, np.array(plan)


def _pieces(length: Any, piece: int) -> Any:
    return -(-length // piece)


def forward_counts(layers: Iterable[Layer]) -> ForwardCounts:
    """The multiplies that the layers need and issue, and the bytes of weights that they stage."""
    useful = issued = weight_bytes = 0
    for layer in layers:
        sizes, plan = _describe(_ext.describe_relation_matmul, layer)
        count = int(plan[sizes["first_steps_at"] + sizes["tiles"]])
        steps = plan[sizes["steps_at"] :][: 4 * (count + 1)].reshape(-1, 4)
        # Each byte of a step's mask stands for the rows of one fragment.
        fragments = int(np.count_nonzero(steps[:-1, 2:].copy().view(np.uint8)))
        depth, breadth = layer.c_in // layer.groups, layer.c_out // layer.groups
        products = layer.groups * _pieces(depth, _FRAGMENT) * _pieces(breadth, _FRAGMENT)
        useful += int(steps[-1, 0]) * depth * layer.c_out
        issued += fragments * products * _FRAGMENT**3
        weight_bytes += count * depth * layer.c_out * layer.itemsize
    return ForwardCounts(useful, issued, weight_bytes)


def weight_gradient_reads(layer: Layer) -> float:
    """The bytes of features, indices and partial sums read, over both rows of each pair once."""
    sizes, plan = _describe(_ext.describe_relation_outer, layer)
    pairs_by_tap = np.diff(plan[: layer.relation.tap_count + 1])
    pairs = int(pairs_by_tap.sum())
    depth, breadth = layer.c_in // layer.groups, layer.c_out // layer.groups
    across, down = _pieces(breadth, sizes["columns"]), _pieces(depth, sizes["rows"])
    features = pairs * (layer.c_in * across + layer.c_out * down) * layer.itemsize
    indices = pairs * sizes["tiles"] * 2 * plan.itemsize
    partial_sums = int(_pieces(pairs_by_tap, sizes["span"]).sum()) * depth * layer.c_out * 4
    once = pairs * (layer.c_in + layer.c_out) * layer.itemsize
    return float((features + indices + partial_sums) / once)
