"""The built-in LU for circuits: one matrix with pivoting, and batches that share their pivots."""

import re

import hard_systems as hard
import mlx.core as mx
import numpy as np
import pytest
from systems import as_mlx, dense_solve, densify, dominant, grid, random_dense, stored
from twins import assert_close, check_twins, name_of, to_numpy

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels._ops.factor import _analysis

BACKWARD_ERROR = {mx.float64: 2e-14, mx.float32: 2e-7, mx.complex64: 2e-7}
each_dtype = pytest.mark.parametrize("dtype", BACKWARD_ERROR, ids=name_of)


@pytest.fixture(autouse=True)
def built_in_alone():
    kernels.set_suitesparse("none")
    yield
    kernels.set_suitesparse(None)


def stored_batch(matrices, dtype):
    """The pattern of all the matrices' nonzeros, their values, and the matrices as rounded."""
    pattern, _ = stored((matrices != 0).any(0), dtype)
    values = as_mlx(matrices[:, np.array(pattern.row), np.array(pattern.col)], dtype)
    return pattern, values, to_numpy(as_mlx(matrices, dtype))


def sweep(rng, dense, count, spread=0.01):
    return dense * rng.uniform(1 - spread, 1 + spread, (count, *dense.shape))


def reused(pattern):
    return _analysis(pattern).counts()[2]


def check_solves(rng, factors, matrices, members=None):
    count, n, _ = matrices.shape
    for transpose, width in [(False, 1), (True, 1), (False, 11), (True, 5)]:
        b = as_mlx(random_dense(rng, (count, n, width), factors.dtype), factors.dtype)
        x = to_numpy(factors.solve(b, transpose=transpose)).astype(complex)
        for k in members or range(count):
            matrix = matrices[k].T if transpose else matrices[k]
            assert hard.backward_error(matrix, x[k], to_numpy(b)[k]) < BACKWARD_ERROR[factors.dtype]


@each_dtype
@pytest.mark.parametrize("family", hard.FAMILIES, ids=lambda family: family.__name__)
def test_solves_and_determinants_alone_and_in_lanes(rng, family, dtype):
    for n, count, scaled in [(3, 4, False), (30, 1, False), (30, 11, True), (70, 17, False)]:
        dense = family(rng, n, dtype == mx.complex64)
        matrices = sweep(rng, dense, count)
        if scaled:
            matrices = hard.badly_scaled(rng, dense, False, 20) * sweep(rng, np.ones((n, n)), count)
        pattern, values, matrices = stored_batch(matrices, dtype)
        factors = kernels.factor(pattern, values)
        factors.check()
        if count > 1:
            assert reused(pattern) > count // 2
        elif family is not hard.dense_indefinite:
            assert factors.backend == "circuit-lu"
        check_solves(rng, factors, matrices)
        for ours, theirs in zip(factors.slogdet(), np.linalg.slogdet(matrices), strict=True):
            np.testing.assert_allclose(to_numpy(ours), theirs, rtol=1e-6, atol=1e-6)


@each_dtype
def test_lanes_on_each_instruction_set(rng, instruction_set, dtype):
    matrices = sweep(rng, hard.bordered(rng, 40, dtype == mx.complex64), 9, spread=0.001)
    pattern, values, matrices = stored_batch(matrices, dtype)
    check_solves(rng, kernels.factor(pattern, values, "lu"), matrices)
    assert reused(pattern) == 9


@each_dtype
def test_repeated_entries_are_added(rng, dtype):
    pattern, values, matrices = stored_batch(sweep(rng, dominant(rng, (9, 9), dtype), 5), dtype)
    row, col = (np.tile(np.array(part), 2) for part in (pattern.row, pattern.col))
    twice = kernels.Pattern.coo(row, col, (9, 9))
    check_solves(rng, kernels.factor(twice, mx.concatenate([2 * values, -values], 1)), matrices)
    assert reused(twice) == 5


@each_dtype
def test_a_member_with_poor_pivots_is_factored_alone(rng, dtype):
    matrices = sweep(rng, np.array([[2.0, 1], [1, 3]]), 10)
    matrices[[0, 9]] = [[1e-13, 1], [1, 1e-13]], [[0, 1], [2, 0]]
    pattern, values, matrices = stored_batch(matrices, dtype)
    check_solves(rng, kernels.factor(pattern, values), matrices)
    assert reused(pattern) == 8


@each_dtype
@pytest.mark.parametrize(("n", "in_lanes"), [(12, True), (22, True), (70, False)])
def test_growth_is_refined_away_or_sends_a_member_out(rng, dtype, n, in_lanes):
    # Eliminating in order doubles the last column at each step. The last row keeps that order.
    grows = np.eye(n) - np.tri(n, k=-1)
    grows[:, -1] = 1
    matrices = sweep(rng, np.eye(n) + 1e-3 * np.ones((n, n)), 20)
    matrices[1], matrices[2] = sweep(rng, grows, 1)[0], sweep(rng, grows[::-1, ::-1], 1)[0]
    pattern, values, matrices = stored_batch(matrices, dtype)
    check_solves(rng, kernels.factor(pattern, values), matrices)
    assert reused(pattern) == (20 if in_lanes else 19)


def floating_chain(rng, n):
    """Resistors in a row with no path to ground, so singular but for rounding."""
    steps = np.diff(np.eye(n), axis=0)
    return steps.T @ (10.0 ** rng.uniform(-4, 4, (n - 1, 1)) * steps)


@pytest.mark.parametrize("bad", [0, 5, 9], ids=["first", "reference", "last"])
@pytest.mark.parametrize("fault", ["floating", "zero", "nan", "inf above the blocks"])
def test_a_failed_member_is_named_and_spoils_no_other(rng, fault, bad):
    matrices = np.stack([np.eye(41)] * 10)
    matrices[:, :40, :40] += [floating_chain(rng, 40) for _ in matrices]
    matrices[:, 0, 40] = 1
    error, message = kernels.SingularMatrixError, "is singular"
    if fault == "floating":
        matrices[bad, :40, :40] = floating_chain(rng, 40)
    elif fault == "zero":
        matrices[bad, 7] = 0
    else:
        matrices[bad, 0, 1 if fault == "nan" else 40] = np.nan if fault == "nan" else np.inf
        error, message = kernels.FactorizationError, "holds NaN or infinity"
    pattern, values, matrices = stored_batch(matrices, mx.float64)
    factors = kernels.factor(pattern, values)
    with pytest.raises(error, match=f"batch member {bad} {message}"):
        factors.check()
    assert np.isnan(to_numpy(factors.solve(mx.ones((41, 2))))[bad]).all()
    check_solves(rng, factors, matrices, [k for k in range(10) if k != bad])


def test_a_pattern_that_is_always_singular(rng):
    dense = np.zeros((5, 5))
    dense[0] = dense[:, 0] = 1
    pattern, values, _ = stored_batch(sweep(rng, dense, 8), mx.float64)
    with pytest.raises(kernels.SingularMatrixError, match="batch member 0"):
        kernels.factor(pattern, values).check()


def test_extreme_units_make_no_matrix_singular(rng):
    for _ in range(40):
        dense = hard.badly_scaled(rng, hard.bordered(rng, 20, False), False, 200)
        pattern, values = stored(dense, mx.float64)
        found = [kernels.factor(pattern, values, method).slogdet()[0] for method in ("auto", "lu")]
        assert found[0] != 0 or found[1] == 0


def test_members_and_right_hand_sides_broadcast(rng):
    matrices = sweep(rng, dominant(rng, (6, 6), mx.float64), 10)
    matrices[3] = matrices[3][::-1] * 1e-9 + np.eye(6)[::-1]
    pattern, values, matrices = stored_batch(matrices, mx.float64)
    factors = kernels.factor(pattern, values.reshape(5, 1, 2, -1))
    for shape in [(6, 1), (3, 1, 6, 2), (2, 1, 1, 2, 6, 9)]:
        b = rng.standard_normal(shape)
        x = factors.solve(as_mlx(b, mx.float64))
        # NumPy 1 takes a right side of one axis fewer for vectors.
        columns = np.array(b, ndmin=5)
        assert_close(x, np.linalg.solve(matrices.reshape(5, 1, 2, 6, 6), columns))
    assert reused(pattern) == 9


@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
@pytest.mark.parametrize(
    "stack", [("grad",), ("jvp",), ("grad", "grad"), ("grad", "vmap")], ids=str
)
def test_derivatives_in_lanes(rng, dtype, stack):
    pattern, values, _ = stored_batch(sweep(rng, dominant(rng, (4, 4), dtype), 5, 0.1), dtype)
    check_twins(
        lambda values, b: kernels.factor(pattern, values).solve(b),
        lambda values, b: mx.stack([dense_solve(densify(pattern, row), b) for row in values]),
        [values, as_mlx(random_dense(rng, (4, 2), dtype), dtype)],
        stack,
    )
    assert reused(pattern) >= 5


@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
def test_lanes_have_the_same_bits_on_any_threads(rng, assert_same_bits_on_any_threads, dtype):
    matrices = sweep(rng, hard.general(rng, 120, dtype == mx.complex64), 43, spread=0.9)
    matrices[7] *= 10.0 ** rng.uniform(-4, 4, (120, 120))
    pattern, values, _ = stored_batch(matrices, dtype)
    b = as_mlx(rng.standard_normal((120, 9)), dtype)

    def compute():
        factors = kernels.factor(pattern, values)
        return factors.solve(b), factors.solve(b, transpose=True), *factors.slogdet()

    assert_same_bits_on_any_threads(compute)
    assert 0 < reused(pattern) < _analysis(pattern).counts()[1]


def test_auto_leaves_a_mesh_to_dense_fronts():
    pattern, values = grid(120, drift=0.3)
    assert kernels.factor(pattern, values).backend == "supernodal-lu"


def test_a_long_chain_with_a_supply_rail_has_no_fill():
    n, nodes = 100_000, np.arange(1, 100_000)
    row = np.r_[0, nodes, nodes[1:], nodes, 0 * nodes]
    col = np.r_[0, nodes, nodes[:-1], 0 * nodes, nodes]
    pattern = kernels.Pattern.coo(row, col, (n, n))
    one = np.repeat([n, 4.0, -1, -0.5, -1], [1, n - 1, n - 2, n - 1, n - 1])
    for values in (as_mlx(one, mx.float64), as_mlx(np.outer([1, 2, 3, 4], one), mx.float64)):
        factors = kernels.factor(pattern, values)
        x = factors.solve(kernels.spmm(pattern, values, mx.ones((n, 1), mx.float64)))
        assert (factors.backend, factors.nnz) == ("circuit-lu", pattern.nnz)
        np.testing.assert_allclose(x, 1, rtol=1e-10)


def test_a_batch_that_cannot_fit_is_a_memory_error_with_the_size(run_capped):
    prelude = """
import numpy as np, mlx_sparse_kernels as kernels
n = 1600
row, col = np.nonzero(sum(np.eye(n, k=k, dtype=bool) for k in (-40, -1, 0, 1, 40)))
pattern = kernels.Pattern.coo(row, col, (n, n))
values = mx.broadcast_to(mx.array(np.where(row == col, 5.0, -1)), (1500, row.size))
"""
    (outcome,) = run_capped(prelude, ["kernels.factor(pattern, values).check()"], 300)
    assert re.search(r"MemoryError.* at least [\d.]+ MB", outcome), outcome
