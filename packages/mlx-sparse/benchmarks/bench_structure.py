"""The steps between products, against SciPy.

Each side builds its matrix from its own buffers inside every call, so no kept plan counts. Our time
includes checking and copying the indices, which SciPy does not do.
"""

from collections.abc import Callable, Iterator
from typing import Any

import mlx.core as mx
import numpy as np
import scipy.sparse as sp
from harness import Case, race
from matrices import matrices

import mlx_sparse as ms

# Takes the library and a matrix of its own.
Step = Callable[[Any, Any], Any]


def threshold(matrix: sp.csr_array) -> float:
    """A positive number that about a tenth of the values lie below."""
    return float(np.quantile(matrix.data, 0.1)) - 1e-3 * float(matrix.data.min())


def steps(matrix: sp.csr_array) -> dict[str, Step]:
    n, s, rng = matrix.shape[0], threshold(matrix), np.random.default_rng(0)
    mask, order = rng.random(n) < 0.5, rng.permutation(n)
    return {
        "row slice": lambda lib, A: A[n // 4 : 3 * n // 4, :],
        "row mask": lambda lib, A: A[mask, :],
        "column mask": lambda lib, A: A[:, mask],
        "A[p, :][:, p]": lambda lib, A: A[order, :][:, order],
        "A * A.T": lambda lib, A: A * A.T,
        "A + A.T": lambda lib, A: A + A.T,
        "A > s": lambda lib, A: A > s,  # noqa: SIM300
        "vstack": lambda lib, A: lib.vstack([A, A]),
        "hstack to CSR": lambda lib, A: lib.hstack([A, A], format="csr"),
        "tril": lambda lib, A: lib.tril(A),
        "sum of rows": lambda lib, A: A.sum(axis=1),
        "sum of columns": lambda lib, A: A.sum(axis=0),
        "max of rows": lambda lib, A: A.max(axis=1),
        "max of columns": lambda lib, A: A.max(axis=0),
        "CSR to CSC": lambda lib, A: A.tocsc(),
        "CSR to COO": lambda lib, A: A.tocoo(),
        "scale rows": lambda lib, A: A * np.arange(n, dtype=np.float32)[:, None],
        "log1p": lambda lib, A: A.log1p(),
    }


def summary(result: Any) -> np.ndarray:
    """A sparse result's product with a vector, since the sides may order their entries apart."""
    result = result.to_scipy() if ms.issparse(result) else result
    if not sp.issparse(result):
        return np.asarray(result)
    if result.ndim == 1:
        return result.toarray()
    return result @ np.random.default_rng(0).random(result.shape[1])


def unsymmetric(matrix: sp.csr_array) -> sp.csr_array:
    """With positive values and without a tenth of its entries, so that A.T has another pattern."""
    matrix = abs(matrix)
    matrix.data *= np.random.default_rng(0).random(matrix.nnz) < 0.9
    matrix.eliminate_zeros()
    return matrix


def step_cases(
    operation: str, name: str, matrix: sp.csr_array, labeled: dict[str, Step]
) -> Iterator[Case]:
    host, shape = (matrix.data, matrix.indices, matrix.indptr), matrix.shape
    buffers = tuple(map(mx.array, host))
    for label, step in labeled.items():
        yield Case(
            operation,
            f"{label}, {name}",
            lambda step=step: step(ms, ms.csr_array(buffers, shape)),
            {"SciPy": lambda step=step: step(sp, sp.csr_array(host, shape))},
            summary=summary,
        )


def cases_for(name: str, matrix: sp.csr_array) -> Iterator[Case]:
    yield from step_cases("Structure", name, matrix, steps(matrix))

    # As in finite elements, neighbouring entries each come three times.
    listed, shape = matrix.tocoo(), matrix.shape
    repeated = np.repeat(np.arange(listed.nnz // 64 * 64).reshape(-1, 64), 3, axis=0).ravel()
    for label, entries in ("COO to CSR", slice(None)), ("assembly from NumPy", repeated):
        triplets = listed.data[entries], (listed.row[entries], listed.col[entries])
        yield Case(
            "Structure",
            f"{label}, {name}",
            lambda triplets=triplets: ms.csr_array(triplets, shape),
            {"SciPy": lambda triplets=triplets: sp.csr_array(triplets, shape)},
            summary=summary,
        )


def cases() -> Iterator[Case]:
    for name, matrix in matrices():
        yield from cases_for(name, unsymmetric(matrix))


if __name__ == "__main__":
    race(cases)
