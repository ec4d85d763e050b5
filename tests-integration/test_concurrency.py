"""Threads, streams and worker processes give the same bits as one thread does."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
from fuzzing import generators
from workloads import JOBS, fresh_inputs, results

import mlx_sparse as ms

THREADS = 4


@pytest.fixture
def in_threads():
    """Runs work(number) on several threads that start together and are switched often."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def start(work, number):
        mx.set_default_device(mx.cpu)
        barrier.wait()
        return work(number)

    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(THREADS) as pool:
        yield lambda work: list(pool.map(start, [work] * THREADS, range(THREADS)))
    sys.setswitchinterval(interval)


def test_threads_share_the_first_use_of_a_structure(in_threads, libraries):
    expected = results(fresh_inputs())
    for number, _ in generators("threads", len(JOBS)):
        inputs = fresh_inputs()
        found = in_threads(lambda thread, inputs=inputs, n=number: results(inputs, n + thread // 3))
        assert found == [expected] * THREADS


def test_threads_share_a_factorization(in_threads, libraries):
    A, _ = fresh_inputs()
    sides = np.random.default_rng(0).standard_normal((THREADS, A.shape[0], 9)).astype(np.float32)
    solve = ms.linalg.splu(A).solve
    found = in_threads(lambda i: [np.array(solve(sides[i])) for _ in range(10)])
    for b, solutions in zip(sides, found, strict=True):
        np.testing.assert_array_equal(solutions, [np.array(solve(b))] * 10)


def test_streams_run_side_by_side_and_feed_each_other():
    def run(streams):
        inputs, pending = fresh_inputs(), []
        for stream, job in zip(streams * len(JOBS), JOBS, strict=False):
            with mx.stream(stream):
                pending.append(job(*inputs))
                mx.async_eval(pending[-1])
        chained = pending[0]
        for stream in streams * 4:
            with mx.stream(stream):
                chained = inputs[0] @ chained / 8
        return [np.array(result).tobytes() for result in [*pending, chained]]

    assert run([mx.new_stream(mx.cpu) for _ in range(3)]) == run([mx.default_stream(mx.cpu)] * 3)


WORKERS = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
sys.path[:0] = {paths!r}
import mlx.core as mx
from workloads import fresh_inputs, results
mx.set_default_device(mx.cpu)

if __name__ == "__main__":
    inputs = fresh_inputs()
    expected = results(inputs)
    for method in {methods!r}:
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            found = list(pool.map(results, [inputs] * 2))
            returned = pool.submit(fresh_inputs).result()
        print(method, found == [expected] * 2, results(returned) == expected)
"""


def test_worker_processes(run_python, tmp_path):
    # Metal does not survive a fork.
    methods = ["spawn", "forkserver"] + ["fork"] * (sys.platform == "linux")
    paths = [str(Path(sys.modules[name].__file__).parent) for name in ("workloads", "systems")]
    script = tmp_path / "workers.py"
    script.write_text(WORKERS.format(paths=paths, methods=methods))
    run = run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    assert run.stdout.splitlines() == [f"{method} True True" for method in methods], run.stderr
