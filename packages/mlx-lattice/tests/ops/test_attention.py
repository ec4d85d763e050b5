"""Attention and the embeddings, against dense masks and their formulas."""

from functools import partial

import mlx.core as mx
import numpy as np
import pytest
from lattice_memory import building_nothing
from lattice_reference import along_x, tensor
from lattice_transformers import masked_attention, patch_mask
from twins import assert_close, check_twins, name_of, random_array

from mlx_lattice import SparseTensor, nn, ops

# Batches of 11, 0, 3 and 8 rows, interleaved.
_RNG = np.random.default_rng(1)
_PLACES = _RNG.permutation(np.argwhere(np.ones((6, 5, 4))))[:22]
COORDS = np.c_[_RNG.permutation(np.repeat([0, 2, 3], [11, 3, 8])), _PLACES]
CELLS, ROWS = COORDS.tolist(), len(COORDS)


def same(keys):
    return (keys[:, None] == keys).all(-1)


def patches(size, order, **keywords):
    moved = (COORDS + np.r_[0, keywords.get("shift", (0, 0, 0))]).tolist()
    geometry = keywords.get("convention", "pointcept"), keywords.get("sequence_shift", 0)
    return (
        partial(ops.patch_attention, patch_size=size, order=order, **keywords),
        patch_mask(moved, size, order, keywords.get("depth", 3), *geometry),
    )


KINDS = {
    "patches": patches(4, "hilbert"),
    "patches of one": patches(1, "z"),
    "large patches": patches(2**31 - 1, "z-trans"),
    "trellis": patches(4, "z", convention="trellis", depth=10),
    "trellis shifted": patches(
        3, "hilbert-trans", convention="trellis", depth=10, shift=(2, 0, 1), sequence_shift=-13
    ),
    "windows": (
        partial(ops.window_attention, window_size=(4, 3, 4), shift=(2, -1, 0)),
        same(np.add(COORDS, (0, 2, -1, 0)) // (1, 4, 3, 4)),
    ),
    "global": (ops.global_attention, same(COORDS[:, :1])),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
STACKS = [(), ("grad",), ("vmap",), ("compile",), ("jvp", "grad")]


@each_kind
@pytest.mark.parametrize("stack", STACKS, ids=name_of)
def test_self_attention_with_padding(kind, stack, rng):
    attention, mask = KINDS[kind]
    check_twins(
        lambda qkv: attention(tensor(CELLS, qkv, padding=2), 2, scale=0.3).feats,
        lambda qkv: mx.pad(masked_attention(mx, qkv, 2, mask, 0.3), [(0, 2), (0, 0)]),
        [random_array(rng, (ROWS, 12)) / 2],
        stack,
    )


@each_kind
def test_traced_coordinates_give_the_same_groups(kind, rng):
    qkv = random_array(rng, (ROWS, 6))

    def run(coords, active):
        x = SparseTensor(coords, qkv, active_rows=active, batch_size=4)
        return KINDS[kind][0](x, 1).feats

    coords, counts = mx.array([CELLS, CELLS[::-1], CELLS]), mx.array([[ROWS], [15], [0]])
    for member, actual in enumerate(mx.vmap(run)(coords, counts)):
        assert_close(actual, run(coords[member], counts[member]))


@each_kind
def test_groups_are_kept_and_operands_may_be_apart(kind, rng):
    attention, x = KINDS[kind][0], SparseTensor(CELLS, random_array(rng, (ROWS, 6)))
    expected = attention(x, 2)
    with building_nothing():
        actual = attention([x.replace(feats=part) for part in mx.split(x.feats, 3, 1)], 2)
    assert actual.same_coords(x)
    assert_close(actual.feats, expected.feats)
    assert attention(tensor([], x.feats[:0]), 2).shape == (0, 2)


@pytest.mark.parametrize(
    ("keywords", "keys"),
    [
        ({}, ["0123"] * 4 + ["4567"] * 4 + ["6789"] * 2),
        ({"convention": "trellis"}, ["0129"] * 3 + ["3456"] * 3 + ["6789"] * 4),
        (
            {"convention": "trellis", "sequence_shift": 2},
            ["0189"] * 2 + ["1234"] * 3 + ["5678"] * 3 + ["0189"] * 2,
        ),
    ],
)
def test_the_patches_of_the_published_code(keywords, keys):
    x = SparseTensor(along_x(range(10)), mx.pad(mx.eye(10), [(0, 0), (20, 0)]))
    seen = np.array(ops.patch_attention(x, 1, patch_size=4, **keywords).feats)
    assert ["".join(map(str, np.flatnonzero(row))) for row in seen] == keys


@pytest.mark.parametrize("stack", STACKS, ids=name_of)
def test_cross_attention(stack, rng):
    def dense(q, k, v):
        member = mx.eye(4)[mx.array(COORDS[:, 0])].astype(q.dtype)
        k, v = ((member @ a.flatten(1)).reshape(ROWS, 5, 2, -1) for a in (k, v))
        weights = mx.exp((q.reshape(ROWS, 1, 2, 3) * k).sum(-1, keepdims=True) / 3**0.5)
        return mx.pad(((weights * v).sum(1) / weights.sum(1)).flatten(1), [(0, 1), (0, 0)])

    arrays = [random_array(rng, shape) / 2 for shape in [(ROWS, 6), (4, 5, 6), (4, 5, 4)]]
    check_twins(
        lambda q, k, v: ops.cross_attention(tensor(CELLS, q, padding=1), k, v, 2).feats,
        dense,
        arrays,
        stack,
    )


def rotated(feats, heads):
    """Pairs as complex numbers."""
    feats = np.array(feats, np.float64).reshape(ROWS, heads, -1)
    count = feats.shape[-1] // 6
    angles = (COORDS[:, 1:, None] * 1e4 ** -(np.arange(count) / count)).reshape(ROWS, 1, -1)
    pairs = feats[..., : 6 * count].copy().view(complex) * np.exp(1j * angles)
    return np.concatenate([pairs.view(float), feats[..., 6 * count :]], -1).reshape(ROWS, -1)


@pytest.mark.parametrize("width", [6, 15])
def test_embeddings(width, rng):
    feats = random_array(rng, (ROWS, 2 * width))
    x, count = tensor(CELLS, feats, padding=1), 2 * width // 6
    assert_close(ops.rotary_embedding(x, 2).feats, np.pad(rotated(feats, 2), [(0, 1), (0, 0)]))
    # A rotation keeps lengths.
    squares = mx.grad(lambda x: ops.rotary_embedding(x, 2).feats.square().sum())(x)
    assert_close(squares.feats, mx.pad(2 * feats, [(0, 1), (0, 0)]))
    waves = [
        [
            f(c / 1e4 ** (j / count))
            for c in cell[1:]
            for f in (np.sin, np.cos)
            for j in range(count)
        ]
        for cell in CELLS
    ]
    assert_close(ops.position_embedding(x, 2 * width + 1).feats, np.pad(waves, [(0, 1), (0, 1)]))


@pytest.mark.parametrize(
    ("layer", "kind"),
    [
        (partial(nn.PatchAttention, patch_size=4, order="hilbert"), "patches"),
        (partial(nn.WindowAttention, window_size=(4, 3, 4), shift=(2, -1, 0)), "windows"),
        (nn.GlobalAttention, "global"),
    ],
)
def test_layers_normalize_and_then_rotate(layer, kind, rng):
    layer, feats = layer(12, 2, qk_norm=True, rotary=True), random_array(rng, (ROWS, 12))
    q, k, v = np.split(np.array(layer.qkv(feats)), 3, 1)
    parts = []
    for part, norm in (q, layer.q_norm), (k, layer.k_norm):
        norm.weight = random_array(rng, (2, 6))
        heads = part.reshape(ROWS, 2, 6)
        heads = heads / np.linalg.norm(heads, axis=2, keepdims=True) * 6**0.5
        parts.append(rotated(heads * np.array(norm.weight), 2))
    expected = layer.proj(mx.array(masked_attention(np, np.hstack([*parts, v]), 2, KINDS[kind][1])))
    assert_close(layer(tensor(CELLS, feats, padding=1)).feats[:ROWS], expected)


def test_the_cross_attention_layer(rng):
    layer = nn.CrossAttention(6, 2, context_channels=5)
    x, context = SparseTensor(CELLS, random_array(rng, (ROWS, 6))), random_array(rng, (4, 7, 5))
    expected = layer.proj(ops.cross_attention(layer.q(x), *mx.split(layer.kv(context), 2, 2), 2))
    assert_close(layer(x, context).feats, expected.feats)
    assert (
        nn.CrossAttention(5, 1, qk_norm=True)(x.replace(feats=x.feats[:, :5]), context).channels
        == 5
    )


def test_bad_traced_coordinates_give_nan():
    def run(coords):
        x = SparseTensor(coords, mx.ones((2, 3)), batch_size=1)
        return ops.patch_attention(x, 1).feats

    coords = mx.array([along_x([0, 1]), along_x([0, -1]), [[0, 0, 0, 0], [1, 0, 0, 0]]])
    assert mx.isnan(mx.vmap(run)(coords)).all(axis=(1, 2)).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.global_attention(x, 3), "num_heads must divide"),
        (lambda x: ops.global_attention(x.replace(feats=x.feats[:, :5]), 1), "equal parts"),
        (lambda x: ops.global_attention([x, x], 1), "or three"),
        (lambda x: ops.global_attention([x, x, x.pad_to(30)], 1), "one coordinate key"),
        (lambda x: ops.global_attention([x, ops.cat([x, x]), x], 1), "equal channels"),
        (lambda x: ops.patch_attention(x, 1, patch_size=0), "patch_size"),
        (lambda x: ops.patch_attention(x, 1, shift=-1), "Subtract the least"),
        (lambda x: ops.patch_attention(x, 1, sequence_shift=1), "trellis"),
        (lambda x: ops.window_attention(x, 1, window_size=0), "window_size"),
        (lambda x: ops.cross_attention(x, mx.ones((2, 1, 6)), mx.ones((2, 1, 6)), 1), "batches"),
        (lambda x: ops.rotary_embedding(x, 2), "at least 6 channels"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(SparseTensor(CELLS, mx.ones((ROWS, 6))))
