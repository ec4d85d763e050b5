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


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: A + A.T, ValueError, "shapes must match"),
        (lambda: A + mx.ones(5), ValueError, "broadcast"),
        (lambda: A * A.T, ValueError, "broadcast"),
        (lambda: A * True, TypeError, "bool"),
        (lambda: A * "2", TypeError, "numbers"),
        (lambda: A / A, TypeError, "NaN"),
        (lambda: A**0, NotImplementedError, "fill"),
        (lambda: A.maximum(1), NotImplementedError, "dense"),
        (lambda: A == A, TypeError, "todense"),
        (lambda: len(A), TypeError, "shape"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
