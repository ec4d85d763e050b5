"""Every operation under shapeless `mx.compile`, and under `mx.vmap` with no operand mapped."""

import functools

import mlx.core as mx
import numpy as np
import pytest
from problems import PROBLEMS, Sizes, random_entries
from twins import batches_of, check_shapeless, check_unmapped, exact_array

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, Relation

SQUARE = Pattern.csr([0, 1, 0, 1, 2, 1, 2], [0, 2, 5, 7], (3, 3))
LOWER = Pattern.csr([0, 0, 1, 1, 2], [0, 1, 3, 5], (3, 3))


def product(problem, rng):
    sparse, _, arrays = problem(rng, random_entries(rng, (5, 4), 9, "csc"), Sizes(), mx.float32)
    return sparse, arrays


def on(f, *shapes):
    return lambda rng: (f, [exact_array(rng, shape) for shape in shapes])


def dominant(pattern, values):
    return mx.abs(values) / 8 + 4 * (pattern.row == pattern.col)


def solve(pattern, method):
    def f(values, b):
        return kernels.factor(pattern, dominant(pattern, values), method).solve(b)

    return on(f, (pattern.nnz,), (3, 2))


def affine(x, scale, shift, center, residual):
    return kernels.channel_affine(x, scale, shift, center=center, residual=residual, relu=True)


# Each gives a function and its operands. The leading axes of these are a batch.
BATCHED = {problem.__name__: functools.partial(product, problem) for problem in PROBLEMS} | {
    "masked_spgemm": on(lambda a, b: kernels.masked_spgemm(LOWER, SQUARE, a, LOWER, b), (7,), (5,)),
    "segment_argmax": on(lambda v, x: kernels.segment_argmax(LOWER, v, x) * 1.0, (5,), (3, 2)),
    "segment_max": on(lambda values, x: kernels.segment_max(LOWER, values, x), (5,), (3, 2)),
    "segment_max_of_ones": on(lambda x: kernels.segment_max(LOWER, None, x), (3, 2)),
    "column_inner": on(kernels.column_inner, (5, 2), (5, 2)),
    "column_combine": on(kernels.column_combine, (1, 2), (5, 2), (1, 2), (5, 2)),
    "incomplete_lu": on(lambda v: kernels.incomplete_lu(SQUARE, dominant(SQUARE, v)), (7,)),
    "slogdet": on(lambda v: kernels.factor(SQUARE, dominant(SQUARE, v)).slogdet()[1], (7,)),
    "solve": solve(SQUARE, "auto"),
    "solve_cholesky": solve(LOWER, "cholesky"),
    "solve_lower": solve(SQUARE, "lower"),
    "solve_qr": solve(SQUARE, "qr"),
}
CHANNELS = {
    "channel_affine": on(affine, (5, 3), (3,), (3,), (3,), (5, 3)),
    "batch_norm": on(lambda x, w, b: kernels.batch_norm(x, w, b, relu=True)[0], (5, 3), (3,), (3,)),
    "channel_sums": on(lambda x, w, c: kernels.channel_sums(x, w, center=c), (5, 3), (5, 3), (3,)),
    "join_channels": on(lambda *parts: kernels.join_channels(parts), (5, 3), (5, 2)),
}
CASES = BATCHED | CHANNELS | {"spmv": on(lambda v, x: kernels.spmm(LOWER, v, x), (5,), (3,))}
# MLX cannot infer the shape of a slice, so these raise.
SLICED = {"solve_qr"}


def gradients(name, f, arrays):
    """One function for each operand, since joining the gradients would fix their shapes."""
    if name in ("segment_argmax", "incomplete_lu"):
        return []
    return [mx.grad(lambda *a: f(*a).square().sum(), argnums=i) for i in range(len(arrays))]


@pytest.mark.parametrize("name", CASES)
def test_no_operand_is_mapped(name, rng):
    f, arrays = CASES[name](rng)
    # The others use rules of MLX that raise.
    assert check_unmapped(f, arrays) or name.startswith(("segment_max", "solve_"))
    for gradient in gradients(name, f, arrays):
        check_unmapped(gradient, arrays)


@pytest.mark.parametrize("name", sorted(BATCHED.keys() - {"segment_argmax", "incomplete_lu"}))
def test_a_mapped_gradient_that_does_not_depend_on_its_operand(name, rng):
    f, arrays = BATCHED[name](rng)
    (arrays,) = batches_of(arrays, (3,), (len(arrays) - 1,))
    stack = batches_of(arrays, (2,))[0][0]

    def gradient(first, *rest):
        return mx.grad(lambda first: f(first, *rest).sum())(first)

    def mapped(*rest):
        return mx.vmap(lambda first: gradient(first, *rest))(stack)

    def looped(*rest):
        return mx.stack([gradient(first, *rest) for first in stack])

    rest = arrays[1:]
    np.testing.assert_allclose(mapped(*rest), looped(*rest), rtol=1e-5, atol=1e-5)
    if rest:
        found, expected = (mx.jvp(g, rest, rest)[1][0] for g in (mapped, looped))
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", BATCHED)
def test_shapeless_at_other_batch_sizes(name, rng):
    f, arrays = BATCHED[name](rng)
    for batched in dict.fromkeys([(0,), (len(arrays) - 1,), tuple(range(len(arrays)))]):
        calls = batches_of(arrays, (3, 2, 5, 1), batched)
        assert check_shapeless(f, calls) or name in SLICED
        assert check_shapeless(f, calls[::-1]) or name in SLICED
        empty = [a[:0] if i in batched else a for i, a in enumerate(calls[0])]
        check_shapeless(f, [empty, calls[0]])
        for gradient in gradients(name, f, arrays):
            check_shapeless(gradient, calls)


@pytest.mark.parametrize("name", CASES)
def test_shapeless_over_vmap_at_other_batch_sizes(name, rng):
    f, arrays = CASES[name](rng)
    assert check_shapeless(mx.vmap(f), batches_of(arrays)) or name in {*SLICED, *CHANNELS}


@pytest.mark.parametrize("name", CHANNELS)
def test_shapeless_at_other_numbers_of_rows(name, rng):
    f, arrays = CASES[name](rng)
    calls = [[mx.tile(a, (n, 1)) if a.ndim == 2 else a for a in arrays] for n in (2, 1, 3)]
    assert check_shapeless(f, calls)
    for gradient in gradients(name, f, arrays):
        check_shapeless(gradient, calls)


TABLE = kernels.hash_coordinates([[0, 0, 0, 0], [0, 1, 0, 0], [0, 1, 1, 1]])
X = mx.array([[1.0], [10.0], [100.0]])


def convolve(relation):
    return kernels.relation_matmul(relation, X, mx.array([[[1.0]], [[-2.0]]]))


def diagonal(indices):
    return Pattern.coo(indices, indices, (3, 3))


# Each takes an (N, 4) array of zeros and ones.
BUILDERS = {
    "coo": lambda i: kernels.spmm(diagonal(i.flatten()), None, X),
    "csr": lambda i: kernels.spmm(Pattern.csr(i.flatten(), [0, 1, i.size], (2, 3)), None, X),
    "compress": lambda i: kernels.spmm(diagonal(i.flatten()).compress("csc")[0], None, X),
    "taps": lambda i: convolve(Relation(diagonal(i.flatten()), i.flatten(), 2)),
    "hash_coordinates": lambda i: kernels.hash_coordinates(i).inverse * 1.0,
    "lookup": lambda i: TABLE.lookup(i) * 1.0,
    "map_kernel": lambda i: convolve(
        kernels.map_kernel(
            TABLE, kernels.hash_coordinates(i, keep_capacity=True), [[0, 0, 0], [1, 0, 0]]
        )
    ),
    "map_neighbors": lambda i: kernels.spmm(kernels.map_neighbors(i - 1, 3).pattern, None, X),
}


def indices(rng, rows):
    return [mx.array(rng.integers(0, 2, (rows, 4), np.int32))]


@pytest.mark.parametrize("name", BUILDERS)
def test_shapeless_on_other_indices(name, rng):
    assert check_shapeless(BUILDERS[name], [indices(rng, 9), indices(rng, 9)])
    check_shapeless(BUILDERS[name], [indices(rng, rows) for rows in (9, 4, 40)])


@pytest.mark.parametrize("name", BUILDERS)
def test_no_index_is_mapped(name, rng):
    assert check_unmapped(BUILDERS[name], indices(rng, 9)) or name == "lookup"
