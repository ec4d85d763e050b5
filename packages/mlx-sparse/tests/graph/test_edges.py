import mlx.core as mx
import numpy as np
import pytest
from problems import FORMATS, one_hot, random_entries
from twins import SINGLES, assert_close, check_twins, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import graph


def test_an_edge_list_comes_back_in_its_order(rng):
    edge_index, weights = rng.integers(0, [[3], [5]], (2, 30)), rng.random(30)
    edges = graph.from_edge_index(edge_index, (4, 6), weights)
    expected = np.zeros((6, 4))
    np.add.at(expected, (edge_index[1], edge_index[0]), weights)
    assert_close(edges.todense(), expected)
    assert_close(edges.data, weights)
    assert graph.to_edge_index(edges).tolist() == edge_index.tolist()
    assert edges.tocsr().nnz == 30
    assert graph.from_edge_index(edge_index).shape == (5, 5)
    assert graph.from_edge_index([[], []]).shape == (0, 0)


@pytest.mark.parametrize("format", FORMATS)
def test_self_loops(format, rng):
    e = random_entries(rng, (4, 4), 20, format)
    edges, loops = ms.from_pattern(e.pattern, random_array(rng, (20,))), rng.random(4)
    dense = to_numpy(edges.todense())
    for weight in (2, loops, mx.array(0.5)):
        added = graph.add_self_loops(edges, weight)
        assert (added.format, added.nnz) == (format, 24)
        assert_close(added.todense(), dense + np.eye(4) * np.array(weight))
    others = e.row != e.col
    removed = graph.remove_self_loops(edges)
    assert graph.to_edge_index(removed).tolist() == [e.col[others].tolist(), e.row[others].tolist()]
    assert_close(removed.data, to_numpy(edges.data)[others])
    assert graph.add_self_loops(edges.astype(mx.float16)).dtype == mx.float16


@pytest.mark.parametrize("format", FORMATS)
def test_gcn_norm(format, rng):
    e = random_entries(rng, (6, 6), 15, format)

    def dense(weights):
        a = (one_hot(e.row, 6, weights).T * weights) @ one_hot(e.col, 6, weights) + mx.eye(6)
        return a / mx.sqrt(a.sum(1)[:, None] * a.sum(1))

    def sparse(weights):
        return graph.gcn_norm(ms.from_pattern(e.pattern, weights)).todense()

    for stack in [(), *SINGLES, ("grad", "grad")]:
        check_twins(sparse, dense, [mx.array(rng.random(15) / 8, mx.float32)], stack)


def test_a_node_that_receives_nothing_has_finite_weights_and_gradients():
    def normalized(weights):
        edges = graph.from_edge_index([[0, 1], [1, 1]], weights=weights)
        return graph.gcn_norm(edges, self_loops=False).data

    weights = mx.array([3.0, 1.0])
    assert normalized(weights).tolist() == [0, 0.25]
    assert_close(mx.grad(lambda w: normalized(w).sum())(weights), np.array([-1, 3]) / 16)


def test_a_mask_is_a_graph_once_its_false_entries_are_dropped():
    mask = ms.csr_array([[0.0, 3.0], [3.0, 1.0]]) > 2
    with pytest.raises(ValueError, match="eliminate_zeros"):
        graph.to_edge_index(mask)
    edges = mask.eliminate_zeros()
    assert_close(graph.gcn_norm(edges).todense(), np.full((2, 2), 0.5))
    assert graph.propagate(edges, [1.5, 2.5]).tolist() == [2.5, 1.5]
    assert graph.propagate(graph.batch([edges, edges])[0], [1, 2, 3, 4]).tolist() == [2, 1, 4, 3]
    assert graph.top_k(edges, 1).nnz == graph.subgraph(edges, [1, 0]).nnz == 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: graph.from_edge_index([[0, 1]] * 3), ValueError, r"shape \(2, E\)"),
        (lambda: graph.from_edge_index([[0.5], [1]]), TypeError, "integers"),
        (lambda: graph.from_edge_index([[-1], [1]]), ValueError, "negative"),
        (lambda: graph.from_edge_index([[3], [1]], 3), ValueError, "below num_nodes"),
        (lambda: graph.from_edge_index([[0], [2]], (3, 2)), ValueError, r"num_nodes\[1\]"),
        (lambda: graph.from_edge_index([[0], [2]], (3, 3, 3)), ValueError, "one number or two"),
        (lambda: graph.from_edge_index([[0], [2**40]]), OverflowError, "num_nodes"),
        (lambda: graph.from_edge_index([[0], [1]], weights=[1, 2]), ValueError, "weights"),
        (lambda: mx.compile(graph.from_edge_index)(mx.array([[0], [1]])), ValueError, "traced"),
        (lambda: graph.add_self_loops(ms.eye(2, 3)), ValueError, "square"),
        (lambda: graph.add_self_loops(ms.eye(2), [1, 2, 3]), ValueError, "weight"),
        (lambda: graph.gcn_norm(ms.eye(2) * 1j), TypeError, "real"),
    ],
)
def test_errors_name_the_rule(call, error, message):
    with pytest.raises(error, match=message):
        call()
