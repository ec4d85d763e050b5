"""Linear systems for the solvers' tests, and dense solves that every transform can pass through."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse_kernels as kernels

SOLVER_DTYPES = [mx.float32, mx.float64, mx.complex64]


@pytest.fixture(params=["auto", "none"], ids=["suitesparse", "embedded"])
def libraries(request):
    """Runs a test with SuiteSparse, if that is installed, and without. Gives what is in use."""
    kernels.set_suitesparse(request.param)
    try:
        if request.param == "auto" and len(kernels.get_suitesparse()) < 3:
            pytest.skip("SuiteSparse is not installed")
        yield kernels.get_suitesparse()
    finally:
        kernels.set_suitesparse(None)


def as_mlx(values, dtype):
    if dtype == mx.complex64:
        return mx.array(np.asarray(values, np.complex64))
    return mx.array(np.asarray(values, np.float64), dtype=mx.float64).astype(dtype, stream=mx.cpu)


def random_dense(rng, shape, dtype):
    values = rng.standard_normal(shape)
    return values + 1j * rng.standard_normal(shape) if dtype == mx.complex64 else values


def dominant(rng, shape, dtype, kind="general"):
    """A well-conditioned matrix with some zeros: "general", "definite" or "indefinite"."""
    dense = random_dense(rng, shape, dtype) * (rng.random(shape) < 0.4)
    if kind != "general":
        dense = dense + dense.conj().T
    signs = (-1.0) ** np.arange(min(shape)) if kind == "indefinite" else 1
    np.fill_diagonal(dense, 0)
    bound = max(np.abs(dense).sum(0).max(), np.abs(dense).sum(1).max())
    np.fill_diagonal(dense, signs * (bound + 1 + rng.random(min(shape))))
    return dense


def stored(dense, dtype):
    """The COO pattern of a matrix's nonzeros, in a scrambled order, and their values."""
    row, col = np.nonzero(dense)
    order = np.random.default_rng(1).permutation(row.size)
    row, col = row[order], col[order]
    return kernels.Pattern.coo(row, col, dense.shape), as_mlx(dense[row, col], dtype)


def grid(side, drift=0.0):
    """The pattern and float64 values of the five-point Laplacian, with convection if it drifts."""
    cells = np.arange(side * side).reshape(side, side)
    first = np.concatenate([cells[:-1].ravel(), cells[:, :-1].ravel()])
    second = np.concatenate([cells[1:].ravel(), cells[:, 1:].ravel()])
    row = np.concatenate([cells.ravel(), first, second])
    col = np.concatenate([cells.ravel(), second, first])
    values = np.repeat([4.0, drift - 1, -drift - 1], [cells.size, first.size, first.size])
    return kernels.Pattern.coo(row, col, (cells.size,) * 2), as_mlx(values, mx.float64)


def densify(pattern, values):
    m, n = pattern.shape
    cells = np.array(pattern.row) * n + np.array(pattern.col)
    placement = mx.array(cells[:, None] == np.arange(m * n))
    return (values[:, None] * placement).sum(0).reshape(m, n)


def eliminate(matrix, b):
    """The solution and the pivots, by elimination without exchanges in elementwise operations."""
    n = matrix.shape[0]
    both, pivots = mx.concatenate([matrix, b], axis=1), []
    for k in range(n):
        here = (mx.arange(n) == k)[:, None]
        pivots.append(both[k : k + 1, k : k + 1])
        row = both[k : k + 1] / pivots[-1]
        both = mx.where(here, row, both - both[:, k : k + 1] * row)
    return both[:, n:], mx.concatenate(pivots).flatten()


def multiply(a, b):
    return (a[:, :, None] * b[None]).sum(1)


def dense_solve(matrix, b):
    """The solution: by least squares if the matrix is tall, and the shortest if it is wide."""
    adjoint = mx.conj(matrix.T)
    if matrix.shape[0] > matrix.shape[1]:
        return eliminate(multiply(adjoint, matrix), multiply(adjoint, b))[0]
    if matrix.shape[0] < matrix.shape[1]:
        return multiply(adjoint, eliminate(multiply(matrix, adjoint), b)[0])
    return eliminate(matrix, b)[0]
