import copy

import mlx.core as mx
import numpy as np
import pytest
from systems import (
    SOLVER_DTYPES,
    as_mlx,
    dense_solve,
    densify,
    dominant,
    eliminate,
    grid,
    random_dense,
    stored,
)
from twins import SINGLES, STACKS, assert_close, check_twins, name_of, random_array, to_numpy

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels._ops.factor import _analysis


def mirrored(matrix):
    return matrix + mx.conj(mx.triu(matrix, 1).T)


def unit_upper(matrix):
    return mx.triu(matrix, 1) + mx.eye(matrix.shape[0])


# The method, the shape, and the matrix that it takes the stored one for.
KINDS = {
    "auto": ("auto", (5, 5), None),
    "auto-definite": ("auto", (5, 5), None),
    "klu": ("klu", (5, 5), None),
    "lu": ("lu", (5, 5), None),
    "cholesky": ("cholesky", (5, 5), mirrored),
    "lower": ("lower", (5, 5), mx.tril),
    "unit-upper": ("upper", (5, 5), unit_upper),
    "tall": ("qr", (6, 4), None),
    "wide": ("qr", (4, 6), None),
}


def check_kind(rng, kind, dtype, stack=(), transpose=False):
    method, shape, meaning = KINDS[kind]
    if method == "klu" and "klu" not in kernels.get_suitesparse():
        pytest.skip("KLU is not in use")
    definite = kind in ("cholesky", "auto-definite")
    dense = dominant(rng, shape, dtype, "definite" if definite else "general")
    pattern, base = stored(np.triu(dense) if kind == "cholesky" else dense, dtype)
    off_diagonal = pattern.row != pattern.col

    # The transforms vary their arguments freely, and the matrix must stay fit for the method.
    def values(change):
        change = change / 8
        if kind == "cholesky":
            change = mx.where(off_diagonal, change, mx.real(change))
        return base + change

    def sparse(change, b):
        factors = kernels.factor(pattern, values(change), method, unit_diagonal="unit" in kind)
        return factors.solve(b, transpose=transpose)

    def twin(change, b):
        matrix = (meaning or mx.array)(densify(pattern, values(change)))
        return dense_solve(matrix.T if transpose else matrix, b)

    change = random_array(rng, base.shape, dtype) * (kind != "auto-definite")
    check_twins(sparse, twin, [change, random_array(rng, (shape[transpose], 2), dtype)], stack)


@pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)
@pytest.mark.parametrize("kind", KINDS)
def test_each_method_matches_the_dense_solve_and_its_gradient(rng, libraries, kind, dtype):
    for transpose in (False, True):
        for stack in [(), ("grad",)]:
            check_kind(rng, kind, dtype, stack, transpose)


@pytest.mark.parametrize("stack", [s for s in STACKS if "compile" not in s], ids=name_of)
@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
@pytest.mark.parametrize("kind", ["auto", "cholesky", "tall"])
def test_transforms_nest(rng, kind, dtype, stack):
    check_kind(rng, kind, dtype, stack)


@pytest.mark.parametrize("stack", [s for s in STACKS if "compile" in s], ids=name_of)
def test_transforms_nest_with_compile(rng, stack):
    check_kind(rng, "auto", mx.float64, stack)


@pytest.mark.parametrize(
    "stack", [(), *SINGLES[:3], ("grad", "grad"), ("jvp", "grad")], ids=name_of
)
@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
def test_slogdet_has_the_derivatives_of_the_product_of_pivots(rng, dtype, stack):
    pattern, base = stored(dominant(rng, (4, 4), dtype, "indefinite"), dtype)

    def sparse(change):
        sign, log = kernels.factor(pattern, base + change / 8).slogdet()
        return (sign * mx.exp(log.astype(dtype)) if dtype == mx.complex64 else sign * log)[None]

    def twin(change):
        a, b, c, d = eliminate(densify(pattern, base + change / 8), mx.ones((4, 1)))[1].split(4)
        product = a * b * c * d
        return product if dtype == mx.complex64 else mx.sign(product) * mx.log(mx.abs(product))

    check_twins(sparse, twin, [random_array(rng, base.shape, dtype)], stack)


@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
def test_pivoting_and_determinants_on_scrambled_block_triangles(rng, libraries, dtype):
    for n in (1, 2, 7, 30, 90):
        dense = dominant(rng, (n, n), dtype)
        dense[n // 3 :, : n // 3] = dense[n // 2 :, : n // 2] = 0
        dense = (dense * 10.0 ** rng.integers(-2, 3, (n, 1)))[rng.permutation(n)]
        pattern, values = stored(dense, dtype)
        dense, x = to_numpy(densify(pattern, values)).astype(dense.dtype), rng.random((n, 11))
        for method in ["lu", "klu"][: 1 + bool(libraries)]:
            factors = kernels.factor(pattern, values, method)
            b = as_mlx(x, dtype)
            assert_close(factors.solve(b), np.linalg.solve(dense, to_numpy(b)))
            assert_close(factors.solve(b, transpose=True), np.linalg.solve(dense.T, to_numpy(b)))
            for ours, theirs in zip(factors.slogdet(), np.linalg.slogdet(dense), strict=True):
                assert_close(ours, theirs)


def test_the_gradient_of_slogdet_spans_several_blocks_of_columns(libraries):
    pattern, values = grid(12)
    gradient = mx.grad(lambda v: kernels.factor(pattern, v).slogdet()[1])(values)
    inverse = np.linalg.inv(np.array(densify(pattern, values)))
    assert_close(gradient, inverse[np.array(pattern.col), np.array(pattern.row)])


def test_analysis_happens_once_and_the_backward_pass_reuses_the_factors(libraries):
    pattern, values = grid(6, drift=0.3)
    b = mx.ones((36, 1))
    for scale in (1, 2, 3):
        mx.eval(mx.grad(lambda v: kernels.factor(pattern, v, "lu").solve(b).sum())(values * scale))
    assert _analysis(pattern).counts() == [1, 3, 0]


def test_klu_reuses_pivots_until_they_are_poor(libraries):
    if not libraries:
        pytest.skip("only KLU refactors")
    dense = np.array(
        [[[2, 1], [1, 3]], [[3, 1], [2, 5]], [[1e-13, 1], [1, 1e-13]], [[0, 1], [2, 0]]]
    )
    pattern, _ = stored(np.ones((2, 2)), mx.float32)
    values = as_mlx(dense[:, np.array(pattern.row), np.array(pattern.col)], mx.float32)
    x = kernels.factor(pattern, values, "klu").solve(mx.array([[0.3], [0.7]]))
    assert_close(x, np.linalg.solve(dense, [[[0.3], [0.7]]]))
    assert _analysis(pattern).counts() == [1, 4, 2]


@pytest.mark.parametrize("drift", [0, 0.4])
def test_a_batch_has_the_same_bits_on_any_threads(
    rng, libraries, assert_same_bits_on_any_threads, drift
):
    pattern, values = grid(14, drift)
    batch = values * as_mlx(rng.uniform(1, 1.1, (24, values.size if drift else 1)), mx.float64)
    b = random_array(rng, (196, 9), mx.float64)
    assert_same_bits_on_any_threads(lambda: [kernels.factor(pattern, batch).solve(b)])


def test_a_compiled_function_factors_anew_on_each_call():
    pattern, values = grid(3)
    solve = mx.compile(lambda v: kernels.factor(pattern, v).solve(mx.ones((9, 1))))
    first, second = solve(values), solve(2 * values)
    assert_close(first, 2 * second)


def test_factors_outlive_their_pattern_and_copies_of_their_arrays_give_nan():
    factors = kernels.factor(*grid(3))
    b = mx.ones((9, 1))
    expected, later = to_numpy(factors.solve(b)), factors.solve(b)
    assert mx.isnan(factors.with_arrays([a + 0 for a in factors.arrays]).solve(b)).all()
    with pytest.raises(ValueError, match="must be like"):
        factors.with_arrays(factors.arrays[:2])
    with pytest.raises(TypeError, match="pickled"):
        copy.deepcopy(factors)
    del factors
    assert_close(later, expected)


def test_the_location_of_suitesparse_can_be_chosen(libraries, tmp_path):
    (tmp_path / "libklu.so").write_text("not a library")
    with pytest.raises(ValueError, match=r"libklu\.so was refused"):
        kernels.set_suitesparse(tmp_path)
    assert kernels.get_suitesparse() == libraries
    if not libraries:
        with pytest.raises(ImportError, match="pip install kvxopt"):
            kernels.factor(*grid(2), "klu")
    elif folder := libraries["klu"].rpartition("/")[0]:
        kernels.set_suitesparse(folder)
        assert kernels.factor(*grid(2), "klu").backend == "klu"


def test_a_traced_pattern_is_refused():
    def solve(row):
        return kernels.factor(kernels.Pattern.coo(row, row, (2, 2)), mx.ones(2)).slogdet()[1]

    with pytest.raises(ValueError, match="outside the compiled"):
        mx.compile(solve)(mx.arange(2))


@pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)
def test_incomplete_lu_reproduces_the_stored_entries(rng, dtype):
    dense = dominant(rng, (12, 12), dtype)
    pattern, values = stored(dense, dtype)
    with pytest.raises(ValueError, match="canonical CSR"):
        kernels.incomplete_lu(pattern, values)
    pattern, order = pattern.compress()
    good, bad = kernels.incomplete_lu(pattern, mx.stack([values[order], 0 * values]))
    both = to_numpy(densify(pattern, good))
    product = (np.tril(both, -1) + np.eye(12)) @ np.triu(both)
    assert_close(product * (dense != 0), dense, dtype)
    assert np.isnan(to_numpy(bad)).all()
    with pytest.raises(ValueError, match="no derivative"):
        mx.grad(lambda v: mx.abs(kernels.incomplete_lu(pattern, v)).sum())(values)


@pytest.mark.parametrize(
    "stack", [(), *SINGLES[:3], ("grad", "grad"), ("jvp", "grad")], ids=name_of
)
@pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)
def test_column_operations_match_their_formulas(rng, dtype, stack):
    shapes = [(2, 1, 3), (5, 3), (1, 3), (2, 5, 3)]
    alpha, x, beta, y = (as_mlx(random_dense(rng, shape, dtype), dtype) for shape in shapes)
    check_twins(
        kernels.column_inner, lambda a, b: (mx.conj(a) * b).sum(-2, keepdims=True), [x, y], stack
    )
    check_twins(
        kernels.column_combine, lambda a, x, b, y: a * x + b * y, [alpha, x, beta, y], stack
    )


@pytest.mark.parametrize("shape", [(0, 2), (3, 0), (150_001, 1), (40_003, 4), (30_001, 7)])
def test_column_operations_on_many_rows(rng, assert_same_bits_on_any_threads, shape):
    x, y = (random_array(rng, shape, mx.float64) for _ in range(2))
    alpha = random_array(rng, (1, shape[1]), mx.float64)
    assert_close(kernels.column_inner(x, x), (to_numpy(x) ** 2).sum(0, keepdims=True))
    assert_close(kernels.column_combine(alpha, x, -alpha, y), alpha * (x - y))
    assert_close(kernels.column_combine(alpha, x, 0 * alpha, y * np.nan), alpha * x)
    assert_same_bits_on_any_threads(lambda: [kernels.column_inner(x, y)])
    with pytest.raises(ValueError, match=f"b must have {shape[0]} rows"):
        kernels.column_inner(x, mx.ones((2, 9)))
