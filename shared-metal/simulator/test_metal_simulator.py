"""Planted faults, each of which the checker or the simulator must catch."""

import mlx.core as mx
import numpy as np
import pytest
import virtual_gpu
from checker import RejectedError

THREADS = 64
# Fewer than the 40 launches of a kernel that the simulator repeats.
SEEDS = range(12)
PROLOGUE = "const int i = thread_index_in_threadgroup;\n"


def generate(body, header="", size=THREADS, dtype=mx.float32):
    """The source that MLX would hand to Metal."""
    kernel = mx.fast.metal_kernel("planted", ["x"], ["y"], PROLOGUE + body, header + "\n")
    records = []

    def launch(x):
        shape = (THREADS, 1, 1)
        return kernel(
            inputs=[x],
            template=[("T", dtype)],
            grid=shape,
            threadgroup=shape,
            output_shapes=[(THREADS,)],
            output_dtypes=[dtype],
        )

    mx.export_function(records.append, launch, mx.zeros(size, dtype))
    return next(r["arguments"][1] for r in records if r.get("name") == "CustomKernel")


def run(body, threads=THREADS, seed=0):
    x, y = np.arange(THREADS, dtype=np.float32), np.zeros(THREADS, np.float32)
    entry = virtual_gpu.load("planted", generate(body))
    virtual_gpu.seed(seed)
    virtual_gpu.run(entry, [x], [y], (threads, 1, 1), (threads, 1, 1))
    return x, y, virtual_gpu.take_faults()


BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
REVERSE = f"threadgroup float tile[64]; tile[i] = x[i]; {BARRIER} y[i] = tile[63 - i];"
SQUARE = f"""
    threadgroup float tile[64];
    tile[i] = x[i];
    {BARRIER}
    simdgroup_float8x8 a, sum = make_filled_simdgroup_matrix<float, 8>(1.0f);
    simdgroup_load(a, tile, 8);
    simdgroup_multiply_accumulate(sum, a, a, sum);
    {BARRIER} // before the tile is reused
    if (i < 32) simdgroup_store(sum, tile, 8);
    {BARRIER}
    y[i] = tile[i];
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (REVERSE, lambda x: x[::-1]),
        (SQUARE, lambda x: (1 + x.reshape(8, 8) @ x.reshape(8, 8)).ravel()),
        ("y[i] = simd_shuffle_xor(x[i], 5);", lambda x: x[np.arange(64) ^ 5]),
        ("y[i] = simd_shuffle(x[i], 3);", lambda x: x[[3, 35]].repeat(32)),
        ("y[i] = float(simd_prefix_exclusive_sum(2));", lambda x: 2 * (x % 32)),
    ],
)
def test_sound_kernels_run(body, expected):
    for seed in SEEDS:
        x, y, faults = run(body, seed=seed)
        assert faults == []
        np.testing.assert_array_equal(y, expected(x))


FAULTS = {
    "missing barrier": (REVERSE.replace(BARRIER, ""), "unwritten|order of threads"),
    "missing barrier before reuse": (
        REVERSE + "tile[i] = 0.0f;",
        "order of threads",
    ),
    "read past the end": ("y[i] = x[i + 1];", "out of bounds"),
    "read before the start": ("y[i] = x[i - 1];", "out of bounds"),
    "write past the end": ("y[i] = 0.0f; y[i + 1] = 0.0f;", "out of bounds"),
    "write to an input": ("((device float*)x)[i] = 1.0f; y[i] = 0.0f;", "write to an input"),
    "past a threadgroup array": (REVERSE.replace("63 - i", "64 - i"), "out of bounds"),
    "unwritten output": ("if (i != 40) y[i] = x[i];", "unwritten"),
    "unwritten threadgroup memory": ("threadgroup float t[64]; y[i] = t[i];", "unwritten"),
    "two writers": ("y[i] = 0.0f; y[0] = x[i];", "order of threads"),
    "race within a SIMD group": ("y[i] = 0.0f; if (i == 3 || i == 4) y[3] = x[i];", "order of"),
    "barrier in a branch": (f"if (i < 32) {BARRIER} y[i] = 0.0f;", "same barrier"),
    "shuffle in a branch": ("y[i] = i % 2 ? simd_shuffle(x[i], 0) : 0.0f;", "diverged"),
    "matrix address that varies": (SQUARE.replace("a, tile, 8", "a, tile, 8 - i % 2"), "diverged"),
    "overflow": ("y[i] = float(i * 100000000);", "overflow"),
    "too much threadgroup memory": (REVERSE.replace("[64]", "[8200]"), "32 KB"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_simulator_catches(name):
    body, message = FAULTS[name]
    for seed in SEEDS:
        (fault,) = run(body, seed=seed)[2]
        assert any(part in fault for part in message.split("|"))


def test_the_seed_alone_decides_the_order_of_threads():
    # Both orders find the same two threads at the ends, so the launch passes and gives them.
    body = f"""
        threadgroup int ends[2];
        if (i == 0) ends[0] = -1;
        {BARRIER}
        if (ends[0] < 0) ends[0] = i;
        ends[1] = i;
        {BARRIER}
        y[i] = float(i == ends[0] || i == ends[1]);
    """
    found = [tuple(np.flatnonzero(run(body, seed=seed)[1])) for seed in [*SEEDS, *SEEDS[::-1]]]
    assert found == found[::-1]
    assert {len(ends) for ends in found} == {2}
    assert len(set(found)) > len(SEEDS) // 2


def test_a_partial_simd_group_is_refused():
    assert "whole threadgroups" in run("y[i] = x[i];", threads=40)[2][0]


FIRST = "float first(const device float* p) { return p[0]; }"
REJECTED = {
    "wrong address space": ("threadgroup float t[4]; y[i] = first(t);", FIRST, "no matching"),
    "cast between spaces": ("y[i] = *(const threadgroup float*)x;", "", "address space"),
    "pointer without a space": ("const float* p = x; y[i] = *p;", "", "name its address space"),
    "reference without a space": ("", "void f(float& a) {}", "name its address space"),
    "global without a space": ("y[i] = g;", "const float g = 1.0f;", "address space"),
    "threadgroup array in a helper": ("", "void f() { threadgroup int t[2]; }", "kernel function"),
    "write through const": ("x[i] = 0.0f;", "", "read-only"),
    "double": ("double d = x[i]; y[i] = float(d);", "", "double"),
    "long long": ("long long n = i; y[i] = float(n);", "", "long long"),
    "lambda": ("y[i] = [](int n) { return float(n); }(i);", "", "lambdas"),
    "goto": ("goto end; end: y[i] = 0.0f;", "", "goto"),
    "recursion": ("", "int f(int n) { return n ? f(n - 1) : 0; }", "recursion"),
    "member function": ("", "struct S { int f() { return 0; } };", "member functions"),
    "implicit bfloat": ("bfloat b = x[i]; y[i] = b;", "", "loses floating-point precision"),
    "mixed min": ("y[i] = float(min(i, 3u));", "", "ambiguous"),
    "64-bit sum": ("y[i] = float(simd_sum(long(i) << 40));", "", "ambiguous"),
    "reserved word": ("int vertex = i; y[vertex] = 0.0f;", "", "reserved"),
    "clash with MLX's preamble": ("", "struct Limits {};", "redefinition"),
    "function that is not listed": ("y[i] = sqrt(x[i]);", "", "not on the simulator's list"),
}


@pytest.mark.parametrize("name", REJECTED)
def test_the_checker_rejects(name):
    body, header, message = REJECTED[name]
    with pytest.raises(RejectedError, match=message):
        virtual_gpu.load("planted", generate(body, header))


def test_a_small_input_is_in_constant_memory():
    virtual_gpu.load("planted", generate("y[i] = first(x);", FIRST, size=8))
    with pytest.raises(RejectedError, match="no matching"):
        virtual_gpu.load("planted", generate("y[i] = first(x);", FIRST, size=7))


def test_a_result_that_looks_like_the_poison_is_no_fault():
    assert run("y[i] = as_type<float>(i % 2 ? 0x7fa57fa5u : 0x7fd37fd3u);")[2] == []
