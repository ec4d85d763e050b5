"""For `nox -s sanitize`: threads under ThreadSanitizer, and faults that must be seen."""

import os
import subprocess
from pathlib import Path

import pytest

from mlx_sparse_kernels._ops.metis import metis_paths

HERE = Path(__file__).parent
CSRC = HERE.parents[1] / "csrc"

pytestmark = pytest.mark.skipif("ASAN_OPTIONS" not in os.environ, reason="for nox -s sanitize")


def build_watching_threads(folder, *sources):
    program = folder / "stress"
    # AddressSanitizer's runtime cannot share a process with this one.
    environment = {**os.environ, "LD_PRELOAD": "", "TSAN_OPTIONS": "halt_on_error=1"}
    flags = ["-std=c++20", "-O1", "-g", "-fsanitize=thread", f"-I{CSRC}", "-o", program]
    pool = CSRC / "backend/cpu/runtime/thread_pool.cpp"
    subprocess.run([os.environ["CXX"], *flags, *sources, pool], env=environment, check=True)
    return lambda *arguments: subprocess.run(
        [program, *arguments], env=environment, capture_output=True, text=True, timeout=600
    )


@pytest.fixture(scope="module")
def stress_the_pool(tmp_path_factory):
    return build_watching_threads(tmp_path_factory.mktemp("pool"), HERE / "pool_stress.cpp")


def test_the_multifrontal_solver_has_no_race(tmp_path):
    folders = ("base", "dense", "ordering", "supernodal")
    sources = [path for folder in folders for path in (CSRC / "direct" / folder).glob("*.cpp")]
    sources.remove(CSRC / "direct/ordering/minimum_degree.cpp")
    run = build_watching_threads(tmp_path, HERE / "solver_stress.cpp", *sources)(*metis_paths())
    assert (run.returncode, run.stderr) == (0, "")


def test_a_batch_in_lanes_has_no_race(tmp_path):
    patterns = ("analysis.cpp", "base/memory.cpp", "circuit/*.cpp", "ordering/[eg]*.cpp")
    sources = [path for pattern in patterns for path in (CSRC / "direct").glob(pattern)]
    sources.append(CSRC / "direct/ordering/matching.cpp")
    run = build_watching_threads(tmp_path, HERE / "circuit_stress.cpp", *sources)()
    assert (run.returncode, run.stderr) == (0, "")


def test_the_pool_has_no_race(stress_the_pool):
    run = stress_the_pool()
    assert (run.returncode, run.stderr) == (0, "")


def test_a_planted_race_is_seen(stress_the_pool):
    assert "ThreadSanitizer: data race" in stress_the_pool("plant").stderr


# The private module trusts its indices, so it can be made to go just past the end of a buffer.
PRELUDE = """
import mlx.core as mx
from mlx_sparse_kernels import _ext
def csr(indptr, indices, *shape):
    return _ext.PatternView(mx.array(indptr), mx.array(indices), True, *shape)
mx.eval([mx.zeros(size) + 1 for size in range(1, 200)])  # would fill the allocator's cache
"""
PLANTED = {
    "an operand": (
        "_ext.spmm(csr([0, 1], [100], 1, 100), None, mx.arange(100.0), None)",
        "Address",
    ),
    "a result": (
        "_ext.list_product(*[csr([0, 2, 2], [0, 1], 2, 2)] * 2, mx.array([0, 2, 2]), 1, None)",
        "Address",
    ),
    "scratch": (
        "_ext.relation_matmul(csr([0, 1], [0], 1, 1).with_taps(mx.array([43]), 40),"
        " mx.ones((1, 1)), mx.ones((40, 1, 1)), None, 1, None)",
        "Address",
    ),
    "a division": (
        "_ext.hash_coordinates(mx.ones((1, 4), mx.int32), mx.array([1]), (0, 0, 0), None)",
        "UndefinedBehavior",
    ),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_fault_is_seen(fault, run_python):
    call, sanitizer = PLANTED[fault]
    run = run_python(f"{PRELUDE}mx.eval({call})")
    assert run.returncode != 0
    assert f"SUMMARY: {sanitizer}Sanitizer" in run.stderr
