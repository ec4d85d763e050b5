"""Counts the structures that a loop builds and keeps."""

import weakref
from unittest import mock

import mlx.core as mx
from loop_memory import assert_no_growth, memory_after_each

from mlx_sparse_kernels import Structure


def repeat(step, first, times=200):
    """Run `a = step(a)` with the first array alive, and demand that memory stays flat.

    Returns the number of patterns and plans built after the first ten steps.
    """
    live, built, initialize = set(), [], Structure.__init__
    a, live_counts = first, []

    def counted(structure, *args, **kwargs):
        initialize(structure, *args, **kwargs)
        live.add(weakref.ref(structure, live.discard))
        built.append(len(live_counts))

    def advance(_):
        nonlocal a
        a = step(a)
        mx.eval(a)
        live_counts.append(len(live))

    with mock.patch.object(Structure, "__init__", counted):
        assert_no_growth(memory_after_each(advance, range(times)), last=times // 4)
    assert_no_growth(live_counts, last=times // 4)
    return sum(when >= 10 for when in built)
