import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS, example
from twins import DTYPES, check_twins, exact_array, name_of

import mlx_sparse as ms

A, _ = example("csr")
DENSE = np.array(A.todense())


def flipped(x):
    return x if x.ndim == 1 else x.swapaxes(-1, -2)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("batch", [(), (2,), (3, 1)])
@pytest.mark.parametrize("x_shape", [(4,), (4, 3), (2, 4, 1)])
def test_products_broadcast_like_numpy(format, dtype, batch, x_shape, rng):
    a, densify = example(format)
    arrays = exact_array(rng, (*batch, 11), dtype), exact_array(rng, x_shape, dtype)
    check_twins(lambda v, x: a.with_data(v) @ x, lambda v, x: densify(v) @ x, arrays)
    check_twins(
        lambda v, x: ms.matmul(flipped(x), a.with_data(v).T),
        lambda v, x: flipped(x) @ flipped(densify(v)),
        arrays,
    )
    check_twins(
        lambda v: a.with_data(v).T.todense(), lambda v: densify(v).swapaxes(-1, -2), arrays[:1]
    )


def test_the_backward_pass_needs_no_dense_memory():
    n = 100_000
    a = ms.coo_array(([1.0], ([0], [0])), (n, n))
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    assert mx.grad(lambda a: (a @ mx.ones((n, 2))).sum())(a).data.tolist() == [2]
    assert mx.get_peak_memory() - before < 100 * n


def test_gradients_through_a_product_of_two_sparse_arrays():
    steps, x = ms.csr_array([[1, 0], [-1, 1]]), mx.array([1.0, 3.0])
    value, gradient = mx.value_and_grad(lambda k: (ms.diags(k) @ steps @ x).sum())(
        mx.array([2.0, 3.0])
    )
    assert (value.item(), gradient.tolist()) == (8, [1, 2])
    eye = ms.eye(3)
    assert mx.grad(lambda a: (a @ eye).sum())(eye).data.tolist() == [1, 1, 1]


def test_batched_attention_scores():
    mask = ms.coo_array(([1], ([0], [1])), (2, 2))
    q, k = (mx.array([rows] * 2) for rows in ([[1.0], [2.0]], [[3.0], [4.0]]))
    d_q, d_k = mx.grad(
        lambda q, k: ms.sampled_matmul(mask, q, k.swapaxes(1, 2)).sum().sum(), (0, 1)
    )(q, k)
    assert (d_q.tolist(), d_k.tolist()) == ([[[4], [0]]] * 2, [[[0], [1]]] * 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: A @ A, ValueError, "inner dimensions"),
        (lambda: A @ 2, ValueError, "axes"),
        (lambda: ms.matmul(A, A.T, reduce="max"), ValueError, "two sparse"),
        (lambda: ms.matmul(A, DENSE.T, reduce="amax"), ValueError, "reduce"),
        (lambda: ms.matmul(DENSE, A), ValueError, "5 columns"),
        (lambda: ms.matmul(DENSE, DENSE.T), TypeError, "sparse"),
        (lambda: ms.sampled_matmul(A, DENSE, DENSE), ValueError, r"\(\.\.\., k, 4\)"),
        (lambda: example("csr")[0] @ mx.ones(5), ValueError, "4 rows"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
def test_a_diagonal_factor_scales(format, rng):
    dense = mx.array(rng.random((4, 4)) * (rng.random((4, 4)) < 0.6))
    a, d = ms.csr_array(dense), mx.array(rng.random(4))

    def sparse(d):
        diagonal = ms.diags(d, format=format)
        assert ((diagonal @ a).format, (a @ diagonal).format) == (format, "csr")
        return (diagonal @ a @ diagonal).todense()

    for actual, expected in zip(
        *(mx.vjp(f, [d], [dense]) for f in (sparse, lambda d: d[:, None] * dense * d)), strict=True
    ):
        np.testing.assert_allclose(actual[0], expected[0], rtol=1e-5)
    np.testing.assert_allclose(sparse(d), d[:, None] * dense * d, rtol=1e-5)
