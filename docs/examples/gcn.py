"""Train the graph convolutional network of Kipf and Welling (2017) on a citation graph.

    uv run docs/examples/gcn.py cora.npz

The file holds `edges` (2, E), with both directions of each edge; CSR features as `features_data`,
`features_indices`, `features_indptr` and `features_shape`; `labels`; `train_idx` and `test_idx`.
"""

import argparse
import statistics
import zipfile
from typing import NamedTuple

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np

import mlx_sparse as ms


class Graph(NamedTuple):
    adjacency: ms.SparseArray
    features: ms.SparseArray
    labels: mx.array
    train_nodes: mx.array
    test_nodes: mx.array


def normalized_adjacency(edges: np.ndarray, nodes: int) -> ms.SparseArray:
    """D^-1/2 (A + I) D^-1/2."""
    links = ms.coo_array((np.ones(edges.shape[1]), edges), shape=(nodes, nodes)) + ms.eye(nodes)
    scale = ms.diags(mx.rsqrt(links.sum(axis=1)))
    return scale @ links @ scale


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

    def penalty(self) -> mx.array:
        return self.first.square().sum()


def train(
    network: type[nn.Module],
    graph: Graph,
    learning_rate: float = 0.01,
    epochs: int = 200,
    report_every: int = 0,
) -> float:
    """The accuracy on the test nodes. The defaults are the paper's settings."""
    adjacency, features, labels, train_nodes, test_nodes = graph
    model = network(features.shape[1], int(labels.max()) + 1)
    optimizer = optim.Adam(learning_rate, bias_correction=True)

    def loss_of_model() -> mx.array:
        logits = model(adjacency, features)[train_nodes]
        error = nn.losses.cross_entropy(logits, labels[train_nodes], reduction="mean")
        return error + 5e-4 * model.penalty() / 2

    for epoch in range(1, epochs + 1):
        loss, gradients = nn.value_and_grad(model, loss_of_model)()
        optimizer.update(model, gradients)
        mx.eval(model.parameters(), optimizer.state)
        if report_every and epoch % report_every == 0:
            print(f"  epoch {epoch:3}  loss {loss.item():.3f}", flush=True)
    model.eval()
    predicted = model(adjacency, features).argmax(axis=1)
    return float((predicted == labels)[test_nodes].mean())


def load(path: str, parser: argparse.ArgumentParser) -> Graph:
    try:
        with np.load(path) as file:
            buffers = tuple(file[f"features_{name}"] for name in ("data", "indices", "indptr"))
            features = ms.csr_array(buffers, shape=file["features_shape"])
            return Graph(
                normalized_adjacency(file["edges"], features.shape[0]),
                features / features.sum(axis=1)[:, None],
                *(mx.array(file[name]) for name in ("labels", "train_idx", "test_idx")),
            )
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        parser.error(f"cannot read a graph from {path}: {error}")


def communities(nodes: int = 3000, groups: int = 4, words: int = 200) -> Graph:
    """A generated graph. Each node links mostly within its group, and has words that hint at it."""
    rng = np.random.default_rng(0)
    ends = np.repeat(np.arange(nodes), 5)

    def near(choices: int, loyalty: float) -> np.ndarray:
        anywhere = rng.integers(0, choices, len(ends))
        own = anywhere // groups * groups + ends % groups
        return np.where(rng.random(len(ends)) < loyalty, own, anywhere)

    edges = np.stack([ends, near(nodes, 0.8)])
    return Graph(
        normalized_adjacency(np.hstack([edges, edges[::-1]]), nodes),
        ms.csr_array((np.ones(len(ends)), (ends, near(words, 0.3))), shape=(nodes, words)),
        labels=mx.arange(nodes) % groups,
        train_nodes=mx.arange(200),
        test_nodes=mx.arange(200, nodes),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("path", help="the graph, as an .npz file")
    graph = load(parser.parse_args().path, parser)
    scores = []
    for seed in range(5):
        mx.random.seed(seed)
        scores.append(100 * train(GCN, graph))
        print(f"Seed {seed}: {scores[-1]:.1f}%", flush=True)
    print(f"Mean test accuracy: {statistics.mean(scores):.1f}% ± {statistics.stdev(scores):.1f}")


if __name__ == "__main__":
    main()
