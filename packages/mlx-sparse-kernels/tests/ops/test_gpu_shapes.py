"""Shapes at which the GPU kernels change their plan, and structure that crosses between devices.

Without a GPU or its simulator these test the CPU kernels.
"""

import subprocess
import sys

import mlx.core as mx
import numpy as np
import pytest
from problems import FORMATS, make_entries, random_entries
from twins import assert_close, exact_array, name_of, to_numpy

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Relation
from mlx_sparse_kernels._runtime.gpu_samples import OPERATIONS

each_format = pytest.mark.parametrize("format", FORMATS)


@each_format
@pytest.mark.parametrize("width", [1, 3, 32, 130])
def test_long_rows_that_start_and_end_anywhere_in_a_segment(format, width, rng):
    lengths = [1280, 0, 1024, 1025, 255, 1537, 1, 2047, 0]
    row = np.repeat(np.arange(len(lengths)), lengths)
    e = make_entries(row, rng.integers(0, 50, row.size), (len(lengths), 50), format)
    values = exact_array(rng, (2, row.size), mx.float16)
    x = exact_array(rng, (50, width), mx.float16)
    expected = np.zeros((2, len(lengths), width))
    np.add.at(expected, (slice(None), e.row), to_numpy(values)[..., None] * to_numpy(x)[e.col])
    assert_close(kernels.spmm(e.pattern, values, x), expected)


@pytest.mark.parametrize("length", [40, 300, 3000])
@pytest.mark.parametrize("width", [1, 9, 70])
def test_ties_and_nan_in_rows_that_threads_share(length, width, rng):
    e = random_entries(rng, (3, 200), 3 * length)
    x = rng.integers(0, 4, (200, width)).astype(np.float32)
    x[rng.random(x.shape) < 0.005] = np.nan
    ranks = np.nan_to_num(x, nan=9)[e.col] * 200 - e.col[:, None]
    expected = [np.where((e.row == row)[:, None], ranks, -999).argmax(0) for row in range(3)]
    np.testing.assert_array_equal(kernels.segment_argmax(e.pattern, None, mx.array(x)), expected)


@each_format
@pytest.mark.parametrize(
    ("taps", "groups", "depth", "breadth", "nnz"),
    [
        (125, 1, 5, 8, 400),
        (1000, 1, 1, 9, 60),
        (2, 1, 33, 65, 4500),
        (3, 3, 35, 9, 300),
        (64, 1, 70, 36, 150),
        (3, 2, 4, 70, 300),
        (3, 140, 1, 1, 4500),
    ],
)
def test_many_taps_chunks_and_groups(format, taps, groups, depth, breadth, nnz, rng):
    e = random_entries(rng, (70, 45), nnz, format)
    labels = rng.integers(0, taps, nnz)
    relation = Relation(e.pattern, labels, taps)
    shapes = (45, groups * depth), (taps, depth, groups * breadth), (70, groups * breadth)
    x, weights, g = (exact_array(rng, shape) for shape in shapes)
    inputs = to_numpy(x)[e.col].reshape(nnz, groups, depth)
    blocks = to_numpy(weights).reshape(taps, depth, groups, breadth)
    product, outer = np.zeros((70, groups, breadth)), np.zeros_like(blocks)
    for tap in np.unique(labels):
        rows, chosen = e.row[labels == tap], inputs[labels == tap]
        np.add.at(product, rows, np.einsum("pgi,igo->pgo", chosen, blocks[tap]))
        outer[tap] = np.einsum(
            "pgi,pgo->igo", chosen, to_numpy(g)[rows].reshape(-1, groups, breadth)
        )
    assert_close(
        kernels.relation_matmul(relation, x, weights, groups=groups), product.reshape(g.shape)
    )
    assert_close(
        kernels.relation_outer(relation, x, g, groups=groups), outer.reshape(weights.shape)
    )


def convolved(e, labels, x, weights):
    x, weights = to_numpy(x), to_numpy(weights)
    terms = np.einsum("pi,...pio->p...o", x[e.col], weights[..., labels, :, :])
    sums = np.zeros((e.pattern.shape[0], *terms.shape[1:]))
    np.add.at(sums, e.row, terms)
    return np.moveaxis(sums, 0, -2)


WEIGHT_VIEWS = {
    "as a layer stores them": lambda w: w.reshape(24, 12, 18).transpose(1, 2, 0),
    "every other": lambda w: w[:, :, ::2],
    "from an offset": lambda w: w[:, :, 1:14],
    "reversed": lambda w: w[::-1, :, ::-1],
    "one column repeated": lambda w: mx.broadcast_to(w[:, :, 3:4], w.shape),
    "a batch on the last axis": lambda w: w.reshape(12, 18, 12, 2).transpose(3, 0, 1, 2),
    "narrow": lambda w: w[:, :, 2::5],
}


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=name_of)
@pytest.mark.parametrize("view", WEIGHT_VIEWS)
def test_weights_with_any_strides(view, dtype, rng):
    e = random_entries(rng, (70, 45), 150)
    labels = rng.integers(0, 12, 150)
    x, weights = exact_array(rng, (45, 18), dtype), exact_array(rng, (12, 18, 24), dtype)
    weights = WEIGHT_VIEWS[view](weights)
    result = kernels.relation_matmul(Relation(e.pattern, labels, 12), x, weights)
    assert_close(result, convolved(e, labels, x, weights))


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=name_of)
def test_inputs_that_repeat_a_tap_are_not_rounded_when_added(dtype):
    relation = Relation(kernels.Pattern.coo([0, 0, 0], [0, 1, 2], (1, 3)), [0, 0, 1], 2)
    x = mx.array([[4096.0], [1.0], [-4096.0]], dtype)
    assert kernels.relation_matmul(relation, x, mx.ones((2, 1, 8), dtype)).tolist() == [[1] * 8]


@pytest.mark.parametrize("transform", ["eager", "compile", "vmap"])
def test_relations_that_share_a_pattern_have_plans_of_their_own(transform, rng):
    e = random_entries(rng, (70, 45), 150)
    labels = rng.integers(0, 5, (3, 150))
    x, weights, g = (exact_array(rng, shape) for shape in [(45, 9), (5, 9, 9), (70, 9)])

    def run(taps):
        relation = Relation(e.pattern, taps, 5)
        out, (d_x, d_weights) = mx.vjp(
            lambda x, w: kernels.relation_matmul(relation, x, w), [x, weights], [g]
        )
        return out[0], d_x, d_weights

    stacked = mx.array(labels, mx.int32)
    if transform == "vmap":
        results = zip(*mx.vmap(run)(stacked), strict=True)
    else:
        results = map(mx.compile(run) if transform == "compile" else run, stacked)
    for taps, (out, d_x, d_weights) in zip(labels, results, strict=True):
        expected_x, expected_weights = np.zeros(x.shape), np.zeros(weights.shape)
        rows, inputs = to_numpy(g)[e.row], to_numpy(x)[e.col]
        np.add.at(expected_x, e.col, np.einsum("pio,po->pi", to_numpy(weights)[taps], rows))
        np.add.at(expected_weights, taps, inputs[:, :, None] * rows[:, None])
        assert_close(out, convolved(e, taps, x, weights))
        assert_close(d_x, expected_x)
        assert_close(d_weights, expected_weights)


@pytest.mark.parametrize(
    ("built_on", "searched_on"), [(None, mx.cpu), (mx.cpu, None), (None, None)]
)
def test_either_device_searches_the_table_of_the_other(built_on, searched_on, rng):
    coords = rng.integers(-6, 6, (70_000, 4)) * [1, 1, 7, 2**28]
    table = kernels.hash_coordinates(coords, stream=built_on)
    _, firsts = np.unique(coords, axis=0, return_index=True)
    distinct = coords[np.sort(firsts)]
    np.testing.assert_array_equal(table.coords, distinct)
    np.testing.assert_array_equal(distinct[np.array(table.inverse)], coords)
    np.testing.assert_array_equal(table.lookup(coords, stream=searched_on), table.inverse)
    assert mx.all(table.lookup(coords + np.array([0, 0, 1, 0]), stream=searched_on) == -1)


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.complex64], ids=name_of)
@pytest.mark.parametrize(("rows", "width"), [(0, 2), (9, 3), (2100, 1), (70, 37), (8300, 17)])
def test_column_operations(rows, width, dtype, rng):
    x, y = exact_array(rng, (rows, width), dtype), exact_array(rng, (2, rows, width), dtype)
    alpha, beta = (exact_array(rng, (2, 1, width), dtype) for _ in range(2))
    beta[..., 0] = 0
    a, u, b, v = map(to_numpy, (alpha, x, beta, y))
    inner = kernels.column_inner(x, y)
    combined = kernels.column_combine(alpha, x, beta, mx.where(beta == 0, mx.nan, y))
    assert inner.dtype == combined.dtype == mx.result_type(dtype, mx.float32)
    assert_close(inner, (u.conj() * v).sum(1, keepdims=True))
    assert_close(combined, a * u + b * v)
    with pytest.raises(ValueError, match=rf"\[column_inner\] b must have {rows} rows"):
        kernels.column_inner(x, alpha)


@pytest.mark.parametrize("module", ["mlx_sparse_kernels", "mlx_sparse_kernels.doctor"])
def test_the_report_checks_every_operation(module):
    command = [sys.executable, "-m", module, "--rows", "100"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    assert f"Instruction set: {kernels.get_instruction_set()}" in done.stdout
    assert "Solver back ends: built-in" in done.stdout
    passed = [line.split()[0] for line in done.stdout.splitlines() if " ok " in line]
    assert passed == list(OPERATIONS)
    assert done.stdout.endswith("Every check passed.\n```\n")
