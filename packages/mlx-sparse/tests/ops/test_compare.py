import copy
import operator
import pickle

import mlx.core as mx
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from operation_table import FORMATS, example

import mlx_sparse as ms


def signed(format, which=0):
    """Values of both signs, with duplicates. One pair of those cancels."""
    a = example(format, which)[0]
    return a.with_data(np.resize([3.0, -2, 1, -4, 2, 2, -1], a.nnz))


A = signed("csr")
DENSE = np.array(A.todense())
MASK = A > 0
COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne


def assert_mask(mask, expected):
    assert (ms.issparse(mask), mask.dtype, mask.todense().dtype) == (True, mx.bool_, mx.bool_)
    assert_array_equal(mask.todense(), expected)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("compare", COMPARISONS)
def test_a_comparison_is_numpys_or_raises_if_that_is_dense(format, compare):
    a, b = signed(format), signed("csc", 1)
    x, y = np.array(a.todense()), np.array(b.todense())
    arrays = np.array([1.0, 2, 3, 1]), mx.array([[-1], [-2], [-1], [-2], [-4]]), y
    for other in (0, 2, -1.0, np.float32(1), np.array(-2), mx.array(2), True, np.nan, *arrays):
        host = np.asarray(other)
        if compare(0, host).any():
            with pytest.raises(ValueError, match="would be dense"):
                compare(a, other)
        else:
            assert_mask(compare(a, other), compare(x, host))
        if not (compare(host, 0).any() or isinstance(other, mx.array)):
            assert_mask(compare(other, a), compare(host, x))
    if compare(0, 0):
        with pytest.raises(TypeError, match="would be dense"):
            compare(a, b)
    else:
        assert_mask(compare(a, b), compare(x, y))
        assert_mask(compare(a, -a), compare(x, -x))


def test_a_number_is_rounded_to_the_type_of_the_values():
    for dtype in (mx.float16, mx.float32, mx.float64):
        assert (ms.csr_array(np.array([[0.1, 0.2]]), dtype=dtype) == 0.1).sum() == 1
    assert (ms.csr_array(np.array([[1 + 2.0**-40]]), dtype=mx.float64) > 1).sum() == 1
    with pytest.raises(ValueError, match="dense"):
        A >= 1e-60  # noqa: B015


@pytest.mark.parametrize("format", FORMATS)
def test_masks_combine_as_in_numpy(format):
    p, q = signed(format) > 0, signed("coo", 1) < 0
    x, y = np.array(p.todense()), np.array(q.todense())
    logic = operator.and_, operator.or_, operator.xor, np.logical_and, np.logical_xor
    for combine in (*logic, operator.add, operator.mul, operator.gt, np.maximum, np.minimum):
        assert_mask(combine(p, q), combine(x, y))
        assert_mask(combine(p, p), combine(x, x))
    assert_mask(p @ q.T, x @ y.T)
    assert_mask(y[0] & p, x & y[0])
    assert_mask(p | False, x)
    assert_mask(np.logical_or(A, q), np.logical_or(DENSE, y))
    assert_mask(A.astype(bool), DENSE != 0)
    assert_mask(np.logical_and(1j * A, q), np.logical_and(DENSE, y))


@pytest.mark.parametrize("format", FORMATS)
def test_a_mask_stays_one_when_its_entries_move(format):
    mask = signed(format) > 0
    x = np.array(mask.todense())
    same = [mask.asformat(f) for f in FORMATS] + [mask.sum_duplicates(), mask.eliminate_zeros()]
    for moved in (*same, pickle.loads(pickle.dumps(mask)), copy.deepcopy(mask), mask.H.T):
        assert_mask(moved, x)
    assert_mask(mask[[4, 4, 0], 1:], x[[4, 4, 0], 1:])
    assert_mask(ms.vstack([mask, mask], format="csc"), np.vstack([x, x]))
    assert_mask(ms.tril(mask), np.tril(x))
    assert_mask(ms.kron(mask, mask), np.kron(x, x))
    assert_array_equal(ms.todense(mask), x, strict=True)
    assert_mask(mask.reshape(2, 10), x.reshape(2, 10))
    assert_mask(mask.at[2, :].set(True), x | (np.arange(5) == 2)[:, None])
    assert mask.eliminate_zeros().nnz == mask.count_nonzero() == x.sum() < mask.nnz
    assert_array_equal(mask.nonzero(), x.nonzero())
    assert "True" in str(mask)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_reductions_of_a_mask(axis):
    for name in ("sum", "max", "min", "mean", "argmax"):
        found, expected = (np.array(getattr(x, name)(axis)) for x in (MASK, DENSE > 0))
        assert found.dtype.kind == expected.dtype.kind
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.large
def test_a_count_beyond_float32_is_exact():
    n = 2**24 + 1
    a = ms.csr_array((mx.ones(n), mx.arange(n), [0, n]), (1, n))
    assert (a > 0).sum(1).item() == n


@pytest.mark.parametrize(
    "use",
    [
        lambda m: m * A,
        lambda m: A * m,
        lambda m: A.T @ m,
        lambda m: 2.5 * m,
        lambda m: m * 3,
        lambda m: m / 2,
        lambda m: m - A,
        lambda m: DENSE - m,
        lambda m: -m,
        lambda m: m**2,
        lambda m: m @ mx.arange(4),
        lambda m: np.arange(5) @ m,
        lambda m: m.trace(),
        lambda m: m.vdot(A),
        lambda m: m.row_norms(),
        lambda m: m.astype(mx.float32),
        lambda m: np.log1p(m),
        lambda m: A.at[:, :].add(m),
        lambda m: ms.linalg.norm(m),
        lambda m: ms.multiply(b=3, a=m),
        lambda m: ms.matmul(m, A.T.todense(), reduce="mean"),
        lambda m: ms.softmax(m),
        lambda m: ms.csr_trace(m),
        lambda m: ms.hstack([m, A], format="csr"),
        lambda m: ms.kronsum(m[1:, :], m[1:, :]),
    ],
)
def test_a_mask_counts_as_zeros_and_ones(use):
    found, expected = (use(m) for m in (MASK, MASK.with_data(MASK.data)))
    found, expected = (r.todense() if ms.issparse(r) else r for r in (found, expected))
    assert found.dtype == expected.dtype == mx.float32
    assert_array_equal(found, expected)


def test_a_mask_leaves_the_type_of_what_it_multiplies():
    for dtype in (mx.float16, mx.float64, mx.complex64):
        assert (MASK * A.astype(dtype)).dtype == dtype
    assert A.with_data(A.data > 0).dtype == ms.csr_array(DENSE > 0).dtype == mx.float32


@pytest.mark.parametrize("format", FORMATS)
def test_a_mask_selects_row_by_row(format):
    for a in (signed(format), signed(format).sum_duplicates()):
        x, other = np.array(a.todense()), signed("csc", 1) > 0
        assert_array_equal(a[a < 0], x[x < 0])
        assert_array_equal(a[other], x[np.array(other.todense())])
        assert a[a > 99].shape == (0,)


def test_a_mask_passes_through_transforms():
    a = A.sum_duplicates()
    assert_mask(mx.compile(lambda a: a > 0)(a), DENSE > 0)
    assert_mask(ms.compile(lambda a, m: m & (a > 1))(A, MASK), DENSE > 1)
    assert_mask(ms.compile(lambda a: (a > 0).tocsc(canonical=True))(A), DENSE > 0)
    gradient = mx.grad(lambda a, m: (a * m).sum() + a[a < 0].sum())(a, MASK)
    assert_array_equal(gradient.todense(), DENSE != 0)


def test_a_huge_shape_costs_nothing():
    a = ms.coo_array(([1.0, -2, 3], ([5, 10**9 - 1, 7], [0, 3, 10**9 - 1])), (10**9, 10**9))
    assert ((a > 0) | (a != a.T)).sum() == 6
    assert a[a > 0].tolist() == [1, 3]
    assert (a.argmax().item(), a.argmin().item()) == (8 * 10**9 - 1, 10**18 - 10**9 + 3)
    assert a.at[[5], :].set(0).at[9, 9].add(5).at[a < 0].set(0).sum() == 8


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ~MASK, TypeError, "dense"),
        (lambda: MASK | True, ValueError, "dense"),
        (lambda: A & MASK, TypeError, "needs masks"),
        (lambda: MASK & 2, TypeError, "needs masks"),
        (lambda: A > A.T, ValueError, "shapes must match"),
        (lambda: operator.gt(A, mx.ones(5)), ValueError, "broadcast"),
        (lambda: A > "1", TypeError, "numbers"),
        (lambda: A[A], IndexError, "must be a mask"),
        (lambda: A[MASK.T], IndexError, r"shape \(5, 4\)"),
        (lambda: A[A * mx.ones((2, 1, 1)) > 0], ValueError, "batch"),
        (lambda: mx.vmap(lambda s: operator.gt(A, s).sum())(mx.ones(2)), ValueError, "traced"),
        (lambda: bool(MASK), TypeError, "bool"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
