"""Batches of circuits on one pattern, against klujax. In float64, its only real type."""

from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import klujax
import mlx.core as mx
import numpy as np
import scipy.io
import scipy.sparse as sp
from harness import Case, race
from timing import data_file

import mlx_sparse as ms

BATCH = 64
CIRCUITS = ["add20", "adder_dcop_05"]

rng = np.random.default_rng(0)


def circuit_batch(name: str, path: Path) -> Iterator[Case]:
    matrix = sp.csr_array(scipy.io.mmread(path))
    values = matrix.data * rng.uniform(0.99, 1.01, (BATCH, matrix.nnz))
    b = rng.standard_normal((BATCH, matrix.shape[0], 1))
    our_arguments = [mx.array(part, dtype=mx.float64) for part in (values, b)]
    their_arguments = [jax.numpy.asarray(part) for part in (values, b)]
    row, col = (jax.numpy.asarray(part) for part in matrix.tocoo().coords)

    def ours(values: mx.array, b: mx.array) -> mx.array:
        # From NumPy's arrays, so that the pattern and its analysis are new each time.
        A = ms.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
        return ms.linalg.spsolve(A, b)

    def theirs(values: jax.Array, b: jax.Array) -> jax.Array:
        return klujax.solve(row, col, values, b)

    def timed(function: Callable[..., object]) -> Callable[[], object]:
        compiled = jax.jit(function)
        return lambda: jax.block_until_ready(compiled(*their_arguments))

    yield Case(
        f"{BATCH} solves, analysis included",
        f"{name}, float64",
        lambda: ours(*our_arguments),
        {"klujax": timed(theirs)},
    )

    our_gradients = mx.grad(lambda *given: mx.square(ours(*given)).sum(), (0, 1))
    yield Case(
        f"{BATCH} solves with gradients, analysis included",
        f"{name}, float64",
        lambda: our_gradients(*our_arguments),
        {"klujax": timed(jax.grad(lambda *given: (theirs(*given) ** 2).sum(), (0, 1)))},
    )

    # Both sides keep their analysis, and klujax also keeps each matrix's pivots.
    A = ms.from_scipy(matrix)
    symbolic = klujax.analyze(row, col, matrix.shape[0])
    numeric = klujax.factor(row, col, their_arguments[0], symbolic)

    def refactor(*given: jax.Array) -> jax.Array:
        return klujax.refactor_and_solve(row, col, *given, numeric, symbolic)[0]

    yield Case(
        f"{BATCH} solves, the peer given its pivots",
        f"{name}, float64",
        lambda: ms.linalg.spsolve(A.with_data(our_arguments[0]), our_arguments[1]),
        {"klujax refactor": timed(refactor)},
    )


def cases() -> Iterator[Case]:
    for name in CIRCUITS:
        if path := data_file(f"matrices/{name}.mtx.gz"):
            yield from circuit_batch(name, path)


if __name__ == "__main__":
    race(cases)
