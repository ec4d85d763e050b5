import itertools

import mlx.core as mx
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph

import mlx_sparse as ms

rng = np.random.default_rng(0)
DENSE = rng.integers(1, 9, (12, 12)) * (rng.random((12, 12)) < 0.2) + np.eye(12, dtype=int)
GRAPH = sp.csr_array(DENSE)
CALLS = {
    "connected_components": {"connection": "strong"},
    "shortest_path": {"indices": [3, -1], "return_predecessors": True},
    "dijkstra": {"indices": [0, 5], "min_only": True, "return_predecessors": True, "limit": 9},
    "bellman_ford": {"indices": 2, "directed": False},
    "johnson": {"unweighted": True},
    "floyd_warshall": {},
    "yen": {"source": 0, "sink": 4, "K": 3, "directed": False},
    "breadth_first_order": {"i_start": 1},
    "depth_first_order": {"i_start": 1, "directed": False, "return_predecessors": False},
    "breadth_first_tree": {"i_start": 1},
    "depth_first_tree": {"i_start": 1},
    "reconstruct_path": {"predecessors": csgraph.breadth_first_order(GRAPH, 1)[1]},
    "minimum_spanning_tree": {},
    "reverse_cuthill_mckee": {},
    "maximum_bipartite_matching": {"perm_type": "column"},
    "min_weight_full_bipartite_matching": {"maximize": True},
    "structural_rank": {},
    "maximum_flow": {"source": 1, "sink": 4},
}


def assert_same(ours, theirs):
    if hasattr(theirs, "flow"):
        ours, theirs = (ours.flow_value, ours.flow), (theirs.flow_value, theirs.flow)
    if type(theirs) is tuple:
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif sp.issparse(theirs):
        assert_array_equal(ours.todense(), theirs.toarray())
    else:
        assert isinstance(ours, mx.array if isinstance(theirs, np.ndarray) else int)
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", sorted({*ms.csgraph.__all__} - {"laplacian"}))
def test_each_routine_gives_scipys_result(name):
    if not hasattr(csgraph, name):
        pytest.skip("this SciPy lacks it")
    half = ms.coo_array(DENSE / 2)
    row, col = (np.tile(i, 2).astype(np.int64) for i in half.coords)
    duplicates = ms.coo_array((mx.tile(half.data, 2), (row, col)), DENSE.shape)
    expected = getattr(csgraph, name)(GRAPH, **CALLS[name])
    for graph in (duplicates, ms.csc_array(DENSE, dtype=mx.float64), GRAPH, DENSE):
        assert_same(getattr(ms.csgraph, name)(graph, **CALLS[name]), expected)


@pytest.mark.parametrize("options", list(itertools.product([False, True], repeat=3)))
def test_the_laplacian_is_scipys(options):
    options = dict(zip(("normed", "use_out_degree", "symmetrized"), options, strict=True))
    ours = ms.csgraph.laplacian(GRAPH, return_diag=True, dtype=mx.float64, **options)
    theirs = csgraph.laplacian(DENSE.astype(float), return_diag=True, **options)
    assert_allclose(ours[0].todense(), theirs[0], rtol=1e-14)
    assert_allclose(ours[1], theirs[1], rtol=1e-14)


def test_a_stored_zero_is_an_edge_but_a_stored_false_is_not():
    path = ms.diags([0.0, 2.0], 1)
    assert ms.csgraph.connected_components(path)[0] == 1
    assert ms.csgraph.connected_components(path > 0)[0] == 2
    assert ((path > 0).to_scipy().nnz, (path > 0).to_scipy().dtype) == (1, bool)


def test_a_derivative_raises_unless_the_result_is_only_structure():
    a = ms.csr_array(DENSE)
    with pytest.raises(ValueError, match="no derivative"):
        mx.grad(lambda a: ms.csgraph.dijkstra(a, indices=0)[0])(a)
    with pytest.raises(ValueError, match="no derivative"):
        mx.grad(lambda a: ms.csgraph.minimum_spanning_tree(a).sum())(a)
    tree = csgraph.minimum_spanning_tree(GRAPH).toarray() != 0
    gradient = mx.grad(lambda a: a[ms.csgraph.minimum_spanning_tree(a) != 0].sum())(a)
    assert_array_equal(gradient.todense(), tree)


A = ms.csr_array(DENSE)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.breadth_first_order(A, 12), ValueError, "12 nodes"),
        (lambda g: g.depth_first_tree(A, -13), ValueError, "12 nodes"),
        (lambda g: g.dijkstra(A, indices=[2**32]), ValueError, "12 nodes"),
        (lambda g: g.reconstruct_path(A, [99] * 12), ValueError, "12 nodes"),
        (lambda g: g.reconstruct_path(A, [0]), ValueError, "shape"),
        (lambda g: g.dijkstra(-A), ValueError, "bellman_ford"),
        (lambda g: g.bellman_ford(-A), csgraph.NegativeCycleError, "cycle"),
        (lambda g: g.shortest_path(A * np.nan), ValueError, "NaN"),
        (lambda g: g.shortest_path(ms.eye(10**5)), OverflowError, "distances"),
        (lambda g: g.maximum_flow(A / 3, 0, 1), ValueError, "whole numbers"),
        (lambda g: g.connected_components(A[1:, :]), ValueError, "square"),
        (lambda g: g.connected_components(A * 1j), TypeError, "real"),
        (lambda g: g.connected_components(A * mx.ones((2, 1, 1))), ValueError, "batch"),
        (lambda g: mx.compile(g.reverse_cuthill_mckee)(A), ValueError, "traced"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(ms.csgraph)


def test_graphs_of_no_node_and_of_one():
    orders = [ms.csgraph.reverse_cuthill_mckee(ms.csr_array((n, n))).tolist() for n in (0, 1)]
    assert orders == [[], [0]]
