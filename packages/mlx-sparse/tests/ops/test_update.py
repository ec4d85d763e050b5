import itertools

import mlx.core as mx
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from operation_table import FORMATS, example
from structures import repeat

import mlx_sparse as ms

A, _ = example("csr")
DENSE = np.array(A.todense())
SLICES = [slice(None), slice(1, 3), slice(None, None, -2), slice(3, 1), slice(0, 99, 10**30)]
ROWS, COLUMNS = np.array([True, False, True, False, False]), np.array([False, True, False, True])
KEYS = [
    *itertools.product([2, -1, [3, 0, 3], *SLICES[:3]], [0, [1, -1, 1], *SLICES]),
    (ROWS, slice(None)),
    (..., COLUMNS),
    (ROWS, COLUMNS),
    ROWS,
    3,
    ([], []),
    ([[0, 1], [4, 4]], [3, 2]),
    np.ix_([4, 0, 4], [1, 2]),
    DENSE < 2,
]


def expected(key, values, method):
    dense = DENSE.copy()
    if method == "set":
        dense[key] = values
    else:
        np.add.at(dense, key, values)
    return dense


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("method", ["set", "add"])
def test_updates_as_in_numpy(format, method, rng):
    a = A.asformat(format)
    for key in KEYS:
        full = rng.integers(-9, 9, DENSE[key].shape)
        for values in (0, 7, mx.array(full), *([full[0]] if full.ndim == 2 and len(full) else [])):
            result = getattr(a.at[key], method)(values)
            assert (result.format, result.dtype) == (format, mx.float32)
            assert_array_equal(result.todense(), expected(key, np.array(values), method), str(key))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("method", ["set", "add"])
def test_sparse_values_and_sparse_masks(format, method, rng):
    a = A.asformat(format)
    for key in (np.s_[1:4, ::-1], np.s_[[3, 0, 3], :], np.ix_([4, 0, 4], [1, 2, 1])):
        block = rng.integers(-1, 2, DENSE[key].shape)
        result = getattr(a.at[key], method)(ms.csc_array(block))
        assert_array_equal(result.todense(), expected(key, block, method))
    for mask in (a > 5, example("coo", 1)[0] > 2):
        for values in (0, -3, np.arange(mask.count_nonzero())):
            result = getattr(a.at[mask], method)(values)
            assert result.format == format
            assert_array_equal(result.todense(), expected(np.array(mask.todense()), values, method))


def test_boundary_rows_keep_the_pattern_and_clear_nan():
    line = ms.diags([-1, 2, -1], [-1, 0, 1], shape=(6, 6))
    broken, fixed = line.at[0, 1].set(np.nan), mx.array([0, 5])
    imposed = broken.at[fixed, :].set(0).at[fixed, fixed].set(1)
    assert imposed.pattern == line.pattern
    x = ms.linalg.spsolve(imposed, mx.array([0.0, 0, 0, 0, 0, 5]))
    np.testing.assert_allclose(x, np.arange(6), atol=1e-5)
    assert repeat(lambda a: a.at[1:3, :].set(0), line, 40) == 0


def test_an_mlx_zero_keeps_its_gradient():
    def total(value):
        return (A.at[2, :].set(value) @ mx.arange(4.0)).sum() + A.at[A > 5].add(value).sum()

    assert mx.grad(total)(mx.array(0.0)) == 6 + (DENSE > 5).sum()
    assert mx.grad(lambda v: A.at[[0, 0], [1, 1]].set(v).sum())(mx.zeros(2)).tolist() == [0, 1]
    assert mx.grad(lambda v: A.at[2, :2].set([v, 0]).sum())(mx.array(0.0)) == 1


def test_rows_can_be_cleared_by_a_traced_mask():
    cleared = mx.vmap(lambda rows: A.at[rows, :].set(0).todense())(
        mx.array(np.stack([ROWS, ~ROWS]))
    )
    assert_array_equal(cleared, [DENSE * ~ROWS[:, None], DENSE * ROWS[:, None]])


def test_values_take_the_type_and_the_batch_of_the_array():
    assert A.astype(mx.float16).at[0, 0].set(mx.array(0.5)).dtype == mx.float16
    assert A.astype(mx.float64).at[0, 0].set(0.1)[0, 0].item() == 0.1
    assert A.at[0, 0].set(mx.array(0.5, mx.float64))[0, 0] == 0.5
    batch = A * mx.ones((2, 1, 1))
    assert batch.at[2, 2].set([5, 6])[2, 2].tolist() == [5, 6]
    assert batch.at[:, 2].set(mx.arange(5))[4, 2].tolist() == [4, 4]


def test_only_a_large_fill_is_refused():
    large = ms.eye(10**5)
    assert large.at[:, :].set(0).at[3, :].set(2).sum() == 2 * 10**5
    for key in (np.s_[:, :], np.ix_(*[np.arange(10**4)] * 2)):
        with pytest.raises(ValueError, match="dense block"):
            large.at[key].add(1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: A.__setitem__((0, 0), 1), TypeError, r"A = A\.at\[i, j\]\.set\(v\)"),
        (lambda: A.at[5, 0].set(1), IndexError, "out of bounds"),
        (lambda: A.at[[0, 1], [0, 1, 2]].set(1), IndexError, "broadcast"),
        (lambda: A.at[COLUMNS, :].set(0), IndexError, "mask must have shape"),
        (lambda: A.at[DENSE.T > 0].set(0), IndexError, "mask must have shape"),
        (lambda: A.at[A].set(0), IndexError, "must be a mask"),
        (lambda: A.at[[[0, 1]], :].set(0), IndexError, "more than two axes"),
        (lambda: A.at[0, 0].set([1, 2]), ValueError, "broadcast to shape"),
        (lambda: A.at[0, :].set(np.zeros(5)), ValueError, "broadcast to shape"),
        (lambda: A.at[:2, :].set(A), ValueError, r"shape \(2, 4\)"),
        (lambda: A.at[0, 0].set(A), TypeError, "block"),
        (lambda: A.at[0, 0].set(1j), TypeError, "complex"),
        (lambda: A.at[0, 0].set(None), TypeError, "numbers"),
        (lambda: mx.vmap(lambda i: A.at[i, 0].set(1).sum())(mx.arange(2)), ValueError, "traced"),
        (lambda: list(A.at), TypeError, "iterable"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_sparse_values_need_no_memory_for_a_long_slice():
    far = 2**31 - 2
    a = ms.coo_array(([1.0, 2.0], ([0, far], [far, 3])), (far + 1, far + 1))
    moved = a.at[::-1, :].set(a).at[[1, 1], :].add(a[[0, far], :]).at[[2, 2], :].set(a[[0, far], :])
    found = [part.tolist() for part in ms.find(moved)]
    assert found == [[0, 1, 1, 2, far], [3, 3, far, 3, far], [2, 2, 1, 2, 1]]
