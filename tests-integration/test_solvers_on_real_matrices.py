import functools

import mlx.core as mx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg as reference

import mlx_sparse as ms
from mlx_sparse import linalg

# What "auto" should pick for each, given SuiteSparse.
SQUARE = {
    "add20": "klu",
    "adder_dcop_05": "klu",
    "west0479": "klu",
    "bayer10": "umfpack",
    "sherman5": "umfpack",
    "young1c": "umfpack",
    "qc324_converted": "umfpack",
    "bcsstk13": "cholmod",
    "bcsstk16_converted": "cholmod",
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
    scale = reference.norm(matrix, np.inf) * np.abs(x).max() + np.abs(b).max()
    return np.abs(b - matrix @ x).max() / scale


@pytest.mark.parametrize("name", SQUARE)
def test_direct_solves_match_scipy_in_backward_error(data_folder, libraries, rng, name):
    matrix, A = load(data_folder, name)
    b = to_mlx(matrix @ rng.standard_normal(A.shape[0]))
    theirs, right = reference.splu(matrix), np.array(b)
    methods = ["auto", "lu"] + ["klu"] * bool(libraries) + ["cholesky"] * name.startswith("bcsstk")
    for method in methods + ["qr"] * (name == "young1c"):
        ours = linalg.factorized(A, method=method)
        assert method != "auto" or not libraries or ours.backend == SQUARE[name]
        for trans, solved in [("N", matrix), ("T", matrix.T)]:
            expected = theirs.solve(right.astype(matrix.dtype), trans).astype(right.dtype)
            limit = 4 * max(backward_error(solved, expected, right), np.finfo(right.dtype).eps)
            assert backward_error(solved, np.array(ours.solve(b, trans)), right) < limit, method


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
