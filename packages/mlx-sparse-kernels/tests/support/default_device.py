"""A pytest plugin that runs each test with the GPU as MLX's default device, real or simulated.

Many tests compute a reference in float64, which MLX refuses there. Such a test starts again with
the CPU as the default and our kernels still on the GPU. A refusal in the packages is a failure.
"""

import traceback

import mlx.core as mx
import pytest
from _pytest.runner import runtestprotocol

from mlx_sparse_kernels import _ext

_PACKAGES = ("mlx_sparse_kernels", "mlx_sparse", "mlx_lattice")
_REFUSAL = "float64 is not supported on the GPU"
_NEEDS_CPU = pytest.StashKey[bool]()
_ON_CPU = ("default_device", "cpu")


def _use(device):
    mx.set_default_device(device)
    _ext.prefer_gpu(device == mx.cpu)


def _is_refusal_of_test_code(error):
    if error is None:
        return False
    if isinstance(error, ValueError) and _REFUSAL in str(error):
        frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
        return frame.f_globals.get("__name__", "").partition(".")[0] not in _PACKAGES
    causes = [error.__context__, *getattr(error, "exceptions", ())]
    return any(map(_is_refusal_of_test_code, causes))


def pytest_configure():
    # Collection and fixtures have the CPU, as tests of both kinds share their results.
    _use(mx.cpu)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if item.stash.get(_NEEDS_CPU, False) or item.get_closest_marker("cpu_default"):
        item.user_properties.append(_ON_CPU)
        return (yield)
    _use(mx.gpu)
    try:
        return (yield)
    except (Exception, pytest.fail.Exception) as error:
        item.stash[_NEEDS_CPU] = _is_refusal_of_test_code(error)
        raise
    finally:
        _use(mx.cpu)


def pytest_runtest_protocol(item, nextitem):
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    # A fault of a simulated kernel is reported by the teardown, and must not be lost.
    if item.stash.get(_NEEDS_CPU, False) and reports[-1].passed:
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_terminal_summary(terminalreporter):
    passed = terminalreporter.stats.get("passed", [])
    on_cpu = sum(_ON_CPU in map(tuple, report.user_properties) for report in passed)
    terminalreporter.line(f"default device: GPU in {len(passed) - on_cpu} tests, CPU in {on_cpu}")
