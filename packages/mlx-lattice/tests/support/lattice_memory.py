"""Checks that a loop leaves nothing behind."""

import contextlib
import gc
from unittest import mock

import numpy as np
from loop_memory import assert_no_growth, memory_after_each

import mlx_sparse_kernels as kernels


def assert_bounded_memory(step):
    assert_no_growth(memory_after_each(step, range(200)), last=25)


def assert_flat_memory(step):
    """Over 1,000 steps, and for Python's objects too."""

    def memory_after(steps):
        array_bytes = memory_after_each(step, steps)[-1]
        gc.collect()
        return np.array([array_bytes, len(gc.get_objects())])

    before, after = memory_after(range(200)), memory_after(range(200, 1000))
    # Half of what the smallest array, or one Python object, left behind by each step would add.
    assert np.all(after - before < [800 * 2, 800 / 2]), (before, after)


@contextlib.contextmanager
def building_nothing():
    """Fails if coordinates are hashed or a kernel map is built."""
    refuse = mock.Mock(side_effect=AssertionError("a structure was built again"))
    with mock.patch.multiple(kernels, hash_coordinates=refuse, map_kernel=refuse):
        yield
