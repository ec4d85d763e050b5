"""Eigenvalue and singular value problems, against SciPy."""

from collections.abc import Callable, Iterator
from typing import Any

import mlx.core as mx
import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import scipy.spatial
from harness import Case, race
from matrices import poisson, power_law_graph

import mlx_sparse as ms
from mlx_sparse import linalg


def ours(matrix: sp.csr_array) -> ms.CSRArray:
    """From NumPy's arrays, so that the pattern and all that is derived from it are new."""
    data = mx.array(matrix.data, dtype=getattr(mx, matrix.dtype.name))
    return ms.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)


def compact(matrix: sp.sparray, dtype: type = np.float64) -> sp.csr_array:
    matrix = sp.csr_array(matrix)
    indices, indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sp.csr_array((matrix.data.astype(dtype), indices, indptr), matrix.shape)


def neighbor_graph(nodes: int) -> sp.csr_array:
    """The normalized adjacency matrix of each point's ten nearest, as in spectral clustering."""
    points = np.random.default_rng(0).standard_normal((nodes, 5))
    nearest = scipy.spatial.KDTree(points).query(points, 11)[1][:, 1:]
    edges = np.repeat(np.arange(nodes), 10), nearest.ravel()
    directed = sp.csr_array((np.ones(10 * nodes), edges), shape=(nodes, nodes))
    graph = directed.maximum(directed.T)
    scale = sp.diags_array(graph.sum(axis=1) ** -0.5)
    return scale @ graph @ scale


def counts(cells: int, genes: int) -> sp.csr_array:
    """Poisson counts of twelve kinds of cell, of which about 7% are not zero."""
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-3.6, 1.4, genes) * rng.lognormal(0, 0.6, (12, genes))
    kinds = np.array_split(rng.integers(0, 12, cells), 20)
    return sp.vstack([sp.csr_array(rng.poisson(rates[part])) for part in kinds])


def eigenvalues(name: str, matrix: sp.csr_array, which: str) -> Case:
    return Case(
        "eigsh, 16 values",
        f"{name}, {matrix.dtype}",
        lambda: linalg.eigsh(ours(matrix), 16, which=which),
        {"SciPy": lambda: sla.eigsh(matrix, 16, which=which)},
        summary=lambda result: np.sort(result[0]),
    )


def modes() -> Case:
    K = compact(poisson(200, 150))
    M = compact(sp.eye_array(K.shape[0]) - K / 12)
    return Case(
        "eigsh, 10 modes with M and sigma",
        "membrane 200 x 150",
        lambda: linalg.eigsh(ours(K), 10, M=ours(M), sigma=0),
        {"SciPy": lambda: sla.eigsh(K, 10, M=M, sigma=0)},
        summary=lambda result: np.sort(result[0]),
    )


def singular_values(matrix: sp.csr_array, centered: bool) -> Case:
    ones, mean = np.ones((matrix.shape[0], 1), matrix.dtype), matrix.mean(axis=0)[None]

    def decompose(library: Any, X: Any, convert: Callable[[Any], Any]) -> Any:
        operator = library.aslinearoperator
        if centered:
            X = operator(X) - operator(convert(ones)) @ operator(convert(mean))
        return library.svds(X, 30)

    dtype = getattr(mx, matrix.dtype.name)
    return Case(
        "svds, 30 values",
        f"20,000 x 3,000 counts, {'centered, ' * centered}{matrix.dtype}",
        lambda: decompose(linalg, ours(matrix), lambda a: mx.array(a, dtype=dtype)),
        {"SciPy": lambda: decompose(sla, matrix, np.asarray)},
        summary=lambda result: np.sort(result[1]),
    )


def cases() -> Iterator[Case]:
    neighbors = neighbor_graph(20_000)
    yield eigenvalues("power law, 100,000 nodes", compact(power_law_graph(100_000, 10**6)), "LM")
    yield eigenvalues("neighbors, 20,000 nodes", compact(neighbors), "LA")
    yield eigenvalues("neighbors, 20,000 nodes", compact(neighbors, np.float32), "LA")
    yield modes()
    matrix = counts(20_000, 3_000)
    yield singular_values(compact(matrix), centered=False)
    yield singular_values(compact(matrix, np.float32), centered=False)
    yield singular_values(compact(matrix, np.float32), centered=True)


if __name__ == "__main__":
    race(cases)
