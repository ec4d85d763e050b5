"""Joins, selection, normalization, activations and global pooling against NumPy and plain MLX."""

import math
import operator

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lattice_reference import (
    along_x,
    as_coords,
    cells_of,
    clouds,
    column,
    downsampled,
    fixed_cloud,
    line,
    tensor,
)
from twins import PAIRS, SINGLES, assert_close, check_twins, exact_array, name_of, random_array

from mlx_lattice import SparseTensor, ops

JOINS = ["inner", "left", "right", "outer"]
UNCOMPILED = [stack for stack in [(), *SINGLES, *PAIRS] if "compile" not in stack]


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


@pytest.mark.parametrize("join", JOINS)
@given(clouds(0), clouds(0), st.integers(0, 1))
def test_joins(join, first, second, padding):
    (x, a), (y, b) = filled(first, padding), filled(second, batch_size=5)
    cells, zero = joined(a, b, join), np.zeros(2)
    functions = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
    for name, function in {**functions, "maximum": np.maximum, "minimum": np.minimum}.items():
        result = getattr(ops, f"sparse_{name}")(x, y, join=join)
        assert_rows(result, cells, [function(a.get(c, zero), b.get(c, zero)) for c in cells])
        assert result.batch_size == 5
    result = ops.sparse_binary(x, y, "sub", join=join, lhs_fill=7, rhs_fill=2)
    assert_rows(result, cells, [a.get(c, zero + 7) - b.get(c, zero + 2) for c in cells])
    side_by_side = ops.sparse_cat_aligned(x, y, join=join)
    assert_rows(side_by_side, cells, [[*a.get(c, zero), *b.get(c, zero)] for c in cells])
    assert side_by_side.same_coords(result)

    alignment = ops.align_sparse(x, y, join=join)
    for rows, side in ((alignment.lhs_rows, list(a)), (alignment.rhs_rows, list(b))):
        assert rows[: len(cells)].tolist() == [side.index(c) if c in side else -1 for c in cells]
    gathered = ops.gather_aligned_features(x, alignment.lhs_rows, fill=9)[: len(cells)]
    assert gathered.tolist() == [a.get(c, zero + 9).tolist() for c in cells]
    assert_rows(ops.reindex_sparse(x, y, fill=3), list(b), [a.get(c, zero + 3) for c in b])


def test_operators():
    x, y = line([0, 1], [1, 2]), line([1, 2], [3, 4])
    results = [x + y, x - y, x & y, y / x, 2 * x, x / 2, 1 - x, -x, x + mx.ones(1), sum([x, x])]
    assert list(map(column, results)) == [
        [1, 5, 4], [1, -1, -4], [6], [1.5], [2, 4], [0.5, 1], [0, -1], [-1, -2], [2, 3], [2, 4]
    ]  # fmt: skip
    assert (x + x).same_coords(x)
    assert (x + line([1], [1])).same_coords(x)
    assert ops.cat([x, y, x], join="outer").feats.tolist() == [[1, 0, 1], [2, 3, 2], [0, 4, 0]]
    for refused in (len, bool, np.asarray, lambda x: operator.eq(x, x)):
        with pytest.raises(TypeError, match="feats"):
            refused(x)


@given(clouds(0))
def test_selection(cloud):
    x, rows = filled(cloud, batch_size=4)
    order = cloud.rng.permutation(len(rows))[: len(rows) // 2]
    chosen = [cloud.cells[i] for i in order]
    boxed = [c for c in rows if -1 <= c[1] <= 1 and c[2] <= 0]
    for y, cells in (
        (ops.prune(x, order), chosen),
        (ops.prune_mask(x, np.isin(range(x.capacity), order)), [c for c in rows if c in chosen]),
        (ops.crop(x, min_coord=(-1, -9, -9), max_coord=(1, 0, 9)), boxed),
    ):
        assert_rows(y, cells, [rows[c] for c in cells])
        assert y.capacity == len(cells)
        assert y.batch_counts == tuple(sum(c[0] == b for c in cells) for b in range(4))

    x = x.replace(feats=random_array(cloud.rng, x.shape))
    scores, counts, expected = x.feats[:, 0].tolist(), [4, 9, 200, 1], []
    for batch, count in enumerate(counts):
        members = sorted((i for i, c in enumerate(rows) if c[0] == batch), key=scores.__getitem__)
        expected += members[::-1][: count // 2][::-1]
    assert ops.topk_rows(x, counts, rho=0.5).tolist() == expected


def test_integer_features_are_moved_exactly():
    x = SparseTensor(along_x(range(3)), [[2**30 + 1], [5], [-7]])
    assert column(ops.prune(x, [2, 0])) == [-7, 2**30 + 1]
    assert x.to_dense((4, 1, 1)).flatten().tolist() == [2**30 + 1, 5, -7, 0]
    assert column(ops.reindex_sparse(x.pad_to(4), line([1, 8], [0, 0]), fill=-1)) == [5, -1]


@given(clouds(0), clouds(0))
def test_coordinate_sets(first, second):
    a, b = dict.fromkeys(first.cells), dict.fromkeys(second.cells)
    listed = [*first.cells[:3], *first.cells]
    lhs, rhs = as_coords(listed), as_coords(second.cells)
    assert cells_of(ops.union_coords(lhs, rhs)) == joined(a, b, "outer")
    assert cells_of(ops.intersection_coords(lhs, rhs)) == joined(a, b, "inner")
    assert cells_of(ops.downsample_coords(lhs, (2, 3, 1))) == downsampled(listed, (2, 3, 1))
    assert ops.lookup_coords(lhs, rhs).tolist() == [listed.index(c) if c in a else -1 for c in b]
    assert ops.contains_coords(lhs, rhs).tolist() == [c in a for c in b]


def test_collation():
    coords = [[[0, 0, 0], [0, 0, 0], [1, 0, 0]], np.zeros((0, 3), int), [[0, 0, 0]]]
    feats = [[[1.0], [2.0], [4.0]], np.zeros((0, 1)), [[8.0]]]
    x = ops.sparse_collate(coords, feats, stride=2, duplicate_reduction="sum")
    assert (column(x), x.batch_counts, x.stride) == ([3, 4, 8], (2, 0, 1), (2, 2, 2))


def standardized(feats, axis, eps=1e-5):
    centred = feats - feats.mean(axis, keepdims=True)
    return centred / mx.sqrt((centred * centred).mean(axis, keepdims=True) + eps)


CELLS, OTHERS = fixed_cloud().cells, fixed_cloud(1).cells
MEMBER = mx.array([[cell[0] == batch for cell in CELLS] for batch in range(3)]).astype(mx.float64)
SHARES = MEMBER / mx.maximum(MEMBER.sum(1, keepdims=True), 1)
OVERLAP = mx.array([[a == b for b in OTHERS] for a in CELLS]).astype(mx.float64)


def by_instance(feats):
    centred = feats - MEMBER.T @ SHARES @ feats
    return centred / mx.sqrt(MEMBER.T @ SHARES @ (centred * centred) + 1e-5)


def without_the_empty_batch(x):
    return x.replace(coords=x.coords // mx.array([2, 1, 1, 1]))


def batch_maxima(feats):
    masked = mx.stop_gradient(mx.where(MEMBER[::2, :, None] > 0, feats, -mx.inf))
    return ((masked.argmax(1, keepdims=True) == mx.arange(len(feats))[:, None]) * feats).sum(1)


# Each takes the features, a vector w of one number for each channel, and a (3, channels) matrix m.
ROW_OPERATIONS = {
    "linear": (lambda x, w, m: ops.linear(x, m, w), lambda f, w, m: f @ m.T + w),
    "batch_norm": (
        lambda x, w, m: ops.batch_norm(x, weight=w, bias=m.sum(0)),
        lambda f, w, m: standardized(f, 0) * w + m.sum(0),
    ),
    "batch_norm given": (
        lambda x, w, m: ops.batch_norm(x, mean=m.sum(0), var=w * w, eps=0.5),
        lambda f, w, m: (f - m.sum(0)) / mx.sqrt(w * w + 0.5),
    ),
    "instance_norm": (
        lambda x, w, m: ops.instance_norm(x, weight=w, bias=m.sum(0)),
        lambda f, w, m: by_instance(f) * w + m.sum(0),
    ),
    "relu": (lambda x, w, m: ops.relu(x * w), lambda f, w, m: mx.where(f * w > 0, f * w, 0)),
    "global sum": (lambda x, w, m: ops.global_sum_pool(x * w), lambda f, w, m: MEMBER @ f * w),
    "global avg": (lambda x, w, m: ops.global_avg_pool(x * w), lambda f, w, m: SHARES @ f * w),
    "global max": (
        lambda x, w, m: ops.global_max_pool(without_the_empty_batch(x)) * w,
        lambda f, w, m: batch_maxima(f) * w,
    ),
    "broadcast": (
        lambda x, w, m: ops.broadcast(ops.broadcast(x, m, mode="mul"), m * w, mode="cat"),
        lambda f, w, m: mx.concatenate([f * (MEMBER.T @ m), MEMBER.T @ m * w], 1),
    ),
    "join": (
        lambda x, w, m: ops.sparse_mul(x, tensor(OTHERS, x.feats[:14] + w), join="left"),
        lambda f, w, m: f * (OVERLAP @ (f + w)),
    ),
    "prune": (
        lambda x, w, m: ops.prune(x * w, list(range(13, -1, -1))),
        lambda f, w, m: mx.eye(14)[::-1].astype(f.dtype) @ f * w,
    ),
}


@pytest.mark.parametrize("name", ROW_OPERATIONS)
@pytest.mark.parametrize("stack", UNCOMPILED, ids=name_of)
def test_row_operations_under_transforms(name, stack, rng):
    operation, reference = ROW_OPERATIONS[name]

    def anchored(result, feats, w, m):
        # MLX's jvp cannot take an argument that the result ignores.
        return result + 0 * (w.sum() + m.sum())

    def sparse(feats, w, m):
        y = operation(tensor(CELLS, feats, padding=2), w, m)
        return anchored(y.feats[:14] if isinstance(y, SparseTensor) else y, feats, w, m)

    arrays = [random_array(rng, shape, mx.float64) for shape in [(14, 3), (3,), (3, 3)]]
    check_twins(sparse, lambda *arrays: anchored(reference(*arrays), *arrays), arrays, stack)


def test_traced_rows_match_exact_ones(rng):
    feats, other = random_array(rng, (14, 2)), tensor(OTHERS, random_array(rng, (14, 2)))

    def run(coords, active_rows):
        x = SparseTensor(coords, feats, active_rows=active_rows, batch_size=3)
        results = [
            *(ops.sparse_sub(x, other, join=join) for join in JOINS),
            ops.crop(x, min_coord=-1, max_coord=1),
            ops.prune(x, [3, 1]),
            ops.instance_norm(x),
            ops.batch_norm(x),
            x.pad_to(20),
        ]
        grids = [y.to_dense(6, origin=-2) for y in results]
        again = SparseTensor.from_dense(grids[0]).to_dense()
        return *grids, again, ops.global_avg_pool(x), ops.lookup_coords(x, other.coords) * 1.0

    arguments = mx.array(CELLS), mx.array([11])
    mapped = mx.vmap(run)(*(a[None] for a in arguments))
    for actual, expected in zip(mapped, run(*arguments), strict=True):
        assert_close(actual[0], expected)


def test_bad_traced_structure_gives_nan_or_an_error():
    def traced(function):
        def run(coords):
            return function(SparseTensor(coords, mx.ones((14, 1))))

        return mx.vmap(run)(mx.array([CELLS]))

    with pytest.raises(ValueError, match="Pass batch_size"):
        traced(ops.global_sum_pool)
    assert mx.isnan(traced(lambda x: ops.global_sum_pool(x, batch_size=2))).all()
    maxima = traced(lambda x: ops.global_max_pool(x, batch_size=3))
    assert mx.isnan(maxima).flatten().tolist() == [False, True, False]
    assert mx.isnan(traced(lambda x: ops.prune(x, [0, 0]).feats)).all()
    assert mx.isnan(traced(lambda x: x.to_dense(1, batch_size=3))).all()


def test_batch_norm_is_precise_where_the_mean_dwarfs_the_spread(rng):
    feats = random_array(rng, (3000, 2)) + 10_000
    y = ops.batch_norm(SparseTensor(along_x(range(3000)), feats))
    assert_close(y.feats, standardized(feats.astype(mx.float64), 0))


erf = np.vectorize(math.erf)
ACTIVATIONS = {
    "sigmoid": (ops.sigmoid, lambda f: 1 / (1 + np.exp(-f))),
    "silu": (ops.silu, lambda f: f / (1 + np.exp(-f))),
    "tanh": (ops.tanh, np.tanh),
    "gelu": (ops.gelu, lambda f: f * (1 + erf(f / 2**0.5)) / 2),
    "leaky": (lambda x: ops.leaky_relu(x, negative_slope=0.5), lambda f: np.maximum(f, f / 2)),
    "softplus": (
        lambda x: ops.softplus(x, beta=2, threshold=1),
        lambda f: np.where(f > 0.5, f, np.log1p(np.exp(2 * f)) / 2),
    ),
    "layer_norm": (
        lambda x: ops.layer_norm(x, weight=mx.full(3, 2.0), bias=mx.ones(3)),
        lambda f: 2 * standardized(mx.array(f), 1) + 1,
    ),
    "rms_norm": (ops.rms_norm, lambda f: f / np.sqrt((f * f).mean(1, keepdims=True) + 1e-5)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name, rng):
    operation, reference = ACTIVATIONS[name]
    feats = random_array(rng, (14, 3))
    x = tensor(CELLS, feats, padding=2)
    assert operation(x).same_coords(x)
    assert_close(operation(x).feats, np.pad(reference(np.array(feats)), [(0, 2), (0, 0)]))
    assert mx.isfinite(mx.grad(lambda x: operation(x).feats.sum())(x).feats).all()
    assert operation(tensor([], feats[:0])).feats.tolist() == []


def test_operations_on_plain_arrays(rng):
    feats, weight, vector = (random_array(rng, shape) for shape in [(5, 3), (3, 3), (3,)])
    assert_close(ops.linear_features(feats, weight, vector), feats @ weight.T + vector)
    normalized = ops.batch_norm_features(feats, vector, None, feats.mean(0), feats.var(0))
    assert_close(normalized, standardized(feats, 0) * vector)


def test_dropout():
    mx.random.seed(0)
    x = SparseTensor(along_x(range(100)), mx.ones((100, 40)))
    kept = np.array(ops.dropout(x, p=0.75).feats)
    assert set(kept.flat) == {0, 4}
    assert abs(kept.mean() - 1) < 0.1
    assert ops.dropout(x, training=False) is x


def test_mapping_over_masks_alone():
    x, masks = line([0, 1, 2], [1, 2, 4]).pad_to(4), mx.array([[1, 0, 1, 0], [0, 1, 0, 1]]) > 0
    sums = mx.vmap(lambda mask: ops.global_sum_pool(ops.prune_mask(x, mask)))(masks)
    assert sums.flatten().tolist() == [5, 2]


def test_a_fill_that_is_an_array_has_a_gradient_even_at_zero():
    x = SparseTensor([[0, 0, 0, 0]], [[1.0, 2.0]])
    target = SparseTensor([[0, i, 0, 0] for i in range(4)], mx.ones((4, 1)))
    gradient = mx.grad(lambda fill: ops.reindex_sparse(x, target, fill=fill).feats.sum())
    assert gradient(mx.array(0.0)).item() == 3 * 2
