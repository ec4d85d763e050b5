"""Direct solves on the default install, analysis included, against MKL's PARDISO.

Each side runs in a process of its own: one without PyTorch's OpenMP, and with its own peak memory.
"""

import ctypes
import importlib.util
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import meshes
import mlx.core as mx
import numpy as np
import scipy.io
import scipy.sparse as sp
from timing import THREADS, data_file, print_header, print_row, rounded, start

import mlx_sparse as ms

OPERATION = "Direct solve of a mesh"
RUNS, SECONDS = 9, 3

Solve = Callable[[], np.ndarray]


def ours(matrix: sp.csr_array, b: np.ndarray, _definite: bool) -> Solve:
    """From NumPy's arrays, so that the pattern and its analysis are new."""
    start()
    ms.linalg.set_suitesparse("none")
    values, right = (mx.array(a, dtype=mx.float64) for a in (matrix.data, b))
    A = ms.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)
    return lambda: np.array(ms.linalg.spsolve(A, right))


def pardiso(matrix: sp.csr_array, b: np.ndarray, definite: bool) -> Solve:
    os.environ["MKL_NUM_THREADS"] = str(THREADS)
    import pypardiso

    given = sp.csr_matrix(sp.triu(matrix) if definite else matrix)
    solver = pypardiso.PyPardisoSolver(mtype=2 if definite else 11)

    def solve() -> np.ndarray:
        x = solver.solve(given, b)
        solver.free_memory(everything=True)
        return x

    return solve


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(side: Callable[..., Solve], matrix: sp.csr_array, definite: bool) -> tuple[float, int]:
    """The median time, and the most memory that the first solve adds to the process.

    Both count from when the side has the matrix in its own format.
    """
    side(meshes.diffusion(20, 20), np.ones(400), True)()  # loads the libraries
    b = np.random.default_rng(0).standard_normal(matrix.shape[0])
    times, peak = [], 0
    while len(times) < RUNS and sum(times) < SECONDS:
        solve = side(matrix, b, definite)
        if not times:
            # Or the solve could fill the heap that the set-up has freed, unseen.
            ctypes.CDLL(None).malloc_trim(0)
            mx.clear_cache()
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, begin = resident_bytes("VmRSS"), time.perf_counter()
        x = solve()
        times.append(time.perf_counter() - begin)
        peak = peak or resident_bytes("VmHWM") - before
    error = abs(matrix @ x - b).max() / (abs(matrix).sum(1).max() * abs(x).max())
    if not error < 1e-12:
        raise AssertionError(f"{side.__name__} has a backward error of {error:.1e}")
    return statistics.median(times), peak


def problems() -> Iterator[tuple[str, Callable[[], sp.csr_array], bool]]:
    yield "Diffusion 160²", lambda: meshes.diffusion(160, 160), True
    yield "Diffusion 500²", lambda: meshes.diffusion(500, 500), True
    yield "Diffusion 30³", lambda: meshes.diffusion(30, 30, 30), True
    yield "Diffusion 40³", lambda: meshes.diffusion(40, 40, 40), True
    yield "Diffusion 62³", lambda: meshes.diffusion(62, 62, 62), True
    yield "Elasticity, 41,616 unknowns", lambda: meshes.elasticity(48, 16, 16), True
    yield "Convection 30³", lambda: meshes.convection(30, 30, 30), False
    yield "Convection 50³", lambda: meshes.convection(50, 50, 50), False
    if path := data_file("matrices/bcsstk16_converted.mtx.gz"):
        yield "bcsstk16", lambda: sp.csr_array(scipy.io.mmread(path)), True


def main() -> None:
    if start() not in OPERATION:
        return
    if not importlib.util.find_spec("pypardiso"):
        print("Skipping the meshes: PARDISO needs Linux on x86-64.")
        return
    print_header("Operation", "Input", "Ours (ms)", "PARDISO (ms)", "Ratio", "MB: ours; PARDISO's")
    ratios = []
    for name, build, definite in problems():
        matrix, found = build(), []
        matrix.sum_duplicates()
        for side in (ours, pardiso):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                found.append(pool.apply(measure, (side, matrix, definite)))
        seconds, peaks = zip(*found, strict=True)
        ratios.append(seconds[1] / seconds[0])
        times, sizes = [rounded(1e3 * s) for s in seconds], [rounded(p / 1e6) for p in peaks]
        print_row(OPERATION, name, *times, f"{ratios[-1]:.2f}", "; ".join(sizes))
    print_header("Operation", "Geometric mean", "Lowest")
    print_row(OPERATION, f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f}")


if __name__ == "__main__":
    main()
