import itertools

import mlx.core as mx
import numpy as np
import pytest
from twins import (
    DTYPES,
    STACKS,
    assert_close,
    batches_of,
    check_shapeless,
    check_twins,
    check_unmapped,
    name_of,
    random_array,
    to_numpy,
)

import mlx_sparse_kernels as kernels

REALS = [dtype for dtype in DTYPES if dtype != mx.complex64]
# Queries and keys of each group.
CROSS = np.array([[1, 4, 4, 6, 8, 9], [0, 2, 3, 3, 7, 8]])


def operands(rng, rows, key_rows, heads, dim, value_dim, dtype=mx.float32):
    """q, k, v and a cotangent."""
    shapes = itertools.product((dim, value_dim), (rows, key_rows))
    q, k, g, v = (random_array(rng, (n, heads, width), dtype) for width, n in shapes)
    return q, k, v, g


def with_gradients(q, k, v, g, offsets, **options):
    out, gradients = mx.vjp(lambda *a: kernels.attention(*a, offsets, **options), (q, k, v), [g])
    return *out, *gradients


def reference(q, k, v, g, offsets, key_offsets=None, scale=None):
    q, k, v, g = (to_numpy(a).swapaxes(0, 1) for a in (q, k, v, g))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    out, dq, dk, dv = map(np.zeros_like, (g, q, k, v))
    bounds = (offsets, offsets if key_offsets is None else key_offsets)
    for ends in zip(*map(itertools.pairwise, bounds), strict=True):
        i, j = (np.s_[:, begin:end] for begin, end in ends)
        scores = scale * q[i] @ k[j].swapaxes(1, 2)
        p = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        p /= p.sum(-1, keepdims=True)
        dp = g[i] @ v[j].swapaxes(1, 2)
        ds = scale * p * (dp - (p * dp).sum(-1, keepdims=True))
        out[i], dq[i] = p @ v[j], ds @ k[j]
        dk[j], dv[j] = ds.swapaxes(1, 2) @ q[i], p.swapaxes(1, 2) @ g[i]
    return [a.swapaxes(0, 1) for a in (out, dq, dk, dv)]


def check(arrays, offsets, **options):
    found = with_gradients(*arrays, offsets, **options)
    for actual, expected in zip(found, reference(*arrays, offsets, **options), strict=True):
        assert actual.dtype == arrays[0].dtype
        assert_close(actual, expected)


@pytest.mark.parametrize("dtype", REALS, ids=name_of)
@pytest.mark.parametrize(("dim", "value_dim"), [(16, 16), (3, 1), (70, 67)])
def test_groups_of_mixed_lengths(dim, value_dim, dtype, instruction_set, rng):
    offsets = np.cumsum([2, 1, 0, 17, 70, 0, 3, 33])
    check(operands(rng, 129, 129, 2, dim, value_dim, dtype), offsets)


@pytest.mark.parametrize("scale", [None, -0.7, 0.0])
def test_cross_attention_with_groups_that_lack_queries_or_keys(scale, instruction_set, rng):
    arrays = operands(rng, 60, 90, 3, 8, 20)
    check(arrays, [0, 5, 5, 20, 59], key_offsets=[3, 3, 10, 88, 90], scale=scale)


@pytest.mark.large
@pytest.mark.parametrize(("rows", "key_rows"), [(900, 900), (5, 10_000), (10_000, 5)])
def test_long_groups(rows, key_rows, rng, assert_same_bits_on_any_threads):
    arrays = operands(rng, rows, key_rows, 1, 4, 4)
    check(arrays, [0, 2, rows], key_offsets=[0, 2, key_rows])
    assert_same_bits_on_any_threads(
        lambda: with_gradients(*arrays, [0, 2, rows], key_offsets=[0, 2, key_rows])
    )


def test_scores_far_beyond_the_range_of_exp(instruction_set, rng):
    q, k, v, g = operands(rng, 80, 80, 1, 1, 4)
    q, k = mx.sign(q) * 64, mx.array(rng.permutation(80) * 8.0).reshape(k.shape)
    out, _, _, dv = with_gradients(q, k, v, g, [0, 80])
    expected = reference(q, k, v, g, [0, 80])
    assert_close(out, expected[0])
    assert_close(dv, expected[3])


def dense(q, k, v):
    groups = [np.searchsorted(ends, np.arange(10), "right") for ends in CROSS]
    together = (groups[0][:, None] == groups[1]) & (groups[0][:, None] > 0) & (groups[1] < 6)
    q, k, v = (a.swapaxes(-2, -3) for a in (q, k, v))
    weights = mx.exp(q @ k.swapaxes(-1, -2) / 2) * mx.array(together)
    totals = weights.sum(-1, keepdims=True) + mx.array(~together.any(1, keepdims=True))
    return (weights / totals @ v).swapaxes(-2, -3)


def crossed(q, k, v):
    return kernels.attention(q, k, v, CROSS[0], key_offsets=CROSS[1], scale=0.5)


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
@pytest.mark.parametrize("stack", [*STACKS, ("grad", "grad", "grad")], ids=name_of)
def test_under_transforms(stack, dtype, rng):
    check_twins(crossed, dense, [a / 2 for a in operands(rng, 10, 10, 2, 3, 2, dtype)[:3]], stack)


@pytest.mark.parametrize("stack", [(), ("grad",), ("jvp", "grad"), ("grad", "grad")], ids=name_of)
def test_batch_axes_broadcast(stack, rng):
    shapes = (2, 1, 10, 1, 3), (10, 1, 3), (2, 10, 1, 2)
    check_twins(crossed, dense, [random_array(rng, shape) / 2 for shape in shapes], stack)


def test_tangents_of_long_groups(instruction_set, rng):
    (q, k, v, g), d = operands(rng, 110, 110, 1, 20, 70), operands(rng, 110, 110, 1, 20, 70)[:3]
    offsets = [1, 100, 109]
    tangent = mx.jvp(lambda *a: kernels.attention(*a, offsets), (q, k, v), d)[1][0]
    arrays, d = [to_numpy(a) for a in (q, k, v)], [1e-6 * to_numpy(a) for a in d]
    ahead, behind = (
        reference(*(a + sign * step for a, step in zip(arrays, d, strict=True)), g, offsets)[0]
        for sign in (1, -1)
    )
    assert_close(tangent, (ahead - behind) / 2e-6)


def test_shapeless_and_unmapped(rng):
    arrays = operands(rng, 10, 10, 2, 3, 2)[:3]
    assert check_unmapped(crossed, arrays)
    assert check_shapeless(crossed, batches_of(arrays))


def test_slices_of_one_projection_and_a_broadcast_cotangent(rng):
    packed = random_array(rng, (40, 3, 2, 8))
    g = mx.broadcast_to(mx.array(2.0), (40, 2, 8))
    check([packed[:, 0], packed[:, 1], packed[::-1, 2, :, ::-1], g], [0, 7, 40])


def test_nan_stays_in_its_group_and_padding_is_not_read(rng):
    arrays, offsets = operands(rng, 12, 12, 1, 4, 4), [1, 4, 7, 10]
    spoiled = mx.array(np.isin(np.arange(12), [0, 5, 10, 11]))[:, None, None]
    found = with_gradients(*(mx.where(spoiled, mx.nan, a) for a in arrays), offsets)
    for actual, expected in zip(found, reference(*arrays, offsets), strict=True):
        expected[4:7] = np.nan
        assert_close(actual, expected)


@pytest.mark.parametrize(
    "sizes", [(0, 0, 2, 4, 4), (3, 0, 2, 4, 4), (0, 3, 2, 4, 4), (3, 3, 0, 4, 4), (3, 3, 2, 0, 4),
              (3, 3, 2, 4, 0)], ids=str,
)  # fmt: skip
def test_empty_axes(sizes, rng):
    check(operands(rng, *sizes), [0, sizes[0]], key_offsets=[0, sizes[1]], scale=1)
    check(operands(rng, *sizes), [0], key_offsets=[0], scale=1)


@pytest.mark.parametrize("bad", [[0, 4, 3, 6], [0, 2, 4, 7], [-1, 2, 4, 6], [0, 2, 4, 2**32 + 6]])
def test_bad_offsets_raise_or_when_traced_give_nan(bad, rng):
    arrays, good = operands(rng, 6, 6, 1, 2, 2), [0, 2, 4, 6]
    for name, (first, second) in {"offsets": (bad, good), "key_offsets": (good, bad)}.items():
        with pytest.raises(ValueError, match=rf"\[attention\] {name} must not decrease"):
            kernels.attention(*arrays[:3], first, key_offsets=second)
        mapped = mx.vmap(lambda a, b: with_gradients(*arrays, a, key_offsets=b))
        found = mapped(*(mx.array(np.array([good, ends])) for ends in (first, second)))
        for actual, expected in zip(found, reference(*arrays, good), strict=True):
            assert_close(actual, np.stack([expected, expected * np.nan]))


@pytest.mark.large
def test_no_derivative_stores_the_scores(rng):
    q = random_array(rng, (3000, 1, 2))
    gradient = mx.grad(lambda q: kernels.attention(q, q, q, [0, len(q)]).square().sum())
    mx.eval(q)
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    mx.eval(mx.jvp(gradient, [q], [q]))
    assert mx.get_peak_memory() - before < len(q) ** 2
