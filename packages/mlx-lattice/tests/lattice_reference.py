"""Kernel geometry from dictionaries, written from the manual's equations."""

import itertools
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from hypothesis import strategies as st


def triples(low, high):
    return st.tuples(*[st.integers(low, high)] * 3)


geometries = st.fixed_dictionaries(
    {
        "kernel_size": triples(1, 3),
        "stride": triples(1, 3),
        "padding": triples(0, 1),
        "dilation": triples(1, 2),
    }
)


@dataclass
class Cloud:
    rng: np.random.Generator
    cells: list


@st.composite
def clouds(draw, smallest=1):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    rows = rng.integers((0, -3, -2, -2), (2, 3, 2, 2), (draw(st.integers(smallest, 60)), 4))
    return Cloud(rng, list(dict.fromkeys(map(tuple, rows.tolist()))))


def as_coords(cells):
    return mx.array(np.array(cells, np.int32).reshape(-1, 4))


def downsampled(cells, stride):
    return list(
        dict.fromkeys((b, *(c // s for c, s in zip(xyz, stride, strict=True))) for b, *xyz in cells)
    )


def adjacency(
    inputs, outputs, kernel_size, stride=(1, 1, 1), padding=(0, 0, 0), dilation=(1, 1, 1)
):
    """(taps, outputs, inputs), with a one for each pair."""
    rows = {cell: row for row, cell in enumerate(inputs)}
    steps = [[j - (k // 2 if k % 2 else 0) for j in range(k)] for k in kernel_size]
    offsets = np.array(list(itertools.product(*steps))) * dilation - padding
    result = np.zeros((len(offsets), len(outputs), len(inputs)), np.float32)
    for (tap, offset), (out, (batch, *xyz)) in itertools.product(
        enumerate(offsets), enumerate(outputs)
    ):
        source = rows.get((batch, *(np.multiply(xyz, stride) + offset).tolist()))
        if source is not None:
            result[tap, out, source] = 1
    return mx.array(result)


def dense_convolution(pairs, feats, weight, bias):
    taps = weight.reshape(weight.shape[0], -1, weight.shape[-1]).transpose(1, 2, 0)
    return (pairs.astype(feats.dtype) @ feats @ taps).sum(0) + bias


def dense_pool(pairs, feats, mode):
    member = pairs.sum(0).astype(feats.dtype)
    if mode == "max":
        masked = mx.stop_gradient(mx.where(member[..., None] > 0, feats, -mx.inf))
        wins = mx.argmax(masked, 1, keepdims=True) == mx.arange(len(feats))[:, None]
        return (mx.stop_gradient(wins) * member[..., None] * feats).sum(1)
    return member @ feats / (mx.maximum(member.sum(1, keepdims=True), 1) if mode == "avg" else 1)


def along_x(positions):
    return [[0, x, 0, 0] for x in positions]
