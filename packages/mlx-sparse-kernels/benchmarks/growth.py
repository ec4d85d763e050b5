"""How time and peak memory grow from one input to another about ten times as large."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import mlx.core as mx
from timing import median_seconds, print_header, print_row, rounded, start


class Job(NamedTuple):
    operation: str
    work: float  # in any unit, the same at both sizes
    run: Callable[[], Any]


def peak_bytes(run: Callable[[], Any]) -> int:
    """What a call adds to the memory in use: its result and every temporary of the kernels."""
    mx.eval(run())
    mx.synchronize()
    mx.clear_cache()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    mx.eval(run())
    return mx.get_peak_memory() - before


def compare_sizes(jobs: Callable[[int], Iterable[Job]]) -> None:
    """`jobs(scale)` gives the same operations at scales 1 and 10."""
    only = start()
    # On Linux MLX reuses only 32 MB, so the large size alone would pay for fresh pages.
    mx.set_cache_limit(4 << 30)
    print_header("Operation", "Work", "Time", "Peak memory", "Large (ms)", "Large (MB)")
    for small, large in zip(jobs(1), jobs(10), strict=True):
        if only not in small.operation:
            continue
        peaks = [peak_bytes(job.run) for job in (small, large)]
        sides = {"small": small, "large": large}
        times = median_seconds({k: lambda job=job: mx.eval(job.run()) for k, job in sides.items()})
        factors = large.work / small.work, times["large"] / times["small"], peaks[1] / peaks[0]
        sizes = rounded(1e3 * times["large"]), rounded(peaks[1] / 1e6)
        print_row(small.operation, *(f"× {factor:.1f}" for factor in factors), *sizes)  # noqa: RUF001
