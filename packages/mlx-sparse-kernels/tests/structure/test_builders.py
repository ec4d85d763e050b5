"""The builders, against lists of positions in NumPy."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from fuzzing import generators, pick, spoil
from problems import FORMATS, make_entries, one_hot, random_entries
from twins import DTYPES, STACKS, check_twins, exact_array, name_of

from mlx_sparse_kernels import Pattern, builders


def some_entries(rng, shape=None, *, distinct=False):
    """In any format and order, and stored either way round."""
    shape = shape or tuple(pick(rng, [0, 1, 2, 5, 9, 300]) for _ in range(2))
    e = random_entries(rng, shape, pick(rng, [0, 1, 7, 40, 600]), "coo")
    cells = e.row.astype(np.int64) * shape[1] + e.col
    cells = pick(
        rng,
        [np.unique, lambda c: rng.permutation(np.unique(c))] + [np.sort, np.copy] * (not distinct),
    )(cells)
    row, col = np.divmod(cells, max(shape[1], 1))
    format, dtype = pick(rng, FORMATS), pick(rng, [np.int32, np.int64])
    if rng.random() < 0.7:
        return make_entries(row, col, shape, format, dtype)
    e = make_entries(col, row, shape[::-1], format, dtype)
    return type(e)(e.col, e.row, e.pattern.T)


def numbered(size):
    return mx.array(np.arange(1, size + 1, dtype=np.float32))


def assert_entries(built, row, col, values, format):
    """Also that what the builder claims of their order is true."""
    pattern, plan = built
    assert pattern.format == format
    np.testing.assert_array_equal(pattern.row, row)
    np.testing.assert_array_equal(pattern.col, col)
    np.testing.assert_array_equal(plan.apply(numbered(plan.shape[1])), values)
    outer, inner = (col, row) if format == "csc" else (row, col)
    steps = np.diff(np.asarray(outer, np.int64) * 2**31 + inner)
    assert (pattern.sorted_indices, pattern.canonical) == ((steps >= 0).all(), (steps > 0).all())


def in_order(row, col, values, format):
    order = np.lexsort((row, col) if format == "csc" else (col, row))
    return row[order], col[order], values[order], format


def summed(row, col, values):
    cells, inverse = np.unique(row.astype(np.int64) * 2**31 + col, return_inverse=True)
    return *np.divmod(cells, 2**31), np.bincount(inverse, values, len(cells))


def check_sorting(e, format):
    triplets = e.row, e.col, np.arange(1, e.pattern.nnz + 1)
    assert_entries(builders.sort_entries(e.pattern, format), *in_order(*triplets, format))
    built = builders.sort_entries(e.pattern, format, sum_duplicates=True)
    assert_entries(built, *in_order(*summed(*triplets), format))
    rows = builders.spread_rows(e.pattern).apply(numbered(e.pattern.shape[0]))
    np.testing.assert_array_equal(rows, e.row + 1)
    np.testing.assert_array_equal(builders.as_coo(e.pattern).row, e.row)


def check_filters(rng, e):
    keep = rng.random(e.pattern.nnz) < pick(rng, [0, 0.1, 0.5, 1])
    built = builders.filter_entries(e.pattern, mx.array(np.repeat(keep, 2))[::2])
    assert_entries(built, e.row[keep], e.col[keep], np.flatnonzero(keep) + 1, e.pattern.format)
    low, high, coo = (
        pick(rng, [-(10**20), -2, 0]),
        pick(rng, [-1, 0, 3, 10**20]),
        rng.random() < 0.5,
    )
    keep = (e.col - e.row >= max(low, -(2**31))) & (e.col - e.row <= min(high, 2**31 - 1))
    built = builders.filter_diagonals(e.pattern, low, high, coo=coo)
    format = "coo" if coo else e.pattern.format
    assert_entries(built, e.row[keep], e.col[keep], np.flatnonzero(keep) + 1, format)


def check_largest(rng, e):
    (m, n), dtype = e.pattern.shape, pick(rng, [mx.float32, mx.float64])
    choices = [-np.inf, -2.5, -1, -0.0, 0.0, 1e-40, 3, np.inf, np.nan, -np.nan]
    values = rng.choice(choices[: pick(rng, [3, 5, 8, 10])], e.pattern.nnz)
    order = np.lexsort((-np.nan_to_num(values, nan=9, posinf=8, neginf=-8), e.row))
    rows, firsts, counts = np.unique(e.row[order], return_index=True, return_counts=True)
    for explicit in (True, False):
        expected, winners = np.zeros(m), order[firsts]
        expected[rows] = (winners + 1) * (explicit | (counts >= n) | ~(values[winners] < 0))
        plan = builders.largest_entries(e.pattern, mx.array(values, dtype), explicit=explicit)
        np.testing.assert_array_equal(plan.apply(numbered(len(values))), expected)


def some_positions(rng, size):
    ranges = [range(size)[s] for s in np.s_[:, 1:-1, ::2, ::-1, -2::-3, 1:1, 1:2]]
    lists = [rng.permutation(size), np.flatnonzero(rng.random(size) < 0.5)]
    return pick(
        rng, ranges + 2 * lists + [rng.integers(0, size or 1, min(size, n)) for n in (2, 9)]
    )


def matches(indices, chosen):
    """Each pair (i, place) with indices[i] == chosen[place], sorted by i."""
    order = np.argsort(chosen := np.array(chosen, int), kind="stable")
    start, stop = (np.searchsorted(chosen[order], indices, side) for side in ("left", "right"))
    found = np.repeat(np.arange(len(indices)), stop - start)
    return found, order[start[found] + np.arange(len(found)) - np.searchsorted(found, found)]


def check_selection(rng, e):
    rows, columns = (some_positions(rng, size) for size in e.pattern.shape)
    entries, row = matches(e.row, rows)
    kept, col = matches(e.col[entries], columns)
    built = builders.select(e.pattern, rows, columns, format := pick(rng, FORMATS[1:]))
    assert built[0].shape == (len(rows), len(columns))
    assert_entries(built, *in_order(row[kept], col, entries[kept] + 1, format))

    wanted = rng.integers(0, e.pattern.nnz or 1, min(e.pattern.nnz, 20))
    row, col = e.row[wanted], np.where(wanted % 2, e.col[wanted], e.col[wanted[::-1]])
    found = builders.find_entries(e.pattern, row, col)
    places, entries = np.nonzero((row[:, None] == e.row) & (col[:, None] == e.col))
    assert (found.row.tolist(), found.col.tolist()) == (places.tolist(), entries.tolist())


def check_alignment(a, b, format, intersect):
    row, col = np.concatenate([a.row, b.row]), np.concatenate([a.col, b.col])
    keep = summed(row, col, np.ones(len(row)))[2] > intersect
    pattern, *plans = builders.align(a.pattern, b.pattern, format, intersect=intersect)
    assert pattern.index_dtype == mx.result_type(a.pattern.index_dtype, b.pattern.index_dtype)
    for e, plan in zip((a, b), plans, strict=True):
        values = np.concatenate([(np.arange(len(f.row)) + 1) * (f is e) for f in (a, b)])
        triplets = (part[keep] for part in summed(row, col, values))
        assert_entries((pattern, plan), *in_order(*triplets, format))


def check_stacking(rng, parts, format):
    if format != "coo":
        parts = [make_entries(e.row, e.col, e.pattern.shape, format) for e in parts]
    sizes = np.array([e.pattern.shape for e in parts])
    assert all(e.pattern.canonical in (True, False) for e in parts)  # which stacking may pass on
    corners = (sizes.cumsum(0) - sizes) * pick(rng, [(1, 0), (0, 1), (1, 1), (0, 0)])
    row, col = np.hstack(
        [np.add((e.row, e.col), c[:, None]) for e, c in zip(parts, corners, strict=True)]
    )
    order = np.argsort({"coo": 0 * row, "csr": row, "csc": col}[format], kind="stable")
    built = builders.stack([e.pattern for e in parts], corners.tolist(), sizes.sum(0), format)
    assert_entries(built, row[order], col[order], order + 1, format)


def test_small_patterns_of_every_kind(instruction_set):
    for _, rng in generators(instruction_set, 60):
        e = some_entries(rng)
        check_sorting(e, pick(rng, FORMATS))
        check_filters(rng, e)
        check_largest(rng, e)
        for _ in range(3):
            check_selection(rng, e)
        pair = [some_entries(rng, e.pattern.shape, distinct=True) for _ in range(2)]
        check_alignment(*pair, pick(rng, FORMATS), rng.random() < 0.5)
        check_stacking(
            rng, [e, pair[0], some_entries(rng)][: pick(rng, [1, 2, 3])], pick(rng, FORMATS)
        )


@pytest.mark.large
def test_large_patterns_on_any_threads(assert_same_bits_on_any_threads):
    formats = itertools.cycle(FORMATS)

    def compute():
        rng, format = np.random.default_rng(0), next(formats)
        row, col = (2999 * rng.random((2, 120_000)) ** 2).astype(int)
        e = make_entries(row, col, (3000, 3000), format)
        check_sorting(e, next(formats))
        check_filters(rng, e)
        check_largest(rng, e)
        check_selection(np.random.default_rng(FORMATS.index(format)), e)
        row, col, _ = summed(row, col, row)
        pair = [make_entries(*ends, (3000, 3000), format) for ends in ((row, col), (col, row))]
        check_alignment(*pair, "csr", format == "coo")
        check_stacking(rng, pair, format)
        return []

    assert_same_bits_on_any_threads(compute)


@pytest.mark.large
def test_more_shuffled_entries_than_a_cache_holds(rng):
    row, col = rng.integers(0, 2**19, (2, 2**20 + 1))
    order = np.argsort(row * 2**19 + col, kind="stable")
    built = builders.sort_entries(Pattern.coo(row, col, (2**19, 2**19)), "csr")
    assert_entries(built, row[order], col[order], order + 1, "csr")


ROWS = Pattern.csr([0, 2, 1, 0, 1], [0, 2, 2, 5], (3, 3)).compress()[0]
CORNERS = Pattern.coo([2, 0], [0, 0], (3, 3))
PLANS = {
    "gaps": lambda: builders.align(CORNERS, CORNERS.T, "coo")[2],
    "repeats": lambda: builders.select(ROWS, [2, 0, 2], [1, 0, 1])[1],
    "runs": lambda: builders.select(ROWS, [2, 1, 0, 2], range(3))[1],
    "rows": lambda: builders.spread_rows(ROWS),
    "nothing": lambda: builders.select(ROWS, [1], range(3))[1],
}


def twins(name, rng, batch, dtype):
    plan = PLANS[name]()
    sources = np.asarray(plan.apply(numbered(plan.shape[1]))).astype(int) - 1
    values = exact_array(rng, (*batch, plan.shape[1]), dtype)
    return plan.apply, lambda v: v @ one_hot(sources, plan.shape[1], v).T, [values]


@pytest.mark.parametrize("stack", STACKS, ids=name_of)
def test_plans_under_transforms(stack, rng):
    for name, batch in zip(PLANS, itertools.cycle([(), (2,)]), strict=False):
        check_twins(*twins(name, rng, batch, mx.complex64), stack)


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_plans_in_every_type(dtype, rng):
    for name in PLANS:
        check_twins(*twins(name, rng, (2, 1), dtype))


def test_plans_keep_booleans_and_integers():
    plan = builders.spread_rows(ROWS)
    assert plan.apply(mx.array([True, True, False])).tolist() == [True, True, False, False, False]
    assert plan.apply(mx.array([2**40, 0, 1])).tolist() == [2**40, 2**40, 1, 1, 1]


def test_numpy_indices_are_copied():
    row = np.array([0, 1])
    pattern = Pattern.coo(row, row, (2, 2))
    row[:] = 2**30
    assert (pattern.row.tolist(), pattern.index_dtype) == ([0, 1], mx.int64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: builders.select(ROWS, range(4), [0]), ValueError, r"rows must lie in \[0, 2\]"),
        (lambda: builders.select(ROWS, [0], np.array([2**32])), ValueError, "4294967296"),
        (lambda: builders.find_entries(ROWS, [0], [0, 1]), ValueError, r"shape \(1,\)"),
        (lambda: builders.filter_entries(ROWS, mx.ones(5)), TypeError, "boolean"),
        (lambda: builders.filter_entries(ROWS, mx.array([True])), ValueError, r"shape \(5,\)"),
        (lambda: builders.align(ROWS, ROWS.T), ValueError, "duplicates"),
        (lambda: builders.stack([ROWS], [(1, 0)], (3, 3)), ValueError, "does not fit"),
        (lambda: builders.stack([ROWS], [(0, 0)], (3, 3), "csc"), ValueError, "that format"),
        (lambda: builders.spread_rows(ROWS).apply(mx.ones(2)), ValueError, r"\(..., 3\)"),
        (
            lambda: mx.compile(lambda i: builders.select(ROWS, i, i)[0].row)(mx.array([0])),
            ValueError,
            "traced",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_spoiled_arguments_give_a_valid_pattern_or_an_error_of_ours():
    calls = [
        (builders.select, ROWS, mx.array([2, 0]), np.array([1, 1]), "csc"),
        (builders.find_entries, ROWS, mx.array([2, 0]), np.array([1, 1])),
        (builders.filter_entries, ROWS, mx.ones(5) > 0),
        (builders.filter_diagonals, ROWS, -1, 1),
        (builders.sort_entries, ROWS, "coo"),
        (builders.with_index_dtype, ROWS, mx.int64),
        (builders.stack, [ROWS, ROWS], [(0, 0), (3, 1)], (6, 4), "coo"),
    ]
    refusals = []
    for _, rng in generators("builders", 300):
        function, *arguments = pick(rng, calls)
        place = rng.integers(len(arguments))
        arguments[place] = spoil(rng, arguments[place])
        try:
            result = function(*arguments)
        except (TypeError, ValueError, OverflowError) as error:
            refusals.append((function.__name__, str(error)))
        else:
            build, arrays, constants = (result[0] if type(result) is tuple else result).decompose()
            build(*map(np.array, arrays), *constants)
    assert refusals
    assert [pair for pair in refusals if not pair[1].startswith(f"[{pair[0]}] ")] == []


@pytest.mark.parametrize("width", [30, 5000])
@pytest.mark.parametrize("format", FORMATS)
def test_long_plans_give_the_same_values_at_once_lazily_and_under_a_transform(format, width, rng):
    """A narrow band is sorted by one loop, and entries that lie all over by another."""
    n, size = 5000, 40_000
    row = np.sort(rng.integers(n, size=size))
    e = make_entries(row, (row + rng.integers(width, size=size)) % n, (n, n), format, np.int32)
    host = rng.standard_normal(2 * size).astype(np.float32)
    strided = mx.array(host)[::2]
    values = mx.array(host[::2].copy())
    mx.eval(strided)
    for target, keys in ("csr", (e.col, e.row)), ("csc", (e.row, e.col)):
        plan, order = builders.sort_entries(e.pattern, target)[1], np.lexsort(keys)
        for given in values, strided, values * 1:
            np.testing.assert_array_equal(plan.apply(given), host[::2][order])
        _, (back,) = mx.vjp(plan.apply, [values], [plan.apply(values)])
        np.testing.assert_array_equal(back, values)


@pytest.mark.parametrize("longest", [3, 40, 300])
def test_listed_blocks_with_short_or_long_rows(longest, instruction_set, rng):
    lengths = rng.integers(longest, size=2000) * (rng.random(2000) < 0.9)
    row = np.repeat(np.arange(2000), lengths)
    col = rng.integers(9, size=len(row))
    block = Pattern.csr(col, np.concatenate([[0], np.cumsum(lengths)]), (2000, 9))
    pattern, _ = builders.stack([block, block.T], [(0, 1), (5, 7)], (2000, 2007))
    np.testing.assert_array_equal(pattern.row, np.concatenate([row, col + 5]))
    np.testing.assert_array_equal(pattern.col, np.concatenate([col + 1, row + 7]))


@pytest.mark.parametrize("per_row", [1, 20])
def test_blocks_side_by_side_with_short_or_long_rows(per_row, rng):
    corners = [(0, 0), (10, 50), (35, 20)]
    rows, columns = rng.integers(30, size=(2, 3, 30 * per_row))
    blocks = [
        make_entries(r, c, (30, 30), "csr", np.int32) for r, c in zip(rows, columns, strict=True)
    ]
    pattern, plan = builders.stack([b.pattern for b in blocks], corners, (70, 80), "csr")
    row = np.concatenate([b.row + top for b, (top, _) in zip(blocks, corners, strict=True)])
    col = np.concatenate([b.col + left for b, (_, left) in zip(blocks, corners, strict=True)])
    order = np.argsort(row, kind="stable")
    np.testing.assert_array_equal([pattern.row, pattern.col], [row[order], col[order]])
    for numbers in mx.arange(len(row)), mx.arange(len(row), dtype=mx.float32):
        np.testing.assert_array_equal(plan.apply(numbers), order)
