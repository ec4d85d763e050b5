"""Patterns, types and edge cases of sums, products, reductions and indexing."""

import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS, example
from twins import assert_close

import mlx_sparse as ms

A, _ = example("csr")
DENSE = np.array(A.todense())


@pytest.mark.parametrize("first", FORMATS)
@pytest.mark.parametrize("second", FORMATS)
def test_formats_of_results_and_reuse_of_their_patterns(first, second):
    a, b = example(first)[0], example(second, 1)[0]
    total, product = a + b, a @ b.T
    assert total.format == ("csc" if first == second == "csc" else "csr")
    assert product.format == (a * b).format == first
    assert total.has_canonical_format
    assert product.has_canonical_format
    assert (2 * a - b).pattern == total.pattern
    assert (a @ (3 * b).T).pattern == product.pattern


def test_a_pattern_never_depends_on_values():
    assert (A - A).nnz == (0 * A).sum_duplicates().nnz == np.count_nonzero(DENSE)
    assert (A - A).eliminate_zeros().nnz == (A - A).count_nonzero() == 0
    assert (ms.csr_array([[1, -1]]) @ ms.csr_array([[1], [1]])).data.tolist() == [0]


def test_zero_is_the_only_scalar_that_can_be_added():
    for same in (A + 0, 0 + A, A - 0):
        assert (same.pattern, same.data.tolist()) == (A.pattern, A.data.tolist())
    assert_close((0 - A).todense(), -DENSE)
    assert_close(sum([A, A]).todense(), 2 * DENSE)
    for scalar in (1, mx.array(1.0)):
        with pytest.raises(NotImplementedError, match="todense"):
            A + scalar


def test_numpy_operands_on_either_side():
    assert_close(DENSE.T @ A, DENSE.T @ DENSE)
    assert_close(DENSE.astype(np.uint8) - 3 * A, -2 * DENSE)
    assert_close(A - np.ones(4, np.uint8), DENSE - 1)
    assert_close((np.float64(2) * A).todense(), 2 * DENSE)
    assert_close((DENSE * A).todense(), DENSE**2)
    assert_close(A.dot([1, 2, 3, 4]), DENSE @ [1, 2, 3, 4])
    assert (np.sum(A), np.max(A), np.min(A)) == (DENSE.sum(), DENSE.max(), 0)
    assert A.count_nonzero(axis=0).tolist() == np.count_nonzero(DENSE, axis=0).tolist()


def test_types_of_scaling():
    half = A.astype(mx.float16)
    scalars = 2, 2.0, 2j, mx.array(2, mx.float16)
    assert [(half * s).dtype for s in scalars] == [mx.float16, mx.float32, mx.complex64, mx.float16]
    assert all((half * s).pattern is A.pattern for s in scalars)
    assert (A * mx.arange(3).reshape(3, 1, 1)).batch_shape == (3,)


@pytest.mark.parametrize(
    "shapes", [((5, 4), (1, 4)), ((5, 1), (5, 4)), ((5, 1), (1, 4)), ((1, 1), (5, 4))]
)
def test_multiply_broadcasts_both_ways(shapes):
    x, y = (DENSE[::-1][:m, :n] for m, n in shapes)
    for other in (y, ms.csc_array(y)):
        assert_close((ms.csr_array(x) * other).todense(), x * y)


def test_what_is_not_stored_stays_zero_against_nan():
    assert (ms.eye(2) * mx.array([[1, mx.nan], [mx.inf, 2]])).todense().tolist() == [[1, 0], [0, 2]]


def test_sums_of_many_terms_do_not_stall():
    count = 5000
    a = ms.csr_array((np.tile([1, 2], count // 2), np.arange(count), [0, count]), dtype=mx.float16)
    assert (
        a.mean().item()
        == a.mean(1).item()
        == ms.matmul(a, mx.ones(count, mx.float16), reduce="mean").item()
        == 1.5
    )
    assert a.sum().item() == 7500


def test_norms_of_extreme_and_zero_rows():
    a = ms.csr_array(
        ([3e30, 4e30, 3e-30, 4e-30, 0, 0, 1, -1], [0, 1] * 3 + [0, 0], [0, 2, 4, 6, 8, 8])
    )
    np.testing.assert_allclose(a.row_norms(), [5e30, 5e-30, 0, 0, 0], rtol=1e-6)
    gradient = mx.grad(lambda a: a.row_norms().sum())(a)
    assert_close(gradient.data, [0.6, 0.8, 0.6, 0.8, 0, 0, 0, 0])
    complex_gradient = mx.grad(lambda a: a.row_norms().sum())(ms.csr_array([[3 + 4j]]))
    assert_close(complex_gradient.data, [0.6 + 0.8j])


def test_max_counts_zeros_that_are_not_stored():
    a = ms.csr_array([[-1, -2], [-3, 0], [0, 0], [np.nan, 1]])
    np.testing.assert_array_equal(a.max(1), [-1, 0, 0, np.nan])
    np.testing.assert_array_equal(a.max(1, explicit=True), [-1, -3, 0, np.nan])


def test_softmax_is_stable_and_keeps_the_order_of_entries():
    scores = ms.coo_array(([1000.0, 5.0, 1000.0, -np.inf], ([1, 0, 1, 1], [2, 0, 0, 1])))
    weights = ms.softmax(scores, axis=1)
    assert weights.pattern is scores.pattern
    assert weights.data.tolist() == [0.5, 1, 0.5, 0]


INDICES = [
    2,
    -1,
    slice(None),
    slice(1, 3),
    slice(None, None, -2),
    slice(3, 1),
    slice(0, 99, 10**30),
    [3, 0, 3],
    mx.array([1, -1, 0]),
    [],
]


@pytest.mark.parametrize("format", FORMATS)
def test_indexing_as_in_numpy(format):
    a = A.asformat(format)

    def check(key):
        host = (
            tuple(np.array(k) if isinstance(k, mx.array) else k for k in key)
            if type(key) is tuple
            else key
        )
        result, expected = a[key], DENSE[host]
        if ms.issparse(result):
            assert result.format == format
            assert sorted(n for n in result.shape if n != 1) == sorted(
                n for n in expected.shape if n != 1
            )
            result = result.todense().reshape(expected.shape)
        np.testing.assert_array_equal(result, expected)

    for row in INDICES:
        for col in INDICES:
            if not (row is INDICES[-1]) ^ (col is INDICES[-1]) or slice in (type(row), type(col)):
                check((row, col))
    rows, columns = DENSE[:, 3] > 0, DENSE[0] > 0
    for key in (
        slice(1, 4),
        [4, 0],
        rows,
        (..., columns),
        (mx.array(rows), ...),
        DENSE > 5,
        np.ix_([4, 0], [1, 3, 1]),
    ):
        check(key)
    assert (a[1, :].shape, a[:, 1].shape, a[1, 1].shape) == ((1, 4), (5, 1), ())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: A[5, 0], IndexError, "5 is out of bounds for axis 0"),
        (lambda: A[:, [2**32 + 1]], IndexError, "4294967297"),
        (lambda: A[:, np.array([2**64 - 1], np.uint64)], IndexError, "out of bounds"),
        (lambda: A[1], IndexError, r"A\[1, :\]"),
        (lambda: A[0], IndexError, r"A\[0, :\]"),
        (lambda: A[0, 0, 0], IndexError, "two axes"),
        (lambda: A[None, :], IndexError, "None"),
        (lambda: A[0.5, :], IndexError, "integer"),
        (lambda: A[[True], :], IndexError, "mask"),
        (lambda: A[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
        (lambda: A[[[0, 1]], :], IndexError, "more than two axes"),
        (lambda: A + A.T, ValueError, "shapes must match"),
        (lambda: A + mx.ones(5), ValueError, "broadcast"),
        (lambda: A * A.T, ValueError, "broadcast"),
        (lambda: A * True, TypeError, "bool"),
        (lambda: A * "2", TypeError, "numbers"),
        (lambda: A / A, TypeError, "NaN"),
        (lambda: A**0, NotImplementedError, "fill"),
        (lambda: A.maximum(1), NotImplementedError, "dense"),
        (lambda: A @ A, ValueError, "inner dimensions"),
        (lambda: A @ 2, ValueError, "axes"),
        (lambda: A == A, TypeError, "todense"),
        (lambda: len(A), TypeError, "shape"),
        (lambda: A.sum(2), ValueError, "axis"),
        (lambda: A[:0, :].max(0), ValueError, "no elements"),
        (lambda: ms.matmul(A, A.T, reduce="max"), ValueError, "two sparse"),
        (lambda: ms.matmul(A, DENSE.T, reduce="amax"), ValueError, "reduce"),
        (lambda: ms.matmul(DENSE, A), ValueError, "5 columns"),
        (lambda: ms.matmul(DENSE, DENSE.T), TypeError, "sparse"),
        (lambda: ms.sampled_matmul(A, DENSE, DENSE), ValueError, r"\(\.\.\., k, 4\)"),
        (lambda: A.with_data(mx.ones((2, 11))).nonzero(), ValueError, "batch"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
