"""Stencils and finite elements, whose rows repeat the one before and take kernels of their own."""

import mlx.core as mx
import numpy as np
import pytest
from twins import DTYPES, assert_close, exact_array, name_of, random_array, to_numpy

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern

SIZE = 240


def families(rng, kinds, lengths):
    """Runs of rows that are each the last plus 0 or 1, unsorted and with repeats."""
    rows = []
    while len(rows) < SIZE:
        step = rng.choice(kinds)
        count = rng.integers(1, 8) if step == 0 else rng.choice([1, 3, 7, 8, 9, 21, 40, 40, 40])
        first = rng.integers(0, SIZE - count + 1, rng.choice(lengths))
        rows += [first + step * i for i in range(count)]
    rows = rows[:SIZE]
    return Pattern.csr(np.concatenate(rows), np.cumsum([0, *map(len, rows)]), (SIZE, SIZE))


def banded(offsets, block=1):
    """Diagonals of dense blocks."""
    nodes = sum(np.eye(SIZE // block, k=offset) for offset in offsets)
    row, col = np.nonzero(np.kron(nodes, np.ones((block, block))))
    return Pattern.csr(col, np.searchsorted(row, np.arange(SIZE + 1)), (SIZE, SIZE))


def patterns(rng):
    yield families(rng, [0], range(35))
    yield families(rng, [1], range(14))
    yield families(rng, [0, 1], range(25))
    yield banded([-1, 0, 1])
    yield banded([-20, -4, -1, 0, 1, 4, 20])
    yield banded([-9, -1, 0, 1, 9], block=3)


def dense(pattern, values):
    matrix = np.zeros(pattern.shape, np.result_type(values))
    np.add.at(matrix, (np.array(pattern.row), np.array(pattern.col)), values)
    return matrix


@pytest.mark.large
@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_products_against_numpy(dtype, instruction_set, rng):
    for pattern in patterns(rng):
        values = exact_array(rng, (pattern.nnz,), dtype)
        for width in (1, 3, 4, 16, 17, 40, 64, 100):
            x = exact_array(rng, (SIZE, width), dtype)
            for view in (pattern, pattern.T):
                expected = dense(view, to_numpy(values)) @ to_numpy(x)
                assert_close(kernels.spmm(view, values, x), expected)
                assert_close(kernels.spmm(view, None, x), dense(view, 1.0) @ to_numpy(x))


@pytest.mark.large
def test_a_strided_column(rng):
    for pattern in patterns(rng):
        values, x = exact_array(rng, (pattern.nnz,), mx.float32), mx.arange(2.0 * SIZE)[::2]
        assert_close(
            kernels.spmm(pattern, values, x), dense(pattern, to_numpy(values)) @ to_numpy(x)
        )


@pytest.mark.large
@pytest.mark.parametrize("width", [1, 16])
def test_infinity_reaches_only_the_rows_that_name_it(width, instruction_set, rng):
    for pattern in patterns(rng):
        poisoned = rng.random(SIZE) < 0.03
        x = mx.array(np.where(poisoned, np.inf, 1).repeat(width).reshape(SIZE, width))
        counts = dense(pattern, 1.0)
        expected = np.where(counts @ poisoned > 0, np.inf, counts.sum(axis=1))
        actual = kernels.spmm(pattern, mx.ones(pattern.nnz), x)
        np.testing.assert_array_equal(np.array(actual)[:, -1], expected)


@pytest.mark.large
def test_the_pattern_of_a_product(rng):
    factors = list(patterns(rng))
    for left in factors:
        for right in [*factors, left.T]:
            product = kernels.product_pattern(left, right)
            expected = np.nonzero(dense(left, 1.0) @ dense(right, 1.0))
            np.testing.assert_array_equal((product.row, product.col), expected)


@pytest.mark.large
@pytest.mark.parametrize("width", [1, 32])
@pytest.mark.parametrize("step", [0, 1])
def test_same_bits_for_any_thread_count(step, width, rng, assert_same_bits_on_any_threads):
    rows, length, family = 12_000, 11, 50
    firsts = rng.integers(0, rows - family, (rows // family, 1, length))
    indices = (firsts + step * np.arange(family)[:, None]).ravel()
    values, x = random_array(rng, (indices.size,)), random_array(rng, (rows, width))

    def compute():
        pattern = Pattern.csr(indices, np.arange(rows + 1) * length, (rows, rows))
        return kernels.spmm(pattern, values, x), kernels.product_pattern(pattern, pattern).indices

    assert_same_bits_on_any_threads(compute)
    terms = to_numpy(values)[:, None] * to_numpy(x)[indices]
    assert_close(compute()[0], terms.reshape(rows, length, width).sum(axis=1))


@pytest.mark.parametrize(
    "build",
    [
        lambda a: kernels.product_pattern(a, a),
        lambda a: kernels.union_pattern([a, banded([2])])[0],
        lambda a: Pattern.coo(a.row, a.col, a.shape).compress()[0],
    ],
    ids=["product", "union", "compress"],
)
def test_same_bits_however_the_pattern_was_built(build, rng):
    built = build(banded([-20, -4, -1, 0, 1, 4, 20]))
    values, x = random_array(rng, (built.nnz,)), random_array(rng, (SIZE,))
    first = np.array(kernels.spmm(built, values, x))
    given = Pattern.csr(np.array(built.indices), np.array(built.indptr), built.shape)
    np.testing.assert_array_equal(first, kernels.spmm(given, values, x))


def scattered(rng, lengths, columns=SIZE):
    indptr = np.cumsum([0, *lengths])
    return Pattern.csr(rng.integers(0, columns, indptr[-1]), indptr, (len(lengths), columns))


def repeated(pattern, copies):
    """A block diagonal, long enough for a plan to have several sections."""
    shifts = np.arange(copies)[:, None]
    indices = np.array(pattern.indices) + shifts * pattern.shape[1]
    indptr = np.append(0, np.array(pattern.indptr)[1:] + shifts * pattern.nnz)
    return Pattern.csr(indices.ravel(), indptr, [copies * size for size in pattern.shape])


@pytest.mark.large
@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
def test_a_vector_product_keeps_its_bits_once_the_pattern_has_a_plan(dtype, instruction_set, rng):
    cases = [repeated(pattern, 12) for pattern in [*patterns(rng), banded(range(-20, 21))]]
    cases.append(scattered(rng, rng.choice([0, 0, 1, 3, 15, 16, 17, 40], 3000)))
    cases.append(scattered(rng, [0, 5000, *rng.integers(0, 9, 2000), 2048, 2049, 0]))
    # Columns that fit in 16 bits, and columns that do not.
    cases += [scattered(rng, [3000, *rng.integers(40, 200, 200)], n) for n in (65_536, 70_000)]
    for pattern in cases:
        values = random_array(rng, (pattern.nnz,), dtype)
        x = to_numpy(random_array(rng, pattern.shape[1:], dtype))
        x[rng.random(len(x)) < 0.002] = np.nan
        terms = to_numpy(values) * x[np.array(pattern.col)]
        expected = np.bincount(np.array(pattern.row), terms, pattern.shape[0])
        x = mx.array(x, dtype)
        first, *later = (np.array(kernels.spmm(pattern, values, x)) for _ in range(8))
        assert_close(first, expected, dtype)
        for product in later:
            np.testing.assert_array_equal(product, first)
        both = kernels.spmm(pattern, mx.stack([values, -values]), x)
        np.testing.assert_array_equal(np.array(both), [first, -first])
