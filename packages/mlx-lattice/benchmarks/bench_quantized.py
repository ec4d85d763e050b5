"""Quantized layers and networks, against the same in float32."""

import copy
from collections.abc import Iterator

import mlx.core as mx
import mlx.nn
import numpy as np
from harness import Case, race
from scans import scans, voxels_of

from mlx_lattice import SparseTensor, dequantize_weight, models, nn, quantize_weight


def both_widths(operation: str, name: str, model: mlx.nn.Module, x: SparseTensor) -> Iterator[Case]:
    """The float32 side holds the rounded weights, so that the two results agree."""
    for bits in 4, 8:
        packed, plain = (mlx.nn.Sequential(copy.deepcopy(model)).eval() for _ in range(2))
        mlx.nn.quantize(packed, bits=bits)
        for layer in plain.modules():
            if hasattr(layer, "to_quantized"):
                layer.weight = dequantize_weight(quantize_weight(layer.weight, bits=bits))
        mx.eval(packed.parameters(), plain.parameters(), x)

        def in_float32(plain: mlx.nn.Module = plain) -> mx.array:
            mx.eval(feats := plain(x).feats)
            return feats

        yield Case(
            f"{operation}, {bits} bits",
            name,
            lambda packed=packed: packed(x).feats,
            {"float32": in_float32},
        )


def with_channels(x: SparseTensor, channels: int) -> SparseTensor:
    return x.replace(feats=mx.random.normal((x.capacity, channels)))


def cases() -> Iterator[Case]:
    mx.random.seed(0)
    name, fine = next(scans())
    # So few rows that unpacking the weights is much of the work.
    coarse = voxels_of(np.array(fine.feats), 6.4)
    few = f"{coarse.capacity} voxels"
    for label, x, width in (name, fine, 32), (name, fine, 128), (few, coarse, 256):
        inputs = f"{label}, {width} channels", with_channels(x, width)
        yield from both_widths("Submanifold 3³", inputs[0], nn.SubmConv3d(width, width), inputs[1])
        yield from both_widths("Linear", inputs[0], nn.Linear(width, 4 * width), inputs[1])
    yield from both_widths("MinkUNet", name, models.MinkUNet(3, 20), fine)


if __name__ == "__main__":
    race(cases)
