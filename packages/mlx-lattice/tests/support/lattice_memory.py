"""A check that a loop leaves nothing behind."""

import gc

import mlx.core as mx
import numpy as np


def assert_flat_memory(step):
    def memory_after(steps):
        # Arrays must be freed without the garbage collector, which does not know their size.
        gc.disable()
        try:
            for i in steps:
                step(i)
            mx.synchronize()
            array_bytes = mx.get_active_memory()
        finally:
            gc.enable()
        gc.collect()
        return np.array([array_bytes, len(gc.get_objects())])

    gc.collect()
    before, after = memory_after(range(200)), memory_after(range(200, 1000))
    # Half of what the smallest array, or one Python object, left behind by each step would add.
    assert np.all(after - before < [800 * 2, 800 / 2]), (before, after)
