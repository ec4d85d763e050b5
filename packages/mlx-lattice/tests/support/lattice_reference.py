"""Sample tensors, and kernel geometry from dictionaries, written from the manual's equations."""

import itertools
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from hypothesis import strategies as st
from mlx.utils import tree_flatten
from twins import assert_close, exact_array, random_array

from mlx_lattice import SparseTensor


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
    rows[:, 0] *= draw(st.integers(1, 2))  # which can leave batch 1 empty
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


def corner_offsets(kernel_size, padding=(0, 0, 0), dilation=(1, 1, 1), stride=None):
    return np.array(list(itertools.product(*map(range, kernel_size)))) * dilation - padding


def reached(cell, **geometry):
    """The fine cells of a transposed kernel, or of a dense window, tap by tap."""
    fine = np.multiply(cell[1:], geometry["stride"]) + corner_offsets(**geometry)
    return [(cell[0], *xyz) for xyz in fine.tolist()]


def expanded(cells, **geometry):
    return list(dict.fromkeys(fine for cell in cells for fine in reached(cell, **geometry)))


def windows_holding(cells, **geometry):
    """The coarse cells of the dense convention."""
    found = {}
    for (batch, *xyz), offset in itertools.product(cells, corner_offsets(**geometry)):
        coarse, rest = np.divmod(xyz - offset, geometry["stride"])
        if not rest.any():
            found[batch, *coarse.tolist()] = None
    return list(found)


def corner_adjacency(fine, coarse, **geometry):
    """(taps, coarse, fine). Swapping the last two axes gives a transposed kernel's."""
    rows = {cell: row for row, cell in enumerate(fine)}
    result = np.zeros((np.prod(geometry["kernel_size"]), len(coarse), len(fine)), np.float32)
    for out, cell in enumerate(coarse):
        for tap, source in enumerate(reached(cell, **geometry)):
            if source in rows:
                result[tap, out, rows[source]] = 1
    return mx.array(result)


def tensor(cells, feats, stride=1, padding=0, **keywords):
    """A tensor with that many padding rows, which hold NaN and plausible coordinates."""
    coords = as_coords([*cells, *[(0, i, 0, 0) for i in range(padding)]])
    if padding:
        feats = mx.concatenate([feats, mx.full((padding, feats.shape[1]), mx.nan, feats.dtype)])
    return SparseTensor(coords, feats, stride, active_rows=[len(cells)], **keywords)


def line(positions, feats, stride=1, **keywords):
    """One channel along x."""
    return SparseTensor(
        along_x(positions), mx.array(feats, mx.float32)[:, None], stride, **keywords
    )


def cells_of(x):
    return [tuple(row) for row in x.coords.tolist()[: x.active_rows.item()]]


def column(x):
    return x.feats[: x.active_rows.item(), 0].tolist()


def fixed_cloud(seed=0, rows=14):
    rng = np.random.default_rng(seed)
    cells = rng.integers((0, -2, -1, -1), (2, 3, 2, 1), (10 * rows, 4)) * (2, 1, 1, 1)
    return Cloud(rng, list(dict.fromkeys(map(tuple, cells.tolist())))[:rows])


def example(**keywords):
    coords = mx.array([[0, 0, 0, 0], [1, 2, 0, 0], [0, 1, 0, 0]])
    return SparseTensor(coords, mx.array([[1.0], [2.0], [3.0]]), **keywords)


def filled(cloud, padding=1, **keywords):
    feats = exact_array(cloud.rng, (len(cloud.cells), 2))
    by_cell = dict(zip(cloud.cells, np.array(feats), strict=True))
    return tensor(cloud.cells, feats, padding=padding, **keywords), by_cell


def joined(a, b, join):
    both = [cell for cell in a if cell in b]
    return list({"inner": both, "left": a, "right": b, "outer": {**a, **b}}[join])


def assert_rows(x, cells, rows):
    assert cells_of(x) == cells
    np.testing.assert_array_equal(x.feats[: len(cells)], np.reshape(rows, (len(cells), x.channels)))
    assert not x.feats[len(cells) :].any()


def pair():
    return SparseTensor(along_x([0, 1]), [[1.0], [2.0]])


def random_tensor(seed=0, rows=14, channels=2, stride=1, padding=0, dtype=mx.float32):
    made = fixed_cloud(seed, rows)
    feats = random_array(made.rng, (rows, channels), dtype)
    return tensor(made.cells, feats, stride, padding, batch_size=3)


def assert_same(x, y):
    assert cells_of(x) == cells_of(y)
    assert_close(x.trim().feats, y.trim().feats)


def leaves(tree):
    return mx.concatenate([leaf.flatten() for _, leaf in tree_flatten(tree)])
