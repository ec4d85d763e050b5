"""Counts what a program asks of the GPU. Import it before MLX, as it imports `gpu_default`."""

import ctypes
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from gpu_default import library

# These share their input's memory, as a rule, and launch nothing.
VIEWS = {
    "batch_norm_running",
    *("AsStrided", "Broadcast", "BroadcastAxes", "Contiguous", "Copy", "CustomTransforms"),
    *("Depends", "ExpandDims", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "StopGradient"),
    *("Transpose", "Unflatten", "View"),
    *("batch_norm", "batch_norm_gradient", "broadcast_batch", "fixed_broadcast", "unit_axis"),
}
_Listener = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_bool, ctypes.c_char_p)


class Count(NamedTuple):
    """A row of `counts.py`. Its limit is an upper one, unless `at_least`."""

    name: str
    value: float
    limit: float
    at_least: bool = False


class Table(NamedTuple):
    title: str
    rows: list[Count]


class Primitive(NamedTuple):
    name: str
    on_gpu: bool
    size: int
    inputs: list[str]  # the keys of those in the same evaluation


@dataclass
class Evaluation:
    blocking: bool
    caller: str
    primitives: dict[str, Primitive]

    def awaited_by_gpu(self) -> set[str]:
        """The names of the CPU's primitives that a command buffer would wait for."""
        reached = {key for key, each in self.primitives.items() if each.on_gpu}
        unvisited = list(reached)
        while unvisited:
            found = set(self.primitives[unvisited.pop()].inputs) - reached
            reached |= found
            unvisited += found
        return {each.name for each in map(self.primitives.get, reached) if not each.on_gpu}


def _caller() -> str:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.endswith(("_tracing.py", "census.py")):
        frame = frame.f_back
    return f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_lineno}"


class Census:
    """Records each evaluation within a `with` block."""

    def __init__(self) -> None:
        self.evaluations: list[Evaluation] = []
        self._run = True
        self._listener = _Listener(self._record)

    def __enter__(self) -> Self:
        library.gpu_default_listen(self._listener)
        return self

    def __exit__(self, *_: object) -> None:
        library.gpu_default_listen(None)

    def _record(self, blocking: bool, text: bytes) -> bool:
        primitives = {}
        for line in text.decode().splitlines():
            name, on_gpu, size, key, *inputs = line.split("|")
            primitives[key] = Primitive(name, on_gpu == "1", int(size), inputs)
        self.evaluations.append(Evaluation(blocking, _caller(), primitives))
        return self._run

    def count_without_running(self, *outputs: object) -> None:
        """Record `mx.eval(*outputs)`, and leave them unevaluated."""
        import mlx.core as mx

        self._run = False
        try:
            mx.eval(*outputs)
        finally:
            self._run = True

    def waits(self) -> Counter[str]:
        """The blocking evaluations on either device, by the line that asked for them."""
        return Counter(each.caller for each in self.evaluations if each.blocking)

    def launches(self) -> Counter[str]:
        """The GPU's primitives other than views, by name."""
        every = (p for each in self.evaluations for p in each.primitives.values())
        return Counter(p.name for p in every if p.on_gpu and p.name not in VIEWS)

    def awaited_by_gpu(self) -> set[str]:
        return set().union(*(each.awaited_by_gpu() for each in self.evaluations))


# The extension does not own its verifier, so this must outlive it.
def _trust(operation: str, dtype: object) -> bool:
    return True


def skip_first_use_checks() -> None:
    """Trust every kernel, so that the checks add nothing to a count."""
    from mlx_sparse_kernels import _ext

    _ext.set_verifier(_trust)
