"""Races against other libraries, with each result's share of what the machine can do."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
import torch
from timing import THREADS, least_seconds, median_seconds, print_header, print_row, rounded, start

import mlx_sparse_kernels as kernels


class Work(NamedTuple):
    """The bytes of an operation's operands and results, each counted once, and its arithmetic."""

    bytes: float
    flops: float


@dataclass
class Case:
    """One operation on one input. Each side returns an array or a tuple of them."""

    operation: str
    input: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]]
    work: Work | None = None
    summary: Callable[[Any], Any] = lambda result: result  # what is compared; not timed


def measure_rates() -> Work:
    """At best, the bytes that the machine reads in a second, and the flops of its sgemm."""
    side = 2048
    large, square = torch.ones(128 << 20), torch.ones(side, side)
    out = torch.empty_like(square)
    read, sgemm = least_seconds(large.sum), least_seconds(lambda: torch.mm(square, square, out=out))
    return Work(large.nbytes / read, 2 * side**3 / sgemm)


def _share(work: Work | None, rates: Work, seconds: float) -> str:
    """Of whichever rate sets the higher floor."""
    if work is None:
        return ""
    floor, name = max((work.bytes / rates.bytes, "memory"), (work.flops / rates.flops, "sgemm"))
    return f"{floor / seconds:.0%} of {name}"


def _arrays(result: Any) -> list[np.ndarray]:
    parts = result if isinstance(result, tuple | list) else [result]
    return [np.asarray(p.detach() if isinstance(p, torch.Tensor) else p) for p in parts]


def _check(case: Case) -> None:
    ours = _arrays(case.summary(case.ours()))
    for name, peer in case.peers.items():
        for mine, theirs in zip(ours, _arrays(case.summary(peer())), strict=True):
            error = np.abs(mine - theirs).max() / np.abs(theirs).max()
            if not error < (1e-4 if theirs.dtype.kind == "f" else 1e-30):
                raise AssertionError(f"{case.operation}, {case.input}: {error:.1e} from {name}")


def race(cases: Callable[[], Iterable[Case]]) -> None:
    """Check and time each case, and print the ratios of the fastest peer's time to ours."""
    only = start()
    torch.set_num_threads(THREADS)
    rates = measure_rates()
    print(
        f"{THREADS} threads, {kernels.get_instruction_set()}. Memory reads at "
        f"{rates.bytes / 1e9:.1f} GB/s and sgemm runs at {rates.flops / 1e9:.0f} GFLOP/s."
    )
    print_header("Operation", "Input", "Ours (ms)", "Peers (ms)", "Ratio", "Share")
    ratios: dict[str, list[float]] = {}
    for case in cases():
        if only not in case.operation:
            continue
        # Otherwise a case cycles through the buffers of earlier ones, which are in no cache.
        mx.clear_cache()
        _check(case)
        times = median_seconds({"ours": lambda case=case: mx.eval(case.ours()), **case.peers})
        ours = times.pop("ours")
        ratio = min(times.values()) / ours
        ratios.setdefault(case.operation, []).append(ratio)
        peers = ", ".join(f"{name} {rounded(1e3 * seconds)}" for name, seconds in times.items())
        share = _share(case.work, rates, ours)
        print_row(case.operation, case.input, rounded(1e3 * ours), peers, f"{ratio:.2f}", share)
    print_header("Operation", "Geometric mean", "Lowest")
    for operation, found in ratios.items():
        print_row(operation, f"{statistics.geometric_mean(found):.2f}", f"{min(found):.2f}")
