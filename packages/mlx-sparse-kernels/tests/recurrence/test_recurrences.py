import mlx.core as mx
import numpy as np
import pytest
from systems import SOLVER_DTYPES, dominant, stored
from twins import name_of, random_array, to_numpy

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.recurrences import Recurrence

dtypes = pytest.mark.parametrize("dtype", SOLVER_DTYPES, ids=name_of)


def assert_near(actual, expected):
    tolerance = 1e-11 if actual.dtype == mx.float64 else 1e-4
    scale = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(to_numpy(actual), expected, rtol=0, atol=tolerance * scale)


def inner(a, b):
    return (a.conj() * b).sum(-2, keepdims=True)


def descent():
    """Minimal residual steps, of which the columns take `left` each."""
    recurrence = Recurrence(scalars=["left"], vectors=["r"])
    with recurrence.section("step", while_any="left") as s:
        q = recurrence.apply("A", s.r)
        s.r -= s.left.where(q.inner(s.r) / q.inner(q), 0) * q
        s.left = s.left.where(s.left - 1, 0)
    return recurrence


@dtypes
@pytest.mark.parametrize("shape", [(2100, 1), (0, 2), (2, 150, 3), (70, 17), (3, 300)], ids=str)
def test_vector_operations_match_numpy(rng, dtype, shape):
    recurrence = Recurrence(vectors=["x", "y", "short"])
    with recurrence.section("all") as s:
        s.dot, s.total, s.square = (2 * s.x).inner(s.y), s.x.abs_sum(), s.short.inner(s.short)
        s.z = s.dot * (s.x - s.y) + s.total * s.x.multiply(s.y) + s.y
        s.y += s.square * s.x
    given = {"x": random_array(rng, shape, dtype), "y": random_array(rng, shape[-2:], dtype)}
    given["short"] = random_array(rng, shape[:-3:-1], dtype).T[:2]
    state = recurrence.start(given)
    state.run("all")
    x, y, short = (to_numpy(value).astype(complex) for value in given.values())
    dot, total = 2 * inner(x, y), (abs(x.real) + abs(x.imag)).sum(-2, keepdims=True)
    assert_near(state["dot"], dot)
    assert_near(state["z"], dot * (x - y) + total * x * y + y)
    assert_near(state["y"], np.broadcast_to(y + inner(short, short) * x, shape))


@dtypes
@pytest.mark.parametrize("columns", [1, 3])
def test_a_zero_factor_hides_nan(dtype, columns):
    recurrence = Recurrence(vectors=["x", "y"])
    with recurrence.section("add") as s:
        s.x += 0 * s.y
    ones = mx.ones((40, columns), dtype)
    state = recurrence.start({"x": ones, "y": ones * np.nan})
    state.run("add")
    assert state["x"].tolist() == ones.tolist()


def test_variables_swap_and_tables_stay_in_bounds():
    recurrence = Recurrence(scalars=["a", "b"], vectors=["x"])
    table, triangle = recurrence.table(3), recurrence.triangle(2)
    with recurrence.section("go") as s:
        s.a, s.b = s.b, s.a
        with recurrence.loop(9, s.x.abs_sum()) as i:
            table[i] = table[i - 1] + 1
            triangle[i, 1] = i + 5
        s.inside, s.outside = table[2] + triangle[1, 1], table[3] + table[np.nan] + triangle[0, 1e9]
    state = recurrence.start({"x": mx.array([[np.inf, 2]]), "a": 1, "b": 2})
    state.run("go")
    found = [state.read(name).ravel().tolist() for name in ("a", "b", "inside", "outside")]
    assert found == [[2, 2], [1, 1], [9, 6], [0, 0]]


@dtypes
@pytest.mark.parametrize("kind", ["sparse", "function", "parts"])
def test_a_basis_grows(rng, dtype, kind):
    recurrence, steps = Recurrence(scalars=["going"], vectors=["v"]), 11
    basis, h = recurrence.basis(), recurrence.table(steps)
    with recurrence.section("step", while_any="going") as s:
        basis.append(s.v)
        w = recurrence.apply("A", s.v)
        for _ in range(2):
            basis.project(w, h)
            basis.subtract(h, w)
        s.v = 1 / w.inner(w).sqrt() * w
    dense = to_numpy(random_array(rng, (30, 30), dtype))
    matrix, first = stored(dense, dtype), np.eye(30, 2)
    # As if another rank held the same rows, which doubles each sum.
    reduce, factor = ((lambda sums: 2 * sums), 0.5**0.5) if kind == "parts" else (None, 1)
    A = (lambda x: kernels.spmm(*matrix, x)) if kind == "function" else matrix
    values = {"v": mx.array(first * factor, dtype), "going": 1}
    state = recurrence.start(values, {"A": A}, reduce=reduce)
    state.run("step", 4)
    state.run("step", steps - 4)
    vectors = [first]
    for _ in range(steps):
        w = dense @ vectors[-1]
        for v in vectors:
            w = w - inner(v, w) * v
        vectors.append(w / np.sqrt(inner(w, w)))
    assert_near(state["v"], vectors[-1] * factor)


def test_steps_in_one_primitive_equal_those_taken_singly(rng):
    pattern, values = stored(dominant(rng, (40, 40), mx.float32, "general"), mx.float32)
    r, results = random_array(rng, (2, 40, 3), mx.float32), []
    for A in ((pattern, values), lambda x: kernels.spmm(pattern, values, x)):
        state = descent().start({"r": r, "left": 3}, {"A": A})
        fork = state.copy()
        state.run("step", 10**9 if state.is_native else 4)
        results.append(state["r"].tolist())
        assert fork["r"].tolist() == r.tolist()
    assert results[0] == results[1] != r.tolist()


@pytest.mark.large
def test_results_do_not_depend_on_the_threads(rng):
    size, before, results = 100_000, kernels.get_num_threads(), []
    pattern = kernels.Pattern.csr(np.arange(size), np.arange(size + 1), (size, size))
    values, r = random_array(rng, (size,), mx.float32), random_array(rng, (size, 1), mx.float32)
    try:
        for threads in (1, 3):
            kernels.set_num_threads(threads)
            state = descent().start({"r": r, "left": 5}, {"A": (pattern, values)})
            state.run("step", 5)
            results.append(to_numpy(state["r"]))
    finally:
        kernels.set_num_threads(before)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("values", "A", "message"),
    [
        ({"r": mx.ones((3, 1))}, lambda x: x[:2], "do not fit together"),
        ({"r": mx.ones((3, 1))}, lambda x: mx.ones((3, 2)), "must have 1 columns"),
        ({"r": mx.ones((3, 1))}, "sparse", "do not fit together|must have 2 rows"),
        ({"r": mx.ones(3)}, abs, "needs vectors of shape"),
    ],
)
def test_operands_that_do_not_fit(values, A, message):
    A = stored(np.eye(2), mx.float32) if A == "sparse" else A
    with pytest.raises(ValueError, match=message):
        descent().start(values, {"A": A}).run("step")


def test_misuse_while_recording():
    recurrence = Recurrence(scalars=["a"], vectors=["x", "unset"])
    with recurrence.section("first") as s:
        stale = s.a + 1
        s.x += s.unset
        with pytest.raises(TypeError, match="no value while it is recorded"):
            bool(stale)
        with pytest.raises(TypeError, match="both a scalar and a vector"):
            s.a = s.x
        with recurrence.loop(2), pytest.raises(ValueError, match="only operations on scalars"):
            s.x += s.x
    with recurrence.section("second") as s, pytest.raises(ValueError, match="own section"):
        s.a = stale
    with pytest.raises(ValueError, match="unset has no value"):
        recurrence.start({"x": mx.ones((1, 1))}).run("first")
