"""Describes this installation, and checks and times every kernel on each device."""

import argparse
import sys
import time
from collections.abc import Iterator

import mlx.core as mx

from . import (
    _ext,
    available_instruction_sets,
    get_instruction_set,
    get_num_threads,
    get_suitesparse,
)
from ._arguments import StreamOrDevice
from ._runtime.gpu_samples import OPERATIONS, Graph, Problem, find_fault
from ._runtime.gpu_self_check import describe_machine, faults, gpu_stream, type_name

_DEGREE, _WIDTH, _REPEATS = 8, 64, 5
_SIZES = [1000, 20_000, 50_000]


def _milliseconds(problem: Problem, stream: StreamOrDevice) -> float:
    times = []
    # The first run also groups the entries.
    for _ in range(1 + _REPEATS):
        start = time.perf_counter()
        mx.eval(problem.run(stream))
        times.append(time.perf_counter() - start)
    return 1e3 * min(times[1:])


def _faults(operation: str, device: str) -> Iterator[str]:
    for dtype in OPERATIONS[operation].dtypes:
        if device == "GPU":
            fault = None if _ext.passes_check(operation, dtype) else faults[operation, dtype]
        else:
            fault = find_fault(operation, dtype, mx.cpu)
        if fault is not None:
            yield f"{operation} on the {device} in {type_name(dtype)}: {fault}"


def _installation() -> Iterator[str]:
    yield describe_machine()
    yield f"Instruction set: {get_instruction_set()} of {', '.join(available_instruction_sets())}"
    yield f"Threads: {get_num_threads()}"
    optional = [f"{name} ({path})" for name, path in get_suitesparse().items()]
    yield f"Solver back ends: {', '.join(['built-in', *optional])}"


def _report(sizes: list[int], found: list[str]) -> Iterator[str]:
    """Yields each line as soon as it is known, and adds what fails to `found`."""
    streams: dict[str, StreamOrDevice] = {"CPU": mx.cpu}
    if _ext.has_gpu():
        streams["GPU"] = gpu_stream()
    yield from _installation()
    yield f"Devices: {', '.join(streams)}"
    failed = {
        (name, device): list(_faults(name, device)) for name in OPERATIONS for device in streams
    }
    found.extend(fault for listed in failed.values() for fault in listed)
    yield (
        f"\nChecked in every type. Best of {_REPEATS} times in float32, with about {_DEGREE} "
        f"entries in a row and {_WIDTH} channels."
    )
    margin = max(map(len, OPERATIONS))
    for rows in sizes:
        yield f"\n{f'{rows} rows':{margin}}" + "".join(f"{device:>16}" for device in streams)
        graph = Graph(mx.float32, rows, _DEGREE, hub=_DEGREE)
        for name, operation in OPERATIONS.items():
            problem = operation.pose(graph, _WIDTH)
            cells = (
                "FAILED" if failed[name, device] else f"ok {_milliseconds(problem, stream):8.2f} ms"
                for device, stream in streams.items()
            )
            yield f"{name:{margin}}" + "".join(f"{cell:>16}" for cell in cells)
    yield "\n" + "\n".join(found or ["Every check passed."])


def main(arguments: list[str] | None = None) -> int:
    """Prints the report. Returns 0 if every kernel passed its check, and otherwise 1."""
    program = "python -m mlx_sparse_kernels.doctor"
    parser = argparse.ArgumentParser(prog=program, description=__doc__)
    parser.add_argument(
        "--rows", type=int, nargs="+", default=_SIZES, help="sizes of the timed problems"
    )
    sizes = parser.parse_args(arguments).rows
    for rows in sizes:
        if not 4 <= rows <= 10**7:
            parser.error(f"--rows must be from 4 to 10000000 but is {rows}")
    found: list[str] = []
    print("To report a problem or a speed, paste this block:\n\n```text")
    for line in _report(sizes, found):
        print(line, flush=True)
    print("```")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
