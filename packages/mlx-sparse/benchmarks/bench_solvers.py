"""Direct and iterative solves, against SciPy."""

from collections.abc import Iterator

import mlx.core as mx
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from harness import Case, Work, race
from matrices import narrow, poisson, stored_bytes

import mlx_sparse as ms

CG_ITERATIONS = 50

rng = np.random.default_rng(0)


def double(values: np.ndarray) -> mx.array:
    return mx.array(values, dtype=mx.float64)


def direct_solve() -> Case:
    matrix = sp.csc_array(poisson(300, 300))
    b = rng.standard_normal(matrix.shape[0])

    def ours() -> mx.array:
        # From NumPy's arrays, so that the pattern and its analysis are new each time.
        A = ms.csc_array((double(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
        return ms.linalg.spsolve(A, double(b))

    peers = {"SciPy": lambda: scipy.sparse.linalg.spsolve(matrix, b)}
    return Case("Direct solve, analysis included", "Poisson 300², float64", ours, peers)


def conjugate_gradients() -> Case:
    matrix = narrow(poisson(100, 100, 100))
    b = rng.standard_normal(matrix.shape[0], np.float32)
    A, right = ms.from_scipy(matrix), mx.array(b)
    options = {"rtol": 0.0, "maxiter": CG_ITERATIONS}
    return Case(
        f"CG, {CG_ITERATIONS} iterations",
        "Poisson 100³",
        lambda: ms.linalg.cg(A, right, **options)[0],
        {"SciPy": lambda: scipy.sparse.linalg.cg(matrix, b, **options)[0]},
        # A step reads and writes four vectors.
        Work(CG_ITERATIONS * (stored_bytes(matrix) + 8 * b.nbytes), 0),
    )


def cases() -> Iterator[Case]:
    yield direct_solve()
    yield conjugate_gradients()


if __name__ == "__main__":
    race(cases)
