import os
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest
from problems import random_entries

import mlx_sparse_kernels as kernels

REPORT = "import mlx_sparse_kernels as k; print(k.get_num_threads(), k.get_instruction_set())"


def test_the_environment_sets_threads_and_instruction_set(run_python):
    slowest = kernels.available_instruction_sets()[-1]
    run = run_python(REPORT, MLX_SPARSE_NUM_THREADS="5", MLX_SPARSE_INSTRUCTION_SET=slowest)
    assert run.stdout.split() == ["5", slowest]


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("MLX_SPARSE_NUM_THREADS", "0"),
        ("MLX_SPARSE_NUM_THREADS", "many"),
        ("MLX_SPARSE_INSTRUCTION_SET", "mmx"),
    ],
)
def test_a_bad_environment_is_named(variable, value, run_python):
    assert f"{variable}={value} is not valid" in run_python(REPORT, **{variable: value}).stderr


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_the_default_respects_affinity(run_python):
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
    assert run_python(pin + REPORT, MLX_SPARSE_NUM_THREADS="").stdout.split()[0] == "1"


def test_bad_settings_change_nothing():
    before = kernels.get_num_threads(), kernels.get_instruction_set()
    for count, error in ((0, ValueError), (10**6, ValueError), (2.0, TypeError), (True, TypeError)):
        with pytest.raises(error, match="count"):
            kernels.set_num_threads(count)
    with pytest.raises(ValueError, match=before[1]):
        kernels.set_instruction_set("mmx")
    assert (kernels.get_num_threads(), kernels.get_instruction_set()) == before


def test_another_mlx_version_is_refused(run_python):
    run = run_python("import mlx.core as mx; mx.__version__ = '0.1.2'; import mlx_sparse_kernels")
    message = run.stderr.splitlines()[-1]
    assert message.startswith("ImportError")
    for part in ("0.1.2", "pip install", f"=={mx.__version__}"):
        assert part in message


LARGE_PRODUCT = """
    import os, signal
    import mlx.core as mx, numpy as np, mlx_sparse_kernels as k
    mx.set_default_device(mx.cpu)
    k.set_num_threads(3)
    n = 50_000
    pattern = k.Pattern.csr(np.arange(n), np.arange(n + 1), (n, n))
    product = lambda: k.spmm(pattern, None, mx.ones((n, 16)))
"""


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux's list of threads")
def test_the_pool_works_after_fork(run_python):
    run = run_python(
        LARGE_PRODUCT
        + """
    mx.eval(product())
    if os.fork() == 0:
        signal.alarm(60)
        mx.eval(mx.ones(2) + 1)
        before = len(os.listdir("/proc/self/task"))
        print(product().sum().item(), len(os.listdir("/proc/self/task")) - before, flush=True)
        os._exit(0)
    print(os.wait()[1], product().sum().item())
    """
    )
    assert run.stdout.split() == ["800000.0", "2", "0", "800000.0"]


def test_exit_with_work_in_flight(run_python):
    run = run_python(LARGE_PRODUCT + "    mx.async_eval([product() for _ in range(50)])")
    assert (run.returncode, run.stderr) == (0, "")


def test_calls_from_several_threads_at_once(rng):
    e = random_entries(rng, (2000, 2000), 50_000, "coo")
    counts = np.bincount(e.row, minlength=2000)

    def work(scale):
        x = mx.full((2000, 16), float(scale))
        return all(
            np.array_equal(kernels.spmm(e.pattern, None, x)[:, 3], counts * scale)
            for _ in range(20)
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))
