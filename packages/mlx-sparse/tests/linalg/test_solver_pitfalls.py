"""Inputs on which an iteration could give a wrong answer and call it right."""

import mlx.core as mx
import numpy as np
import pytest
from systems import SOLVER_DTYPES, as_mlx, stored
from twins import assert_close, name_of, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large

DENSE = 3 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)
solvers = pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres", "lsmr"])


def sparse(dense, dtype=mx.float32):
    return ms.from_pattern(*stored(dense, dtype))


def operator(function, **options):
    return linalg.LinearOperator((6, 6), function, **options)


@solvers
def test_mixed_derivatives_in_a_closed_over_array_raise(name):
    A, b, w, solve = sparse(DENSE), mx.arange(6.0), mx.ones(6), getattr(linalg, name)

    def closed(w, b):
        return solve(operator(lambda x: A @ x + w * x), b)[0].sum()

    def explicit(w, b):
        return solve(operator(lambda w, x: A @ x + w * x, params=w), b)[0].sum()

    inverse = np.linalg.inv(DENSE + np.eye(6))
    for slope in (
        lambda f, w: mx.grad(f, 1)(w, b).sum(),
        lambda f, w: mx.jvp(lambda b: f(w, b), [b], [mx.ones(6)])[1][0],
    ):
        found = mx.grad(slope, 1)(explicit, w)
        np.testing.assert_allclose(found, -(inverse.sum(0) ** 2), rtol=1e-3)
        with pytest.raises(ValueError, match="closes over"):
            mx.grad(slope, 1)(closed, w)
        with pytest.raises(ValueError, match="closes over"):
            mx.jvp(lambda w, slope=slope: slope(closed, w), [w], [w])


@pytest.mark.parametrize("visible", [0, 1])
def test_an_operator_through_numpy_needs_rmatvec(visible):
    hidden, b = DENSE + np.eye(6, k=2), mx.ones(6)
    dense = hidden + visible * np.eye(6)

    def product(matrix):
        return lambda x: visible * x + as_mlx(matrix @ np.array(x), mx.float32)

    for call, expected in [
        (lambda A: linalg.lsmr(A, b)[0], np.linalg.solve(dense, np.ones(6))),
        (lambda A: linalg.svds(A, 2)[1], np.linalg.svd(dense)[1][:2]),
        (
            lambda A: mx.grad(lambda b: linalg.gmres(A, b)[0].sum())(b),
            np.linalg.solve(dense.T, np.ones(6)),
        ),
    ]:
        with pytest.raises(NotImplementedError, match="rmatvec"):
            call(operator(product(hidden)))
        found = call(operator(product(hidden), rmatvec=product(hidden.T)))
        np.testing.assert_allclose(found, expected, rtol=1e-4)


@solvers
def test_an_operator_that_changes_after_the_solve_has_no_derivative(name):
    A, b = sparse(DENSE), mx.ones(6)

    def chain(x, late=True):
        for c in (1.0, 5.0):
            product = (lambda v: A @ v + c * v) if late else (lambda v, c=c: A @ v + c * v)  # noqa: B023
            x = getattr(linalg, name)(operator(product), x, maxiter=8)[0]
        return x.sum()

    expected = np.linalg.inv((DENSE + np.eye(6)) @ (DENSE + 5 * np.eye(6))).sum(0)
    np.testing.assert_allclose(mx.grad(chain)(b, late=False), expected, rtol=1e-3)
    for derivative in (
        mx.grad(chain),
        lambda b: mx.jvp(chain, [b], [b]),
        lambda b: mx.grad(lambda B: mx.vmap(chain)(B).sum())(mx.stack([b, 0 * b])),
    ):
        with pytest.raises(ValueError, match="changed since the solve"):
            derivative(b)


def test_closing_over_a_mapped_array_is_explained():
    A, b, scales = sparse(DENSE), mx.ones(6), mx.array([1.0, 2])

    def in_preconditioner(t, b):
        return linalg.cg(A * t, b, M=lambda r: r / t, maxiter=8)[0].sum()

    def in_operator(t, b):
        return linalg.cg(operator(lambda x: t * (A @ x)), b, maxiter=8)[0].sum()

    expected = np.linalg.inv(DENSE).sum(0)
    for loss in (in_preconditioner, in_operator):
        inside = mx.vmap(mx.grad(loss, 1), (0, None))(scales, b)
        np.testing.assert_allclose(inside, [expected, expected / 2], rtol=1e-4)
        with pytest.raises(ValueError, match=r"mx\.vmap maps.*params"):
            mx.grad(lambda b, loss=loss: mx.vmap(loss, (0, None))(scales, b).sum())(b)


@pytest.mark.parametrize("dense", [DENSE[:3], DENSE[:, [0, 1, 1]]], ids=["wide", "deficient"])
def test_lsmr_finds_the_null_vector_nearest_to_the_start(dense):
    start = np.arange(1.0, dense.shape[1] + 1)
    x, info = linalg.lsmr(sparse(dense), mx.zeros(len(dense)), x0=start)
    assert info == 0
    np.testing.assert_allclose(x, start - np.linalg.pinv(dense) @ dense @ start, atol=1e-4)


def test_lsmr_is_differentiable_at_zero_damping():
    def loss(damp, b):
        return linalg.lsmr(sparse(DENSE[:3]), b, damp=damp)[0].sum()

    zero, b, inverse = mx.array(0.0), mx.ones(3), np.linalg.pinv(DENSE[:3])
    in_damp, in_b = mx.grad(loss, (0, 1))(zero, b)
    assert in_damp.item() == 0
    np.testing.assert_allclose(in_b, inverse.sum(0), rtol=1e-4)
    curvature = -2 * (inverse @ inverse.T @ inverse).sum()
    assert mx.grad(mx.grad(loss))(zero, b).item() == pytest.approx(curvature, rel=1e-4)


def test_lsmr_reports_a_residual_that_underflows():
    assert linalg.lsmr(sparse(DENSE * 1e-25), mx.full(6, 1e-25))[1] == -1


@solvers
def test_nan_in_the_matrix_shows_with_a_zero_on_the_right(name):
    assert getattr(linalg, name)(sparse(DENSE) * np.nan, mx.zeros(6))[1] == -3


def test_an_operator_from_a_batch_multiplies_each_member():
    dense, x = np.triu(DENSE)[:4], np.arange(6.0)
    A = sparse(dense)
    batch = linalg.aslinearoperator(A.with_data(mx.stack([A.data, 2 * A.data])))
    assert_close(batch @ x, [dense @ x, 2 * dense @ x])
    for adjoint in (batch.rmatvec, batch.T, batch.H):
        assert_close(adjoint(x[:4]), [x[:4] @ dense, 2 * x[:4] @ dense])


@pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)
@pytest.mark.parametrize("rotated", [False, True])
def test_a_large_singular_value_does_not_spoil_the_others(rng, dtype, rotated):
    top, error = (1e8, 1e-7) if dtype == mx.float64 else (1e4, 1e-3)
    Q = np.linalg.qr(rng.standard_normal((101, 101)))[0] if rotated else np.eye(101)
    A = sparse(Q @ np.diag(np.r_[top, np.linspace(1, 2, 100)]) @ Q.T, dtype)
    spectrum = np.linalg.svd(to_numpy(A.todense()).astype(complex))[1]
    free = linalg.LinearOperator(A.shape, lambda x: A @ x, dtype=dtype)
    for given in (A, free):
        np.testing.assert_allclose(linalg.svds(given, 3)[1], spectrum[:3], rtol=error)
    with pytest.raises(linalg.ConvergenceError, match="too small beside"):
        linalg.svds(free, 2, which="SM")


@pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)
@pytest.mark.parametrize("columns", [5, 30])
def test_svds_beyond_the_rank(rng, dtype, columns):
    dense = rng.integers(-3, 4, (40, 2)) @ rng.integers(-3, 4, (2, columns)) / 64
    _, s, Vh = linalg.svds(sparse(dense, dtype), 4)
    assert_close(s + 1, np.linalg.svd(dense)[1][:4] + 1)
    assert_close(Vh @ mx.conj(Vh.T), np.eye(4))


def test_one_smallest_singular_value_in_double_precision():
    assert_close(linalg.svds(sparse(np.diag([1.0, 2, 3]), mx.float64), 1, which="SM")[1], [1])


def test_an_unfinished_search_for_repeated_values_raises():
    A = sparse(np.diag(np.r_[[9] * 5, 7, 6, 5, 4, np.linspace(0, 1, 60)]))
    with pytest.raises(linalg.ConvergenceError, match="repeated values"):
        linalg.eigsh(A, 3, maxiter=2)
    assert_close(linalg.eigsh(A, 3, maxiter=10)[0], [9, 9, 9])


@pytest.mark.parametrize("dtype", [mx.float32, mx.complex64], ids=name_of)
@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_lanczos_at_the_ends_of_the_range(dtype, scale):
    # From the first unit vector, a tridiagonal matrix is its own result.
    alphas, betas, _ = linalg.lanczos(sparse(DENSE * scale, dtype), 2, v0=np.eye(6)[0] * scale)
    assert_close(alphas / scale, [3, 3])
    assert_close(betas / scale, [1, 1])
