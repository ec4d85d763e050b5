import mlx.core as mx
import numpy as np
import pytest
from problems import FORMATS, random_entries
from twins import assert_close, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import graph

SIZES = [3, 0, 1, 5, 0]


def small_graphs(rng, formats):
    patterns = [random_entries(rng, (n, n), 9, rng.choice(formats)).pattern for n in SIZES]
    return [ms.from_pattern(pattern, random_array(rng, (pattern.nnz,))) for pattern in patterns]


@pytest.mark.parametrize("formats", [FORMATS, ["csr"], ["csc"]])
def test_a_batch_keeps_the_order_of_nodes_and_edges(formats, rng):
    graphs = small_graphs(rng, formats)
    edges, membership = graph.batch(iter(graphs))
    shifted = [np.array(graph.to_edge_index(g)) + sum(SIZES[:i]) for i, g in enumerate(graphs)]
    np.testing.assert_array_equal(graph.to_edge_index(edges), np.hstack(shifted))
    assert_close(edges.data, mx.concatenate([g.data for g in graphs]))
    assert graph.gather_targets(membership, mx.arange(5)).tolist() == [0, 0, 0, 2, 3, 3, 3, 3, 3]


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_readout(reduce, rng):
    _, membership = graph.batch(small_graphs(rng, FORMATS))
    x, numbers = random_array(rng, (9, 2)), np.repeat(np.arange(5), SIZES)
    parts = [to_numpy(x)[numbers == i] for i in range(5)]
    expected = np.array([getattr(p, reduce)(0) if len(p) else np.zeros(2) for p in parts])
    assert_close(graph.readout(membership, x, reduce), expected)
    assert_close(graph.readout(numbers[::-1], x[::-1], reduce, num_graphs=5), expected)
    assert_close(graph.readout(numbers, x, reduce), expected[:4])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: graph.batch([]), ValueError, "at least one"),
        (lambda: graph.batch(ms.eye(2)), TypeError, "list of graphs"),
        (lambda: graph.batch([ms.eye(2, 3)]), ValueError, "square"),
        (lambda: graph.readout([0, 1], mx.ones(3)), ValueError, "each node"),
        (lambda: graph.readout([0, 2], mx.ones(2), num_graphs=2), ValueError, "below num_graphs"),
        (lambda: graph.readout([[0, 1]], mx.ones(2)), ValueError, "one axis"),
        (lambda: graph.readout(ms.eye(2), mx.ones(2), num_graphs=3), ValueError, "num_graphs"),
    ],
)
def test_errors_name_the_rule(call, error, message):
    with pytest.raises(error, match=message):
        call()
