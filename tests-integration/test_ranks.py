"""Jobs of several processes on loopback. The programs that the ranks run are in ranks/."""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
import twins

JOBS = Path(__file__).with_name("ranks")
EXAMPLE = Path(__file__).parents[1] / "docs/examples/segment_lidar.py"
ENVIRONMENT = os.environ | {
    "PYTHONPATH": str(Path(twins.__file__).parent),
    "MLX_SPARSE_NUM_THREADS": "1",
}


def free_ports(count):
    """Consecutive ones, below the range from which outgoing connections take theirs."""
    start = 20_000 + secrets.randbelow(11_000)  # tests may run side by side
    for first in range(start, 32_000, count):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            for port in range(first, first + count):
                stack.enter_context(socket.socket()).bind(("127.0.0.1", port))
            return range(first, first + count)
    raise RuntimeError("no free ports")


@contextlib.contextmanager
def started(*command, **environment):
    """A process that cannot outlive the test, nor can its children."""
    with subprocess.Popen(
        list(map(str, command)),
        env=ENVIRONMENT | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def launch(ranks, *program):
    """All output. The exit status of mlx.launch says nothing about its ranks."""
    launcher = Path(sys.executable).with_name("mlx.launch")
    options = ["--hosts", "127.0.0.1", "-n", ranks, "--backend", "ring", "-p", free_ports(ranks)[0]]
    prefix = [launcher, *options, "--"] if ranks > 1 else []
    with started(*prefix, sys.executable, *program) as process:
        return process.communicate(timeout=300)[0]


def run_ranks(ranks, job, folder):
    """Each rank's exit status and output, started as the launcher would start them."""
    hosts = folder / "hosts.json"
    hosts.write_text(json.dumps([[f"127.0.0.1:{port}"] for port in free_ports(ranks)]))
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(
                started(sys.executable, JOBS / job, MLX_HOSTFILE=str(hosts), MLX_RANK=str(rank))
            )
            for rank in range(ranks)
        ]
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    return [process.returncode for process in processes], outputs


# From four ranks on, some are not neighbours on the ring, and entries must be relayed.
@pytest.mark.parametrize(
    ("job", "ranks"),
    [(job, n) for job in ("product", "solve", "norm") for n in (2, 3)] + [("product", 5)],
)
def test_ranks_match_one_process(job, ranks, tmp_path):
    statuses, outputs = run_ranks(ranks, f"{job}_job.py", tmp_path)
    assert statuses == [0] * ranks, "\n".join(outputs)
    assert all(f"rank {rank} passed" in output for rank, output in enumerate(outputs))


def test_the_example_trains_alike_on_any_number_of_ranks(tmp_path):
    def moments(ranks):
        out = tmp_path / str(ranks)
        options = ["--steps", 1, "--widths", 4, 8, "--crop", 16, "--batch", 5, "--out", out]
        output = launch(ranks, EXAMPLE, *options)
        assert output.count("Mean IoU") == 1, output
        state = mx.load(str(out / "checkpoint.safetensors"))
        # Adam's first moment is the averaged gradient, times a constant.
        return {name: state[name] for name in state if name.endswith((".m", "running_var"))}

    alone = moments(1)
    assert len(alone) > 20
    for shared in moments(2), moments(3):
        for name, expected in alone.items():
            scale = mx.abs(expected).max().item()
            assert scale > 0
            np.testing.assert_allclose(shared[name], expected, atol=1e-4 * scale, err_msg=name)


def test_the_launcher_ends_a_job_whose_rank_died():
    output = launch(3, JOBS / "dying_job.py")
    assert "rank 1 exited with code 7" in output
    assert "passed" not in output


def test_the_survivors_raise_without_a_launcher(tmp_path):
    statuses, outputs = run_ranks(3, "dying_job.py", tmp_path)
    assert statuses == [1, 7, 1], outputs
    assert all("connection to a peer was lost" in output for output in outputs[::2]), outputs
