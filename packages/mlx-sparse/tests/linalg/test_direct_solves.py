import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from systems import as_mlx, dominant, grid, stored
from twins import assert_close, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg


def sparse(dense, dtype=mx.float32):
    return ms.from_pattern(*stored(np.asarray(dense), dtype))


def upper(values):
    return ms.csr_array((mx.array(values, mx.float32), [0, 1, 1], [0, 2, 3]), shape=(2, 2))


@pytest.fixture(params=["auto", "klu", "lu", "qr"])
def method(request, libraries):
    if request.param == "klu" and not libraries:
        pytest.skip("KLU is not in use")
    return request.param


def test_the_gradient_of_a_small_solve(method):
    A, b = upper([2, 1, 4]), mx.array([3.0, 4.0])
    assert_close(linalg.spsolve(A, b, method=method), [1, 1])
    dA, db = mx.grad(lambda A, b: linalg.spsolve(A, b, method=method).sum(), (0, 1))(A, b)
    assert isinstance(dA, ms.CSRArray)
    assert_close(dA.data, [-0.5, -0.5, -0.125])
    assert_close(db, [0.5, 0.125])


def test_vmap_over_values(method):
    A = upper([[2, 1, 4], [1, 1, 2]])
    assert_close(mx.vmap(lambda A: linalg.spsolve(A, [3, 4], method=method))(A), [[1, 1], [1, 2]])
    assert_close(linalg.spsolve(A, [3, 4], method=method), [[1, 1], [1, 2]])


@pytest.mark.parametrize("tiny", [1e-9, 1e-200])
def test_small_entries_are_not_singular(method, tiny):
    A = sparse(np.diag([1, tiny]), mx.float64)
    np.testing.assert_allclose(linalg.spsolve(A, [1, 1], method=method), [1, 1 / tiny], rtol=1e-14)


def test_a_real_matrix_keeps_the_imaginary_part(method):
    A = sparse(np.diag([2, 4]))
    assert_close(linalg.spsolve(A, [2j, 4], method=method), [1j, 1])
    gradient = mx.grad(lambda A: mx.imag(linalg.spsolve(A, [2j, 4], method=method)).sum())(A)
    assert_close(gradient.todense(), [[-0.5, 0], [0, 0]])


def test_one_stored_triangle_gets_both_mirrored_terms(libraries):
    for A in (upper([2, 1, 4]), upper([2, 1, 4]).T):
        gradient = mx.grad(lambda A: linalg.cholesky(A).solve([3, 4]).sum())(A)
        assert gradient.data[1].item() == pytest.approx(-0.4694, abs=1e-4)


def test_auto_gives_one_derivative_whatever_it_picks(rng, libraries):
    A, b = sparse(dominant(rng, (8, 8), mx.float64, "definite"), mx.float64), rng.random(8)
    assert linalg.factorized(A).method == "cholesky"
    lu, *others = (
        mx.grad(lambda A, method=method: linalg.spsolve(A, b, method=method)[0])(A).data
        for method in ("lu", "auto", "cholesky")
    )
    for other in others:
        assert_close(other, lu)


@pytest.mark.parametrize("name", ["auto", "lu", "cholesky", "qr", "triangular", "slogdet"])
def test_gradients_match_finite_differences(rng, libraries, name):
    shape, kind = ((9, 5), "general") if name == "qr" else ((7, 7), "definite")
    A = sparse(dominant(rng, shape, mx.float64, kind), mx.float64)
    b = random_array(rng, shape[:1], mx.float64)

    def loss(values):
        if name == "slogdet":
            return linalg.slogdet(A.with_data(values))[1]
        if name == "triangular":
            return mx.square(linalg.spsolve_triangular(A.with_data(values), b)).sum()
        return mx.square(linalg.spsolve(A.with_data(values), b, method=name)).sum()

    steps = as_mlx(1e-5 * np.eye(A.nnz), mx.float64)
    slopes = [(loss(A.data + step).item() - loss(A.data - step).item()) / 2e-5 for step in steps]
    np.testing.assert_allclose(mx.grad(loss)(A.data), slopes, rtol=1e-6, atol=1e-9)


def test_reading_the_status_between_two_transforms_loses_no_derivative():
    def loss(values):
        cubes = mx.grad(lambda v: (mx.square(v) * mx.square(v)).sum() / 4)(values)
        return linalg.spsolve(ms.diags(cubes), [1, 1]).sum()

    assert_close(mx.grad(loss)(mx.array([1.0, 2.0])), [-3, -3 / 16])


def test_a_triangular_solve_ignores_the_rest():
    A = ms.coo_array(([np.nan, np.inf, 3, np.nan], ([0, 0, 1, 1], [0, 1, 0, 1])), shape=(2, 2))
    solve = lambda A: linalg.spsolve_triangular(A, [1, 5], unit_diagonal=True)  # noqa: E731
    assert_close(solve(A), [1, 2])
    assert mx.grad(lambda A: solve(A).sum())(A).data.tolist() == [0, 0, -1, 0]


def test_a_zero_on_a_triangular_diagonal_raises():
    with pytest.raises(linalg.SingularMatrixError, match=r"\[spsolve_triangular\] the matrix"):
        linalg.spsolve_triangular(upper([0, 1, 1]).T, [1, 1])
    with pytest.raises(linalg.SingularMatrixError):
        linalg.spsolve_triangular(sparse([[1, 0, 0], [1, 0, 0], [1, 1, 1]]), [1, 1, 1])


def test_cholesky_refuses_what_is_not_positive_definite(libraries, capfd):
    with pytest.raises(linalg.FactorizationError, match="NaN"):
        linalg.spsolve(sparse(np.diag([np.nan, 1])), [1, 1], method="cholesky")
    with pytest.raises(linalg.NotPositiveDefiniteError, match="not Hermitian"):
        linalg.cholesky(sparse([[4, 1], [2, 4]]))
    pattern, values = grid(70)
    for A in (sparse([[1, 2], [2, 1]]), ms.from_pattern(pattern, mx.minimum(values, 3.9))):
        with pytest.raises(linalg.NotPositiveDefiniteError, match="not positive definite"):
            linalg.cholesky(A)
        x = mx.ones(A.shape[0], A.dtype)
        np.testing.assert_allclose(linalg.spsolve(A, A @ x), x, rtol=1e-9)
    assert capfd.readouterr().out == ""


def test_an_arrow_matrix_does_not_fill_in(libraries):
    dense = 500 * np.eye(400)
    dense[0, 1:] = dense[1:, 0] = 1
    for method in ["lu", "cholesky", "klu"][: 2 + bool(libraries)]:
        assert linalg.factorized(sparse(dense), method=method).nnz <= 1600


def test_auto_picks_by_structure(libraries):
    ladder = sparse(3 * np.eye(200) - np.eye(200, k=1) - 0.5 * np.eye(200, k=-1))
    matrices = [ladder, ms.from_pattern(*grid(50)), ms.from_pattern(*grid(50, 0.3))]
    expected = ["circuit-lu", "supernodal-cholesky", "supernodal-lu"]
    assert [linalg.factorized(A).backend for A in matrices] == expected
    saddle = linalg.factorized(sparse([[2, 1], [1, 0]]), method="ldl")
    assert (saddle.method, saddle.backend) == ("ldl", "supernodal-ldl")
    assert linalg.factorized(sparse(np.eye(3, 2))).backend == "eigen-qr"


def test_a_singular_member_is_named_or_is_nan_alone(method):
    A = sparse(np.ones((2, 2)))
    for position in range(3):
        values = np.stack([np.where(np.array(A.row) == np.array(A.col), 3.0, 1.0)] * 3)
        values[position] = 1
        with pytest.raises(RuntimeError, match=f"batch member {position} ") as caught:
            linalg.spsolve(A.with_data(values), [4, 4], method=method)
        assert caught.value.member == (position,)
        for transform in (mx.vmap, mx.compile):
            solve = transform(lambda A: linalg.spsolve(A, mx.array([4.0, 4.0]), method=method))
            expected = np.where(np.arange(3)[:, None] == position, np.nan, np.ones(2))
            assert_close(solve(A.with_data(values)), expected)


def test_a_pivot_that_is_only_rounding_is_singular(method):
    pattern, values = grid(9)
    links = mx.where(values < 0, 0.1 * (pattern.row + pattern.col + 1).astype(mx.float64), 0)
    degrees = ms.from_pattern(pattern, links) @ mx.ones(81)
    laplacian = ms.from_pattern(pattern, mx.where(values < 0, -links, degrees[pattern.row]))
    with pytest.raises(linalg.SingularMatrixError):
        linalg.spsolve(laplacian, mx.ones(81), method=method)


def test_ten_thousand_failures_neither_hang_nor_leak(run_python):
    run = run_python("""
        import resource, sys
        import mlx.core as mx, mlx_sparse as ms
        A = ms.coo_array((mx.ones(144), (mx.arange(144) // 12, mx.arange(144) % 12)), (12, 12))
        b = mx.ones(12)
        def fail(count):
            for _ in range(count):
                try:
                    ms.linalg.spsolve(A, b)
                    sys.exit("no error")
                except ms.linalg.SingularMatrixError:
                    pass
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return peak * (1 if sys.platform == "darwin" else 1024), mx.get_active_memory()
        before, after = fail(1000), fail(10_000)
        assert after[0] - before[0] < 1e6 and after[1] - before[1] < 1e4, (before, after)
    """)
    assert run.returncode == 0, run.stderr


@given(st.integers(0, 6), st.integers(0, 6), st.integers(0, 40), st.integers(0, 2**32 - 1))
def test_any_entries_give_the_solution_or_an_error(m, n, count, seed):
    rng = np.random.default_rng(seed)
    for shape, location in [((n, n), "auto"), ((n, n), "none"), ((m, n), "none")]:
        row, col = (rng.integers(0, max(size, 1), count * all(shape)) for size in shape)
        A = ms.coo_array((as_mlx(rng.integers(-2, 3, row.size), mx.float64), (row, col)), shape)
        dense, b = to_numpy(A.todense()), as_mlx(rng.random(shape[0]), mx.float64)
        linalg.set_suitesparse(location)
        try:
            if dense.size and np.linalg.matrix_rank(dense) < min(shape):
                with pytest.raises(linalg.SingularMatrixError):
                    linalg.spsolve(A, b)
            else:
                expected = np.linalg.lstsq(dense, to_numpy(b), rcond=None)[0]
                np.testing.assert_allclose(linalg.spsolve(A, b), expected, atol=1e-10)
        finally:
            linalg.set_suitesparse(None)


def test_batches_broadcast_in_every_format(rng, method):
    dense = dominant(rng, (5, 5), mx.float32)
    coo = sparse(dense)
    scales = np.array([1.0, 2, 4]).reshape(3, 1, 1)
    b = random_array(rng, (2, 4, 5)).swapaxes(1, 2)
    for pattern, order in [(coo.pattern, slice(None)), *map(coo.pattern.compress, ["csr", "csc"])]:
        A = ms.from_pattern(pattern, mx.array(scales) * coo.data[order])
        expected = np.linalg.solve(scales[..., None] * dense, to_numpy(b)[None])
        assert_close(linalg.spsolve(A, b, method=method), expected)
    assert linalg.spsolve(A, b[:, :, :0], method=method).shape == (3, 2, 5, 0)
    assert linalg.spsolve(A.with_data(A.data[:0]), b, method=method).shape == (0, 2, 5, 4)


def test_a_list_of_matrices_with_different_patterns():
    matrices, sides = [upper([2, 1, 4]), sparse(np.diag([1, 2, 4]))], [[3, 4], [1, 1, 1]]
    first, second = linalg.spsolve(matrices, sides)
    assert (first.tolist(), second.tolist()) == ([1, 1], [1, 0.5, 0.25])
    gradients = mx.grad(lambda both: sum(x.sum() for x in linalg.spsolve(both, sides)))(matrices)
    assert_close(gradients[0].data, [-0.5, -0.5, -0.125])
    with pytest.raises(linalg.SingularMatrixError, match="batch member 1 "):
        linalg.spsolve([matrices[0], upper([0, 1, 1])], mx.ones(2))


def test_a_factor_object_solves_three_ways(rng, method):
    dense = dominant(rng, (6, 6), mx.complex64)
    factors, b = linalg.factorized(sparse(dense, mx.complex64), method=method), rng.random(6)
    assert (factors.shape, factors.rhs_size, factors.solution_size) == ((6, 6), 6, 6)
    for trans, matrix in [("N", dense), ("T", dense.T), ("H", dense.conj().T)]:
        assert_close(factors(b, trans), np.linalg.solve(matrix, b))


def test_halves_widen_and_the_determinant_of_a_singular_matrix_is_zero():
    x = linalg.splu(sparse(np.diag([2, 4]), mx.float16)).solve(mx.ones(2, mx.float16))
    assert (x.dtype, x.tolist()) == (mx.float32, [0.5, 0.25])
    sign, log = linalg.slogdet(upper([[2, 1, -4], [0, 1, 1]]))
    assert sign.tolist() == [-1, 0]
    assert_close(log, [np.log(8), -np.inf])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: linalg.spsolve(mx.eye(2), [1, 1]), TypeError, "needs a sparse array"),
        (lambda A: linalg.spsolve(A, [1, 1, 1]), ValueError, r"has shape \(3,\)"),
        (lambda A: linalg.spsolve(A, mx.ones((5, 2))), ValueError, "batch of vectors"),
        (lambda A: linalg.spsolve(A, [1, 1], method="fast"), ValueError, "method must be"),
        (lambda A: linalg.spsolve([A, A], [[1, 1]]), ValueError, "2 matrices but 1"),
        (lambda A: linalg.splu(sparse(np.eye(3, 2))), ValueError, "must be square"),
        (lambda A: linalg.slogdet(A, method="qr"), ValueError, "another method"),
        (lambda A: linalg.splu(upper([[1] * 3] * 2))(mx.ones((3, 2, 1))), ValueError, "broadcast"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(upper([2, 1, 4]))
