"""What the benchmarks of all three packages share: set-up, data, the clock and the tables."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels

THREADS = 2
ROUNDS = 5
SECONDS_PER_ROUND = 0.15

# Sides slower than this get fewer rounds: they drift less, and would take most of the run.
SLOW_SECONDS, SLOW_ROUNDS = 0.5, 3


def start() -> str:
    """Set up the library, and return the text that an operation's name must contain."""
    parser = argparse.ArgumentParser()
    parser.add_argument("only", nargs="?", default="", help="text that an operation must contain")
    mx.set_default_device(mx.cpu)
    kernels.set_num_threads(THREADS)
    return parser.parse_args().only


def data_file(name: str) -> Path | None:
    """A file of the real data set, or None with a notice if that is not at hand."""
    path = Path(os.environ.get("MLX_SPARSE_DATA", "")) / name
    if not path.is_file():
        print(f"Skipping {name}: set MLX_SPARSE_DATA to the folder that holds it.")
        return None
    return path


def _seconds(run: Callable[[], Any]) -> float:
    begin = time.perf_counter()
    run()
    return time.perf_counter() - begin


def _round(run: Callable[[], Any]) -> list[float]:
    time.sleep(0.05)  # lets the other side's workers stop spinning
    first = _seconds(run)
    # A long call outlasts any warming up.
    times = [first] if first > SLOW_SECONDS else []
    while sum(times) < SECONDS_PER_ROUND:
        times.append(_seconds(run))
    return times


def least_seconds(run: Callable[[], Any], total: float = 2) -> float:
    deadline, least = time.perf_counter() + total, _seconds(run)
    while time.perf_counter() < deadline:
        least = min(least, _seconds(run))
    return least


def median_seconds(sides: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """The sides take turns, so that drift falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in sides}
    for done in range(ROUNDS):
        for name, run in sides.items():
            if done < SLOW_ROUNDS or min(times[name]) < SLOW_SECONDS:
                times[name] += _round(run)
    return {name: statistics.median(found) for name, found in times.items()}


def rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
