"""What a layer of graph attention asks of the GPU."""

import census

# isort: split
import mlx.core as mx
import numpy as np

from mlx_sparse import graph

NODES, EDGES, HEADS, CHANNELS = 10_000, 200_000, 8, 8


def table() -> census.Table:
    census.skip_first_use_checks()
    with mx.stream(mx.cpu):
        edges = graph.from_edge_index(np.random.default_rng(0).integers(0, NODES, (2, EDGES)))
        x, own = mx.zeros((NODES, HEADS, CHANNELS)), mx.zeros((NODES, HEADS))
        mx.eval(edges, x, own)

    def layer(x: mx.array, own: mx.array) -> mx.array:
        scores = graph.gather_targets(edges, own) + graph.gather_sources(edges, own)
        return graph.propagate(edges, x, graph.edge_softmax(edges, scores))

    # The first call groups the edges.
    mx.vjp(layer, [x, own], [x])
    with census.Census() as step:
        step.count_without_running(mx.vjp(layer, [x, own], [x]))
    primitives = [p for each in step.evaluations for p in each.primitives.values()]
    rows = [
        ("Blocking evaluations, with the result's own", step.waits().total(), 1),
        ("Primitives launched, with gradients", step.launches().total(), 40),
        ("Primitives on the CPU", sum(not p.on_gpu for p in primitives), 0),
        ("Largest array over edges x heads", max(p.size for p in primitives) / EDGES / HEADS, 1),
    ]
    return census.Table("A layer of graph attention", [census.Count(*row) for row in rows])
