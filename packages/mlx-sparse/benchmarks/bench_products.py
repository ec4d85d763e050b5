"""Products and conversion, against SciPy and PyTorch."""

import warnings
from collections.abc import Iterator
from typing import Any

import mlx.core as mx
import numpy as np
import scipy.sparse as sp
import torch
from harness import Case, Work, race
from matrices import matrices, stored_bytes
from mkl_products import optimized_product

import mlx_sparse as ms

rng = np.random.default_rng(0)


class Sides:
    """One matrix, as each library holds it."""

    def __init__(self, name: str, matrix: sp.csr_array) -> None:
        self.name, self.scipy = name, matrix
        self.ours = ms.from_scipy(self.scipy)
        with warnings.catch_warnings(action="ignore"):
            buffers = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
            self.torch = torch.sparse_csr_tensor(*buffers, matrix.shape)

    def dense(self, *width: int) -> tuple[np.ndarray, mx.array, torch.Tensor]:
        x = rng.standard_normal((self.scipy.shape[1], *width), np.float32)
        return x, mx.array(x), torch.tensor(x)

    def work(self, width: int) -> Work:
        dense_bytes = 4 * width * sum(self.scipy.shape)
        return Work(stored_bytes(self.scipy) + dense_bytes, 2 * width * self.scipy.nnz)

    def product(self, *width: int) -> Case:
        x, x_ours, x_torch = self.dense(*width)
        peers = {"SciPy": lambda: self.scipy @ x, "PyTorch": lambda: self.torch @ x_torch}
        if width:
            peers["PyTorch reduce"] = lambda: torch.sparse.mm(self.torch, x_torch, "sum")
        elif mkl := optimized_product(self.scipy, x):
            peers["MKL"] = mkl
        operation = f"CSR @ {width[0]} columns" if width else "CSR @ vector"
        return Case(
            operation, self.name, lambda: self.ours @ x_ours, peers, self.work(*width or [1])
        )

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

        operation, once = f"CSR @ {width} columns, gradients", self.work(width)
        work = Work(2 * once.bytes, 3 * once.flops)
        return Case(operation, self.name, ours, {"PyTorch reduce": peer}, work)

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

        work = Work(12 * listed.nnz + stored_bytes(self.scipy), 0)
        return Case("Shuffled COO to canonical CSR", self.name, ours, {"SciPy": peer}, work)

    def square(self, *, new_patterns: bool) -> Case:
        a = self.ours
        buffers = a.data, mx.array(np.array(a.indices)), mx.array(np.array(a.indptr))

        def ours() -> ms.SparseArray:
            factor = ms.csr_array(buffers, a.shape) if new_patterns else a
            return factor @ factor

        def summary(result: Any) -> list[np.ndarray]:
            """The peers do not sort their rows, so each is read at our positions, and totalled."""
            if isinstance(result, torch.Tensor):
                parts = result.values(), result.col_indices(), result.crow_indices()
                result = sp.csr_array(tuple(part.numpy() for part in parts), a.shape)
            elif ms.issparse(result):
                result = result.to_scipy()
            pattern = (a @ a).pattern
            return [result[np.array(pattern.row), np.array(pattern.col)], abs(result).sum(axis=1)]

        operation = f"CSR @ CSR, {'new patterns' if new_patterns else 'same patterns'}"
        peers = {
            "SciPy": lambda: self.scipy @ self.scipy,
            "PyTorch": lambda: self.torch @ self.torch,
        }
        terms = np.diff(self.scipy.indptr)[self.scipy.indices].sum()
        work = Work(stored_bytes(self.scipy) + 8 * (a @ a).nnz, 2 * terms)
        return Case(operation, self.name, ours, peers, work, summary)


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
    race(cases)
