"""Counts the structures that a loop builds and keeps."""

import weakref
from unittest import mock

import mlx.core as mx

from mlx_sparse_kernels import Structure


def repeat(step, first, times=200):
    """Run `a = step(a)` with the first array alive, and demand that memory stays flat.

    Returns the number of patterns and plans built after the first ten steps.
    """
    live, built, initialize = set(), [], Structure.__init__

    def counted(structure, *args, **kwargs):
        initialize(structure, *args, **kwargs)
        live.add(weakref.ref(structure, live.discard))
        built.append(len(usage))

    a, usage = first, []
    with mock.patch.object(Structure, "__init__", counted):
        for _ in range(times):
            a = step(a)
            mx.eval(a)
            usage.append((len(live), mx.get_active_memory()))
    for series in zip(*usage, strict=True):
        # The least of the last quarter, because MLX may free a temporary a moment late.
        assert min(series[-times // 4 :]) <= max(series[: times // 2]), series[:: times // 10]
    return sum(when >= 10 for when in built)
