"""Sums and products of two sparse matrices."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from problems import BATCHES, FORMATS, make_entries, one_hot, random_entries
from twins import DTYPES, STACKS, assert_close, check_twins, exact_array, name_of, random_array

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern


@st.composite
def triples(draw, smallest=1):
    """A generator, and the entries of a mask and two factors."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    m, k, n = (draw(st.integers(smallest, 6)) for _ in range(3))
    counts, formats = st.integers(smallest, 20), st.sampled_from(FORMATS)
    return rng, *(
        random_entries(rng, s, draw(counts), draw(formats)) for s in [(m, n), (m, k), (k, n)]
    )


def densify(e, values):
    return e.sum_into_rows(values[..., None] * one_hot(e.col, e.pattern.shape[1], values))


def twins(triple, batches, dtype):
    rng, mask, left, right = triple

    def dense(a, b):
        rows = mask.gather_rows(densify(left, a) @ densify(right, b))
        return (rows * one_hot(mask.col, mask.pattern.shape[1], a)).sum(-1)

    return (
        lambda a, b: kernels.masked_spgemm(mask.pattern, left.pattern, a, right.pattern, b),
        dense,
        [
            exact_array(rng, (*b, len(e.row)), dtype)
            for b, e in zip(batches, (left, right), strict=False)
        ],
    )


@pytest.mark.parametrize("stack", STACKS, ids=name_of)
@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
@settings(max_examples=5)
@given(triples(), st.sampled_from(BATCHES))
def test_masked_product_under_transforms(stack, dtype, triple, batches):
    check_twins(*twins(triple, batches, dtype), stack)


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@given(triple=triples(smallest=0))
def test_masked_product_and_gradients_in_every_type(dtype, instruction_set, triple):
    sparse, dense, arrays = twins(triple, BATCHES[0], dtype)
    check_twins(sparse, dense, arrays)
    wide = [a.astype(mx.result_type(dtype, mx.float32)) for a in arrays]
    expected = mx.grad(lambda arrays: dense(*arrays).real.sum())(wide)
    actual = mx.grad(lambda arrays: sparse(*arrays).real.sum())(arrays)
    for gradient, wanted in zip(actual, expected, strict=True):
        assert_close(gradient, wanted)


def test_masked_product_on_traced_and_mapped_indices(rng):
    rows, columns = (mx.array(rng.integers(0, 4, (2, 9))) for _ in range(2))

    def loss(values, row, col):
        p = Pattern.coo(row, col, (4, 4))
        return kernels.masked_spgemm(p, p.T, values, p, values).square().sum()

    values, gradient = exact_array(rng, (9,)), mx.grad(loss)
    expected = mx.stack([gradient(values, rows[i], columns[i]) for i in range(2)])
    assert_close(mx.vmap(gradient, (None, 0, 0))(values, rows, columns), expected)
    assert_close(mx.compile(gradient)(values, rows[1], columns[1]), expected[1])


def positions(pattern):
    return list(zip(pattern.row.tolist(), pattern.col.tolist(), strict=True))


@given(triples(smallest=0))
def test_the_pattern_of_a_product(triple):
    _, _, left, right = triple
    product = kernels.product_pattern(left.pattern, right.pattern)
    pairs = {
        (i, j) for i, k in positions(left.pattern) for q, j in positions(right.pattern) if k == q
    }
    assert positions(product) == sorted(pairs)
    assert kernels.product_pattern(left.pattern, right.pattern) is product


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("count", [1, 3])
@given(triples(smallest=0))
def test_the_pattern_and_plan_of_a_sum(format, count, triple):
    rng, shape = triple[0], triple[1].pattern.shape
    parts = [triple[1], *(random_entries(rng, shape, 7, f) for f in FORMATS[1:count])]
    union, plan = kernels.union_pattern([e.pattern for e in parts], format)
    assert (union.format, union.canonical) == (format, True)
    assert set(positions(union)) == {place for e in parts for place in positions(e.pattern)}
    values = [exact_array(rng, e.row.shape) for e in parts]
    total = np.array(sum(densify(e, v) for e, v in zip(parts, values, strict=True)))
    assert_close(kernels.spmm(plan, None, mx.concatenate(values)), total[union.row, union.col])
    assert kernels.union_pattern([e.pattern for e in parts], format)[1] is plan


def test_a_union_as_coo_needs_no_memory_for_empty_rows():
    huge = Pattern.coo([10**9, 7, 10**9], [3, 10**9, 3], (2 * 10**9, 2 * 10**9))
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    union, _ = kernels.union_pattern([huge, huge.T], "coo")
    assert positions(union) == [(3, 10**9), (7, 10**9), (10**9, 3), (10**9, 7)]
    assert mx.get_peak_memory() - before < 100_000


@pytest.mark.large
def test_large_patterns_on_any_threads(assert_same_bits_on_any_threads):
    def compute():
        rng = np.random.default_rng(0)
        e = make_entries(*(999 * rng.random((2, 150_000)) ** 3).astype(int), (1000, 1000), "coo")
        union, plan = kernels.union_pattern([e.pattern])
        values = kernels.spmm(plan, None, random_array(rng, (150_000,)))
        dense = np.zeros((1000, 1000))
        dense[union.row, union.col] = values
        mask = kernels.product_pattern(union, union.T)
        (result,), (gradient,) = mx.vjp(
            lambda v: kernels.masked_spgemm(mask, union, v, union.T, v),
            [values],
            [mx.ones(mask.nnz)],
        )
        assert mask.nnz == np.count_nonzero(dense @ dense.T)
        assert_close(result, (dense @ dense.T)[mask.row, mask.col])
        assert_close(gradient, 2 * dense.sum(0)[union.col])
        return union.indices, mask.indices, result, gradient

    assert_same_bits_on_any_threads(compute)


def test_bad_arguments():
    wide, one = Pattern.coo([0], [1], (1, 2)), mx.ones(1)
    with pytest.raises(ValueError, match="inner dimensions"):
        kernels.product_pattern(wide, wide)
    with pytest.raises(ValueError, match="one shape"):
        kernels.union_pattern([wide, wide.T])
    with pytest.raises(ValueError, match=r"\(m, n\), \(m, k\)"):
        kernels.masked_spgemm(wide, wide, one, wide.T, one)
    with pytest.raises(ValueError, match="b must have 1 entries"):
        kernels.masked_spgemm(Pattern.coo([0], [0], (1, 1)), wide, one, wide.T, mx.ones(2))
    with pytest.raises(ValueError, match="outside the compiled function"):
        mx.compile(lambda i: kernels.union_pattern([Pattern.coo(i, i, (2, 2))])[0].row)(
            mx.array([0])
        )
