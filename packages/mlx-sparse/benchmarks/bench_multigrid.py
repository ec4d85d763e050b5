"""Multigrid with CG, set-up included, against the faster of PyAMG's two methods."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator

import meshes
import mlx.core as mx
import numpy as np
import pyamg
import scipy.sparse as sp
from matrices import poisson
from timing import print_header, print_row, rounded, start

import mlx_sparse as ms

OPERATION = "Multigrid CG to 1e-8"
RTOL, ROUNDS, DESIGN_STEPS = 1e-8, 5, 5

# The solution, the iterations, and the seconds of the set-up, the whole and any updates.
Run = tuple[np.ndarray, int, tuple[float, ...]]


def ours(matrix: sp.csr_array, b: np.ndarray, modes: np.ndarray | None) -> Run:
    """From NumPy's arrays, so that the pattern is new."""
    values, right = (mx.array(a, dtype=mx.float64) for a in (matrix.data, b))
    A = ms.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
    begin = time.perf_counter()
    M = ms.linalg.preconditioners.amg(A, modes, 1 if modes is None else 3)
    built = time.perf_counter()
    steps = []
    x = np.array(ms.linalg.cg(A, right, M=M, rtol=RTOL)[0])
    solved = time.perf_counter()
    updates = []
    for step in range(DESIGN_STEPS, 0, -1):
        mx.eval(changed := A * step)
        before = time.perf_counter()
        M = M.update(changed)
        updates.append(time.perf_counter() - before)
    ms.linalg.cg(A, right, M=M, rtol=RTOL, callback=steps.append)
    return x, len(steps), (built - begin, solved - begin, updates[0], statistics.mean(updates[1:]))


def peer(classical: bool, matrix: sp.csr_array, b: np.ndarray, modes: np.ndarray | None) -> Run:
    given = sp.csr_array((matrix.data, matrix.indices, matrix.indptr), matrix.shape, copy=True)
    given = given if modes is None else given.tobsr((3, 3))
    begin, norms = time.perf_counter(), []
    if classical:
        solver = pyamg.ruge_stuben_solver(given)
    else:
        solver = pyamg.smoothed_aggregation_solver(given, B=modes)
    built = time.perf_counter()
    x = solver.solve(b, tol=RTOL, accel="cg", residuals=norms, maxiter=500)
    return x, len(norms) - 1, (built - begin, time.perf_counter() - begin)


def problems() -> Iterator[tuple[str, Callable[[], sp.sparray], np.ndarray | None]]:
    yield "Poisson 700²", lambda: poisson(700, 700), None
    yield "Diffusion 64³ with jumps", lambda: meshes.jumps(64, 64, 64), None
    beam = 48, 16, 16
    yield (
        "Elasticity, 41,616 unknowns",
        lambda: meshes.elasticity(*beam),
        meshes.rigid_body_modes(*beam),
    )


def measure(matrix: sp.csr_array, modes: np.ndarray | None) -> dict[str, tuple[int, list[float]]]:
    """The iterations and median times of each side. They take turns, so that drift falls on all."""
    b = np.random.default_rng(0).standard_normal(matrix.shape[0])
    sides = {"ours": ours, "aggregation": functools.partial(peer, False)}
    if modes is None:  # the classical method cannot use them
        sides["classical"] = functools.partial(peer, True)
    steps, times = {}, {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, side in sides.items():
            time.sleep(0.2)  # lets the other side's workers stop spinning
            x, steps[name], seconds = side(matrix, b, modes)
            if not (error := np.linalg.norm(matrix @ x - b) / np.linalg.norm(b)) < 2 * RTOL:
                raise AssertionError(f"{name} left a residual of {error:.1e}")
            times[name].append(seconds)
    medians = {name: [*map(statistics.median, zip(*times[name], strict=True))] for name in sides}
    return {name: (steps[name], medians[name]) for name in sides}


def main() -> None:
    if start() not in OPERATION:
        return
    update_columns = "Set-up (ms)", "Update over set-up: first; later"
    print_header("Operation", "Input", "Ours (ms)", "PyAMG (ms)", "Ratio", *update_columns)
    for name, build, modes in problems():
        matrix = sp.csr_array(build(), dtype=np.float64)
        matrix.sum_duplicates()
        matrix.indices, matrix.indptr = sp.safely_cast_index_arrays(matrix)
        found = measure(matrix, modes)
        steps, (set_up, whole, *updates) = found.pop("ours")
        peers = [f"{side} {rounded(1e3 * s[1])} ({n} steps)" for side, (n, s) in found.items()]
        ratio = min(seconds[1] for _, seconds in found.values()) / whole
        mine = f"{rounded(1e3 * whole)} ({steps} steps)"
        shares = "; ".join(f"{update / set_up:.2f}" for update in updates)
        cells = f"{ratio:.2f}", rounded(1e3 * set_up), shares
        print_row(OPERATION, name, mine, ", ".join(peers), *cells)


if __name__ == "__main__":
    main()
