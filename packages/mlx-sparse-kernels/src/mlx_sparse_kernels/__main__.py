"""Describes this installation, and checks and times every kernel on each device."""

import argparse
import sys
import time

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


def _milliseconds(problem: Problem, stream: StreamOrDevice) -> float:
    times = []
    # The first run also groups the entries.
    for _ in range(1 + _REPEATS):
        start = time.perf_counter()
        mx.eval(problem.run(stream))
        times.append(time.perf_counter() - start)
    return 1e3 * min(times[1:])


def _fault(operation: str, device: str) -> str | None:
    for dtype in OPERATIONS[operation].dtypes:
        if device == "GPU":
            fault = None if _ext.passes_check(operation, dtype) else faults[operation]
        else:
            fault = find_fault(operation, dtype, mx.cpu)
        if fault is not None:
            return f"{operation} on the {device} in {type_name(dtype)}: {fault}"
    return None


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m mlx_sparse_kernels", description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000, help="size of the timed problems")
    rows = parser.parse_args(arguments).rows
    if not 4 <= rows <= 10**7:
        parser.error(f"--rows must be from 4 to 10000000 but is {rows}")

    streams: dict[str, StreamOrDevice] = {"CPU": mx.cpu}
    if _ext.has_gpu():
        streams["GPU"] = gpu_stream()
    print(describe_machine())
    print(f"Instruction set: {get_instruction_set()} of {', '.join(available_instruction_sets())}")
    print(f"Threads: {get_num_threads()}")
    optional = [f"{name} ({path})" for name, path in get_suitesparse().items()]
    print(f"Solver back ends: {', '.join(['built-in', *optional])}")
    print(f"Devices: {', '.join(streams)}")
    print(
        f"\nChecked in every type. Best of {_REPEATS} times in float32, on {rows} rows of about "
        f"{_DEGREE} entries and {_WIDTH} channels.\n"
    )
    print(f"{'':16}" + "".join(f"{device:>16}" for device in streams))

    graph, faults = Graph(mx.float32, rows, _DEGREE, hub=_DEGREE), []
    for name, operation in OPERATIONS.items():
        problem, cells = operation.pose(graph, _WIDTH), []
        for device, stream in streams.items():
            if fault := _fault(name, device):
                faults.append(fault)
            cells.append("FAILED" if fault else f"ok {_milliseconds(problem, stream):8.2f} ms")
        print(f"{name:16}" + "".join(f"{cell:>16}" for cell in cells), flush=True)
    for fault in faults:
        print(f"\n{fault}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
