"""Products, conversion and CG on a Poisson grid and on one ten times as long."""

from collections.abc import Iterator

import mlx.core as mx
import numpy as np
from growth import Job, compare_sizes
from matrices import narrow, poisson

import mlx_sparse as ms

WIDTH = 16


def jobs(scale: int) -> Iterator[Job]:
    matrix = narrow(poisson(100, 100, 100 * scale))
    A, (rows, _), entries = ms.from_scipy(matrix), matrix.shape, matrix.nnz
    vector, x = mx.random.normal((rows,)), mx.random.normal((rows, WIDTH))
    order = np.random.default_rng(0).permutation(entries)
    data, row, col = (mx.array(a[order]) for a in (matrix.data, *matrix.tocoo().coords))

    def square() -> ms.SparseArray:
        factor = ms.csr_array((A.data, matrix.indices, matrix.indptr), A.shape)
        return factor @ factor

    yield Job("CSR @ vector", entries, lambda: A @ vector)
    yield Job(f"CSR @ {WIDTH} columns", entries, lambda: A @ x)
    yield Job(
        f"CSR @ {WIDTH} columns, gradients",
        entries,
        lambda: mx.vjp(lambda values, x: A.with_data(values) @ x, [A.data, x], [x]),
    )
    yield Job(
        "Shuffled COO to canonical CSR",
        entries,
        lambda: ms.coo_array((data, (row, col)), A.shape).tocsr(canonical=True),
    )
    yield Job("CSR @ CSR, new patterns", entries, square)
    yield Job("CG, 10 iterations", entries, lambda: ms.linalg.cg(A, vector, rtol=0, maxiter=10)[0])


if __name__ == "__main__":
    compare_sizes(jobs)
