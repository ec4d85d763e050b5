"""Direct and iterative solves, against klujax and SciPy."""

from collections.abc import Callable, Iterator

import jax
import klujax
import mlx.core as mx
import numpy as np
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg
from harness import Case, Work, race
from matrices import narrow, poisson, stored_bytes
from timing import data_file

import mlx_sparse as ms

BATCH = 64
CG_ITERATIONS = 50

rng = np.random.default_rng(0)


def double(values: np.ndarray) -> mx.array:
    return mx.array(values, dtype=mx.float64)


def circuit_batch() -> Iterator[Case]:
    """In float64, the only real type that klujax has."""
    if not (path := data_file("matrices/add20.mtx.gz")):
        return
    matrix = sp.csr_array(scipy.io.mmread(path))
    values = matrix.data * rng.uniform(0.99, 1.01, (BATCH, matrix.nnz))
    b = rng.standard_normal((BATCH, matrix.shape[0], 1))
    A, right = ms.from_scipy(matrix).with_data(double(values)), double(b)
    row, col = (jax.numpy.asarray(np.array(a)) for a in (A.pattern.row, A.pattern.col))
    arguments = jax.numpy.asarray(values), jax.numpy.asarray(b)

    # Ours keeps its analysis from call to call, so klujax may too. Ours chooses pivots each time.
    symbolic = klujax.analyze(row, col, matrix.shape[0])
    numeric = klujax.factor(row, col, arguments[0], symbolic)
    solvers = {
        "klujax": lambda *given: klujax.solve(row, col, *given),
        "klujax analysed": lambda *given: klujax.solve_with_symbol(row, col, *given, symbolic),
    }

    def refactor(*given: jax.Array) -> jax.Array:
        return klujax.refactor_and_solve(row, col, *given, numeric, symbolic)[0]

    def timed(function: Callable[..., object]) -> Callable[[], object]:
        compiled = jax.jit(function)
        return lambda: jax.block_until_ready(compiled(*arguments))

    def their_gradients(solve: Callable[..., jax.Array]) -> Callable[..., object]:
        return jax.grad(lambda *given: (solve(*given) ** 2).sum(), (0, 1))

    def ours(values: mx.array, b: mx.array) -> mx.array:
        return ms.linalg.spsolve(A.with_data(values), b)

    gradients = mx.grad(lambda *given: mx.square(ours(*given)).sum(), (0, 1))
    yield Case(
        f"{BATCH} solves on one pattern",
        "add20, float64",
        lambda: ours(A.data, right),
        {name: timed(solve) for name, solve in solvers.items()},
    )
    yield Case(
        f"{BATCH} solves, the peer given its pivots",
        "add20, float64",
        lambda: ours(A.data, right),
        {"klujax refactor": timed(refactor)},
    )
    yield Case(
        f"{BATCH} solves with gradients",
        "add20, float64",
        lambda: gradients(A.data, right),
        {name: timed(their_gradients(solve)) for name, solve in solvers.items()},
    )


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
    yield from circuit_batch()
    yield direct_solve()
    yield conjugate_gradients()


if __name__ == "__main__":
    race(cases)
