"""Train the graph convolutional network of Kipf and Welling (2017) on a citation graph.

    uv run docs/examples/gcn.py cora.npz

The file holds `edges` (2, E), with both directions of each edge; CSR features as `features_data`,
`features_indices`, `features_indptr` and `features_shape`; `labels`; `train_idx` and `test_idx`.
"""

import argparse
import statistics
import zipfile

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np

import mlx_sparse as ms


def normalized_adjacency(edges: np.ndarray, nodes: int) -> ms.COOArray:
    """D^-1/2 (A + I) D^-1/2."""
    row, col = np.concatenate([edges, np.tile(np.arange(nodes), (2, 1))], axis=1)
    links = ms.coo_array((mx.ones(len(row)), (row, col)), shape=(nodes, nodes))
    scale = mx.rsqrt(links @ mx.ones(nodes))
    return links.with_data(scale[links.row] * scale[links.col])


class GCN(nn.Module):
    def __init__(self, inputs: int, classes: int, hidden: int = 16) -> None:
        super().__init__()
        glorot = nn.init.glorot_uniform()
        self.first = glorot(mx.zeros((inputs, hidden)))
        self.second = glorot(mx.zeros((hidden, classes)))
        self.dropout = nn.Dropout(0.5)

    def __call__(self, adjacency: ms.SparseArray, features: ms.SparseArray) -> mx.array:
        features = features.with_data(self.dropout(features.data))
        hidden = mx.maximum(adjacency @ (features @ self.first), 0)
        return adjacency @ (self.dropout(hidden) @ self.second)


def train(
    adjacency: ms.SparseArray,
    features: ms.SparseArray,
    labels: mx.array,
    train_nodes: mx.array,
    test_nodes: mx.array,
    report_every: int = 0,
) -> float:
    """The accuracy on the test nodes after 200 epochs, with the paper's settings."""
    model = GCN(features.shape[1], int(labels.max()) + 1)
    optimizer = optim.Adam(0.01, bias_correction=True)

    def loss_of_model() -> mx.array:
        logits = model(adjacency, features)[train_nodes]
        decay = 5e-4 * model.first.square().sum() / 2
        return nn.losses.cross_entropy(logits, labels[train_nodes], reduction="mean") + decay

    for epoch in range(1, 201):
        loss, gradients = nn.value_and_grad(model, loss_of_model)()
        optimizer.update(model, gradients)
        mx.eval(model.parameters(), optimizer.state)
        if report_every and epoch % report_every == 0:
            print(f"  epoch {epoch:3}  loss {loss.item():.3f}", flush=True)
    model.eval()
    predicted = model(adjacency, features).argmax(axis=1)
    return float((predicted == labels)[test_nodes].mean())


def load(path: str) -> tuple[ms.SparseArray, ms.SparseArray, mx.array, mx.array, mx.array]:
    with np.load(path) as file:
        buffers = tuple(file[f"features_{name}"] for name in ("data", "indices", "indptr"))
        features = ms.csr_array(buffers, shape=file["features_shape"])
        totals = features @ mx.ones(features.shape[1])
        return (
            normalized_adjacency(file["edges"], features.shape[0]),
            features.with_data(features.data / totals[features.pattern.row]),
            *(mx.array(file[name]) for name in ("labels", "train_idx", "test_idx")),
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("path", help="the graph, as an .npz file")
    path = parser.parse_args().path
    try:
        graph = load(path)
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        parser.error(f"cannot read a graph from {path}: {error}")

    scores = []
    for seed in range(5):
        mx.random.seed(seed)
        scores.append(100 * train(*graph))
        print(f"Seed {seed}: {scores[-1]:.1f}%", flush=True)
    print(f"Mean test accuracy: {statistics.mean(scores):.1f}% ± {statistics.stdev(scores):.1f}")


if __name__ == "__main__":
    main()
