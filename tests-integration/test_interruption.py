"""Ctrl-C and exit in the middle of work."""

import pytest

PRELUDE = """
import itertools, os, signal, sys, threading, time
import mlx.core as mx, mlx.nn as nn, mlx.optimizers as optim, numpy as np
import mlx_lattice as ml, mlx_sparse as ms
mx.set_default_device(mx.cpu)
n = 100_000
A = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(n, n), dtype=mx.float64).tocsr()
b = mx.random.normal((n,)).astype(mx.float64)
coords = np.unique(np.random.default_rng(0).integers(0, [1, 12, 12, 12], (800, 4)), axis=0)
model = ml.models.MinkUNet(1, 2, widths=(8, 8), depths=1, stem_width=8)
optimizer = optim.SGD(1e-3)
mx.eval(A, b, model.parameters())

def step():
    x = ml.SparseTensor(coords, mx.ones((len(coords), 1)))
    loss, gradients = nn.value_and_grad(model, lambda: model(x).feats.square().mean())()
    optimizer.update(model, gradients)
    mx.eval(model.parameters(), optimizer.state)
    return loss.item()

def train():
    while True:
        step()

def solve(method=ms.linalg.cg, b=b):
    return method(A, b, rtol=1e-14, maxiter=10**9)[0]
"""

# Left alone, each runs for minutes or for ever. The signal comes after some processor time, and the
# delay is in processor time too, so that a busy machine changes neither.
INTERRUPTED = """
def interrupt(start, seconds):
    while time.process_time() < start + seconds:
        time.sleep(0.005)
    sent.append(time.process_time())
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
small = ms.diags([-1.0, 4.0, -1.0], [-1, 0, 1], shape=(9, 9))
for seconds, work in enumerate([
    solve,
    lambda: solve(ms.linalg.gmres),
    lambda: mx.grad(lambda b: solve(b=b).sum())(b),
    lambda: ms.linalg.eigsh(A, k=2, which="SA", maxiter=10**9),
    *[train] * 4,
]):
    sent = []
    try:
        threading.Thread(target=interrupt, args=(time.process_time(), 0.1 + seconds / 70)).start()
        work()
    except KeyboardInterrupt:
        delay = time.process_time() - sent[0]
        x, info = ms.linalg.cg(small, small @ mx.ones(9))
        solved = mx.allclose(x, mx.ones(9), 1e-3).item()
        print(delay < 5, int(info) == 0, solved, np.isfinite(step()))
"""


def test_ctrl_c_stops_a_solve_or_training_and_leaves_the_library_usable(run_python):
    run = run_python(PRELUDE + INTERRUPTED)
    assert (run.stdout.split(), run.stderr) == (["True"] * 32, "")


IN_FLIGHT = """
import mlx_sparse_kernels as kernels
factors = kernels.factor(A.pattern, A.data)
x = ml.SparseTensor(coords, mx.ones((len(coords), 1)))
mx.async_eval(factors.solve(b[:, None]), model(x), [A @ (b + i) for i in range(50)])
"""


@pytest.mark.parametrize(("ending", "status"), [("", 0), ("del A, factors, x; sys.exit(3)", 3)])
def test_exit_with_every_kind_of_work_in_flight(run_python, ending, status):
    run = run_python(PRELUDE + IN_FLIGHT + ending)
    assert (run.returncode, run.stderr) == (status, "")
