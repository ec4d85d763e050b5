"""Solves a system with the embedded solvers alone, and holds the answer against NumPy."""

import mlx.core as mx
import numpy as np

import mlx_sparse as ms
from mlx_sparse import linalg

assert not linalg.get_suitesparse()

A = ms.diags([-1.0, 3.0, -1.5], [-1, 0, 1], shape=(50, 50))
b = mx.ones(50)
dense = np.array(A.todense(), np.float64)

np.testing.assert_allclose(linalg.spsolve(A, b), np.linalg.solve(dense, b), rtol=1e-5)
gradient = mx.grad(lambda b: linalg.spsolve(A, b).sum())(b)
np.testing.assert_allclose(gradient, np.linalg.solve(dense.T, b), rtol=1e-5)
