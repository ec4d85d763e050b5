"""What the library costs when there is next to nothing to do."""

import time

import mlx.core as mx
from matrices import narrow, poisson
from timing import median_seconds, rounded, start

import mlx_sparse as ms

IDLE_SECONDS = 2


def tiny_product() -> None:
    A = ms.from_scipy(narrow(poisson(8)))
    dense, x = A.todense(), mx.random.normal((8, 4))
    times = median_seconds(
        {
            "ours": lambda: mx.eval(A @ x),
            "x + x": lambda: mx.eval(x + x),
            "dense @ x": lambda: mx.eval(dense @ x),
        }
    )
    ours = times.pop("ours")
    built_in = ", ".join(f"{name} {rounded(1e6 * seconds)} µs" for name, seconds in times.items())
    factor = ours / min(times.values())
    print(f"Tiny product: {rounded(1e6 * ours)} µs; {built_in}; {factor:.2f} times the faster")


def idle_workers() -> None:
    A = ms.from_scipy(narrow(poisson(300, 300)))
    mx.eval(A @ mx.ones((A.shape[1], 16)))
    before = time.process_time()
    time.sleep(IDLE_SECONDS)
    used = rounded(1e3 * (time.process_time() - before))
    print(f"Idle workers: {used} ms of CPU time in the {IDLE_SECONDS} s after a parallel product")


if __name__ == "__main__":
    only = start()
    for name, measure in (("Tiny product", tiny_product), ("Idle workers", idle_workers)):
        if only in name:
            measure()
