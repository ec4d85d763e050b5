import mlx.core as mx
import numpy as np
import pytest
from problems import FORMATS, make_entries
from twins import assert_close, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import graph

NODES, EDGES = 40, 300
each_format = pytest.mark.parametrize("format", FORMATS)


def skewed(rng, format):
    """A multigraph with hubs, and with nodes that receive nothing."""
    row = (NODES * rng.random(EDGES) ** 4).astype(int)
    e = make_entries(row, rng.integers(0, NODES, EDGES), (NODES, NODES), format)
    return e, ms.from_pattern(e.pattern, random_array(rng, (EDGES,)))


def assert_is_part(part, nodes, ids, e, edges):
    ids, ends = np.array(ids), np.array(nodes, int)[np.array(graph.to_edge_index(part))]
    assert part.shape == (len(nodes), len(nodes))
    assert len(set(ids)) == len(ids)
    np.testing.assert_array_equal(ends, [e.col[ids], e.row[ids]])
    np.testing.assert_array_equal(part.data, np.array(edges.data)[ids])


@each_format
@pytest.mark.parametrize("count", [0, 1, 25, NODES])
def test_subgraph(format, count, rng):
    (e, edges), nodes = skewed(rng, format), rng.permutation(NODES)[:count]
    part, ids = graph.subgraph(edges, nodes.tolist(), return_edge_ids=True)
    assert_is_part(part, nodes, ids, e, edges)
    inside = np.isin(e.row, nodes) & np.isin(e.col, nodes)
    assert sorted(ids.tolist()) == np.flatnonzero(inside).tolist()
    mask = np.isin(np.arange(NODES), nodes)
    expected = to_numpy(edges.todense())[mask][:, mask]
    assert_close(graph.subgraph(edges, mx.array(mask)).todense(), expected)
    gradient = mx.grad(lambda a: graph.subgraph(a, nodes).data.sum())(edges)
    np.testing.assert_array_equal(gradient.data, inside)


@each_format
@pytest.mark.parametrize("fanouts", [[3], [2, 5], [0, 4], [-1, 1, 2], [2**70]])
def test_each_hop_draws_from_the_nodes_that_are_new(format, fanouts, rng):
    (e, edges), seeds = skewed(rng, format), [7, 0, 39, 2]
    part, nodes, ids = graph.sample_neighbors(edges, seeds, fanouts, rng=1, return_edge_ids=True)
    assert_is_part(part, nodes, ids, e, edges)
    assert nodes[:4].tolist() == seeds
    row, col = e.row[np.array(ids)], e.col[np.array(ids)]
    frontier, reached = set(seeds), set(seeds)
    for fanout in fanouts:
        for node in frontier:
            degree = int((e.row == node).sum())
            assert (row == node).sum() == (degree if fanout < 0 else min(degree, fanout))
        frontier = set(col[np.isin(row, list(frontier))]) - reached
        reached |= frontier
    assert sorted(nodes.tolist()) == sorted(reached)
    assert not frontier & set(row)


def test_a_seed_fixes_the_sample(rng):
    _, edges = skewed(rng, "coo")

    def drawn(seed):
        return graph.sample_neighbors(edges, [0, 1], 4, rng=seed, return_edge_ids=True)[2].tolist()

    assert drawn(3) == drawn(3) != drawn(4)
    mx.random.seed(5)
    first, second = drawn(None), drawn(None)
    mx.random.seed(5)
    assert drawn(None) == first != second
    assert graph.sample_neighbors(edges, [], [2, 2])[0].shape == (0, 0)


@pytest.mark.parametrize("fanout", [2, 3])
def test_every_set_of_edges_is_as_likely(fanout):
    nodes, degree = 20_000, 5
    indices, indptr = np.tile(np.arange(degree), nodes), degree * np.arange(nodes + 1)
    edges = ms.csr_array((np.ones(len(indices)), indices, indptr), (nodes, nodes))
    part, _ = graph.sample_neighbors(edges, np.arange(nodes), fanout, rng=0)
    sets = (1 << np.array(part.indices).reshape(nodes, fanout)).sum(1)
    counts = np.unique(sets, return_counts=True)[1]
    # Five standard deviations.
    assert len(counts) == 10
    assert np.abs(counts - 2000).max() < 212


@each_format
@pytest.mark.parametrize("largest", [True, False])
def test_top_k(format, largest, rng):
    e, edges = skewed(rng, format)
    weights = rng.choice([-np.inf, -2, -1, 0, 1, 2, 3, np.inf, np.nan], EDGES)
    keys = np.where(np.isnan(weights), np.inf, weights) * (-1 if largest else 1)
    order = np.lexsort((e.col, keys))
    for k in (0, 1, 3, 20, 2**40):
        expected = sorted(p for i in range(NODES) for p in order[e.row[order] == i][:k])
        kept, ids = graph.top_k(edges.with_data(weights), k, largest=largest, return_edge_ids=True)
        assert (ids.tolist(), kept.format) == (expected, format)
        assert_is_part(kept, range(NODES), ids, e, edges.with_data(weights))


def test_the_kept_weights_have_derivatives():
    edges = ms.csr_array([[1.0, 3.0, 2.0]])
    assert mx.grad(lambda a: graph.top_k(a, 2).data.square().sum())(edges).data.tolist() == [
        0,
        6,
        4,
    ]


def test_a_graph_of_mostly_empty_rows_costs_what_its_edges_do():
    edges = graph.from_edge_index([[5, 6], [2**31 - 2] * 2], weights=[1.0, 2.0])
    assert graph.top_k(edges, 1).data.tolist() == [2]
    assert graph.edge_softmax(edges, mx.zeros(2)).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: graph.subgraph(g, [1, 0, 1]), ValueError, "1 repeats"),
        (lambda g: graph.subgraph(g, [3]), ValueError, "from 0 to 2"),
        (lambda g: graph.subgraph(g, [-1]), ValueError, "from 0 to 2"),
        (lambda g: graph.subgraph(g, [True]), ValueError, "mask"),
        (lambda g: graph.subgraph(g, [0.5]), TypeError, "integers"),
        (lambda g: graph.subgraph(g, 1), ValueError, "one axis"),
        (lambda g: graph.subgraph(g[:2, :], [0]), ValueError, "square"),
        (lambda g: graph.sample_neighbors(g, [0], -2), ValueError, "at least -1"),
        (lambda g: graph.sample_neighbors(g, [0], []), ValueError, "one hop"),
        (lambda g: graph.sample_neighbors(g, [0], 1.5), TypeError, "integer"),
        (lambda g: graph.top_k(g, -1), ValueError, "at least 0"),
        (lambda g: graph.top_k(g * 1j, 1), TypeError, "real"),
        (lambda g: mx.compile(lambda a: graph.top_k(a, 1).data)(g), ValueError, "traced"),
    ],
)
def test_errors_name_the_rule(call, error, message):
    with pytest.raises(error, match=message):
        call(ms.eye(3))
