"""A pytest plugin with the settings and fixtures of every package's tests."""

import ctypes.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

if os.environ.get("SIMULATE_GPU_DEFAULT"):
    import gpu_default  # noqa: F401

import default_device
import mlx.core as mx
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import _ext
from mlx_sparse_kernels._runtime.cpu_settings import _load_blas

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cpu", action="store_true", help="test the CPU kernels even with a GPU")
    parser.addoption("--no-fusion", action="store_true", help="let mx.compile trace but not fuse")


def pytest_configure(config):
    mx.set_default_device(mx.cpu)
    if mx.metal.is_available() and not config.getoption("--cpu"):
        config.pluginmanager.register(default_device)
        # Shrinking would delay each test that must start again on the CPU.
        phases = [Phase.explicit, Phase.generate]
        settings.register_profile("gpu", settings.default, phases=phases)
        settings.load_profile("gpu")
    if config.getoption("--no-fusion"):
        _ext.disable_fusion()


@pytest.fixture(autouse=True)
def seed_mlx():
    """Otherwise MLX seeds itself from the clock, and layers start differently on each run."""
    mx.random.seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("MLX_SPARSE_DATA")
    if not folder:
        pytest.skip("set MLX_SPARSE_DATA to the folder of real matrices, graphs and scans")
    return Path(folder)


@pytest.fixture(params=kernels.available_instruction_sets())
def instruction_set(request):
    before = kernels.get_instruction_set()
    kernels.set_instruction_set(request.param)
    yield request.param
    kernels.set_instruction_set(before)


@pytest.fixture(params=["tiles", "blas"])
def dense_route(request):
    if request.param == "tiles":
        _load_blas("none")
    elif sys.platform != "darwin":
        _load_blas(ctypes.util.find_library("openblas") or pytest.skip("OpenBLAS is not installed"))
    yield request.param
    _load_blas()


@pytest.fixture
def assert_same_bits_on_any_threads():
    def check(compute):
        results = []
        for threads in (1, 2, 3, 7):
            kernels.set_num_threads(threads)
            results.append([np.array(part).tobytes() for part in compute()])
        assert all(result == results[0] for result in results)

    before = kernels.get_num_threads()
    yield check
    kernels.set_num_threads(before)


@pytest.fixture
def run_python():
    """Runs a program in a fresh interpreter, and gives the finished process."""

    def run(program, **environment):
        paths = [each.get("PYTHONPATH") for each in (environment, os.environ)]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


_CAPPED = """
import resource
import mlx.core as mx
mx.set_default_device(mx.cpu)
exec({prelude!r})
mx.eval(mx.ones(2) + 1)  # starts the stream's thread
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + ({megabytes} << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
# Processor time, which a busy machine does not stretch.
seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 30
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
for call in {calls!r}:
    try:
        outcome = eval(call)
        mx.eval(outcome)
    except Exception as error:
        kind = "MemoryError" if isinstance(error, MemoryError) else type(error).__name__
        outcome = f"{{kind}}: {{error}}"
    print(" ".join(str(outcome).split()), flush=True)
"""


@pytest.fixture
def run_capped(run_python):
    """Runs a prelude, then leaves the process little more memory, and evaluates each expression.

    Gives the text of each value or error.
    """
    if sys.platform != "linux" or "ASAN_OPTIONS" in os.environ:
        pytest.skip("needs a cap on address space, which only Linux without sanitizers enforces")

    def run(prelude, calls, megabytes):
        program = _CAPPED.format(prelude=prelude, calls=list(calls), megabytes=megabytes)
        finished = run_python(program, MLX_SPARSE_NUM_THREADS="2")
        outcomes = finished.stdout.splitlines()
        assert finished.returncode == 0, (list(calls)[len(outcomes) :][:1], finished.stderr)
        return outcomes

    return run
