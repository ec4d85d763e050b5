"""What depends on macOS, with a stand-in for its C library."""

import importlib.util
import os
from types import SimpleNamespace

import pytest

from mlx_sparse_kernels._ops import suitesparse
from mlx_sparse_kernels._runtime import cpu_settings, macos

TORCH = "/site-packages/torch/lib/libomp.dylib"


def pretend(monkeypatch, images=(), cores=0):
    def sysctlbyname(name, value, *_):
        assert name == b"hw.perflevel0.physicalcpu"
        value.contents.value = cores

    system = SimpleNamespace(
        sysctlbyname=sysctlbyname,
        _dyld_image_count=lambda: len(images),
        _dyld_get_image_name=lambda index: images[index].encode(),
    )
    monkeypatch.setattr(macos, "_system", lambda: system)


@pytest.mark.parametrize(("cores", "threads"), [(6, 6), (0, 10)])
def test_the_pool_counts_performance_cores(monkeypatch, cores, threads):
    pretend(monkeypatch, cores=cores)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 10)
    assert cpu_settings._usable_cpus() == threads


def test_the_extra_is_not_opened_beside_another_openmp(monkeypatch):
    searched = []
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: SimpleNamespace())
    monkeypatch.setattr(suitesparse, "_in_extra", lambda name: searched.append(name) or [])
    pretend(monkeypatch, ["/usr/lib/libc++.1.dylib", TORCH])
    with pytest.warns(RuntimeWarning, match=f"would clash with {TORCH}"):
        suitesparse.Libraries("auto")
    assert searched == []
    pretend(monkeypatch, ["/site-packages/kvxopt/.dylibs/libomp.dylib"])
    suitesparse.Libraries("auto")
    assert searched == ["klu", "cholmod", "umfpack"]
