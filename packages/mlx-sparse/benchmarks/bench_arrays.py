"""Masks, updates, positions, norms and Laplacians, against SciPy.

As in bench_structure.py, each side builds its matrix inside every call, so no kept plan counts.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
from bench_structure import Step, step_cases, threshold, unsymmetric
from harness import Case, race
from matrices import matrices

import mlx_sparse as ms


def impose(lib: Any, A: Any, fixed: np.ndarray) -> Any:
    if lib is ms:
        return A.at[fixed, :].set(0).at[fixed, fixed].set(1)
    marks = fixed.astype(np.float32)
    return sp.diags_array(1 - marks) @ A + sp.diags_array(marks)


def steps(matrix: sp.csr_array) -> dict[str, Step]:
    fixed = np.random.default_rng(0).random(matrix.shape[0]) < 0.05
    s = threshold(matrix)
    return {
        "(A > s).sum(axis=1)": lambda lib, A: (A > s).sum(axis=1),  # noqa: SIM300
        "A * (A > s)": lambda lib, A: A * (A > s),  # noqa: SIM300
        "A[A > s]": lambda lib, A: A[A > s],  # noqa: SIM300
        "A != A.T": lambda lib, A: A != A.T,
        "boundary rows": lambda lib, A: impose(lib, A, fixed),
        "argmax of rows": lambda lib, A: A.argmax(axis=1),
        "nanmax of rows": lambda lib, A: A.nanmax(axis=1),
        "Frobenius norm": lambda lib, A: lib.linalg.norm(A),
        "normalized Laplacian": lambda lib, A: lib.csgraph.laplacian(A, normed=True),
    }


def cases() -> Iterator[Case]:
    for name, matrix in matrices():
        thinned = unsymmetric(matrix)
        yield from step_cases("Masks and updates", name, thinned, steps(thinned))


if __name__ == "__main__":
    race(cases)
