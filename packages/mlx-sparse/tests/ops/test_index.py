import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS, example

import mlx_sparse as ms

A, _ = example("csr")
DENSE = np.array(A.todense())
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
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("format", FORMATS)
def test_single_rows_and_columns_in_a_loop(format, rng):
    """After a few scans the other axis is sorted, which must not change the results."""
    dense = rng.random((40, 40), np.float32) * (rng.random((40, 40)) < 0.3)
    a = ms.csr_array(dense).asformat(format)
    for i in range(8):
        for key in np.s_[:, [i + 1, i]], np.s_[[i + 1, i], :]:
            assert a[key].format == format
            assert a[key].has_canonical_format or format == "coo"  # which lists column by column
            np.testing.assert_array_equal(a[key].todense(), dense[key])


@pytest.mark.parametrize(
    ("key", "values"),
    [
        (np.s_[:, :], [3, 1, 2, 5, 4]),
        (np.s_[::-1, :], [3, 1, 2, 5, 4]),
        (np.s_[[1, 0], :], [2, 5, 4, 3, 1]),
        (np.s_[:, ::2], [3, 2, 5, 1]),
        (np.s_[:, [2, 0]], [1, 3, 2, 5]),
        (np.s_[:, [2, 0, 1]], [3, 1, 2, 5, 4]),
        (np.s_[:, [0, 0, 2]], [3, 3, 1, 2, 2, 5, 5]),
    ],
)
def test_the_order_of_a_selection_from_coo_is_stable(key, values):
    """Values that were saved without their indices rely on it."""
    a = ms.coo_array(([1.0, 2, 3, 4, 5], ([0, 1, 0, 1, 1], [2, 0, 0, 1, 0])))
    assert a[key].data.tolist() == values
    np.testing.assert_array_equal(a[key].todense(), np.array(a.todense())[key])
