"""Train the graph convolutional network of Kipf and Welling (2017) on a citation graph.

    uv run docs/examples/gcn.py [cora.npz]

The file holds `edges` (2, E), with both directions of each edge; CSR features as `features_data`,
`features_indices`, `features_indptr` and `features_shape`; `labels`; `train_idx` and `test_idx`.
Without one, a graph of communities is generated.
"""

import argparse
import zipfile

import mlx.core as mx
import mlx.nn as nn
import mlx.optimizers as optim
import numpy as np

import mlx_sparse as ms

# The edges, the features, the labels, and the nodes to train and to test on.
Data = tuple[ms.SparseArray, ms.SparseArray, mx.array, mx.array, mx.array]


class GCN(nn.Module):
    def __init__(self, inputs: int, classes: int, hidden: int = 16) -> None:
        super().__init__()
        glorot = nn.init.glorot_uniform()
        self.first = glorot(mx.zeros((inputs, hidden)))
        self.second = glorot(mx.zeros((hidden, classes)))
        self.dropout = nn.Dropout(0.5)

    def __call__(self, edges: ms.SparseArray, features: ms.SparseArray) -> mx.array:
        features = features.with_data(self.dropout(features.data))
        hidden = mx.maximum(edges @ (features @ self.first), 0)
        return edges @ (self.dropout(hidden) @ self.second)

    def penalty(self) -> mx.array:
        return self.first.square().sum()


def train(
    network: type[nn.Module], data: Data, epochs: int, learning_rate: float = 0.01, seed: int = 0
) -> float:
    """The accuracy on the test nodes."""
    edges, features, labels, train_nodes, test_nodes = data
    edges = ms.graph.gcn_norm(edges.tocsr())
    mx.random.seed(seed)
    model = network(features.shape[1], int(labels.max()) + 1)
    optimizer = optim.Adam(learning_rate, bias_correction=True)

    def loss() -> mx.array:
        error = nn.losses.cross_entropy(model(edges, features)[train_nodes], labels[train_nodes])
        return error.mean() + 5e-4 * model.penalty() / 2

    for _ in range(epochs):
        optimizer.update(model, nn.value_and_grad(model, loss)()[1])
        mx.eval(model.parameters(), optimizer.state)
    return float((model.eval()(edges, features).argmax(axis=1) == labels)[test_nodes].mean())


def load(path: str) -> Data:
    with np.load(path) as file:
        buffers = tuple(file[f"features_{name}"] for name in ("data", "indices", "indptr"))
        features = ms.csr_array(buffers, shape=file["features_shape"])
        edges = ms.graph.from_edge_index(file["edges"], features.shape[0])
        rest = (mx.array(file[name]) for name in ("labels", "train_idx", "test_idx"))
        return edges, features / features.sum(axis=1)[:, None], *rest


def communities(nodes: int = 3000, groups: int = 4, words: int = 200) -> Data:
    """Each node links mostly within its group, and has words that hint at it."""
    rng, ends = np.random.default_rng(0), np.repeat(np.arange(nodes), 5)

    def near(choices: int, loyalty: float) -> np.ndarray:
        anywhere = rng.integers(0, choices, len(ends))
        own = anywhere // groups * groups + ends % groups
        return np.where(rng.random(len(ends)) < loyalty, own, anywhere)

    links = ms.graph.from_edge_index([ends, near(nodes, 0.8)], nodes)
    features = ms.csr_array((np.ones(len(ends)), (ends, near(words, 0.3))), shape=(nodes, words))
    return links + links.T, features, mx.arange(nodes) % groups, *mx.arange(nodes).split([200])


def from_command_line(usage: str) -> tuple[Data, int]:
    parser = argparse.ArgumentParser(
        description=usage, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("path", nargs="?", help="the graph, as an .npz file")
    parser.add_argument("--epochs", type=int, default=200)
    arguments = parser.parse_args()
    try:
        return load(arguments.path) if arguments.path else communities(), arguments.epochs
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        parser.error(f"cannot read a graph from {arguments.path}: {error}")


if __name__ == "__main__":
    data, epochs = from_command_line(__doc__)
    scores = [100 * train(GCN, data, epochs, seed=seed) for seed in range(5)]
    print(f"Mean test accuracy: {np.mean(scores):.1f}% ± {np.std(scores, ddof=1):.1f}")
