"""The benchmarks' matrices."""

import functools
from collections.abc import Iterator

import numpy as np
import scipy.io
import scipy.sparse as sp
from timing import data_file


def poisson(*sides: int) -> sp.csr_array:
    lines = [sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)) for n in sides]
    return sp.csr_array(functools.reduce(sp.kronsum, lines))


def power_law_graph(nodes: int, entries: int) -> sp.csr_array:
    """Symmetric, with degrees that fall off as d^-2.5 and hubs numbered at random."""
    rng = np.random.default_rng(0)
    weights = rng.permutation(np.arange(1, nodes + 1) ** (-2 / 3))
    ends = rng.choice(nodes, (2, entries // 2), p=weights / weights.sum())
    half = sp.coo_array((rng.random(entries // 2), ends), shape=(nodes, nodes))
    return sp.csr_array(half + half.T)


def narrow(matrix: sp.csr_array) -> sp.csr_array:
    """With float32 values and int32 indices."""
    indices, indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sp.csr_array((matrix.data.astype(np.float32), indices, indptr), matrix.shape)


def stored_bytes(matrix: sp.csr_array) -> int:
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes


def matrices() -> Iterator[tuple[str, sp.csr_array]]:
    if path := data_file("matrices/bcsstk16_converted.mtx.gz"):
        yield "bcsstk16", narrow(sp.csr_array(scipy.io.mmread(path)))
    yield "Poisson 100³", narrow(poisson(100, 100, 100))
    yield "power law", narrow(power_law_graph(170_000, 2_300_000))
