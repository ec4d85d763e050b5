"""Train the graph attention network of Veličković et al. (2018).

    uv run docs/examples/gat.py [cora.npz]

The file is as for gcn.py. Without one, a graph of communities is generated.
"""

import gcn
import mlx.core as mx
import mlx.nn as nn
from mlx.utils import tree_flatten

import mlx_sparse as ms
from mlx_sparse import graph


class Attention(nn.Module):
    def __init__(self, inputs: int, outputs: int, heads: int) -> None:
        super().__init__()
        self.linear = ms.nn.Linear(inputs, heads * outputs, bias=False)
        self.scores = mx.random.normal((2, 1, heads, outputs)) * outputs**-0.5
        self.dropout = nn.Dropout(0.6)

    def __call__(self, edges: ms.SparseArray, x: ms.SparseArray | mx.array) -> mx.array:
        x = x.with_data(self.dropout(x.data)) if ms.issparse(x) else self.dropout(x)
        x = self.linear(x).reshape(-1, *self.scores.shape[2:])  # (nodes, heads, outputs)
        own, other = (x * self.scores).sum(-1)
        scores = graph.gather_targets(edges, own) + graph.gather_sources(edges, other)
        attention = graph.edge_softmax(edges, nn.leaky_relu(scores, 0.2))
        return graph.propagate(edges, x, self.dropout(attention)).flatten(1)


class GAT(nn.Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.first, self.second = Attention(inputs, 8, heads=8), Attention(64, classes, heads=1)

    def __call__(self, edges: ms.SparseArray, features: ms.SparseArray) -> mx.array:
        return self.second(edges, nn.elu(self.first(edges, features)))

    def penalty(self) -> mx.array:
        return sum(p.square().sum() for _, p in tree_flatten(self.parameters()))


if __name__ == "__main__":
    data, epochs = gcn.from_command_line(__doc__)
    print(f"Test accuracy: {gcn.train(GAT, data, epochs, learning_rate=0.005):.1%}")
