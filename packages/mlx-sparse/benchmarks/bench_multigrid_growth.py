"""Multigrid's set-up and solve on a mesh, and on one with ten times the unknowns."""

from collections.abc import Iterator

import meshes
import mlx.core as mx
import numpy as np
import scipy.sparse as sp
from growth import Job, compare_sizes
from matrices import poisson

import mlx_sparse as ms


def solve(name: str, matrix: sp.sparray, *options: object) -> Job:
    matrix = sp.csr_array(matrix)
    noise = np.random.default_rng(0).standard_normal(matrix.shape[0])
    values, b = (mx.array(a, dtype=mx.float64) for a in (matrix.data, noise))

    def run() -> mx.array:
        A = ms.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
        return ms.linalg.cg(A, b, M=ms.linalg.preconditioners.amg(A, *options), rtol=1e-8)[0]

    return Job(f"Multigrid CG, {name}", matrix.nnz, run)


def jobs(scale: int) -> Iterator[Job]:
    side, edge = round(500 * scale ** (1 / 2)), round(48 * scale ** (1 / 3))
    yield solve("Poisson in 2D", poisson(side, side))
    yield solve("jumps in 3D", meshes.jumps(edge, edge, edge))
    beam = [round(n * scale ** (1 / 3)) for n in (32, 14, 14)]
    yield solve("elasticity", meshes.elasticity(*beam), meshes.rigid_body_modes(*beam), 3)


if __name__ == "__main__":
    compare_sizes(jobs)
