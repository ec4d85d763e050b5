import mlx.core as mx
import numpy as np
import pytest
from solver_cases import dtypes, pencil, pencil_eigh
from systems import grid, random_dense
from twins import assert_close, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large


@dtypes
@pytest.mark.parametrize("largest", [False, True])
@pytest.mark.parametrize(("size", "k"), [(60, 4), (7, 3), (5, 5)])
def test_lobpcg_matches_lapack(rng, dtype, largest, size, k):
    (A, B), (a, b) = pencil(rng, size, dtype)
    free = linalg.LinearOperator(B.shape, lambda x: B @ x)
    for mass, dense in [(None, np.eye(size)), (B, b), (free, b)]:
        X = random_dense(rng, (size, k), dtype)
        values, V = linalg.lobpcg(A, X, mass, largest=largest, tol=0)
        assert V.dtype == dtype
        assert_close(values, pencil_eigh(a, dense)[0][:: -1 if largest else 1][:k])
        assert_close(a @ to_numpy(V), dense @ to_numpy(V * values), dtype)
        assert_close(to_numpy(V).conj().T @ dense @ to_numpy(V), np.eye(k), dtype)


def test_a_preconditioner_and_a_good_start_save_iterations(rng):
    A, X = ms.from_pattern(*grid(20)), rng.normal(size=(400, 3))
    line = 2 - 2 * np.cos(np.arange(1, 21) * np.pi / 21)
    counts = []
    for M in (None, linalg.preconditioners.ichol0(A), linalg.splu(A), None):
        values, V, history = linalg.lobpcg(A, X, M=M, largest=False, retLambdaHistory=True)
        assert_close(values, np.sort((line[:, None] + line).ravel())[:3])
        counts.append(len(history))
        X = V if len(counts) == 3 else X
    assert counts[0] > 2 * counts[1] > 2 * counts[2] > counts[3] == 1


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64])
def test_null_vectors_are_found_or_constrained_away(rng, dtype):
    path = ms.diags([[-1] * 29, [1] + [2] * 28 + [1], [-1] * 29], [-1, 0, 1], dtype=dtype)
    spectrum, X = 2 - 2 * np.cos(np.arange(3) * np.pi / 30), rng.normal(size=(30, 2))
    assert_close(linalg.lobpcg(path, X, largest=False)[0] + 1, spectrum[:2] + 1)
    assert_close(linalg.lobpcg(path, X, Y=np.ones((30, 1)), largest=False)[0], spectrum[1:])
    zeros = linalg.lobpcg(ms.block_diag([path] * 5), rng.normal(size=(150, 3)), largest=False)[0]
    assert_close(zeros + 1, [1] * 3)


def test_an_unfinished_iteration_warns_and_has_no_derivative(rng):
    A, X = ms.from_pattern(*grid(10)), rng.normal(size=(100, 2))
    with pytest.warns(UserWarning, match="2 of 2 values did not converge in 3 iterations"):
        values, V, residuals = linalg.lobpcg(A, X, maxiter=3, retResidualNormsHistory=True)
    assert_close(residuals[-1], np.linalg.norm(to_numpy(A @ V - V * values), axis=0))
    with pytest.warns(UserWarning, match="did not"), pytest.raises(ValueError, match="no deriv"):
        mx.grad(lambda A: linalg.lobpcg(A, X, maxiter=3)[0][0])(A)


def test_bad_arguments_are_refused(rng):
    A, X = ms.diags(mx.arange(1.0, 11)), rng.normal(size=(10, 2))
    for options, error, message in [
        ({"X": X[:, 0]}, ValueError, r"X must have shape \(10, k\)"),
        ({"X": X[:, :0]}, ValueError, "at least one"),
        ({"X": X * np.nan}, ValueError, "finite"),
        ({"X": X[:, [0, 0]]}, ValueError, "independent"),
        ({"Y": X[:, :1]}, ValueError, "X and Y must be linearly independent"),
        ({"B": ms.eye(3)}, ValueError, "B must have shape"),
        ({"B": -A}, linalg.NotPositiveDefiniteError, "B must be"),
        ({"A": A * np.nan}, ValueError, "NaN"),
        ({"M": lambda x: x * np.nan}, ValueError, "NaN"),
        ({"tol": -1}, ValueError, "tol"),
    ]:
        with pytest.raises(error, match=message):
            linalg.lobpcg(**{"A": A, "X": X, **options})
