import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse as ms


def test_diags():
    assert (ms.diags([-1, 2, -1], [-1, 0, 1], shape=(4, 4)) @ mx.ones(4)).tolist() == [1, 0, 0, 1]
    assert ms.diags([1, 2], 1).todense().tolist() == [[0, 1, 0], [0, 0, 2], [0, 0, 0]]
    assert ms.diags([[1, 0]], [0], shape=(3, 4)).data.tolist() == [1, 0]
    assert ms.diags(mx.array([[1, 2], [3, 4]]), [1, -1]).todense().tolist() == [
        [0, 1, 0],
        [3, 0, 2],
        [0, 4, 0],
    ]
    assert ms.diags_array(5.0, offsets=-1, shape=(3, 2), format="csc").data.tolist() == [5, 5]
    assert ms.diags([mx.array(1.0), 2.0]).diagonal().tolist() == [1, 2]


@pytest.mark.parametrize("k", [-9, -1, 0, 2, 4])
def test_eye(k):
    for a in (ms.eye(3, 4, k=k), ms.eye_array(3, 4, k=k, format="coo")):
        np.testing.assert_array_equal(a.todense(), np.eye(3, 4, k))
        assert a.has_canonical_format
    assert ms.identity(0).shape == (0, 0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.diags([[1], [2]], [0]), ValueError, "2 diagonals for 1"),
        (lambda: ms.diags([1, 2], [1, 1]), ValueError, "differ"),
        (lambda: ms.diags([1, 2, 3], shape=(2, 2)), ValueError, "does not fit"),
        (lambda: ms.eye(-1), ValueError, "at least 0"),
        (lambda: ms.identity(2, format="dia"), NotImplementedError, "format"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
