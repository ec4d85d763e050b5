"""Find the stiffest 3D cantilever of a given volume, by differentiating through a multigrid solve.

A box of bricks is clamped at one end, and pulled down along the lower edge of the other. Each brick
has a density. `mx.grad` gives the slope of the compliance through the filter, the assembly and the
solve, and the optimality criteria move material to where it helps most.
"""

import argparse
import functools
import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import mlx.core as mx
import numpy as np
from tqdm import trange

import mlx_sparse as ms

VOLUME = 0.2  # the share of the box that is filled
PENALTY = 3  # makes densities between 0 and 1 a poor use of material
VOID = 1e-6  # the stiffness of an empty brick
MOVE = 0.2  # the largest change of a density in one step
FRESH_LEVELS = 10  # the steps after which multigrid chooses its aggregates again

# Stiffnesses that differ a millionfold need float64, which MLX has on the CPU.
mx.set_default_device(mx.cpu)
ms.set_default_dtype(mx.float64)


def double(values: np.ndarray) -> mx.array:
    return mx.array(values, dtype=mx.float64)


def brick_stiffness(poisson_ratio: float = 0.3) -> np.ndarray:
    """The 24 x 24 stiffness of a unit cube with trilinear shape functions."""
    shear = 0.5 / (1 + poisson_ratio)
    lame = 2 * shear * poisson_ratio / (1 - 2 * poisson_ratio)
    corners = np.array(list(itertools.product((-1, 1), repeat=3)))
    stiffness = np.zeros((8, 3, 8, 3))
    for point in corners / np.sqrt(3):
        hats = 1 + corners * point
        slopes = corners * hats.prod(1, keepdims=True) / hats / 4
        outer = np.einsum("ai,bj->aibj", slopes, slopes)
        stiffness += lame * outer + shear * outer.transpose(0, 3, 2, 1)
        stiffness += shear * np.einsum("ab,ij->aibj", slopes @ slopes.T, np.eye(3))
    return stiffness.reshape(24, 24) / 8


class Cantilever:
    def __init__(self, bricks: tuple[int, int, int]) -> None:
        shape = np.add(bricks, 1)
        nodes = np.arange(shape.prod(), dtype=np.int32).reshape(shape)
        corners = np.lib.stride_tricks.sliding_window_view(nodes, (2, 2, 2)).reshape(-1, 8)
        unknowns = (3 * corners[..., None] + np.arange(3, dtype=np.int32)).reshape(-1, 24)
        rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
        self.triplets = ms.coo_array((mx.zeros(rows.size), (rows.ravel(), columns.ravel())))
        self.brick = double(brick_stiffness().ravel())
        self.clamped = 3 * nodes[0].size

        load = np.zeros((*shape, 3))
        load[-1, :, 0, 2] = -1 / shape[1]
        self.load = double(load[1:].ravel())

        # Three translations and three rotations cost no energy, and multigrid must know them.
        points = np.indices(shape, float)[:, 1:].reshape(3, -1).T
        moves = [np.broadcast_to(axis, points.shape) for axis in np.eye(3)]
        turns = [np.cross(axis, points) for axis in np.eye(3)]
        self.modes = np.stack(moves + turns, axis=-1).reshape(-1, 6)

        # Averaging over neighbours rules out checkerboards.
        lines = [ms.diags([0.5, 1.0, 0.5], [-1, 0, 1], shape=(n, n)) for n in bricks]
        weights = functools.reduce(ms.kron, lines).tocsr()
        self.filter = weights.multiply(1 / weights.sum(axis=1)[:, None])

        self.preconditioner = self.displacement = self.iterations = None

    def stiffness(self, design: mx.array) -> ms.SparseArray:
        moduli = VOID + (1 - VOID) * (self.filter @ design) ** PENALTY
        triplets = self.triplets.with_data(mx.outer(moduli, self.brick).flatten())
        return triplets.tocsr(canonical=True)[self.clamped :, self.clamped :]

    def compliance(self, design: mx.array) -> mx.array:
        K = self.stiffness(design)
        if self.preconditioner is None:
            M = ms.linalg.preconditioners.amg(K, self.modes, block_size=3)
        else:
            M = self.preconditioner.update(K)
        u, info = ms.linalg.cg(K, self.load, self.displacement, M=M, rtol=1e-6, return_info=True)
        if not info.converged:
            raise RuntimeError(f"The solve failed: {info}")
        self.preconditioner, self.displacement, self.iterations = M, u, info.iterations
        return self.load @ u


def improve(design: np.ndarray, slopes: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    """Scale each density by its worth, at the price of material that keeps the volume."""
    worth = design * np.sqrt(np.maximum(-slopes, 0) / volumes)
    least, most = np.maximum(design - MOVE, 1e-3), np.minimum(design + MOVE, 1)
    low, high = 1e-9, 1e9
    while high > 1.000001 * low:
        price = np.sqrt(low * high)
        found = np.clip(worth / price, least, most)
        low, high = (price, high) if volumes @ found > VOLUME else (low, price)
    return found


def draw(density: np.ndarray, history: list[float], path: Path) -> None:
    figure = plt.figure(figsize=(11, 4.2), layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=(2, 1))
    shape = figure.add_subplot(grid[0], projection="3d")
    shape.voxels(density > 0.5, facecolors="#8fb8de", clip_on=False)
    shape.set_box_aspect(density.shape, zoom=1.45)
    shape.view_init(elev=18, azim=-62)
    shape.set_axis_off()
    curve = figure.add_subplot(grid[1])
    curve.semilogy(history)
    curve.set(xlabel="Step", ylabel="Compliance")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bricks", type=int, nargs=3, default=(64, 16, 32), metavar="N")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--output", type=Path, default=Path("topology.png"))
    arguments = parser.parse_args()
    if min(*arguments.bricks, arguments.steps) < 1:
        parser.error("--bricks and --steps must be positive")

    beam, count = Cantilever(tuple(arguments.bricks)), np.prod(arguments.bricks)
    print(f"{count:,} bricks, {beam.load.size:,} unknowns")
    design, history = np.full(count, VOLUME), []
    volumes = np.array(mx.grad(lambda x: mx.mean(beam.filter @ x))(double(design)))
    for step in (progress := trange(arguments.steps, desc="Optimizing")):
        if step % FRESH_LEVELS == 0:
            beam.preconditioner = None
        value, slopes = mx.value_and_grad(beam.compliance)(double(design))
        design = improve(design, np.array(slopes), volumes)
        history.append(value.item())
        progress.set_postfix(compliance=f"{history[-1]:.4g}", cg=beam.iterations, refresh=False)

    print(beam.preconditioner)
    print(f"Compliance: {history[-1] / history[0]:.1%} of a uniform box's")
    print(f"Volume: {volumes @ design:.1%} of the box")
    draw(
        np.array(beam.filter @ double(design)).reshape(arguments.bricks), history, arguments.output
    )
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
