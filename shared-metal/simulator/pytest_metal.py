"""A plugin that sends the ordinary tests through the simulator: `pytest -p pytest_metal`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import mlx.core as mx
import pytest
import virtual_gpu
from checker import HERE

from mlx_sparse_kernels import _ext, get_instruction_set
from mlx_sparse_kernels._runtime.gpu_samples import OPERATIONS

# The launches of each instance that the first-use checks made, and those that tests made.
_checked: Counter[str] = Counter()
_tested: Counter[str] = Counter()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--every-kernel", action="store_true", help="fail unless the tests launch every kernel"
    )
    parser.addoption("--most-cases", type=int, default=64, help="of each parametrized test")
    parser.addoption("--thread-seed", type=int, default=0, help="varies the order of GPU threads")


# First, so that xdist's workers find everything compiled.
@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart() -> None:
    """Compile and check every instance, so that no test can pass by falling back to the CPU."""
    if not mx.metal.is_available():  # or gpu_default.py has installed it
        virtual_gpu.install()
    # mx.compile still traces, but runs no C++ compiler for MLX's own elementwise operations.
    _ext.disable_fusion()
    failed = [
        f"{name} in {dtype}"
        for name, operation in OPERATIONS.items()
        for dtype in operation.dtypes
        if not _ext.passes_check(name, dtype)
    ]
    if faults := virtual_gpu.take_faults() + failed:
        pytest.exit("first-use checks failed:\n" + "\n".join(faults), pytest.ExitCode.TESTS_FAILED)
    _checked.update(virtual_gpu.launches())


def _suits_the_simulator(item: pytest.Item) -> bool:
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    repeats = parameters.get("instruction_set", get_instruction_set()) != get_instruction_set()
    on_cpu = any(isinstance(p, mx.Dtype) and p == mx.float64 for p in parameters.values())
    return not (repeats or on_cpu or item.get_closest_marker("large"))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    grids = defaultdict(list)
    for item in filter(_suits_the_simulator, items):
        grids[item.nodeid.partition("[")[0]].append(item)
    # By a hash of the name, which thins every axis of a grid alike and is the same on every run.
    kept = {
        item
        for grid in grids.values()
        for item in sorted(grid, key=lambda item: sha256(item.name.encode()).digest())[
            : config.getoption("--most-cases")
        ]
    }
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


@pytest.fixture(autouse=True)
def _no_simulated_faults(request: pytest.FixtureRequest) -> Iterator[None]:
    virtual_gpu.seed((request.node.nodeid, request.config.getoption("--thread-seed")))
    yield
    mx.synchronize()
    if faults := virtual_gpu.take_faults():
        pytest.fail("\n".join(sorted(set(faults))))


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    _tested.update(getattr(node, "workeroutput", {}).get("launches", {}))


def _launches_by_kernel() -> dict[str, int]:
    kernels = sorted((path.stem for path in HERE.parent.glob("*.metal")), key=len, reverse=True)
    counts = dict.fromkeys(sorted(kernels), 0)
    for instance, count in _tested.items():
        counts[re.match(f"custom_kernel_sparse_({'|'.join(kernels)})", instance)[1]] += count
    return counts


def _gaps(config: pytest.Config) -> list[str]:
    gaps = [f"no first-use check covers {name}" for name in _tested.keys() - _checked]
    if config.getoption("--every-kernel"):
        gaps += [f"no test launched {name}" for name, n in _launches_by_kernel().items() if n == 0]
    return gaps


def pytest_sessionfinish(session: pytest.Session) -> None:
    _tested.update(Counter(virtual_gpu.launches()) - _checked)
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["launches"] = dict(_tested)
    elif _gaps(session.config):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    terminalreporter.section(f"simulated launches, with {len(_checked)} instances checked")
    terminalreporter.line(", ".join(f"{name} {n}" for name, n in _launches_by_kernel().items()))
    for gap in _gaps(config):
        terminalreporter.line(gap, red=True)
