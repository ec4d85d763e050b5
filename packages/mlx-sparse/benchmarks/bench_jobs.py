"""Two programs of docs/examples against their SciPy twins, each as a process from start to end."""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from timing import SLOW_ROUNDS, THREADS, print_header, print_row, rounded, start

EXAMPLES = Path(__file__).parents[3] / "docs" / "examples"
# The program, its input, and how closely the printed numbers must agree.
JOBS = {
    "Finite-element job": ("finite_elements", "90,000 nodes, float64", 1e-8),
    "Single-cell job": ("single_cell", "20,000 cells, 20,000 genes", 1e-4),
}
THREAD_LIMITS = ("MLX_SPARSE_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def run(program: str) -> tuple[float, list[float]]:
    """The seconds that it takes, and the numbers that it prints."""
    environment = os.environ | dict.fromkeys(THREAD_LIMITS, str(THREADS))
    begin = time.perf_counter()
    printed = subprocess.check_output([sys.executable, EXAMPLES / program], env=environment)
    seconds = time.perf_counter() - begin
    return seconds, [float(number) for number in re.findall(rb"-?\d[\d.e+-]*", printed)]


def main() -> None:
    only = start()
    print_header("Operation", "Input", "Ours (ms)", "Peers (ms)", "Ratio", "Share")
    for operation, (name, size, tolerance) in JOBS.items():
        if only not in operation:
            continue
        times = []
        for _ in range(SLOW_ROUNDS):
            (ours, found), (theirs, expected) = run(f"{name}.py"), run(f"{name}_scipy.py")
            np.testing.assert_allclose(found, expected, rtol=tolerance)
            times.append((ours, theirs))
        ours, theirs = (1e3 * statistics.median(side) for side in zip(*times, strict=True))
        cells = rounded(ours), f"SciPy {rounded(theirs)}", f"{theirs / ours:.2f}", ""
        print_row(operation, size, *cells)


if __name__ == "__main__":
    main()
