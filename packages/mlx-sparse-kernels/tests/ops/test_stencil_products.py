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
