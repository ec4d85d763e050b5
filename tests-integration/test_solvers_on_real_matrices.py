import functools

import mlx.core as mx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg as reference

import mlx_sparse as ms
from mlx_sparse import linalg

# What "auto" should pick for each.
SQUARE = {
    "add20": "circuit-lu",
    "adder_dcop_05": "circuit-lu",
    "west0479": "circuit-lu",
    "bayer10": "supernodal-lu",
    "sherman5": "supernodal-lu",
    "young1c": "supernodal-lu",
    "qc324_converted": "supernodal-ldl",
    "bcsstk13": "supernodal-cholesky",
    "bcsstk16_converted": "supernodal-cholesky",
}


@functools.cache
def load(folder, name):
    """The matrix for SciPy, in double precision, and the same numbers for us."""
    matrix = sp.csc_array(scipy.io.mmread(folder / f"matrices/{name}.mtx.gz"))
    if np.iscomplexobj(matrix):
        matrix = matrix.astype(np.complex64)
        return matrix.astype(complex), ms.from_scipy(matrix)
    return matrix, ms.from_scipy(matrix, dtype=mx.float64)


def to_mlx(b):
    return mx.array(b.astype(np.complex64)) if np.iscomplexobj(b) else mx.array(b, dtype=mx.float64)


def backward_error(matrix, x, b):
    scale = abs(matrix).sum(axis=1).max() * np.abs(x).max() + np.abs(b).max()
    return np.abs(b - matrix @ x).max() / scale


@pytest.mark.parametrize("name", SQUARE)
def test_direct_solves_match_scipy_in_backward_error(data_folder, libraries, rng, name):
    matrix, A = load(data_folder, name)
    b = to_mlx(matrix @ rng.standard_normal(A.shape[0]))
    theirs, right = reference.splu(matrix), np.array(b)
    methods = ["auto", "lu"] + ["klu"] * bool(libraries) + ["cholesky"] * name.startswith("bcsstk")
    for method in methods + ["qr"] * (name == "young1c"):
        ours = linalg.factorized(A, method=method)
        assert method != "auto" or ours.backend == SQUARE[name]
        for trans, solved in [("N", matrix), ("T", matrix.T)]:
            expected = theirs.solve(right.astype(matrix.dtype), trans).astype(right.dtype)
            limit = 4 * max(backward_error(solved, expected, right), np.finfo(right.dtype).eps)
            assert backward_error(solved, np.array(ours.solve(b, trans)), right) < limit, method


@pytest.mark.parametrize("name", ["add20", "adder_dcop_05", "west0479", "young1c"])
def test_a_sweep_of_circuits_is_backward_stable(data_folder, rng, name):
    matrix, _ = load(data_folder, name)
    values = to_mlx(matrix.data * rng.uniform(0.9, 1.1, (19, matrix.nnz)))
    A = ms.csc_array((values, matrix.indices, matrix.indptr), matrix.shape)
    b = rng.standard_normal(A.shape[0]).astype(np.float32)
    factors = linalg.factorized(A)
    assert "circuit-lu" in factors.backend
    plain, transposed = (np.array(factors.solve(mx.array(b), trans)) for trans in "NT")
    for data, x, y in zip(np.array(values).astype(matrix.dtype), plain, transposed, strict=True):
        member = sp.csc_array((data, matrix.indices, matrix.indptr))
        worst = max(backward_error(member, x, b), backward_error(member.T, y, b))
        assert worst < 16 * np.finfo(x.dtype).eps


@pytest.mark.parametrize("name", ["well1033", "illc1033"])
def test_least_squares_match_lapack(data_folder, name):
    matrix, A = load(data_folder, name)
    b = scipy.io.mmread(data_folder / f"matrices/{name}_rhs1.mtx.gz").ravel()
    for ours, dense, right in [(A, matrix.toarray(), b), (A.T, matrix.T.toarray(), b[:320])]:
        expected = np.linalg.lstsq(dense, right, rcond=None)[0]
        x = linalg.spsolve(ours, to_mlx(right), method="qr")
        np.testing.assert_allclose(x, expected, atol=1e-10 * np.abs(expected).max())


def test_triangular_solves_and_determinants_match_scipy(data_folder, libraries, rng):
    matrix, A = load(data_folder, "bcsstk13")
    b = rng.standard_normal(A.shape[0])
    for lower, part in [(True, sp.tril(matrix)), (False, sp.triu(matrix))]:
        x = np.array(linalg.spsolve_triangular(A, to_mlx(b), lower=lower))
        assert backward_error(part.tocsr(), x, b) < np.finfo(float).eps
    for name in ("bcsstk13", "west0479", "young1c"):
        matrix, A = load(data_folder, name)
        expected = np.linalg.slogdet(matrix.toarray())
        for ours, theirs in zip(linalg.slogdet(A), expected, strict=True):
            assert ours.item() == pytest.approx(theirs, rel=1e-6 if name == "young1c" else 1e-10)


@pytest.mark.parametrize(
    ("solver", "name", "preconditioner"),
    [
        ("cg", "bcsstk16_converted", "jacobi"),
        ("cg", "bcsstk16_converted", "ichol0"),
        ("minres", "bcsstk16_converted", "chebyshev"),
        ("gmres", "sherman5", "ilu0"),
        ("bicgstab", "sherman5", "ilu0"),
        ("bicgstab", "add20", "jacobi"),
        ("bicgstab", "young1c", "identity"),
    ],
)
def test_iterative_solves_reach_their_target(data_folder, rng, solver, name, preconditioner):
    matrix, A = load(data_folder, name)
    b = to_mlx(matrix @ rng.standard_normal(A.shape[0]))
    rtol = 1e-5 if A.dtype == mx.complex64 else 1e-10
    M = getattr(linalg.preconditioners, preconditioner)(A)
    x, info = getattr(linalg, solver)(A, b, rtol=rtol, M=M, return_info=True)
    assert info.converged
    assert np.linalg.norm(np.array(b) - matrix @ np.array(x)) <= 1.01 * rtol * np.linalg.norm(b)

    steps = []
    inverse = reference.LinearOperator(
        A.shape, lambda r: np.array(M(to_mlx(r))), dtype=matrix.dtype
    )
    options = {"callback_type": "pr_norm"} if solver == "gmres" else {}
    if solver != "minres":  # SciPy's stops by another rule.
        right = np.array(b).astype(matrix.dtype)
        getattr(reference, solver)(
            matrix, right, rtol=rtol, M=inverse, callback=steps.append, **options
        )
        assert info.iterations <= 1.5 * len(steps) + 2


def test_lsmr_matches_lapack(data_folder):
    matrix, A = load(data_folder, "well1033")
    b = scipy.io.mmread(data_folder / "matrices/well1033_rhs1.mtx.gz").ravel()
    x, info = linalg.lsmr(A, b, rtol=1e-12)
    expected = np.linalg.lstsq(matrix.toarray(), b, rcond=None)[0]
    assert info == 0
    np.testing.assert_allclose(x, expected, atol=1e-8 * np.abs(expected).max())


def test_eigenvalues_and_singular_values_match_scipy(data_folder):
    matrix, A = load(data_folder, "bcsstk13")
    for options in ({}, {"sigma": 0}):
        expected = np.sort(reference.eigsh(matrix, 5, **options)[0])
        np.testing.assert_allclose(linalg.eigsh(A, 5, **options)[0], expected, rtol=1e-8)
    for name in ("west0479", "sherman5", "young1c"):
        matrix, A = load(data_folder, name)
        expected = np.sort(np.abs(reference.eigs(matrix, 4, ncv=40)[0]))[::-1]
        np.testing.assert_allclose(np.abs(linalg.eigs(A, 4)[0]), expected, rtol=1e-5)
    matrix, A = load(data_folder, "illc1033")
    expected = np.linalg.svd(matrix.toarray(), compute_uv=False)[:5]
    np.testing.assert_allclose(linalg.svds(A, 5)[1], expected, rtol=1e-12)


def test_scipy_matrices_serve_as_operators_and_preconditioners():
    matrix = sp.diags_array([1.0, 2.0, 4.0])
    x, info = linalg.cg(matrix, [1, 1, 1], M=reference.inv(matrix.tocsc()), return_info=True)
    np.testing.assert_allclose(x, [1, 0.5, 0.25], rtol=1e-6)
    assert info.iterations == 1
