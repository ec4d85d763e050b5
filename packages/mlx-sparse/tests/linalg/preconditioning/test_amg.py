import functools
import itertools

import mlx.core as mx
import numpy as np
import pytest
from solver_cases import assert_near
from systems import as_mlx
from twins import name_of, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg
from mlx_sparse.linalg.preconditioners import amg


@pytest.fixture(autouse=True)
def on_the_cpu(request):
    """The tests do their own arithmetic in float64, except those of the default device."""
    with mx.stream(mx.default_device() if "device" in request.node.name else mx.cpu):
        yield


def double(values):
    return as_mlx(values, mx.float64)


def assemble(unknowns, blocks, size):
    """The sum of one dense block for each row of `unknowns`. A negative unknown is held at zero."""
    rows, columns, blocks = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None], blocks)
    free = (rows >= 0) & (columns >= 0)
    return ms.coo_array((double(blocks[free]), (rows[free], columns[free])), (size, size))


def graph(edges, size, weights=1.0):
    return assemble(edges, np.multiply.outer(weights, [[1, -1], [-1, 1]]), size)


def faces(*sides):
    """For each axis, the pairs of neighbouring cells, with -1 beyond the rim."""
    cells = np.pad(np.arange(np.prod(sides)).reshape(sides), 1, constant_values=-1)
    windows = (np.lib.stride_tricks.sliding_window_view(cells, 2, i) for i in range(len(sides)))
    return [pairs[pairs.max(-1) >= 0] for pairs in windows]


def poisson(*sides):
    return graph(np.concatenate(faces(*sides)), np.prod(sides))


def jumps(*sides):
    blocks = 1e4 ** np.random.default_rng(0).random([n // 4 for n in sides])
    cells, edges = np.kron(blocks, np.ones([4] * len(sides))).ravel(), np.concatenate(faces(*sides))
    return graph(edges, cells.size, 1 / (1 / cells[edges]).sum(1))


def neumann(*sides):
    edges = np.concatenate(faces(*sides))
    return graph(edges[edges.min(1) >= 0], np.prod(sides))


def convection(side, speed=100):
    """Upwind differences for a flow that goes round in circles."""
    A, (y, x) = poisson(side, side), np.indices((side, side)).reshape(2, -1) / (side - 1) * 2 - 1
    for edges, flow in zip(faces(side, side), (x * (y * y - 1), y * (1 - x * x)), strict=True):
        u = speed * flow[edges.max(1), None, None]
        A = A + assemble(edges, u * np.where(u > 0, [[0, 0], [-1, 1]], [[-1, 1], [0, 0]]), side**2)
    return A


def elements(*sides):
    """Each element's nodes, with -1 at one end; the integrals of slope times slope; the points."""
    shape, dims = np.add(sides, 1), len(sides)
    nodes = np.arange(shape.prod()).reshape(shape) - shape[1:].prod()
    own = np.lib.stride_tricks.sliding_window_view(nodes, [2] * dims).reshape(-1, 2**dims)
    corners = np.array(list(itertools.product((-1, 1), repeat=dims)))
    hats = 1 + corners * corners[:, None] / np.sqrt(3)
    slopes = corners * hats.prod(-1, keepdims=True) / hats
    points = np.indices(shape, float)[:, 1:].reshape(dims, -1).T
    return own, np.einsum("qai,qbj->aibj", slopes, slopes), points


def anisotropic(side, angle):
    own, outer, points = elements(side, side)
    along = np.array([np.cos(angle), np.sin(angle)])
    tensor = np.outer(along, along) + 1e-3 * np.eye(2)
    return assemble(own, np.einsum("aibj,ij->ab", outer, tensor), len(points))


def elasticity(*sides):
    (own, outer, points), dims = elements(*sides), len(sides)
    shear = outer.transpose(0, 3, 2, 1) + np.einsum("akbk,ij->aibj", outer, np.eye(dims))
    unknowns = (dims * own[..., None] + np.arange(dims)).reshape(len(own), -1)
    A = assemble(unknowns, (1.5 * outer + shear).reshape(unknowns.shape[1], -1), points.size)
    axes = np.eye(dims)
    turns = [points @ (np.outer(a, b) - np.outer(b, a)) for a, b in itertools.combinations(axes, 2)]
    modes = np.stack([*(0 * points + axis for axis in axes), *turns], axis=-1)
    return A, modes.reshape(points.size, -1), dims


def hubs(size, degree):
    later = np.repeat(np.arange(1, size), degree)
    earlier = later * np.random.default_rng(0).random(later.size) ** 3
    return graph(np.stack([later, earlier.astype(int)], axis=1), size)


def scattered(size):
    """A graph with many small components and single nodes."""
    return graph(np.random.default_rng(0).integers(size, size=(size * 2 // 3, 2)), size)


def normalized(A):
    scale = ms.diags(mx.rsqrt(mx.maximum(A.diagonal(), 1)))
    return scale @ A @ scale


def iterations(A, M, solve=linalg.cg, rtol=1e-8):
    """For a right-hand side in the range of A."""
    b = A @ random_array(np.random.default_rng(0), A.shape[:1], A.dtype)
    x, info = solve(A, b, M=M, rtol=rtol, maxiter=100, return_info=True)
    assert info.converged
    assert np.linalg.norm(to_numpy(A @ x - b)) <= 1.1 * rtol * np.linalg.norm(to_numpy(b))
    return info.iterations


def set_up(problem):
    problem = problem if type(problem) is tuple else (problem,)
    return problem[0], amg(*problem)


MESHES = {
    "Poisson": (lambda n: poisson(n, n), 7),
    "jumps": (lambda n: jumps(n, n), 10),
    "singular": (lambda n: neumann(n, n), 7),
    "anisotropic": (functools.partial(anisotropic, angle=0), 10),
    "rotated": (functools.partial(anisotropic, angle=0.4), 20),
    "convection": (convection, 15),
    "elasticity": (lambda n: elasticity(n, n // 2), 14),
}


@pytest.mark.parametrize("name", MESHES)
@pytest.mark.large
def test_iterations_barely_grow_with_16_times_the_unknowns(name):
    build, most = MESHES[name]
    solve = linalg.gmres if name == "convection" else linalg.cg
    small, large = (iterations(*set_up(build(side)), solve) for side in (40, 160))
    assert large <= min(most, 1.5 * small)


@pytest.mark.parametrize(
    ("build", "method", "most"),
    [
        (lambda: jumps(16, 16, 16), "classical", 8),
        (lambda: elasticity(16, 5, 5), "smoothed aggregation", 20),
        (lambda: (elasticity(8, 8, 8)[0], None, 3), "smoothed aggregation", 30),
        (lambda: normalized(hubs(3000, 1)), "aggregation", 40),
        (lambda: hubs(5000, 5), "aggregation", 10),
        (lambda: hubs(3000, 1), "classical", 20),
        (lambda: poisson(30, 30) + 100 * ms.eye(900), "smoothing only", 6),
        (lambda: ms.eye(900, dtype=mx.float64), "smoothing only", 1),
        (lambda: poisson(10, 10), "direct solve", 1),
    ],
)
@pytest.mark.large
def test_it_chooses_its_method(build, method, most):
    A, M = set_up(build())
    assert repr(M).splitlines()[2].endswith(method)
    assert M.operator_complexity < 3.5
    assert iterations(A, M) <= most


@pytest.mark.parametrize(("dtype", "rtol"), [(mx.float32, 1e-6), (mx.float64, 1e-13)], ids=name_of)
@pytest.mark.parametrize(
    "build", [lambda: neumann(9, 9), lambda: neumann(50, 50), lambda: scattered(4000)]
)
@pytest.mark.large
def test_singular_laplacians_reach_full_accuracy(build, dtype, rtol):
    assert iterations(*set_up(build().astype(dtype)), rtol=rtol) <= 16


@pytest.mark.large
def test_a_hub_causes_no_quadratic_fill():
    star = graph(np.stack([np.zeros(3599, int), np.arange(1, 3600)], axis=1), 3600, 0.01)
    for modes in (None, np.ones(3600)):
        M = amg(A := poisson(60, 60) + star, modes)
        assert M.nnz < 6 * A.nnz
        assert iterations(A, M) <= 25


@pytest.mark.large
def test_modes_may_be_dependent_or_far_from_the_origin():
    A, modes, _ = elasticity(30, 10)
    usual = iterations(A, amg(A, modes, 2))
    for others in (np.c_[modes, modes.sum(1)], modes + 1e6 * modes[:, :1] * [0, 0, 1]):
        assert iterations(A, amg(A, others, 2)) <= usual + 2


@pytest.mark.parametrize(
    "build", [lambda: jumps(16, 16), lambda: neumann(16, 16), lambda: elasticity(14, 8)]
)
@pytest.mark.large
def test_the_cycle_is_symmetric_and_definite(build):
    A, M = set_up(build())
    dense = to_numpy(M(mx.eye(A.shape[0], dtype=mx.float64)))
    assert M.is_symmetric
    assert_near(dense, dense.T, 1e-9)
    assert np.linalg.eigvalsh(dense)[0] > 0


@pytest.mark.large
def test_the_cycle_has_its_transpose(rng):
    M = amg(convection(24))
    x, y = (random_array(rng, (576, 2), mx.float64) for _ in range(2))
    assert not M.is_symmetric
    assert_near(M._map.H(y), mx.vjp(M, [x], [y])[1][0], 1e-12)


@pytest.mark.parametrize("name", ["cg", "minres", "bicgstab", "gmres", "lsmr"])
def test_every_solver_takes_it_on_the_default_device(rng, name):
    A = poisson(18, 18).astype(mx.float32)
    M, x = amg(A.T @ A if name == "lsmr" else A), random_array(rng, (324, 2))
    found, info = getattr(linalg, name)(A, A @ x, M=M, return_info=True)
    assert (info.converged, info.preconditioner) == (True, "amg")
    assert info.iterations < 25
    assert_near(found, x, 0.02)


def test_aggregation_and_float64_on_the_default_device():
    A, modes, _ = elasticity(14, 8)
    for matrix in (A, A.astype(mx.float32)):
        M = amg(matrix, modes, 2).update(matrix)
        assert iterations(matrix, M, rtol=1e-4) <= 8


@pytest.mark.large
def test_other_signs_types_and_scales(rng):
    A = poisson(24, 24)
    usual = iterations(A, amg(A))
    assert iterations(-A, amg(-A), linalg.gmres) <= usual + 1
    assert iterations(A, amg(A.astype(mx.float16))) <= usual + 1
    for scale in (1e-100, 1e100):
        assert_near(amg(scale * A)(mx.ones(576)) * scale, amg(A)(mx.ones(576)), 1e-9)
    shifted = A.astype(mx.float32) + 0.01j * ms.eye(576)
    assert iterations(shifted, amg(shifted.real), linalg.gmres, 1e-5) <= usual + 1
    assert amg(ms.eye(0))(mx.zeros(0)).shape == (0,)
    assert mx.isfinite(amg(0 * A)(mx.ones(576))).all()


def rescaled(A, field):
    """Each element's block times a factor of its own. All blocks must be whole."""
    return A.with_data((A.data.reshape(field.size, -1) * field[:, None]).flatten())


@pytest.mark.parametrize("block_size", [1, 2])
@pytest.mark.large
def test_update_follows_the_values(block_size):
    own, _, points = elements(40, 40)
    whole = own[own.min(1) >= 0]
    A = assemble(whole, 4 * np.eye(4) - 1, len(points))
    A = A if block_size == 1 else ms.kron(A, double([[2, 1], [1, 2]]), format="coo")
    x, y = points[whole[:, 0]].T
    B = rescaled(A, double(100 ** (np.sin(x / 4) * np.sin(y / 4))))
    M, b = amg(A, block_size=block_size), mx.ones(A.shape[0], mx.float64)
    before = M(b)
    assert iterations(B, M.update(B)) <= 1.5 * iterations(B, amg(B, block_size=block_size))
    assert mx.array_equal(M(b), before)
    assert mx.array_equal(M.update(B).update(A)(b), before)


@pytest.mark.large
def test_update_takes_equal_positions_in_any_form():
    A = poisson(20, 20).tocsr(canonical=True)
    M, b = amg(A), mx.ones(400)
    wide = (np.array(i, np.int64) for i in (A.indices, A.indptr))
    narrow = (np.array(i, np.int32) for i in (A.indices, A.indptr))
    for B in (A.tocsc(), A.tocoo(), *(ms.csr_array((A.data, *i), A.shape) for i in (wide, narrow))):
        assert_near(M.update(2 * B)(b), M(b) / 2, 1e-12)
    flow = convection(20).tocsr(canonical=True)
    assert iterations(flow, M.update(flow), linalg.gmres) < 40


@pytest.mark.parametrize("build", [lambda: (jumps(20, 20),), lambda: elasticity(14, 8)])
@pytest.mark.large
def test_batches_and_traced_updates(rng, build):
    A, *options = build()
    scales, b = double([1, 3]), random_array(rng, A.shape[:1], mx.float64)
    M = amg(A, *options)
    expected, values = M(b) / scales[:, None], scales[:, None] * A.data
    assert_near(amg(A.with_data(values), *options)(b), expected, 1e-9)

    def apply(values):
        return M.update(A.with_data(values))(b)

    assert_near(mx.vmap(apply)(values), expected, 1e-9)
    assert_near(mx.compile(apply)(values[1]), expected[1], 1e-9)
    with pytest.raises(ValueError, match=r"M\.update"):
        mx.compile(lambda values: amg(A.with_data(values))(b))(A.data)


@pytest.mark.parametrize("fresh", [False, True], ids=["update", "amg"])
@pytest.mark.parametrize(
    ("build", "solve"),
    [
        (lambda: (jumps(20, 20),), linalg.cg),
        (lambda: elasticity(14, 8), linalg.cg),
        (lambda: (convection(20),), linalg.gmres),
    ],
)
@pytest.mark.large
def test_gradients_match_finite_differences(rng, build, solve, fresh):
    A, *options = build()
    A, M = A.tocoo(), amg(A, *options)
    b, w, field, direction = (random_array(rng, A.shape[:1], mx.float64) for _ in range(4))

    def loss(field):
        scale = mx.exp(field / 100)
        B = A.with_data(A.data * scale[A.row] * scale[A.col]) + ms.diags(mx.square(field))
        x, status = solve(B, b * scale, M=amg(B, *options) if fresh else M.update(B), rtol=1e-12)
        assert status == 0
        return mx.sum(w * x * x)

    def difference(f, step=1e-5):
        return (f(field + step * direction) - f(field - step * direction)) / (2 * step)

    expected = difference(loss)
    assert_near(mx.sum(mx.grad(loss)(field) * direction), expected, 1e-6)
    assert_near(mx.jvp(loss, [field], [direction])[1][0], expected, 1e-6)
    curvature = mx.grad(lambda field: mx.sum(mx.grad(loss)(field) * direction))(field)
    assert_near(curvature, difference(mx.grad(loss)), 1e-6)


@pytest.mark.parametrize("side", [5, 20])
@pytest.mark.large
def test_the_cycle_itself_has_no_silent_derivative(side):
    A = poisson(side, side)
    with pytest.raises(ValueError, match="no derivative"):
        mx.grad(lambda v: amg(A.with_data(v))(mx.ones(side**2)).sum())(A.data)


@pytest.mark.large
def test_printing_shows_the_levels():
    M = amg(poisson(30, 30))
    head, _, *levels = str(M).splitlines()
    sizes, entries = np.array([line.replace(",", "").split()[1:3] for line in levels], int).T
    assert (tuple(sizes), sizes[0], entries[0]) == (M.level_sizes, 900, 4380)
    assert M.operator_complexity == entries.sum() / 4380
    assert f"operator complexity={M.operator_complexity:.2f}" in head


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: amg(A[:3]), ValueError, "square"),
        (lambda A: amg(A.todense()), TypeError, "sparse"),
        (lambda A: amg(1j * A), TypeError, "must be real"),
        (lambda A: amg(np.nan * A), ValueError, "must be finite"),
        (lambda A: amg(ms.fromdense([[1.0, 1], [1, 0]])), ValueError, "row 1 .* spilu"),
        (lambda A: amg(A, block_size=3), ValueError, "must divide"),
        (lambda A: amg(A, block_size=0), ValueError, "block_size"),
        (lambda A: amg(A, block_size=2.0), TypeError, "block_size"),
        (lambda A: amg(A, np.ones((2, 4))), ValueError, r"\(4, k\)"),
        (lambda A: amg(A, np.ones((4, 0))), ValueError, r"\(4, k\)"),
        (lambda A: amg(A, np.full(4, np.inf)), ValueError, "must be finite"),
        (lambda A: amg(A, np.full(4, 1j)), TypeError, "must be real"),
        (lambda A: amg(A).update(ms.eye(4, k=1)), ValueError, "positions"),
        (lambda A: amg(A).update(ms.eye(5)), ValueError, "positions"),
        (lambda A: amg(A).update(np.inf * A), ValueError, "must be finite"),
    ],
)
@pytest.mark.large
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=rf"\[amg.*{message}"):
        call(ms.eye(4, format="csr"))
