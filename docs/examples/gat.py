"""Train the graph attention network of Veličković et al. (2018).

    uv run docs/examples/gat.py [cora.npz]

The file is as for gcn.py. Without one, a graph of communities is generated.
"""

import argparse

import gcn
import mlx.core as mx
import mlx.nn as nn

import mlx_sparse as ms


class Attention(nn.Module):
    """Each head weighs a node's neighbours. The heads are a batch of values on one pattern."""

    def __init__(self, inputs: int, outputs: int, heads: int) -> None:
        super().__init__()
        self.weight = (
            mx.random.normal((heads, inputs, outputs)) * (2 / (inputs + heads * outputs)) ** 0.5
        )
        self.scores = mx.random.normal((heads, outputs, 2)) * outputs**-0.5
        self.dropout = nn.Dropout(0.6)

    def __call__(self, graph: ms.SparseArray, x: ms.SparseArray | mx.array) -> mx.array:
        x = x.with_data(self.dropout(x.data)) if ms.issparse(x) else self.dropout(x)
        messages = x @ self.weight  # (heads, nodes, outputs)
        own, neighbour = mx.split(messages @ self.scores, 2, axis=-1)
        # own[i] + neighbour[j] is a product of rank two, which is computed on the edges alone.
        ones = mx.ones_like(own)
        left, right = mx.concatenate([own, ones], -1), mx.concatenate([ones, neighbour], -1)
        logits = ms.sampled_matmul(graph, left, right.swapaxes(1, 2))
        attention = ms.softmax(logits.with_data(mx.maximum(logits.data, 0.2 * logits.data)), axis=1)
        return attention.with_data(self.dropout(attention.data)) @ messages


class GAT(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.first = Attention(inputs, 8, heads=8)
        self.second = Attention(64, classes, heads=1)

    def __call__(self, graph: ms.SparseArray, features: ms.SparseArray) -> mx.array:
        hidden = self.first(graph, features).transpose(1, 0, 2).flatten(1)
        return self.second(graph, mx.where(hidden > 0, hidden, mx.expm1(mx.minimum(hidden, 0))))[0]

    def penalty(self) -> mx.array:
        return sum(
            p.square().sum()
            for layer in (self.first, self.second)
            for p in (layer.weight, layer.scores)
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("path", nargs="?", help="the graph, as an .npz file")
    parser.add_argument("--epochs", type=int, default=200)
    arguments = parser.parse_args()
    graph = gcn.load(arguments.path, parser) if arguments.path else gcn.communities()
    mx.random.seed(0)
    accuracy = gcn.train(GAT, graph, learning_rate=0.005, epochs=arguments.epochs, report_every=20)
    print(f"Test accuracy: {accuracy:.1%}")


if __name__ == "__main__":
    main()
