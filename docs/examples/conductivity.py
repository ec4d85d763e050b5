"""Recover a conductivity field from potentials, by differentiating through a Poisson solve.

Current is injected at a few places in a square whose edge is grounded, and noisy potentials are
measured on a coarse grid. Gradient descent finds a conductivity that explains them.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import mlx.core as mx
import mlx.optimizers as optimizers
import numpy as np
from tqdm import trange

import mlx_sparse as ms

SIDE = 32
NOISE = 0.002
SMOOTHING = 2e-4

# The differences along each edge of the grid. Those at the rim lead to ground.
along = ms.diags([1.0, -1.0], [0, -1], shape=(SIDE + 1, SIDE))
differences = ms.vstack([ms.kron(along, ms.eye(SIDE)), ms.kron(ms.eye(SIDE), along)], format="csr")
ends = abs(differences)
end_counts = ends @ mx.ones(SIDE * SIDE)

cells = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
sources = mx.array(cells.reshape(-1, 1) == cells[3::8, 3::8].ravel(), mx.float32)
probes = mx.array(cells[1::3, 1::3].ravel())


def potentials(log_conductivity: mx.array) -> mx.array:
    """Solves -div(conductivity grad u) = source for every source, and reads the probes."""
    conductances = mx.exp(ends @ log_conductivity / end_counts)
    stiffness = differences.T @ differences.multiply(conductances[:, None])
    return ms.linalg.spsolve(stiffness, sources)[probes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--output", type=Path, default=Path("conductivity.png"))
    arguments = parser.parse_args()

    y, x = np.meshgrid(*[np.linspace(0, 1, SIDE)] * 2, indexing="ij")
    bumps = [(1.2, 0.3, 0.35), (-1.0, 0.68, 0.65)]
    truth = sum(size * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 0.03) for size, a, b in bumps)
    exact = potentials(mx.array(truth.ravel()))
    measured = exact * (1 + NOISE * mx.random.normal(exact.shape, key=mx.random.key(0)))

    def loss(parameters: dict[str, mx.array]) -> mx.array:
        misfit = mx.mean(mx.square(potentials(parameters["field"]) / measured - 1))
        return misfit + SMOOTHING * mx.sum(mx.square(differences @ parameters["field"])) / SIDE

    parameters = {"field": mx.zeros(SIDE * SIDE)}
    optimizer = optimizers.Adam(optimizers.cosine_decay(0.03, max(arguments.steps, 1)))
    losses = []
    for _ in (progress := trange(arguments.steps, desc="Fitting")):
        value, gradients = mx.value_and_grad(loss)(parameters)
        parameters = optimizer.apply_gradients(gradients, parameters)
        mx.eval(parameters, value)
        losses.append(value.item())
        progress.set_postfix(loss=f"{losses[-1]:.2e}", refresh=False)

    found = np.array(parameters["field"]).reshape(SIDE, SIDE)
    print(
        f"Error of the recovered field: {np.linalg.norm(found - truth) / np.linalg.norm(truth):.1%}"
    )

    figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
    for axis, field, title in zip(axes[:2], (truth, found), ("True", "Recovered"), strict=True):
        image = axis.imshow(field, vmin=-1.2, vmax=1.2, cmap="RdBu_r", origin="lower")
        axis.set_title(title)
    figure.colorbar(image, ax=axes[:2], label="log conductivity")
    axes[2].semilogy(losses)
    axes[2].set(xlabel="Step", ylabel="Loss")
    figure.savefig(arguments.output, dpi=120)
    print(f"Saved {arguments.output}")


if __name__ == "__main__":
    main()
