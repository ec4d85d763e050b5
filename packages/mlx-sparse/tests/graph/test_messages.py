"""Message passing, against dense MLX and loops over the edges."""

import mlx.core as mx
import numpy as np
import pytest
from problems import FORMATS, make_entries, one_hot, random_entries
from twins import SINGLES, assert_close, check_twins, name_of, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import graph

REDUCTIONS = ["sum", "mean", "max", "min"]
STACKS = [(), *SINGLES, ("grad", "grad"), ("jvp", "grad"), ("compile", "vmap", "grad")]
each_format = pytest.mark.parametrize("format", FORMATS)
each_reduction = pytest.mark.parametrize("reduce", REDUCTIONS)


def multigraph(rng, format):
    """Unsorted and bipartite, with repeated edges, zero weights and rows without edges."""
    e = make_entries(rng.choice([0, 2, 3, 5], 16), rng.integers(0, 4, 16), (7, 4), format)
    return e, ms.from_pattern(e.pattern, mx.array(rng.integers(0, 3, 16)))


def dense_aggregate(e, values, reduce):
    members = one_hot(e.row, 7, values).T.reshape(7, 16, *[1] * (values.ndim - 1))
    if reduce in ("sum", "mean"):
        return (members * values).sum(1) / (
            mx.maximum(members.sum(1), 1) if reduce == "mean" else 1
        )
    outside = 1e3 * (1 - members) * (-1 if reduce == "max" else 1)
    return getattr(mx, reduce)(values + outside, axis=1) * members.max(1)


def dense_gather(at, size, x):
    return mx.tensordot(one_hot(at, size, x), x, 1)


@each_format
@each_reduction
@pytest.mark.parametrize("trailing", [(), (3,), (2, 3)])
def test_aggregate(format, reduce, trailing, rng):
    e, edges = multigraph(rng, format)
    arrays = [random_array(rng, (16, *trailing))]
    for stack in STACKS if trailing == (3,) else [(), ("grad",)]:
        sparse = lambda v: graph.aggregate(edges, v, reduce)  # noqa: E731
        check_twins(sparse, lambda v: dense_aggregate(e, v, reduce), arrays, stack)


@each_format
@each_reduction
@pytest.mark.parametrize(("heads", "channels"), [((), ()), ((), (3,)), ((2,), (3,)), ((2,), ())])
def test_propagate(format, reduce, heads, channels, rng):
    e, edges = multigraph(rng, format)

    def dense(x, weights):
        weights = weights.reshape(*weights.shape, *[1] * len(channels))
        return dense_aggregate(e, weights * dense_gather(e.col, 4, x), reduce)

    arrays = [random_array(rng, (4, *heads, *channels)), random_array(rng, (16, *heads))]
    for stack in [(), *SINGLES]:
        check_twins(lambda x, w: graph.propagate(edges, x, w, reduce), dense, arrays, stack)


def test_propagate_uses_the_weights_of_the_graph(rng):
    _, edges = multigraph(rng, "coo")
    x = random_array(rng, (4, 3))
    assert_close(graph.propagate(edges, x), to_numpy(edges.todense()) @ to_numpy(x))


@each_format
@pytest.mark.parametrize("stack", STACKS, ids=name_of)
def test_an_attention_layer(format, stack, rng):
    e, edges = multigraph(rng, format)

    def sparse(own, other, x):
        scores = graph.gather_targets(edges, own) * graph.gather_sources(edges, other)
        return graph.propagate(edges, x, graph.edge_softmax(edges, scores))

    def dense(own, other, x):
        weights = mx.exp(e.gather_rows(own) * e.gather_columns(other))
        weights /= e.gather_rows(e.sum_into_rows(weights))
        return dense_aggregate(e, weights[..., None] * dense_gather(e.col, 4, x), "sum")

    arrays = [random_array(rng, shape) / 2 for shape in [(7, 2), (4, 2), (4, 2, 3)]]
    check_twins(sparse, dense, arrays, stack)


@each_format
@pytest.mark.parametrize("trailing", [(), (16,), (2, 1)])
def test_edge_softmax_keeps_repeated_edges_apart(format, trailing, rng):
    e, edges = multigraph(rng, format)
    scores = 1000 + random_array(rng, (16, *trailing))
    weights = np.exp(to_numpy(scores) - 1000)
    expected = [weights[p] / weights[e.row == i].sum(0) for p, i in enumerate(e.row)]
    assert_close(graph.edge_softmax(edges, scores), np.array(expected))


def test_a_masked_row_gives_zeros():
    edges = graph.from_edge_index([[0, 1, 0, 1], [0, 0, 1, 1]])
    assert graph.edge_softmax(edges, [-np.inf, 2, -np.inf, -np.inf]).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_the_first_tied_edge_takes_the_derivative(reduce):
    edges = graph.from_edge_index([[2, 0, 1], [1, 1, 1]])
    assert mx.grad(lambda v: graph.aggregate(edges, v, reduce).sum())(mx.ones(3)).tolist() == [
        1,
        0,
        0,
    ]


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float64], ids=name_of)
def test_types_are_kept(dtype, rng):
    _, edges = multigraph(rng, "csr")
    values, x = random_array(rng, (16, 2), dtype), random_array(rng, (4, 2, 3), dtype)
    results = [graph.edge_softmax(edges, values), graph.gather_sources(edges, x)]
    results += [graph.aggregate(edges, values, reduce) for reduce in REDUCTIONS]
    results += [graph.propagate(edges, x, values, reduce) for reduce in REDUCTIONS]
    assert {result.dtype for result in results} == {dtype}


def test_integers_are_gathered_exactly_and_summed_as_floats():
    edges = graph.from_edge_index([[0, 1, 1], [1, 0, 1]])
    assert graph.gather_sources(edges, mx.array([2**24 + 1, 7])).tolist() == [2**24 + 1, 7, 7]
    assert graph.aggregate(edges, [1, 2, 4], "mean").tolist() == [2, 2.5]


def test_the_mean_of_many_halves_does_not_overflow():
    edges = graph.from_edge_index(np.zeros((2, 3000), int))
    assert graph.aggregate(edges, mx.full(3000, 100, mx.float16), "mean").tolist() == [100]


@each_format
@pytest.mark.parametrize("nodes", [0, 3])
def test_a_graph_without_edges(format, nodes, rng):
    edges = ms.from_pattern(random_entries(rng, (nodes, nodes), 0, format).pattern, mx.zeros(0))
    x = mx.ones((nodes, 2, 4))
    weights = graph.edge_softmax(edges, graph.gather_targets(edges, x[..., 0]))
    for reduce in REDUCTIONS:
        assert_close(graph.aggregate(edges, weights, reduce), np.zeros((nodes, 2)))
        assert_close(graph.propagate(edges, x, weights, reduce), np.zeros(x.shape))


def test_traced_edges_give_the_same_and_bad_ones_nan(rng):
    def layer(edge_index, x):
        edges = graph.gcn_norm(graph.from_edge_index(edge_index, 5))
        weights = graph.edge_softmax(edges, graph.gather_sources(edges, x) * edges.data[:, None])
        return graph.aggregate(edges, weights * graph.gather_targets(edges, x), "max")

    compiled, x = mx.compile(layer), random_array(rng, (5, 2))
    for edge_index in mx.array(rng.integers(0, 5, (2, 2, 12))):
        assert_close(compiled(edge_index, x), layer(edge_index, x))
    assert mx.isnan(compiled(edge_index + 3, x)).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: graph.aggregate(g, mx.ones((2, 16))), ValueError, "a row for each edge"),
        (lambda g: graph.aggregate(g, 1.0), ValueError, r"\(16, ...\)"),
        (lambda g: graph.aggregate(g, g), TypeError, "dense"),
        (lambda g: graph.aggregate(g, mx.ones(16), "prod"), ValueError, "one of"),
        (lambda g: graph.aggregate(g.todense(), mx.ones(16)), TypeError, "from_edge_index"),
        (lambda g: graph.edge_softmax(g, mx.ones(16) * 1j), TypeError, "real"),
        (lambda g: graph.gather_sources(g, mx.ones(7)), ValueError, "each source"),
        (lambda g: graph.gather_targets(g, mx.ones(4)), ValueError, "each target"),
        (lambda g: graph.propagate(g, mx.ones((4, 3)), mx.ones((16, 2))), ValueError, "heads"),
        (lambda g: graph.propagate(g.with_data(mx.ones((2, 16))), mx.ones(4)), ValueError, "batch"),
    ],
)
def test_errors_name_the_rule(call, error, message, rng):
    with pytest.raises(error, match=message):
        call(multigraph(rng, "csr")[1])
