"""Measures what a loop keeps, whatever earlier tests left behind."""

import gc

import mlx.core as mx


def memory_after_each(step, steps):
    """The bytes in arrays after each call of `step`, exactly."""
    gc.collect()
    # Arrays must be freed without the garbage collector, which does not know their size.
    gc.disable()
    # MLX counts a buffer from its cache at the size that it had before, which may be larger.
    cache_limit = mx.set_cache_limit(0)
    mx.clear_cache()
    try:
        sizes = []
        for i in steps:
            step(i)
            mx.synchronize()
            sizes.append(mx.get_active_memory())
        return sizes
    finally:
        mx.set_cache_limit(cache_limit)
        gc.enable()


def assert_no_growth(series, last):
    """The least of the `last` steps, because MLX may free a temporary a moment late."""
    count = len(series)
    assert min(series[-last:]) <= max(series[: count // 2]), series[:: count // 10]
