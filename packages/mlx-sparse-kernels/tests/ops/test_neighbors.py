import re

import mlx.core as mx
import numpy as np
import pytest
from fuzzing import generators, pick, spoil

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.neighbors import farthest_point_sample, knn, radius_search


def all_distances(points, queries, batches, query_batches):
    """(Q, N), with NaN between different batches."""
    squares = (queries[:, None].astype(float) - points[None].astype(float)) ** 2
    same = (query_batches[:, None] == batches) & (batches >= 0)
    return np.where(same, sum(squares.transpose(2, 0, 1)), np.nan)


def brute_force(distances, k, radius):
    padded = np.pad(distances, [(0, 0), (0, k)], constant_values=np.nan)
    rows = np.argsort(padded, axis=1, kind="stable")[:, :k]
    nearest = np.take_along_axis(padded, rows, axis=1)
    within = np.sqrt(nearest) <= radius
    return np.where(within, rows, -1), np.where(within, nearest, np.inf)


def farthest_first(distances, rows, count):
    chosen, nearest = [], np.full(len(rows), np.inf)
    for _ in range(min(count, len(rows))):
        chosen.append(rows[at := nearest.argmax()])
        nearest = np.minimum(nearest, distances[rows[at], rows])
        nearest[at] = -1
    return chosen + [-1] * (count - len(chosen))


def cloud(rng, rows, axes, batches):
    kind = pick(rng, ["normal", "lattice", "tenths", "equal", "outliers"])
    points = rng.standard_normal((rows, axes))
    if kind in ("lattice", "tenths"):
        points = rng.integers(-3, 4, (rows, axes)) * (1 if kind == "lattice" else 0.1)
    elif kind != "normal":
        points[rng.random(rows) < (0.9 if kind == "equal" else 0.02)] *= 1e15 * (kind != "equal")
    dtype = pick(rng, [np.float32, np.float64])
    return points.astype(dtype), rng.integers(-(batches > 1), batches, rows)


def searches(name):
    for _, rng in generators(name, 24):
        axes, count = pick(rng, [1, 2, 3, 3, 4, 9]), pick(rng, [1, 1, 3, 40])
        rows = pick(rng, [0, 1, 32, 33, 257, 400, 2100])
        points, batches = cloud(rng, rows, axes, count)
        own = rows < 1000 and rng.random() < 0.5
        queries, query_batches = (points, batches) if own else cloud(rng, 60, axes, count + 1)
        options = {"batch_indices": batches}
        if not own:
            options |= {"queries": queries, "query_batch_indices": query_batches}
        yield rng, points, options, all_distances(points, queries, batches, query_batches)


def test_knn_matches_brute_force(instruction_set):
    for rng, points, options, distances in searches("knn" + instruction_set):
        k, radius = pick(rng, [1, 5, 16, 96, 97, 300]), pick(rng, [None, None, 2.0])
        rows, nearest = brute_force(distances, k, radius or np.inf)
        found = knn(points, k=k, radius=radius, **options)
        np.testing.assert_array_equal(found[0], rows)
        np.testing.assert_array_equal(found[1], nearest.astype(np.float32))


def test_radius_search_matches_brute_force(instruction_set):
    for rng, points, options, distances in searches("radius" + instruction_set):
        radius, most = pick(rng, [0, 1, 2, np.inf]), pick(rng, [None, None, 3, 120])
        rows, nearest = brute_force(distances, most or len(points), radius)
        pattern, found = radius_search(points, radius=radius, max_neighbors=most, **options)
        assert pattern.shape == distances.shape
        np.testing.assert_array_equal(np.diff(pattern.indptr), (rows >= 0).sum(axis=1))
        np.testing.assert_array_equal(pattern.indices, rows[rows >= 0])
        np.testing.assert_array_equal(found, nearest[rows >= 0].astype(np.float32))


def test_sampling_matches_brute_force(instruction_set):
    for _, rng in generators("farthest" + instruction_set, 12):
        size, count = pick(rng, [1, 3]), pick(rng, [0, 7, 330])
        points, batches = cloud(rng, pick(rng, [0, 20, 300, 700]), pick(rng, [1, 3, 5]), size)
        distances = all_distances(points, points, batches, batches)
        rows = [np.flatnonzero(batches == batch) for batch in range(size)]
        found = farthest_point_sample(points, count, batch_indices=batches, batch_size=size)
        assert found.tolist() == [farthest_first(distances, each, count) for each in rows]


def test_a_radius_that_is_a_rounded_root_includes_its_square():
    assert radius_search([[0, 0, 0], [1, 1, 1]], radius=3**0.5)[0].nnz == 4


def test_types_and_strides():
    points = mx.array([[0, 0], [2**24 + 1, 0], [2**24, 0]])
    assert knn(points, k=2)[1][1:].tolist() == [[0, 1], [0, 1]]
    halves = mx.array([[0, 300, 301], [0, 0, 0]], mx.float16).T
    assert knn(halves, k=2)[1].tolist() == [[0, 90000], [0, 1], [0, 1]]
    assert knn(mx.array(np.eye(2), mx.float64), halves, k=1)[1].dtype == mx.float64
    assert knn(np.array([[1e7], [1e7 + 0.25]]), k=2)[1].tolist() == [[0, 0.0625]] * 2


@pytest.mark.large
def test_equal_points_and_outliers_are_not_compared_in_pairs():
    """That would be 10^11 comparisons, and the test would not end."""
    points = np.zeros((300_000, 3), np.float32)
    points[-3:] = np.diag([1e30, -1e20, 1e10])
    assert (np.asarray(knn(points, k=3)[0])[:-3] == [0, 1, 2]).all()
    assert radius_search(points, radius=1, max_neighbors=2)[0].nnz == 2 * len(points) - 3
    assert len(set(farthest_point_sample(points, 100_000).tolist())) == 100_000


def test_the_threads_do_not_change_the_result():
    points, before = (
        np.random.default_rng(0).integers(0, 30, (20_000, 3)),
        kernels.get_num_threads(),
    )
    try:
        found = []
        for threads in 1, 5:
            kernels.set_num_threads(threads)
            found.append(np.asarray(knn(points, k=9)[0]))
    finally:
        kernels.set_num_threads(before)
    np.testing.assert_array_equal(*found)


def by_knn(points, queries):
    return knn(points, queries, k=3)[1].flatten()


def by_radius(points, queries):
    return radius_search(points, queries, radius=50, max_neighbors=3)[1]


def by_sorting(points, queries):
    distances = ((queries[:, None] - points) ** 2).sum(axis=-1)
    chosen = mx.argsort(mx.stop_gradient(distances), axis=1)[:, :3, None] == mx.arange(len(points))
    return (chosen * distances[:, None]).sum(axis=-1).flatten()


def gradient(f):
    return mx.grad(lambda p, q: mx.sin(f(p, q)).sum(), argnums=(0, 1))


TRANSFORMS = {
    "grad": gradient,
    "own queries": lambda f: lambda p, q: [mx.grad(lambda p: mx.sin(f(p, p)).sum())(p)],
    "jvp": lambda f: lambda p, q: mx.jvp(f, [p, q], [p[::-1], q * q])[1],
    "jvp of grad": lambda f: lambda p, q: mx.jvp(gradient(f), [p, q], [p[::-1], q * q])[1],
    "grad of grad": lambda f: gradient(lambda p, q: gradient(f)(p, q)[0]),
    "compile": lambda f: mx.compile(lambda p, q: [f(p, q), *gradient(f)(p, q)]),
    "grad of compile": lambda f: gradient(mx.compile(f)),
    "vmap": lambda f: lambda p, q: mx.vmap(gradient(f), (0, None))(mx.stack([p, -p]), q),
}


@pytest.mark.parametrize("search", [by_knn, by_radius])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_distances_under_transforms(search, name):
    rng = np.random.default_rng(0)
    operands = [mx.array(rng.standard_normal((rows, 2), np.float32)) for rows in (40, 7)]
    results = (TRANSFORMS[name](f)(*operands) for f in (search, by_sorting))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("wrap", [lambda f: f, mx.compile])
def test_padding_and_absent_neighbors_reach_no_gradient(wrap):
    def loss(points):
        options = {"batch_indices": [0, -1, 0, 1]}
        within = radius_search(points, radius=9, max_neighbors=3, **options)[1]
        return mx.exp(-knn(points, k=3, **options)[1]).sum() + within.sum()

    slope = 4 * (1 - np.exp(-1))
    found = wrap(mx.grad(loss))(mx.array([[0.0], [mx.nan], [1.0], [5.0]]))
    np.testing.assert_allclose(found, [[-slope], [0], [slope], [0]], rtol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_points_that_are_not_finite(bad):
    good, points = mx.zeros((3, 2)), mx.array([[0, 0], [1, bad], [2, 2]])
    for search in by_knn, by_radius:
        for name, operands in {"points": (points, good), "queries": (good, points)}.items():
            with pytest.raises(ValueError, match=f"{name} must be finite, but row 1 is"):
                search(*operands)
            assert mx.isnan(mx.compile(search)(*operands)).all()
            assert all(mx.isnan(d).all() for d in mx.compile(gradient(search))(*operands))
    with pytest.raises(ValueError, match="must be finite"):
        farthest_point_sample(points, 2)
    assert mx.compile(lambda p: farthest_point_sample(p, 2))(points).tolist() == [-1, -1]


def test_traced_sizes_must_be_given():
    points, batches = mx.array([[0.0], [1.0], [3.0]]), mx.array([1, 0, 1])
    with pytest.raises(ValueError, match="Pass max_neighbors"):
        mx.compile(lambda p: radius_search(p, radius=1)[1])(points)

    def sample(size):
        options = {"batch_size": size}
        return mx.compile(lambda b: farthest_point_sample(points, 2, batch_indices=b, **options))

    with pytest.raises(ValueError, match="need batch_size"):
        sample(None)(batches)
    assert sample(2)(batches).tolist() == [[1, -1], [0, 2]]
    assert sample(1)(batches).tolist() == [[-1, -1]]


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (knn, {"k": 2, "radius": 1.0}),
        (radius_search, {"radius": 1.0, "max_neighbors": 2}),
        (farthest_point_sample, {"count": 2, "batch_size": 2}),
    ],
)
def test_spoiled_arguments_give_a_result_or_a_clear_error(function, options):
    messages = []
    for _, rng in generators(function.__name__, 150):
        cloud = mx.array(rng.standard_normal((5, 2))), mx.array(rng.integers(0, 2, 5))
        arguments = {"points": cloud[0], "batch_indices": cloud[1], **options}
        if function is not farthest_point_sample:
            arguments |= {"queries": cloud[0], "query_batch_indices": cloud[1]}
        name = pick(rng, list(arguments))
        arguments[name] = spoil(rng, arguments[name])
        try:
            mx.eval(function(**arguments))
        except (TypeError, ValueError, OverflowError) as error:
            messages.append(str(error))
    assert messages
    assert [m for m in messages if not re.match(rf"\[{function.__name__}\] ", m)] == []
