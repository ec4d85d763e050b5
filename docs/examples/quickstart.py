"""Train a graph network and a sparse 3D network on generated data.

uv run docs/examples/quickstart.py
"""

import time

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np

import mlx_sparse as ms
from mlx_lattice import SparseTensor, ops

rng = np.random.default_rng(0)


class GraphNet(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = ms.nn.Linear(inputs, 16), ms.nn.Linear(16, classes)

    def __call__(self, edges: ms.SparseArray, x: mx.array) -> mx.array:
        return edges @ self.second(mx.maximum(edges @ self.first(x), 0))


def find_communities(steps: int = 100, nodes: int = 3000, known: int = 200) -> float:
    # Four groups. Most of a node's links stay within its own, and its features are mostly noise.
    groups, sources = np.arange(nodes) % 4, np.repeat(np.arange(nodes), 8)
    targets = rng.integers(0, nodes, len(sources))
    targets += (sources % 4 - targets % 4) * (rng.random(len(sources)) < 0.8)
    links = ms.graph.from_edge_index([sources, targets], nodes)
    edges = ms.graph.gcn_norm(links + links.T)
    features, labels = mx.array(np.eye(4)[groups] + rng.normal(size=(nodes, 4))), mx.array(groups)
    print(f"Graph network: communities from {known} labelled nodes of {edges!r}")
    model, optimizer = GraphNet(4, 4), optim.Adam(1e-2)

    def loss_of() -> mx.array:
        return nn.losses.cross_entropy(model(edges, features)[:known], labels[:known]).mean()

    for step in range(1, steps + 1):
        loss, gradients = nn.value_and_grad(model, loss_of)()
        optimizer.update(model, gradients)
        mx.eval(model.parameters(), optimizer.state)
        if step % 25 == 0:
            print(f"  step  {step:3}  loss {loss.item():.3f}", flush=True)
    return float((model(edges, features).argmax(axis=1) == labels)[known:].mean())


def surface(kind: int, count: int = 2000) -> np.ndarray:
    """Points on a sphere, a cube, a cylinder or an octahedron, of random size, turn and place."""
    points = rng.standard_normal((count, 3))
    x, y, z = np.abs(points).T
    radius = [
        np.hypot(np.hypot(x, y), z),
        np.max([x, y, z], 0),
        np.maximum(np.hypot(x, y), z),
        x + y + z,
    ]
    angle = rng.uniform(0, 2 * np.pi)
    turn = [[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]]
    return points / radius[kind][:, None] @ turn * rng.uniform(0.8, 1.2) + rng.uniform(-5, 5, 3)


def shapes(count: int) -> tuple[SparseTensor, mx.array]:
    kinds = rng.integers(0, 4, count)
    clouds = [surface(kind) for kind in kinds]
    points = np.concatenate(clouds)
    batch = np.repeat(np.arange(count), len(clouds[0]))
    return ops.voxelize(points, mx.ones((len(points), 1)), 0.2, batch_indices=batch), mx.array(
        kinds
    )


class ShapeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [(27, 1, 16), (8, 16, 32), (27, 32, 32)]  # taps, inputs, outputs
        self.weights = [mx.random.normal(s) * (4 / (s[0] * s[1])) ** 0.5 for s in layers]
        self.biases = [mx.zeros(s[2]) for s in layers]
        self.head = nn.Linear(32, 4)

    def __call__(self, x: SparseTensor, batch_size: int) -> mx.array:
        def relu(x: SparseTensor) -> SparseTensor:
            return x.replace(feats=mx.maximum(x.feats, 0))

        first, second, third = zip(self.weights, self.biases, strict=True)
        x = relu(ops.subm_conv3d(x, *first))
        x = relu(ops.conv3d(x, *second, kernel_size=2, stride=2))
        x = ops.max_pool3d(relu(ops.subm_conv3d(x, *third)))
        return self.head(ms.graph.readout(x.batch_indices, x.feats, "mean", num_graphs=batch_size))


def classify_shapes(steps: int = 400) -> float:
    print(f"3D network: four kinds of shape, in new batches like {shapes(16)[0]}")
    model = ShapeNet()
    optimizer = optim.Adam(optim.cosine_decay(1e-2, steps), bias_correction=True)

    def loss_of(x: SparseTensor, kinds: mx.array) -> mx.array:
        return nn.losses.cross_entropy(model(x, len(kinds)), kinds, reduction="mean")

    for step in range(1, steps + 1):
        loss, gradients = nn.value_and_grad(model, loss_of)(*shapes(16))
        optimizer.update(model, gradients)
        mx.eval(model.parameters(), optimizer.state)
        if step % 100 == 0:
            print(f"  step  {step:3}  loss {loss.item():.3f}", flush=True)
    x, kinds = shapes(200)
    return float((model(x, len(kinds)).argmax(axis=1) == kinds).mean())


if __name__ == "__main__":
    mx.random.seed(0)
    for task in (find_communities, classify_shapes):
        start = time.perf_counter()
        accuracy = task()
        print(f"  Held-out accuracy: {accuracy:.1%} after {time.perf_counter() - start:.1f} s\n")
