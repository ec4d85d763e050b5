"""Checks that a loop leaves nothing behind."""

import contextlib
import gc
from unittest import mock

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels


def memory_after_each(step, steps):
    """Arrays must be freed without the garbage collector, which does not know their size."""
    gc.disable()
    try:
        sizes = []
        for i in steps:
            step(i)
            mx.synchronize()
            sizes.append(mx.get_active_memory())
        return sizes
    finally:
        gc.enable()


def assert_bounded_memory(step):
    """Over 200 steps. The least of the last ones ignores arrays that a stream frees late."""
    sizes = memory_after_each(step, range(200))
    assert min(sizes[175:]) <= max(sizes[:100])


def assert_flat_memory(step):
    """Over 1,000 steps, and for Python's objects too."""

    def memory_after(steps):
        array_bytes = memory_after_each(step, steps)[-1]
        gc.collect()
        return np.array([array_bytes, len(gc.get_objects())])

    gc.collect()
    before, after = memory_after(range(200)), memory_after(range(200, 1000))
    # Half of what the smallest array, or one Python object, left behind by each step would add.
    assert np.all(after - before < [800 * 2, 800 / 2]), (before, after)


@contextlib.contextmanager
def building_nothing():
    """Fails if coordinates are hashed or a kernel map is built."""
    refuse = mock.Mock(side_effect=AssertionError("a structure was built again"))
    with mock.patch.multiple(kernels, hash_coordinates=refuse, map_kernel=refuse):
        yield
