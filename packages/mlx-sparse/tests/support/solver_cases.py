"""Systems and checks that the tests of the iterative and eigenvalue solvers share."""

import mlx.core as mx
import numpy as np
import pytest
from systems import (
    SOLVER_DTYPES,
    dense_solve,
    densify,
    dominant,
    random_dense,
    stored,
)
from twins import name_of, random_array, to_numpy, transformed, widen

import mlx_sparse as ms
from mlx_sparse import linalg
from mlx_sparse.linalg import preconditioners as pc

# The kind of matrix that each solver is tried on.
KINDS = {
    "cg": "definite",
    "minres": "indefinite",
    "bicgstab": "general",
    "gmres": "general",
    "lsmr": "general",
}
solvers = pytest.mark.parametrize("name", KINDS)
PRECONDITIONERS = [pc.identity, pc.jacobi, pc.ichol0, pc.ilu0, pc.chebyshev, pc.exact]


def system(rng, name, dtype=mx.float64, shape=(12, 12)):
    dense = dominant(rng, shape, dtype, KINDS[name])
    return ms.from_pattern(*stored(dense, dtype)), dense


def tight(dtype):
    return 1e-14 if dtype == mx.float64 else 1e-6


def assert_near(actual, expected, tolerance):
    expected = to_numpy(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def check_derivatives(rng, name, dtype, stack, shape=(5, 5), M=None, **options):
    A, _ = system(rng, name, dtype, shape)
    hermitian = name in ("cg", "minres")

    # The transforms vary their arguments freely, and the matrix must stay fit for the method.
    def matrix(change):
        C = A.with_data(change / 16)
        return A + C + C.H if hermitian else A + C

    def sparse(change, b):
        B = matrix(change)
        solve = getattr(linalg, name)
        return solve(B, b, rtol=tight(dtype), maxiter=16, M=M and M(B), **options)[0]

    def twin(change, b):
        B = matrix(change)
        return dense_solve(densify(B.pattern, B.data), b)

    arrays = [random_array(rng, A.data.shape, dtype), random_array(rng, (shape[0], 2), dtype)]
    expected = transformed(twin, [t for t in stack if t != "compile"])(*map(widen, arrays))
    assert_near(transformed(sparse, stack)(*arrays), expected, 100 * tight(dtype))


DENSE = 3 * np.eye(6) - np.eye(6, k=1) - np.eye(6, k=-1)


def sparse(dense, dtype=mx.float32):
    return ms.from_pattern(*stored(dense, dtype))


def operator(function, **options):
    return linalg.LinearOperator((6, 6), function, **options)


dtypes = pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)


def matrix(rng, shape, dtype, hermitian=False):
    dense = random_dense(rng, shape, dtype) * (rng.random(shape) < 0.2)
    A = ms.from_pattern(*stored(dense + dense.conj().T if hermitian else dense, dtype))
    return A, to_numpy(A.todense()).astype(dense.dtype)


def pencil(rng, size, dtype):
    """A Hermitian and a positive definite matrix, as sparse arrays and as NumPy's."""
    (A, first), (_, second) = (matrix(rng, (size, size), dtype, hermitian=True) for _ in range(2))
    M = sparse(np.diag(rng.uniform(1, 2, size)) + second / (2 * np.linalg.norm(second, 2)), dtype)
    return (A, M), (first, to_numpy(M.todense()).astype(first.dtype))


def pencil_eigh(A, M):
    inverse = np.linalg.inv(np.linalg.cholesky(M))
    values, vectors = np.linalg.eigh(inverse @ A @ inverse.conj().T)
    return values, inverse.conj().T @ vectors
