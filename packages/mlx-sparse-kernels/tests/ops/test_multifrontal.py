"""The built-in Cholesky, LDL^T and LU, on matrices that make them pivot and on large fronts."""

import re

import hard_systems as hard
import mlx.core as mx
import numpy as np
import pytest
from systems import as_mlx, stored
from twins import name_of, to_numpy

import mlx_sparse_kernels as kernels

DTYPES = [mx.float64, mx.complex64]
BACKWARD_ERROR = {mx.float64: 1e-13, mx.complex64: 2e-7}
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
each_family = pytest.mark.parametrize("family", hard.FAMILIES, ids=lambda family: family.__name__)


@pytest.fixture(autouse=True)
def built_in_alone():
    kernels.set_suitesparse("none")
    yield
    kernels.set_suitesparse(None)


def draw(rng, family, n, dtype):
    dense = family(rng, n, dtype == mx.complex64)
    return dense.astype(np.complex64).astype(complex) if dtype == mx.complex64 else dense


def methods_for(family):
    return ["auto", "lu"] + ["ldl"] * (family in hard.SYMMETRIC)


def check_solves(rng, factors, dense):
    factors.check()
    for transpose, width in [(False, 1), (True, 1), (False, 11), (True, 3)]:
        b = as_mlx(rng.standard_normal((len(dense), width)), factors.dtype)
        x = to_numpy(factors.solve(b, transpose=transpose))
        error = hard.backward_error(dense.T if transpose else dense, x, to_numpy(b))
        assert error < BACKWARD_ERROR[factors.dtype]


def check_determinant(pattern, values, method, dense):
    tolerance = 1e-5 if values.dtype == mx.complex64 else 1e-15 * np.linalg.cond(dense) + 1e-12
    factors = kernels.factor(pattern, values, method)
    for ours, theirs in zip(factors.slogdet(), np.linalg.slogdet(dense), strict=True):
        assert ours.item() == pytest.approx(theirs, rel=tolerance, abs=tolerance)
    gradient = mx.grad(lambda v: kernels.factor(pattern, v, method).slogdet()[1])(values)
    inverse = np.linalg.inv(dense).conj()
    expected = inverse[np.array(pattern.col), np.array(pattern.row)]
    assert abs(to_numpy(gradient) - expected).max() < tolerance * abs(inverse).max()


@each_dtype
@each_family
def test_solves_determinants_and_their_gradients(rng, family, dtype):
    for n in (3, 8, 30, 150):
        dense = draw(rng, family, n, dtype)
        pattern, values = stored(dense, dtype)
        for method in methods_for(family):
            check_solves(rng, kernels.factor(pattern, values, method), dense)
            check_determinant(pattern, values, method, dense)


@each_dtype
@each_family
def test_units_do_not_matter(rng, family, dtype):
    dense = hard.badly_scaled(rng, draw(rng, family, 60, dtype), family in hard.SYMMETRIC)
    for method in methods_for(family):
        check_solves(rng, kernels.factor(*stored(dense, dtype), method), dense)


@each_dtype
@each_family
def test_a_repeated_row_is_singular(rng, family, dtype):
    for n in (3, 9, 20, 60):
        pattern, values = stored(hard.made_singular(rng, draw(rng, family, n, dtype)), dtype)
        for method in methods_for(family):
            with pytest.raises(kernels.SingularMatrixError):
                kernels.factor(pattern, values, method).check()


@each_dtype
def test_dense_fronts_on_each_instruction_set(rng, instruction_set, dtype):
    dense = draw(rng, hard.dense_indefinite, 171, dtype)
    for method in ("ldl", "lu"):
        factors = kernels.factor(*stored(dense, dtype), method)
        check_solves(rng, factors, dense)
        # Anything else would mean that these factors were found unstable.
        assert factors.backend == f"supernodal-{method}"


def cube(side, diagonal, forward, backward, dtype):
    """The seven-point stencil."""
    cells = np.arange(side**3).reshape(side, side, side)
    first = np.concatenate([np.delete(cells, -1, axis).ravel() for axis in range(3)])
    second = np.concatenate([np.delete(cells, 0, axis).ravel() for axis in range(3)])
    row, col = (
        np.concatenate([cells.ravel(), *ends]) for ends in [(first, second), (second, first)]
    )
    values = np.repeat([diagonal, forward, backward], [cells.size, first.size, first.size])
    return kernels.Pattern.coo(row, col, (cells.size,) * 2), as_mlx(values, dtype)


@pytest.mark.parametrize(
    ("backend", "stencil", "dtype"),
    [
        ("cholesky", (6, -1, -1), mx.float64),
        ("cholesky", (7, 0.5j - 1, -0.5j - 1), mx.complex64),
        ("ldl", (0.05, -1, -1), mx.float64),
        ("ldl", (1 + 0.25j, -1, -1), mx.complex64),
        ("lu", (0.05, -1, 0.9), mx.float64),
    ],
    ids=["definite", "hermitian", "indefinite", "complex-symmetric", "general"],
)
def test_a_mesh_has_the_same_bits_on_any_threads(
    rng, assert_same_bits_on_any_threads, dense_route, backend, stencil, dtype
):
    b = as_mlx(rng.standard_normal((14**3, 9)), dtype)
    found = []

    def compute():
        # A new pattern, so that the order is found with this many threads too.
        pattern, values = cube(14, *stencil, dtype)
        factors = kernels.factor(pattern, values)
        assert factors.backend == f"supernodal-{backend}"
        gradient = mx.grad(lambda v: kernels.factor(pattern, v).slogdet()[1])(values)
        found[:] = pattern, values, factors.solve(b), factors.solve(b[:, :1]), gradient
        return found[2:]

    assert_same_bits_on_any_threads(compute)
    pattern, values, x, _, gradient = found
    residual = to_numpy(kernels.spmm(pattern, values, x) - b)
    assert abs(residual).max() < 14 * BACKWARD_ERROR[dtype] * abs(to_numpy(x)).max()
    # Each row of A times the same column of its inverse is one.
    products = np.zeros(14**3, complex)
    np.add.at(products, np.array(pattern.row), to_numpy(values) * to_numpy(gradient).conj())
    np.testing.assert_allclose(products, 1, atol=1e-10 if dtype == mx.float64 else 1e-5)


@pytest.mark.parametrize(
    ("stencil", "dtype"),
    [((0.4, -1, -1), mx.float64), ((0.4, 1j, -1j), mx.complex64), ((0.4j, 1j, 1j), mx.complex64)],
    ids=["real", "hermitian", "complex-symmetric"],
)
def test_selected_inversion_is_stable_deep_in_an_indefinite_mesh(stencil, dtype):
    pattern, values = cube(20, *stencil, dtype)
    gradient = mx.grad(lambda v: kernels.factor(pattern, v, "ldl").slogdet()[1])(values)
    products = np.zeros(20**3, complex)
    np.add.at(products, np.array(pattern.row), to_numpy(values) * to_numpy(gradient).conj())
    np.testing.assert_allclose(products, 1, atol=1e-9 if dtype == mx.float64 else 1e-5)


def test_dissection_beats_minimum_degree_on_a_cube(assert_same_bits_on_any_threads):
    def compute():
        factors = kernels.factor(*cube(24, 6, -1, -1, mx.float64))
        assert factors.nnz < 1_900_000  # minimum degree alone leaves 2,200,000
        return factors.slogdet()

    assert_same_bits_on_any_threads(compute)


@pytest.mark.parametrize(
    ("family", "backend"),
    [(hard.definite, "cholesky"), (hard.saddle, "ldl")],
    ids=["spd", "saddle"],
)
@pytest.mark.parametrize("noise", [2e-16, 1e-12, 1e-3])
def test_a_nearly_symmetric_matrix_is_solved_as_given(rng, family, backend, noise):
    dense = family(rng, 200, False) * (1 + noise * rng.uniform(-1, 1, (200, 200)))
    pattern, values = stored(dense, mx.float64)
    factors = kernels.factor(pattern, values)
    assert factors.backend.endswith(backend if noise < 1e-6 else "lu")
    check_solves(rng, factors, dense)
    check_determinant(pattern, values, "auto", dense)


@each_dtype
def test_ldl_takes_one_triangle_and_refuses_two_that_differ(rng, dtype):
    dense = draw(rng, hard.saddle, 40, dtype)
    for triangle in (np.tril, np.triu):
        check_solves(rng, kernels.factor(*stored(triangle(dense), dtype), "ldl"), dense)
    with pytest.raises(kernels.FactorizationError, match="neither symmetric nor Hermitian"):
        kernels.factor(*stored(dense + np.triu(dense), dtype), "ldl").check()


@pytest.mark.parametrize("diagonal", [0.5, 0.002])
def test_pivot_growth_spoils_no_gradient_of_a_determinant(diagonal):
    dense = diagonal * np.eye(120) - np.eye(120, k=1)
    dense[-1] = 1
    for matrix in (dense, dense.T):
        check_determinant(*stored(matrix, mx.float64), "lu", matrix)


@pytest.mark.parametrize("method", ["auto", "lu"])
def test_too_much_fill_is_a_memory_error_with_the_size(run_capped, method):
    prelude = """
import numpy as np, mlx_sparse_kernels as kernels
kernels.set_suitesparse("none")
n = 30_000
ends, own = np.random.default_rng(0).integers(0, n, (2, 5 * n)), np.arange(n)
pattern = kernels.Pattern.coo(np.r_[own, *ends], np.r_[own, *ends[::-1]], (n, n))
values = mx.array(np.repeat([100.0, -1], [n, 10 * n]))
"""
    call = f"kernels.factor(pattern, values, {method!r}).check()"
    (outcome,) = run_capped(prelude, [call], 400)
    assert re.search(r"MemoryError.* at least [\d.]+ [MG]B.* cg ", outcome), outcome


def test_incomplete_lu_searches_a_dense_row(rng):
    dense = hard.bordered(rng, 200, False) + 50 * np.eye(200)
    dense[0, 2::2] = dense[1:, 0] = 1
    pattern, values = stored(dense, mx.float64)
    pattern, order = pattern.compress()
    both = np.zeros_like(dense)
    both[np.array(pattern.row), np.array(pattern.col)] = kernels.incomplete_lu(
        pattern, values[order]
    )
    product = (np.tril(both, -1) + np.eye(200)) @ np.triu(both)
    np.testing.assert_allclose(product * (dense != 0), dense, atol=1e-13)
