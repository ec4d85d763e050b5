"""Products and conversion, against SciPy and PyTorch."""

import warnings
from collections.abc import Iterator

import mlx.core as mx
import numpy as np
import scipy.io
import scipy.sparse as sp
import torch
from harness import Case, data_file, main

import mlx_sparse as ms

rng = np.random.default_rng(0)


def poisson(side: int) -> sp.csr_array:
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(sp.kronsum(line, line), line))


def power_law_graph(nodes: int, entries: int) -> sp.csr_array:
    """Symmetric, with degrees that fall off as d^-2.5 and hubs numbered at random."""
    weights = rng.permutation(np.arange(1, nodes + 1) ** (-2 / 3))
    ends = rng.choice(nodes, (2, entries // 2), p=weights / weights.sum())
    half = sp.coo_array((rng.random(entries // 2), ends), shape=(nodes, nodes))
    return sp.csr_array(half + half.T)


def matrices() -> Iterator[tuple[str, sp.csr_array]]:
    if path := data_file("matrices/bcsstk16_converted.mtx.gz"):
        yield "bcsstk16", sp.csr_array(scipy.io.mmread(path))
    yield "Poisson 100³", poisson(100)
    yield "power law", power_law_graph(170_000, 2_300_000)


class Sides:
    """One matrix, as each library holds it."""

    def __init__(self, name: str, matrix: sp.csr_array) -> None:
        indices, indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
        data = matrix.data.astype(np.float32)
        self.name = name
        self.scipy = sp.csr_array((data, indices, indptr), matrix.shape)
        self.ours = ms.from_scipy(self.scipy)
        with warnings.catch_warnings(action="ignore"):
            buffers = map(torch.from_numpy, (indptr, indices, data))
            self.torch = torch.sparse_csr_tensor(*buffers, matrix.shape)

    def dense(self, *width: int) -> tuple[np.ndarray, mx.array, torch.Tensor]:
        x = rng.standard_normal((self.scipy.shape[1], *width), np.float32)
        return x, mx.array(x), torch.tensor(x)

    def product(self, *width: int) -> Case:
        x, x_ours, x_torch = self.dense(*width)
        peers = {"SciPy": lambda: self.scipy @ x, "PyTorch": lambda: self.torch @ x_torch}
        if width:
            peers["PyTorch reduce"] = lambda: torch.sparse.mm(self.torch, x_torch, "sum")
        operation = f"CSR @ {width[0]} columns" if width else "CSR @ vector"
        return Case(operation, self.name, lambda: self.ours @ x_ours, peers)

    def gradients(self, width: int) -> Case:
        (_, x_ours, x_torch), (_, g_ours, g_torch) = self.dense(width), self.dense(width)
        # With int32 indices, PyTorch's gradient for x is wrong on the Poisson matrix.
        buffers = self.torch.crow_indices().long(), self.torch.col_indices().long()
        matrix = torch.sparse_csr_tensor(*buffers, self.torch.values(), self.torch.shape)
        leaves = matrix.requires_grad_(), x_torch.requires_grad_()

        def ours() -> list[mx.array]:
            primals = [self.ours.data, x_ours]
            y, grads = mx.vjp(lambda v, x: self.ours.with_data(v) @ x, primals, [g_ours])
            return [*y, *grads]

        def peer() -> list[torch.Tensor]:
            y = torch.sparse.mm(*leaves, "sum")
            d_values, d_x = torch.autograd.grad(y, leaves, g_torch)
            return [y, d_values.values(), d_x]

        return Case(f"CSR @ {width} columns, gradients", self.name, ours, {"PyTorch reduce": peer})

    def compression(self) -> Case:
        listed = self.scipy.tocoo()
        order = rng.permutation(listed.nnz)
        data, row, col = listed.data[order], listed.row[order], listed.col[order]
        buffers, shape = [mx.array(b) for b in (data, row, col)], listed.shape

        def ours() -> list[mx.array]:
            a = ms.coo_array((buffers[0], buffers[1:]), shape).tocsr(canonical=True)
            return [a.data, a.indices, a.indptr]

        def peer() -> list[np.ndarray]:
            a = sp.coo_array((data, (row, col)), shape).tocsr()
            return [a.data, a.indices, a.indptr]

        return Case("Shuffled COO to canonical CSR", self.name, ours, {"SciPy": peer})

    def square(self, *, new_patterns: bool) -> Case:
        """The peers do not sort their rows, so results are compared through a product."""
        a, probe = self.ours, self.dense()[0]
        buffers = a.data, mx.array(np.array(a.indices)), mx.array(np.array(a.indptr))

        def ours() -> ms.SparseArray:
            factor = ms.csr_array(buffers, a.shape) if new_patterns else a
            return factor @ factor

        def summary(result: object) -> object:
            return result @ (torch.tensor(probe) if isinstance(result, torch.Tensor) else probe)

        operation = f"CSR @ CSR, {'new patterns' if new_patterns else 'same patterns'}"
        peers = {
            "SciPy": lambda: self.scipy @ self.scipy,
            "PyTorch": lambda: self.torch @ self.torch,
        }
        return Case(operation, self.name, ours, peers, summary)


def cases() -> Iterator[Case]:
    for name, matrix in matrices():
        sides = Sides(name, matrix)
        yield sides.product()
        for width in (16, 64, 100):
            yield sides.product(width)
        for width in (16, 64, 100):
            yield sides.gradients(width)
        yield sides.compression()
        if name != "power law":
            yield sides.square(new_patterns=True)
            yield sides.square(new_patterns=False)


if __name__ == "__main__":
    main(cases)
