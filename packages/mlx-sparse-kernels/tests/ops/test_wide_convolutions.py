"""Convolutions that are wide enough for a BLAS, with one and with our own tiles."""

import os

import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels._runtime.cpu_settings import _load_blas

pytestmark = [pytest.mark.large, pytest.mark.cpu_default]
TAPS = 3


def problem(rng, rows, c_in, c_out, groups=1):
    # The first row is long enough to be summed in segments, and the last has no pairs.
    targets = np.r_[np.zeros(rows * 10, int), rng.integers(0, rows - 1, 2 * rows)]
    sources, taps = rng.integers(0, 50, targets.size), rng.integers(0, TAPS, targets.size)
    relation = kernels.Relation(kernels.Pattern.coo(targets, sources, (rows, 50)), taps, TAPS)
    counts = np.zeros((TAPS, rows, 50))
    np.add.at(counts, (taps, targets, sources), 1)
    shapes = (2, 50, groups * c_in), (TAPS, groups * c_out, c_in), (groups * c_out,)
    x, weights, bias = (mx.array(rng.standard_normal(shape, np.float32)) for shape in shapes)
    return relation, counts, x, weights.swapaxes(-1, -2), bias


@pytest.mark.parametrize(
    ("rows", "c_in", "c_out", "groups"), [(2, 64, 64, 1), (2100, 96, 67, 1), (300, 65, 80, 2)]
)
def test_results_and_gradients_match_numpy(rng, dense_route, rows, c_in, c_out, groups):
    relation, counts, *operands = problem(rng, rows, c_in, c_out, groups)
    # Small integers, whose sums are exact.
    operands = [mx.sign(part) for part in operands]
    g = rng.integers(-2, 3, (2, rows, groups, c_out)).astype(np.float32)
    (y,), gradients = mx.vjp(
        lambda *parts: kernels.relation_matmul(relation, *parts, groups=groups),
        operands,
        [mx.array(g).flatten(-2)],
    )
    x, weights, bias = (np.array(part, np.float64) for part in operands)
    x, weights = x.reshape(2, 50, groups, c_in), weights.reshape(TAPS, c_in, groups, c_out)
    pulled = np.einsum("tos,bogd->tbsgd", counts, g, optimize=True)
    wanted = [
        np.einsum("tos,bsgc,tcgd->bogd", counts, x, weights, optimize=True)
        + bias.reshape(groups, c_out),
        np.einsum("tbsgd,tcgd->bsgc", pulled, weights),
        np.einsum("tbsgd,bsgc->tcgd", pulled, x),
        g.sum((0, 1), np.float64),
    ]
    for found, right in zip([y, *gradients], wanted, strict=True):
        np.testing.assert_array_equal(found.flatten(), right.ravel())
    np.testing.assert_array_equal(y[0, -1], operands[2])


def test_the_bits_do_not_depend_on_the_threads(rng, dense_route, assert_same_bits_on_any_threads):
    relation, _, x, weights, _ = problem(rng, 2100, 64, 72)

    def compute():
        y = kernels.relation_matmul(relation, x, weights)
        return y, kernels.relation_outer(relation, x, y)

    assert_same_bits_on_any_threads(compute)


@pytest.mark.parametrize("dense_route", ["blas"], indirect=True)
def test_only_wide_layers_use_the_blas(rng, dense_route):
    problems = [problem(rng, 300, c_in, 64) for c_in in (63, 1000)]

    def bits():
        return [bytes(kernels.relation_matmul(relation, *rest)) for relation, _, *rest in problems]

    by_blas = bits()
    _load_blas("none")
    assert [a == b for a, b in zip(by_blas, bits(), strict=True)] == [True, False]


def test_a_library_without_cblas_is_refused(run_python):
    finished = run_python("import mlx_sparse_kernels", MLX_SPARSE_BLAS=os.devnull)
    assert f"MLX_SPARSE_BLAS={os.devnull} is not valid" in finished.stderr
