"""The searches themselves are tested in the kernel package."""

import itertools
import pickle

import mlx.core as mx
import numpy as np
import pytest

import mlx_lattice as ml
from mlx_lattice import SparseTensor, ops
from mlx_lattice.core import NeighborRelation


def random_tensor(seed, rows, ndim=3):
    rng = np.random.default_rng(seed)
    cells = np.hstack([rng.integers(0, 3, (rows, 1)), rng.integers(-3, 4, (rows, ndim))])
    cells = rng.permutation(np.unique(cells, axis=0))
    return SparseTensor(cells, rng.standard_normal((len(cells), 2)), ndim=ndim)


def brute_force(source, query, radius=np.inf, most=None):
    """(query row, source row, rank, squared distance) for each edge."""
    cells, edges = np.asarray(source.coords), []
    for row, cell in enumerate(np.asarray(query.coords)):
        distances = ((cells - cell) ** 2).sum(axis=1)
        near = np.flatnonzero((cells[:, 0] == cell[0]) & (distances <= radius**2))
        near = sorted(near, key=distances.__getitem__)[:most]
        edges += [(row, other, rank, distances[other]) for rank, other in enumerate(near)]
    return edges


def arrays_of(relation):
    return *relation.edges, relation.distances, relation.edge_count


def listed(*arrays):
    *columns, count = (array.tolist() for array in arrays)
    assert not any(value for column in columns for value in column[count[0] :])
    return list(zip(*columns, strict=True))[: count[0]]


SEARCHES = [
    (ops.knn_relation, ops.build_knn_relation, {"k": 5}, {"most": 5}),
    (ops.knn_relation, ops.build_knn_relation, {"k": 2**31 - 1}, {}),
    (ops.radius_relation, ops.build_radius_relation, {"radius": 2}, {"radius": 2}),
    (
        ops.radius_relation,
        ops.build_radius_relation,
        {"radius": 3, "max_neighbors": 2},
        {"radius": 3, "most": 2},
    ),
]


@pytest.mark.parametrize("ndim", [2, 3, 4])
@pytest.mark.parametrize(("search", "build", "options", "reference"), SEARCHES)
def test_relations_match_brute_force(search, build, options, reference, ndim):
    source, query = random_tensor(0, 120, ndim), random_tensor(1, 20, ndim)
    assert listed(*arrays_of(search(source, **options))) == brute_force(source, source, **reference)
    expected = brute_force(source, query, **reference)
    padded = source.pad_to(130), query.pad_to(25)

    def plain(first, second, first_count, second_count):
        counts = {"source_active_rows": first_count, "query_active_rows": second_count}
        return arrays_of(build(first, second, **counts, **options, ndim=ndim))

    arrays = [x.coords for x in padded] + [x.active_rows for x in padded]
    assert listed(*plain(*arrays)) == expected
    assert listed(*mx.compile(plain)(*arrays)) == expected
    assert listed(*ml.compile(lambda *x: arrays_of(search(*x, **options)))(*padded)) == expected
    relation = search(*padded, **options)
    assert listed(*arrays_of(relation)) == expected
    assert relation.counts.tolist() == [len(expected), query.capacity]
    assert (relation.n_query_capacity, relation.n_source_capacity) == (25, 130)
    starts = np.searchsorted([edge[0] for edge in expected], np.arange(26))
    assert relation.row_offsets.tolist() == starts.tolist()


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
def test_an_uncapped_radius_reports_the_cells_in_its_ball(ndim):
    x, cube = (
        random_tensor(0, 2, ndim),
        np.array(list(itertools.product(range(-4, 5), repeat=ndim))),
    )
    for radius in 0, 1, 3**0.5, 2.5, 4:
        inside = (np.linalg.norm(cube, axis=1) <= radius).sum()
        assert ops.radius_relation(x, radius=radius).max_neighbors == inside
    for radius in 2e9, np.inf:
        assert ops.radius_relation(x, radius=radius).max_neighbors == 2**31 - 1


@pytest.mark.parametrize("wrap", [lambda f: f, ml.compile])
def test_features_flow_along_the_edges(wrap):
    x = random_tensor(0, 12)
    edges = np.array(brute_force(x, x, most=5))

    def loss(x):
        relation = ops.knn_relation(x, k=5)
        gathered = ops.gather_neighbor_features(x, relation)
        return gathered.sum() + (relation.to_sparse(relation.distances) @ x.feats).sum()

    gradient = wrap(lambda x: mx.grad(loss)(x).feats)(x.pad_to(15))
    expected = np.bincount(edges[:, 1], 1 + edges[:, 3], minlength=15)
    assert gradient.tolist() == np.tile(expected[:, None], 2).tolist()
    gathered = ops.gather_neighbor_features(x, ops.knn_relation(x, k=5))
    assert gathered.tolist() == np.asarray(x.feats)[edges[:, 1]].tolist()


@pytest.mark.parametrize("wrap", [lambda f: f, mx.compile])
def test_a_graph_of_points_is_differentiable_in_them(wrap):
    points, batches = mx.array([[0.0], [1.0], [3.0], [0.5]]), [0, 0, 0, 1]
    adjacency = mx.array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]])

    def by_knn(points):
        found = ops.knn(points, k=2, batch_indices=batches)
        return found.to_sparse(mx.exp(-found.squared_distances)) @ points

    def by_radius(points):
        found = ops.radius_search(points, radius=2, max_neighbors=2, batch_indices=batches)
        return found.to_sparse(mx.exp(-found.distances)) @ points

    def dense(points):
        return (adjacency * mx.exp(-((points - points.T) ** 2))) @ points

    def run(f):
        return wrap(lambda p: [*itertools.chain(*mx.vjp(f, [p], [p + 1]))])(points)

    for f in by_knn, by_radius:
        np.testing.assert_allclose(run(f), run(dense), rtol=1e-5)


def test_a_traced_point_that_is_not_finite_makes_its_graph_nan():
    def products(points):
        found = ops.knn(points, k=2), ops.radius_search(points, radius=1, max_neighbors=2)
        return mx.stack([each.to_sparse() @ mx.ones(3) for each in found])

    assert mx.isnan(mx.compile(products)(mx.array([[0.0], [mx.inf], [1.0]]))).all()


def test_neighbors_keep_their_number_of_points_or_ask_for_it():
    points, query = mx.array([[0.0], [1.0], [3.0]]), [[0.9]]
    stored = pickle.loads(pickle.dumps(ops.knn(points, query, k=1)))
    assert stored.to_sparse().todense().tolist() == [[0, 1, 0]]
    rebuilt = mx.compile(lambda p: ops.knn(p, query, k=1))(points)
    assert rebuilt.to_sparse(point_count=3).todense().tolist() == [[0, 1, 0]]
    with pytest.raises(ValueError, match="need point_count"):
        rebuilt.to_sparse()


def test_a_relation_from_shuffled_and_padded_edges():
    found = ops.radius_relation(random_tensor(0, 30), radius=2)
    order = np.random.default_rng(0).permutation(found.edge_capacity)
    columns = [np.append(np.asarray(a)[order], np.int32(-7)) for a in arrays_of(found)[:4]]
    rebuilt = NeighborRelation(*columns, counts=found.counts, row_offsets=found.row_offsets)
    for relation in rebuilt, pickle.loads(pickle.dumps(rebuilt)):
        assert listed(*arrays_of(relation)) == listed(*arrays_of(found))
    assert NeighborRelation([], [], [], []).to_sparse().shape == (0, 0)


def test_bad_arguments():
    x = random_tensor(0, 5)
    for call, message in [
        (lambda: ops.knn_relation(x, x.replace(stride=2), k=1), "same stride"),
        (lambda: ops.knn_relation(x, k=0), "k must be at least 1"),
        (lambda: ops.radius_relation(x, radius=-1), "radius must"),
        (lambda: ops.radius_relation(x, radius=1, max_neighbors=0), "max_neighbors must"),
        (lambda: ops.build_knn_relation([[0.5] * 4], k=1), "must hold integers"),
        (lambda: ops.build_knn_relation([[-1, 0, 0, 0]], k=1), "batch column"),
        (lambda: ops.gather_neighbor_features(x.pad_to(9), ops.knn_relation(x, k=1)), "5 rows"),
        (lambda: NeighborRelation([0], [0], [1], [0.0], max_neighbors=1), "neighbor_ids must"),
        (lambda: NeighborRelation([0], [0], [0], []), "distances must have shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
