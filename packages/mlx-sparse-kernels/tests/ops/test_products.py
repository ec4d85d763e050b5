"""The four products against their dense twins."""

from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import problems
import pytest
from hypothesis import given, settings
from problems import FORMATS, PROBLEMS, Sizes, make_entries, random_entries, situations
from twins import (
    DTYPES,
    STACKS,
    assert_close,
    check_twins,
    exact_array,
    name_of,
    random_array,
    to_numpy,
)

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, Relation, _ext

each_problem = pytest.mark.parametrize("problem", PROBLEMS)
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
HALVES = [mx.float16, mx.bfloat16]


@each_problem
@pytest.mark.parametrize("stack", STACKS, ids=name_of)
@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
@settings(max_examples=5)
@given(situations())
def test_transforms(problem, stack, dtype, situation):
    check_twins(*problem(*situation, dtype), stack)


@each_problem
@each_dtype
@given(situations())
def test_values_and_gradients_in_every_type(problem, dtype, situation):
    sparse, dense, arrays = problem(*situation, dtype)
    check_twins(sparse, dense, arrays)
    cotangent = exact_array(situation[0], sparse(*arrays).shape, dtype)
    wide = [a if dtype == mx.complex64 else a.astype(mx.float64) for a in (*arrays, cotangent)]
    expected = mx.vjp(dense, wide[:-1], wide[-1:])[1]
    for actual, wanted in zip(mx.vjp(sparse, arrays, [cotangent])[1], expected, strict=True):
        assert actual.dtype == dtype
        # A half gradient is rounded for each member before it is summed over a broadcast batch.
        if dtype not in HALVES or situation[2].batches == ((), (), ()):
            assert_close(actual, wanted)


@each_problem
@each_dtype
def test_every_channel_count_on_every_instruction_set(problem, dtype, instruction_set, rng):
    widths = [*range(1, 20), 24, 31, 32, 33, 47, 63, 64, 65, 80, 100, 112, 128, 129, 145, 270]
    for i, width in enumerate(widths):
        entries = random_entries(rng, (11, 7), 60, FORMATS[i % 3])
        check_twins(*problem(rng, entries, Sizes(width, widths[-1 - i], 2), dtype))


@each_problem
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("shape", "nnz", "sizes"),
    [
        ((0, 4), 0, Sizes()),
        ((4, 0), 0, Sizes()),
        ((0, 0), 0, Sizes(1, 1)),
        ((3, 4), 0, Sizes()),
        ((3, 4), 0, Sizes(1, 1)),
        ((3, 4), 5, Sizes(0, 2)),
        ((3, 4), 5, Sizes(2, 0)),
        ((3, 4), 5, Sizes(batches=((0,), (), ()))),
    ],
)
def test_empty_inputs(problem, format, shape, nnz, sizes, rng):
    sparse, dense, arrays = problem(rng, random_entries(rng, shape, nnz, format), sizes, mx.float32)
    check_twins(sparse, dense, arrays)
    gradients = mx.grad(lambda arrays: sparse(*arrays).sum())(arrays)
    expected = mx.grad(lambda arrays: dense(*arrays).sum())(arrays)
    for gradient, wanted in zip(gradients, expected, strict=True):
        assert_close(gradient, wanted)


def reversed_view(a):
    backwards = (slice(None, None, -1),) * a.ndim
    return mx.contiguous(a[backwards])[backwards]


VIEWS = {
    "transposed": lambda a: mx.contiguous(a.T).T,
    "every other": lambda a: mx.stack([a, -a], -1)[..., 0],
    "inside wider rows": lambda a: mx.concatenate([-a, a], -1)[..., a.shape[-1] :],
    "reversed": reversed_view,
    "one row repeated": lambda a: mx.broadcast_to(a[..., :1, :], a.shape),
    "one number repeated": lambda a: mx.broadcast_to(a.flatten()[0], a.shape),
}


@each_problem
@each_dtype
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("width", [1, 37])
def test_strided_inputs(problem, dtype, view, width, rng):
    sizes = Sizes(width, 35, batches=((2,), (2,), (2,)))
    sparse, dense, arrays = problem(rng, random_entries(rng, (40, 45), 150, "csc"), sizes, dtype)
    check_twins(sparse, dense, [VIEWS[view](a) for a in arrays])


def skewed_entries(rng, format):
    """Enough entries to be threaded, with rows and columns that are empty, short and very long."""
    row, col = (2999 * rng.random((2, 60_000)) ** 5).astype(np.int32)
    return make_entries(row, rng.permutation(3000)[col], (3000, 3000), format)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.complex64], ids=name_of)
@pytest.mark.parametrize("width", [1, 5, 112])
def test_large_products_against_numpy(format, dtype, width, rng):
    e = skewed_entries(rng, format)
    values = random_array(rng, (2, e.pattern.nnz), dtype)
    a, b = (random_array(rng, (3000, width), dtype) for _ in range(2))
    dense = np.zeros((2, 3000, 3000), to_numpy(values).dtype)
    np.add.at(dense, (slice(None), e.row, e.col), to_numpy(values))
    assert_close(kernels.spmm(e.pattern, values, b), dense @ to_numpy(b))
    assert_close(kernels.sddmm(e.pattern, a, b), (to_numpy(a)[e.row] * to_numpy(b)[e.col]).sum(1))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.complex64], ids=name_of)
def test_large_relations_against_numpy(format, dtype, rng):
    e = skewed_entries(rng, format)
    taps = rng.integers(0, 5, e.pattern.nnz)
    relation = Relation(e.pattern, taps, 6)
    arrays = [exact_array(rng, shape, dtype) for shape in [(3000, 21), (6, 21, 70), (3000, 70)]]
    x, weights, g = map(to_numpy, arrays)
    product, outer = np.zeros_like(g), np.zeros_like(weights)
    for tap in range(6):
        outputs, inputs = e.row[taps == tap], e.col[taps == tap]
        np.add.at(product, outputs, x[inputs] @ weights[tap])
        outer[tap] = x[inputs].T @ g[outputs]
    assert_close(kernels.relation_matmul(relation, *arrays[:2]), product)
    assert_close(kernels.relation_outer(relation, arrays[0], arrays[2]), outer)


@each_problem
@pytest.mark.parametrize("width", [1, 40])
def test_same_bits_for_any_thread_count(problem, width, rng, assert_same_bits_on_any_threads):
    def compute():
        entries = skewed_entries(np.random.default_rng(1), "csr")
        sparse, _, arrays = problem(np.random.default_rng(2), entries, Sizes(width, 24), mx.float32)
        arrays = [a / 3 for a in arrays]  # so that sums round, and their order shows
        result = sparse(*arrays)
        return [result, *mx.vjp(sparse, arrays, [result])[1]]

    assert_same_bits_on_any_threads(compute)


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("width", [1, 20])
def test_halves_accumulate_in_float32(dtype, format, width):
    count = 8192
    pattern = make_entries([0] * count, range(count), (1, count), format).pattern
    relation, ones = Relation(pattern, [0] * count, 1), mx.ones((count, width), dtype)
    assert_close(kernels.spmm(pattern, None, ones), np.full((1, width), count))
    assert_close(
        kernels.relation_outer(relation, ones, ones[:1]), np.full((1, width, width), count)
    )

    def spread(bias):
        return kernels.relation_matmul(relation.T, ones[:1], ones[None, :width], bias)

    assert_close(mx.vjp(spread, [ones[0]], [ones])[1][0], np.full(width, count))
    single = Pattern.coo([0], [0], (1, 1))
    over_batch = mx.vjp(lambda x: kernels.spmm(single, ones[:, :1], x), [ones[:1]], [ones[:, None]])
    assert_close(over_batch[1][0], np.full((1, width), count))


@pytest.mark.parametrize("dtype", HALVES, ids=name_of)
@pytest.mark.parametrize("width", [1, 2, 4, 8, 16])
def test_every_half_value_is_read_and_rounded_as_mlx_does(dtype, width, instruction_set):
    x = mx.arange(2**16).astype(mx.uint16).view(dtype).reshape(-1, width)
    rows = x.shape[0]
    identity = Pattern.csr(np.arange(rows), np.arange(rows + 1), (rows, rows))
    for factor in (1.0, 1.5, 0.3125):
        expected = (x.astype(mx.float32) * factor).astype(dtype).astype(mx.float32)
        # A GPU may flush subnormal numbers to zero.
        actual = kernels.spmm(identity, mx.full(rows, factor, dtype), x, stream=mx.cpu)
        actual = actual.astype(mx.float32)
        np.testing.assert_array_equal(np.array(actual), np.array(expected))


@each_problem
def test_mixed_types_promote(problem, rng):
    sparse, _, arrays = problem(rng, random_entries(rng, (5, 4), 9), Sizes(), mx.float16)
    for wide in (mx.float32, mx.float64, mx.complex64):
        mixed = [*arrays[:-1], arrays[-1].astype(wide)]
        result = sparse(*mixed)
        assert result.dtype == wide
        assert mx.array_equal(result, sparse(*(a.astype(wide) for a in arrays)))


@each_problem
def test_rows_that_no_entry_names_are_never_read(problem, instruction_set, rng):
    e = make_entries([0, 0, 2, 2], [0, 2, 2, 0], (4, 4), "csr")
    sparse, _, arrays = problem(rng, e, Sizes(19, 5), mx.float32)
    unused = mx.array([False, True, False, True])[:, None]
    poisoned = [mx.where(unused, mx.nan, a) if a.ndim == 2 else a for a in arrays]
    assert mx.array_equal(sparse(*poisoned), sparse(*arrays))


def test_infinity_in_an_overlapping_vector_is_counted_once(instruction_set):
    a = mx.ones((1, 19))
    a[0, 15] = mx.inf
    assert kernels.sddmm(Pattern.coo([0], [0], (1, 1)), a, mx.ones((1, 19))).item() == np.inf


def test_vector_operand(rng):
    e = random_entries(rng, (5, 4), 9)
    values, x = random_array(rng, (2, 9)), random_array(rng, (4,))
    expected = e.sum_into_rows(values[..., None] * e.gather_columns(x[:, None]))[..., 0]
    assert_close(kernels.spmm(e.pattern, values, x), expected)


def middle_sized(rng, dtype):
    """Evaluated operands of a product that is computed at once, with a long row, and its result."""
    row = np.sort(np.r_[rng.integers(0, 900, 14_000), np.full(6_000, 5)])
    col = rng.integers(0, 700, row.size)
    pattern = make_entries(row, col, (900, 700), "csr").pattern
    values, x = exact_array(rng, (row.size,), dtype), exact_array(rng, (700,), dtype)
    mx.eval(values, x)
    return pattern, values, x, np.bincount(row, to_numpy(values) * to_numpy(x)[col], 900)


@pytest.mark.large
@pytest.mark.cpu_default
@pytest.mark.parametrize("dtype", [mx.float32, mx.float64, mx.float16, mx.bfloat16], ids=name_of)
def test_a_vector_product_at_once_has_the_bits_of_a_lazy_one(dtype, rng):
    pattern, values, x, expected = middle_sized(rng, dtype)
    lazy = kernels.spmm(pattern, values, x, stream=mx.cpu)
    assert not _ext.is_available(lazy)
    assert_close(lazy, expected)
    strided = mx.repeat(x, 2)[::2]
    mx.eval(strided)
    for _ in range(7):  # the last have a plan
        assert _ext.is_available(product := kernels.spmm(pattern, values, x))
        assert mx.array_equal(product, lazy)
    assert mx.array_equal(kernels.spmm(pattern, values, strided), lazy)
    with pytest.raises(ValueError, match="must have 900 rows"):
        kernels.spmm(pattern, values, x, transpose=True)


@pytest.mark.large
@pytest.mark.cpu_default
def test_a_vector_product_at_once_outlives_an_assignment_in_another_thread():
    n = 200_000
    pattern, values, x = Pattern.csr(np.arange(n), np.arange(n + 1), (n, n)), mx.ones(n), mx.ones(n)
    mx.eval(values, x)

    def assign():
        for value in range(1000):
            x[:] = mx.array(np.full(n, value, np.float32))

    with ThreadPoolExecutor(1) as pool:
        assigning = pool.submit(assign)
        while not assigning.done():
            assert np.ptp(np.array(kernels.spmm(pattern, values, x))) == 0
        assigning.result()


@pytest.mark.large
def test_a_vector_product_of_evaluated_operands_keeps_its_derivatives(rng):
    pattern, values, x, expected = middle_sized(rng, mx.float32)

    def product(values, x):
        mx.eval(values, x)
        return kernels.spmm(pattern, values, x)

    gradients = mx.grad(lambda *operands: product(*operands).sum(), (0, 1))(values, x)
    assert_close(gradients[0], x[pattern.col])
    assert_close(gradients[1], np.bincount(np.array(pattern.col), to_numpy(values), 700))
    assert_close(mx.jvp(product, [values, x], [values, x])[1][0], 2 * expected)


@pytest.mark.parametrize("format", FORMATS)
def test_shapeless_compile_follows_the_width_and_checks_the_rows(format, rng):
    e = random_entries(rng, (5, 4), 9, format)
    compiled = mx.compile(lambda x: kernels.spmm(e.pattern, None, x), shapeless=True)
    for width in (1, 6, 33):
        x = random_array(rng, (4, width))
        assert_close(compiled(x), e.sum_into_rows(e.gather_columns(x)))
    with pytest.raises(ValueError, match="must have 4 rows"):
        compiled(mx.ones((3, 2)))


def test_compile_keeps_different_products_of_the_same_arrays_apart(rng):
    e = random_entries(rng, (5, 5), 12)
    values, x = random_array(rng, (12,)), random_array(rng, (5, 1))

    def both(values, x):
        return mx.stack([kernels.spmm(p, values, x) for p in (e.pattern, e.pattern.T)])

    assert mx.array_equal(mx.compile(both)(values, x), both(values, x))


def test_runs_on_the_stream_that_is_given(rng):
    _, dense, (x,) = problems.spmm_of_ones(
        rng, e := random_entries(rng, (5, 4), 9), Sizes(), mx.float32
    )
    for stream in (mx.new_stream(mx.cpu), mx.cpu, mx.Device(mx.cpu)):
        assert_close(kernels.spmm(e.pattern, None, x, stream=stream), dense(x))
    # The stream shows only in that MLX refuses one that belongs to another thread.
    with ThreadPoolExecutor(1) as pool:
        foreign = pool.submit(mx.new_stream, mx.cpu).result()
    with pytest.raises(RuntimeError, match="in current thread"):
        mx.eval(kernels.spmm(e.pattern, None, x, stream=foreign))


PATTERN = Pattern.coo([0, 1], [2, 0], (2, 3))
RELATION = Relation(PATTERN, [0, 1], 2)
ones = mx.ones


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: kernels.spmm(PATTERN, None, ones((2, 8))),
            ValueError,
            r"x must have 3 rows but has shape \(2, 8\)",
        ),
        (lambda: kernels.spmm(PATTERN, None, ones(2)), ValueError, r"3 rows but has shape \(2,\)"),
        (lambda: kernels.spmm(PATTERN, None, ones(())), ValueError, "at least 2 axes"),
        (lambda: kernels.spmm(PATTERN, ones(3), ones(3)), ValueError, "values must have 2 entries"),
        (lambda: kernels.spmm(PATTERN, ones((2, 2)), ones((3, 3, 1))), ValueError, "broadcast"),
        (lambda: kernels.spmm(PATTERN, None, ones(3, mx.int32)), TypeError, "int32"),
        (lambda: kernels.spmm(PATTERN, None, np.ones(3)), TypeError, "x must be an mx.array"),
        (lambda: kernels.spmm(RELATION, None, ones(3)), TypeError, "structure must be a Pattern"),
        (lambda: kernels.sddmm(PATTERN, ones((2, 4)), ones((3, 5))), ValueError, "4 columns"),
        (
            lambda: kernels.sddmm(PATTERN, ones((3, 4)), ones((3, 4))),
            ValueError,
            "a must have 2 rows",
        ),
        (
            lambda: kernels.relation_matmul(RELATION, ones((3, 4)), ones((1, 4, 4))),
            ValueError,
            "2 taps",
        ),
        (
            lambda: kernels.relation_matmul(RELATION, ones((3, 4)), ones((2, 5, 4))),
            ValueError,
            "4 input channels",
        ),
        (
            lambda: kernels.relation_matmul(RELATION, ones((3, 4)), ones((2, 4, 4)), ones(3)),
            ValueError,
            "bias",
        ),
        (
            lambda: kernels.relation_outer(RELATION, ones((3, 4)), ones((3, 4))),
            ValueError,
            "b must have 2 rows",
        ),
        (
            lambda: kernels.spmm(Pattern.coo([0], [0], (2**31 - 1, 1)), None, ones((1, 2))),
            OverflowError,
            "offsets",
        ),
    ],
)
def test_bad_operands(call, error, message):
    with pytest.raises(error, match=message):
        call()
