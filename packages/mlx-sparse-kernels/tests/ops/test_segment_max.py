import functools

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from problems import FORMATS, make_entries, one_hot, random_entries, situations
from twins import DTYPES, STACKS, assert_close, check_twins, name_of, random_array, to_numpy

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels._ops import products


def reference_argmax(e, values, x):
    terms = to_numpy(x)[e.col] * (1 if values is None else to_numpy(values)[:, None])
    winners = np.full((e.pattern.shape[0], x.shape[1]), -1)
    for row, channel in np.ndindex(winners.shape):

        def rank(p, channel=channel):
            term = terms[p, channel]
            size = (1, 0, 0) if np.isnan(term) else (0, term.real, term.imag)
            return *size, -e.col[p], -p

        winners[row, channel] = max(np.flatnonzero(e.row == row), key=rank, default=-1)
    return winners


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("weighted", [False, True])
def test_winners_with_ties_nan_and_empty_rows(dtype, format, weighted, instruction_set, rng):
    for width in (1, 2, 3, 5, 9, 16, 35):
        e = random_entries(rng, (12, 6), 24, format)
        x = mx.round(random_array(rng, (6, width), dtype))
        x = mx.where(mx.array(rng.random(x.shape) < 0.1), mx.nan, x)
        values = mx.round(2 * random_array(rng, (24,), dtype)) if weighted else None
        winners = kernels.segment_argmax(e.pattern, values, x)
        assert winners.dtype == mx.int32
        np.testing.assert_array_equal(winners, reference_argmax(e, values, x))


def test_batches_vmap_and_compile_agree_with_single_calls(rng):
    e = random_entries(rng, (6, 5), 14, "csc")
    values, x = random_array(rng, (3, 14)), random_array(rng, (3, 5, 4))
    expected = np.stack([reference_argmax(e, values[i], x[i]) for i in range(3)])

    def argmax(values, x):
        return kernels.segment_argmax(e.pattern, values, x)

    for f in (argmax, mx.vmap(argmax), mx.compile(argmax), mx.compile(mx.vmap(argmax))):
        np.testing.assert_array_equal(f(values, x), expected)


@pytest.mark.parametrize("stack", STACKS, ids=name_of)
@settings(max_examples=4)
@given(situations())
def test_max_under_transforms(stack, situation):
    rng, e, sizes = situation
    rows, columns = e.pattern.shape

    def dense(values, x):
        terms = (values[..., None] * e.gather_columns(x))[..., None, :, :]
        member = one_hot(e.row, rows, x).T[..., None]
        masked = mx.stop_gradient(mx.where(member > 0, terms, -mx.inf))
        wins = mx.stop_gradient(
            mx.argmax(masked, -2, keepdims=True) == mx.arange(len(e.row))[:, None]
        )
        return (terms * member * wins).sum(-2)

    cores = (len(e.row),), (columns, sizes.width)
    arrays = [
        random_array(rng, b + c, mx.float64) for b, c in zip(sizes.batches, cores, strict=False)
    ]
    check_twins(lambda values, x: kernels.segment_max(e.pattern, values, x), dense, arrays, stack)


def test_a_tie_credits_the_lowest_row_in_both_modes():
    pattern = make_entries([0, 0, 0], [2, 1, 0], (2, 3), "csr").pattern
    x = mx.array([[1.0], [5.0], [5.0]])

    def f(x):
        return kernels.segment_max(pattern, None, x)

    assert f(x).tolist() == [[5], [0]]
    assert mx.grad(lambda x: f(x).sum())(x).tolist() == [[0], [1], [0]]
    assert mx.jvp(f, [x], [mx.array([[10.0], [20.0], [30.0]])])[1][0].tolist() == [[20], [0]]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (3, 2)])
def test_no_entries(shape):
    pattern = make_entries([], [], shape, "csr").pattern
    values, x = mx.ones(0), mx.full((shape[1], 2), mx.nan)
    assert kernels.segment_argmax(pattern, values, x).tolist() == [[-1, -1]] * shape[0]
    assert kernels.segment_max(pattern, values, x).tolist() == [[0, 0]] * shape[0]
    gradient = mx.grad(lambda x: kernels.segment_max(pattern, values, x).sum())(x)
    assert gradient.tolist() == [[0, 0]] * shape[1]


@pytest.mark.large
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("traced", [False, True])
def test_the_gradient_of_a_column_that_every_row_shares(format, traced):
    rows = 1_000_000
    pattern = make_entries(np.arange(rows), np.ones(rows), (rows, 2), format).pattern
    build, indices, constants = pattern.decompose()

    def gradient(x, *indices):
        f = functools.partial(kernels.segment_max, build(*indices, *constants), None)
        return mx.vjp(f, [x], [mx.full((rows, 1), 0.1)])[1][0]

    actual = (mx.compile(gradient) if traced else gradient)(mx.ones((2, 1)), *indices)
    assert actual.dtype == mx.float32
    assert_close(actual, [[0], [rows / 10]])


@pytest.mark.large
def test_the_gradient_of_an_operand_that_a_long_batch_shares():
    pattern, size = make_entries([0], [0], (1, 1), "csr").pattern, 1_000_000
    f, cotangent = functools.partial(kernels.segment_max, pattern), mx.full((size, 1, 1), 0.1)
    for shared, shapes in enumerate([[(1,), (size, 1, 1)], [(size, 1), (1, 1)]]):
        gradients = mx.vjp(f, [mx.ones(shape) for shape in shapes], [cotangent])[1]
        assert_close(gradients[shared].sum(), size / 10)


@pytest.mark.parametrize(
    "stack", [("grad",), ("jvp",), ("grad", "grad"), ("vmap", "grad")], ids=name_of
)
@pytest.mark.parametrize("format", FORMATS)
def test_columns_that_a_gpu_reads_through_copies(format, stack, rng, monkeypatch):
    monkeypatch.setattr(products, "_SHORT_SUM", 2)
    monkeypatch.setattr(products._ext, "stream_is_gpu", lambda stream: True)
    # Row 7 is empty, and so is column 1.
    e = make_entries([*range(7), 0, 2, 3, 5, 6], [2] * 7 + [0, 3, 3, 3, 4], (8, 5), format)
    values, x = random_array(rng, (12,), mx.float32), random_array(rng, (2, 5, 3), mx.float32)
    present = np.zeros((8, 5, 1), bool)
    present[e.row, e.col] = True
    places = np.zeros((8, 5, 12), np.float32)
    places[e.row, e.col, np.arange(12)] = 1

    def dense(values, x):
        terms = (mx.array(places) * values).sum(-1)[..., None] * x[:, None]
        largest = mx.where(mx.array(present), terms, -1e9).max(-2)
        return mx.where(mx.array(present.any(1)), largest, 0)

    check_twins(functools.partial(kernels.segment_max, e.pattern), dense, [values, x], stack)
