"""Direct and iterative solves, against SciPy."""

from collections.abc import Iterator

import mlx.core as mx
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg
from harness import Case, Work, race
from matrices import narrow, poisson, stored_bytes

import mlx_sparse as ms

CG_ITERATIONS, SMALL_ITERATIONS = 50, 100
NUMPY = {mx.float32: np.float32, mx.float64: np.float64}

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


def conjugate_gradients(dtype: mx.Dtype) -> Case:
    matrix = narrow(poisson(100, 100, 100)).astype(NUMPY[dtype])
    b = rng.standard_normal(matrix.shape[0], matrix.dtype)
    A, right = ms.from_scipy(matrix, dtype=dtype), mx.array(b, dtype)
    options = {"rtol": 0.0, "maxiter": CG_ITERATIONS}
    return Case(
        f"CG, {CG_ITERATIONS} iterations",
        f"Poisson 100³, {matrix.dtype}",
        lambda: ms.linalg.cg(A, right, **options)[0],
        {"SciPy": lambda: scipy.sparse.linalg.cg(matrix, b, **options)[0]},
        # A step reads and writes four vectors.
        Work(CG_ITERATIONS * (stored_bytes(matrix) + 8 * b.nbytes), 0),
    )


def small_system(name: str, side: int) -> Case:
    # Without the shift, rounding alone moves BiCGSTAB's iterates by more than the check allows.
    matrix = sp.csr_array(poisson(side, side).astype(np.float64) + 0.02 * sp.eye_array(side**2))
    b = rng.standard_normal(side**2)
    A, right = ms.from_scipy(matrix, dtype=mx.float64), double(b)
    ours, theirs = getattr(ms.linalg, name), getattr(scipy.sparse.linalg, name)
    # SciPy's gmres counts cycles of 20 steps.
    limit = SMALL_ITERATIONS // 20 if name == "gmres" else SMALL_ITERATIONS
    return Case(
        f"{name}, {SMALL_ITERATIONS} iterations",
        f"shifted Poisson {side}², float64",
        lambda: ours(A, right, rtol=0.0, maxiter=SMALL_ITERATIONS)[0],
        {"SciPy": lambda: theirs(matrix, b, rtol=0.0, maxiter=limit)[0]},
    )


def cases() -> Iterator[Case]:
    yield direct_solve()
    yield from map(conjugate_gradients, NUMPY)
    for name in ("cg", "bicgstab", "gmres"):
        yield from (small_system(name, side) for side in (32, 70))


if __name__ == "__main__":
    race(cases)
