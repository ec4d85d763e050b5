"""Timing and reporting, shared by the benchmarks of all three packages."""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import torch

import mlx_sparse_kernels as kernels

THREADS = 2
ROUNDS = 3
SECONDS_PER_ROUND = 0.25


@dataclass
class Case:
    """One operation on one input. Each side returns an array or a tuple of them."""

    operation: str
    input: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    summary: Callable[[Any], Any] = lambda result: result  # what is compared; not timed


def data_file(name: str) -> Path | None:
    """A file of the real data set, or None with a notice if that is not at hand."""
    path = Path(os.environ.get("MLX_SPARSE_DATA", "")) / name
    if not path.is_file():
        print(f"Skipping {name}: set MLX_SPARSE_DATA to the folder that holds it.")
        return None
    return path


def _arrays(result: Any) -> list[np.ndarray]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [np.asarray(p.detach() if isinstance(p, torch.Tensor) else p) for p in parts]


def _check(case: Case) -> None:
    ours = _arrays(case.summary(case.ours()))
    for name, peer in case.peers.items():
        for mine, theirs in zip(ours, _arrays(case.summary(peer())), strict=True):
            error = np.abs(mine - theirs).max() / np.abs(theirs).max()
            if not error < 1e-4:
                raise AssertionError(f"{case.operation}, {case.input}: {error:.1e} from {name}")


def _times(run: Callable[[], Any]) -> list[float]:
    # Lets the other side's workers stop spinning.
    time.sleep(0.05)
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < SECONDS_PER_ROUND:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


def _measure(case: Case) -> dict[str, float]:
    """Median milliseconds for each side, which take turns so that drift falls on all alike."""
    sides = {"ours": lambda: mx.eval(case.ours()), **case.peers}
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, run in sides.items():
            times[name] += _times(run)
    return {name: 1e3 * statistics.median(found) for name, found in times.items()}


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def main(cases: Callable[[], Iterable[Case]]) -> None:
    """Check and time each case, and print the ratios of the fastest peer's time to ours."""
    parser = argparse.ArgumentParser()
    parser.add_argument("only", nargs="?", default="", help="text that an operation must contain")
    only = parser.parse_args().only
    mx.set_default_device(mx.cpu)
    kernels.set_num_threads(THREADS)
    torch.set_num_threads(THREADS)

    print(f"{THREADS} threads, {kernels.get_instruction_set()}, float32; times in ms\n")
    print("| Operation | Input | Ours | Peers | Ratio |\n| --- | --- | --- | --- | --- |")
    ratios: dict[str, list[float]] = {}
    for case in cases():
        if only not in case.operation:
            continue
        _check(case)
        times = _measure(case)
        ours = times.pop("ours")
        ratio = min(times.values()) / ours
        ratios.setdefault(case.operation, []).append(ratio)
        peers = ", ".join(f"{name} {_rounded(ms)}" for name, ms in times.items())
        print(
            f"| {case.operation} | {case.input} | {_rounded(ours)} | {peers} | {ratio:.2f} |",
            flush=True,
        )
    print("\n| Operation | Geometric mean | Lowest |\n| --- | --- | --- |")
    for operation, found in ratios.items():
        mean = math.prod(found) ** (1 / len(found))
        print(f"| {operation} | {mean:.2f} | {min(found):.2f} |")
