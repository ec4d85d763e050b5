"""The softmax and the product for several heads, against dense twins and NumPy."""

import mlx.core as mx
import numpy as np
import pytest
from problems import FORMATS, make_entries, one_hot, random_entries
from twins import (
    STACKS,
    assert_close,
    batches_of,
    check_shapeless,
    check_twins,
    check_unmapped,
    exact_array,
    name_of,
    random_array,
    to_numpy,
)

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern


def softmax(rng, e, heads, channels, dtype):
    def dense(scores):
        weights = mx.exp(scores)
        return weights / e.gather_rows(e.sum_into_rows(weights))

    scores = exact_array(rng, (e.pattern.nnz, heads), dtype)
    return lambda scores: kernels.segment_softmax(e.pattern, scores), dense, [scores]


def product(rng, e, heads, channels, dtype):
    (m, n), nnz = e.pattern.shape, e.pattern.nnz

    def dense(weights, x):
        matrices = (one_hot(e.row, m, x).T * weights.T[:, None]) @ one_hot(e.col, n, x)
        return (matrices @ x.swapaxes(0, 1)).swapaxes(0, 1)

    arrays = [exact_array(rng, shape, dtype) for shape in [(nnz, heads), (n, heads, channels)]]
    return lambda weights, x: kernels.multihead_spmm(e.pattern, weights, x), dense, arrays


each_problem = pytest.mark.parametrize("problem", [softmax, product])


@each_problem
@pytest.mark.parametrize("stack", [*STACKS, ("grad", "grad", "grad")], ids=name_of)
def test_transforms(problem, stack, rng):
    for format in FORMATS:
        check_twins(*problem(rng, random_entries(rng, (6, 5), 14, format), 3, 2, mx.float64), stack)


@each_problem
@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
def test_every_size_on_every_instruction_set(problem, dtype, instruction_set, rng):
    sizes = [(1, 5), (2, 1), (3, 2), (4, 16), (5, 3), (7, 4), (8, 8), (9, 7), (2, 41), (35, 9)]
    for i, size in enumerate(sizes):
        twins = problem(rng, random_entries(rng, (11, 7), 70, FORMATS[i % 3]), *size, dtype)
        check_twins(*twins)
        check_twins(*twins, ("grad",))


@pytest.mark.parametrize(
    ("problem", "dtype"),
    [(softmax, mx.float16), (softmax, mx.bfloat16), (product, mx.float16), (product, mx.complex64)],
    ids=name_of,
)
def test_other_types(problem, dtype, rng):
    sparse, dense, arrays = problem(rng, random_entries(rng, (6, 5), 30), 3, 4, dtype)
    assert sparse(*arrays).dtype == dtype
    check_twins(sparse, dense, arrays)


@each_problem
def test_batches_views_and_unmapped_operands(problem, rng):
    sparse, dense, arrays = problem(rng, random_entries(rng, (6, 5), 14), 3, 2, mx.float32)
    check_twins(sparse, dense, [mx.contiguous(a.T).T for a in arrays])
    check_twins(sparse, dense, [mx.broadcast_to(a[:1], a.shape) for a in arrays])
    check_unmapped(sparse, arrays)
    assert check_shapeless(sparse, batches_of(arrays))


@pytest.mark.parametrize(
    ("shape", "nnz", "heads", "channels"),
    [((0, 3), 0, 2, 3), ((3, 0), 0, 2, 3), ((3, 4), 0, 2, 3), ((3, 4), 5, 0, 3), ((3, 4), 5, 2, 0)],
)
def test_empty_inputs_give_zeros(shape, nnz, heads, channels, rng):
    pattern = random_entries(rng, shape, nnz).pattern
    arrays = [mx.ones((nnz, heads)), mx.ones((shape[1], heads, channels))]
    (y,), gradients = mx.vjp(
        lambda s, x: kernels.multihead_spmm(pattern, kernels.segment_softmax(pattern, s), x),
        arrays,
        [mx.ones((shape[0], heads, channels))],
    )
    assert_close(y, np.zeros((shape[0], heads, channels)))
    for gradient, array in zip(gradients, arrays, strict=True):
        assert_close(gradient, np.zeros(array.shape))


def test_extreme_scores():
    pattern = Pattern.csr(np.zeros(10, int), [0, 2, 4, 6, 8, 10], (5, 1))
    inf, nan = np.inf, np.nan
    scores = mx.array([3e38, -3e38, -1e30, -1e30, -inf, 5, -inf, -inf, nan, 1])[:, None]
    for safe, masked in ((True, 0), (False, nan)):
        weights = kernels.segment_softmax(pattern, scores, safe=safe)
        np.testing.assert_array_equal(
            weights[:, 0], [1, 0, 0.5, 0.5, 0, 1, masked, masked, nan, nan]
        )
    gradient = mx.grad(lambda s: kernels.segment_softmax(pattern, s, safe=True)[4:8].square().sum())
    np.testing.assert_array_equal(gradient(scores)[4:8], 0)


@pytest.mark.large
@pytest.mark.parametrize("format", FORMATS)
def test_long_rows_on_any_threads(format, rng, assert_same_bits_on_any_threads):
    row, col = (999 * rng.random((2, 60_000)) ** 9).astype(np.int32)
    e = make_entries(row, col, (1000, 1000), format)
    scores, x = random_array(rng, (60_000, 3)), random_array(rng, (1000, 3, 5))

    def attend(scores, x):
        return kernels.multihead_spmm(e.pattern, kernels.segment_softmax(e.pattern, scores), x)

    def totals(terms, at=e.row):
        sums = np.zeros((1000, *terms.shape[1:]))
        np.add.at(sums, at, terms)
        return sums

    def compute():
        (y,), gradients = mx.vjp(attend, [scores, x], [x])
        return y, *gradients

    assert_same_bits_on_any_threads(compute)
    weights, features = np.exp(to_numpy(scores)), to_numpy(x)
    weights /= totals(weights)[e.row]
    dots = (features[e.row] * features[e.col]).sum(-1)
    y, d_scores, d_x = compute()
    assert_close(y, totals(weights[..., None] * features[e.col]))
    assert_close(d_scores, weights * (dots - totals(weights * dots)[e.row]))
    assert_close(d_x, totals(weights[..., None] * features[e.row], e.col))
