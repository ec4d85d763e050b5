"""Reading Matrix Market files of 2 million entries, against SciPy."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp
from harness import Case, race

import mlx_sparse as ms


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    matrix = sp.random_array((200_000, 200_000), density=5e-5, rng=rng)
    forms = {"general": matrix, "symmetric": sp.tril(matrix + matrix.T)}
    with tempfile.TemporaryDirectory() as folder:
        for symmetry, entries in forms.items():
            path = Path(folder) / f"{symmetry}.mtx"
            scipy.io.mmwrite(path, entries, symmetry=symmetry)
            yield Case(
                "mmread",
                f"{symmetry}, {entries.nnz:,} entries",
                lambda path=path: ms.mmread(path).data,
                {"SciPy": lambda path=path: scipy.io.mmread(path).data},
                summary=np.sort,
            )


if __name__ == "__main__":
    race(cases)
