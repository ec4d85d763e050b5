"""Planted faults in the kernels, and the plans that the convolution kernels read."""

import mlx.core as mx
import numpy as np
import pytest
from checker import HERE
from relation_counts import Layer, forward_counts, recorded_layers, weight_gradient_reads

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import _ext

PROGRAM = """
import mlx.core as mx
import virtual_gpu
from mlx_sparse_kernels import _ext

virtual_gpu.install(lambda source: source.replace({old!r}, {new!r}))
_ext.passes_check({operation!r}, mx.{dtype})
print(virtual_gpu.take_faults())
"""
WRONG, RACE = "are wrong", "unwritten|order of threads"
FAULTS = {
    "rows left in sorted order": ("relation_matmul_tiled", "plan[first_row + r]", "first_row + r"),
    "wrong source": ("relation_matmul_tiled", "[first_pair + before]", "[first_pair]"),
    "repeats dropped": ("relation_matmul_tiled", "if (!repeats)", "if (true)"),
    "wrong weights for repeats": ("relation_matmul_tiled", "right + part *", "right + 0 *"),
    "weights not transposed": ("relation_matmul_tiled", "to[j * PADDED(T, COLUMNS)]", "to[j]"),
    "no barrier after staging": (
        "relation_matmul_tiled",
        "BARRIER();\n      sparse::add_products<COLUMNS, false, T, T>",
        "sparse::add_products<COLUMNS, false, T, T>",
    ),
    "strides ignored": ("relation_matmul", "long(channel) * output_stride", "channel"),
    "no barrier before reuse": ("relation_outer_tiled", "simd_id);\n  BARRIER();", "simd_id);"),
    "last pair dropped": ("relation_outer", "p < chunk.size", "p < chunk.size - 1"),
    "first chunk alone": ("relation_outer_sum", "chunk < count", "chunk < min(count, 1)"),
    "biased running variance": ("batch_norm_statistics", "max(count - 1, 1)", "count"),
    "shift not centered": ("batch_norm_factors", " - offsets[item] * scale", ""),
    "intercept not centered": ("batch_norm_slopes", " - slope * offset", ""),
    "sums not rescaled": ("attention_forward", "] * decay + values", "] + values"),
    "first basis vector alone": ("recurrence_vectors", "row * width + i)", "i)"),
    "not every row": ("column_inner", "row += THREADS >> across_bits", "row += THREADS"),
}
# The check of each kernel that is not named after it, or has no float16.
CHECKS = {
    "attention_forward": ("attention", "float16"),
    "recurrence_vectors": ("recurrence_stage", "float32"),
    "batch_norm": ("batch_norm", "float32"),
    "column_inner": ("column_inner", "float32"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_first_use_check_catches(name, run_python):
    kernel, old, new = FAULTS[name]
    assert (HERE.parent / f"{kernel}.metal").read_text().count(old) == 1
    operation = "_".join(kernel.split("_")[:2])
    operation, dtype = CHECKS.get(operation, (operation, "float16"))
    program = PROGRAM.format(old=old, new=new, operation=operation, dtype=dtype)
    done = run_python(program, PYTHONPATH=str(HERE))
    assert done.returncode == 0, done.stderr
    if "barrier" in name:
        assert any(part in done.stdout for part in RACE.split("|"))
    else:
        assert WRONG in done.stderr


def random_relation(rng, rows=1000, taps=27):
    present = rng.random((rows, taps)) < 0.2
    row, tap = np.nonzero(present)
    pattern = kernels.Pattern.coo(row, rng.integers(0, rows, row.size), (rows, rows))
    return kernels.Relation(pattern, tap, taps), present


def test_the_forward_counts_are_those_of_rows_sorted_by_mask(rng):
    relation, present = random_relation(rng)
    ordered = present[np.argsort(present @ 2 ** np.arange(27), kind="stable")]
    padded = np.pad(ordered, ((0, 24), (0, 0)))
    fragments, steps = (padded.reshape(-1, height, 27).any(1).sum() for height in (8, 64))
    with recorded_layers() as layers:
        kernels.relation_matmul(
            relation, mx.ones((1000, 5), mx.float16), mx.ones((27, 5, 20), mx.float16)
        )
    assert layers == [Layer(relation, 5, 20, 1, 2)]
    assert forward_counts(layers) == (present.sum() * 100, fragments * 8 * 8 * 24, steps * 200)


def test_a_wide_weight_gradient_reads_each_row_four_times(rng):
    relation, _ = random_relation(rng, rows=10_000)
    assert 4 < weight_gradient_reads(Layer(relation, 256, 256)) < 4.3


@pytest.mark.parametrize("describe", [_ext.describe_relation_matmul, _ext.describe_relation_outer])
def test_a_relation_keeps_its_plan_and_a_pattern_keeps_few(describe, rng):
    relation, _ = random_relation(rng, rows=20)

    def plan(relation, channels=8):
        return describe(relation._sparsity, channels, channels, 1)[1]

    first = plan(relation)
    assert _ext.array_id(plan(relation, 64)) == _ext.array_id(first)
    assert _ext.array_id(plan(relation.T)) != _ext.array_id(first)
    for _ in range(20):
        plan(kernels.Relation(relation.pattern, relation.taps, 27))
    assert _ext.array_id(plan(relation)) != _ext.array_id(first)


PLANS_BUILT = """
import census
import mlx.core as mx
import mlx_sparse_kernels as kernels

census.skip_first_use_checks()
pattern = kernels.Pattern.coo([0, 1, 1], [1, 0, 1], (2, 2))
taps, x, weights = mx.array([0, 1, 2]), mx.ones((2, 8)), mx.ones((3, 8, 8))
first, second = (kernels.Relation(pattern, taps, 3) for _ in range(2))

@mx.grad
def gradient(weights, relation):
    hidden = kernels.relation_matmul(relation, x, weights)
    return (kernels.relation_matmul(relation, hidden, weights) ** 2).sum()

for run in (
    lambda weights, taps: gradient(weights, first),
    mx.compile(lambda weights, taps: gradient(weights, second)),
    mx.compile(lambda weights, taps: gradient(weights, kernels.Relation(pattern, taps, 3))),
):
    for _ in range(2):
        with census.Census() as counted:
            mx.eval(run(weights, taps))
        names = [p.name for each in counted.evaluations for p in each.primitives.values()]
        print(counted.waits().total(), names.count("tile_rows"), names.count("sort_by_tap"))
"""


def test_only_a_traced_relation_evaluates_plans_and_its_layers_share_them(run_python):
    done = run_python(PLANS_BUILT, PYTHONPATH=str(HERE))
    assert done.returncode == 0, done.stderr
    # Waits, plans of rows (one for each direction) and plans of pairs.
    assert done.stdout.splitlines() == ["1 0 0"] * 4 + ["1 2 1"] * 2
