"""A training step of a graph attention network, against PyTorch's scatter operations."""

from collections.abc import Iterator

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import torch
from harness import Case, race
from matrices import narrow, power_law_graph
from torch.nn import functional

import mlx_sparse as ms

FEATURES, CLASSES, RATE = 64, 16, 0.01
rng = np.random.default_rng(0)


def our_layer(edges: ms.SparseArray, x: mx.array, weight: mx.array, a: mx.array) -> mx.array:
    linear = ms.nn.Linear(*weight.shape, bias=False).update({"weight": weight.T})
    x = linear(x).reshape(len(x), *a.shape[1:])
    own, other = ((x * side).sum(-1) for side in a)
    scores = ms.graph.gather_targets(edges, own) + ms.graph.gather_sources(edges, other)
    attention = ms.graph.edge_softmax(edges, nn.leaky_relu(scores, 0.2))
    return ms.graph.propagate(edges, x, attention).flatten(1)


def peer_layer(
    edge_index: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, a: torch.Tensor
) -> torch.Tensor:
    source, target = edge_index
    x = (x @ weight).view(len(x), *a.shape[1:])
    own, other = ((x * side).sum(-1) for side in a)
    scores = functional.leaky_relu(own.index_select(0, target) + other.index_select(0, source), 0.2)
    peaks = torch.zeros_like(own).scatter_reduce(
        0, target[:, None].expand_as(scores), scores.detach(), "amax", include_self=False
    )
    weights = (scores - peaks.index_select(0, target)).exp()
    totals = torch.zeros_like(own).index_add_(0, target, weights)
    messages = (weights / totals.index_select(0, target))[..., None] * x.index_select(0, source)
    return torch.zeros_like(x).index_add_(0, target, messages).flatten(1)


def training_step(edges: ms.SparseArray, heads: int) -> Case:
    """Two layers, of 64 channels and then one head for the classes. Gives gradients and updates."""
    nodes = edges.shape[0]
    features = rng.standard_normal((nodes, FEATURES), np.float32)
    labels = rng.integers(0, CLASSES, nodes)
    shapes = [(FEATURES, 64), (2, heads, 64 // heads), (64, CLASSES), (2, 1, CLASSES)]
    start = [rng.standard_normal(shape, np.float32) / 8 for shape in shapes]
    x, y, parameters = mx.array(features), mx.array(labels), list(map(mx.array, start))
    edge_index = torch.tensor(np.array(ms.graph.to_edge_index(edges), np.int64))
    x_peer, y_peer = torch.tensor(features), torch.tensor(labels)
    leaves = [torch.tensor(p, requires_grad=True) for p in start]

    def loss_of(p: list[mx.array]) -> mx.array:
        logits = our_layer(edges, nn.elu(our_layer(edges, x, *p[:2])), *p[2:])
        return nn.losses.cross_entropy(logits, y, reduction="mean")

    def ours() -> list[mx.array]:
        gradients = mx.grad(loss_of)(parameters)
        return [*gradients, *(p - RATE * g for p, g in zip(parameters, gradients, strict=True))]

    def peer() -> list[torch.Tensor]:
        hidden = functional.elu(peer_layer(edge_index, x_peer, *leaves[:2]))
        loss = functional.cross_entropy(peer_layer(edge_index, hidden, *leaves[2:]), y_peer)
        gradients = torch.autograd.grad(loss, leaves)
        return [*gradients, *(p - RATE * g for p, g in zip(leaves, gradients, strict=True))]

    name = f"power law, {heads} head{'s' * (heads > 1)}"
    return Case("GAT training step", name, ours, {"PyTorch": peer})


def cases() -> Iterator[Case]:
    edges = ms.graph.add_self_loops(ms.from_scipy(narrow(power_law_graph(170_000, 2_300_000))))
    for heads in (8, 1):
        yield training_step(edges, heads)


if __name__ == "__main__":
    race(cases)
