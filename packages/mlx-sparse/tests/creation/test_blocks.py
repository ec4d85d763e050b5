import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse as ms

DENSE = [[0, 2, 0], [1, 0, 3]]
EYE = ms.eye(2)


def test_a_dense_mlx_block_keeps_the_gradient_of_its_zeros():
    gradient = mx.grad(lambda x: ms.kron(x, ms.eye(3)).sum())(mx.eye(2))
    assert gradient.tolist() == [[3, 3], [3, 3]]
    assert ms.kron(np.eye(2), ms.eye(3)).nnz == 6


def test_the_tangent_of_assembled_values():
    diagonal = mx.arange(2)

    def assembled(left, right):
        blocks = [
            ms.coo_array((v, (diagonal, diagonal)), shape=(2, 2), canonical=True)
            for v in (left, right)
        ]
        return ms.block_array([blocks], format="coo").data

    _, (tangent,) = mx.jvp(assembled, (mx.ones(2), mx.ones(2)), (mx.ones(2), 2 * mx.ones(2)))
    assert tangent.tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.vstack([EYE, ms.eye(3)]), ValueError, "must have 2 columns"),
        (lambda: ms.hstack([EYE, None]), TypeError, "NoneType"),
        (lambda: ms.hstack(EYE), TypeError, "list of blocks"),
        (lambda: ms.bmat([EYE, EYE]), TypeError, "list of blocks"),
        (lambda: ms.bmat([[EYE], [EYE, EYE]]), ValueError, "same length"),
        (lambda: ms.bmat([[None]]), ValueError, "not None"),
        (lambda: ms.block_diag([]), ValueError, "at least one"),
        (lambda: ms.kronsum(EYE, DENSE), ValueError, "square"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
