"""Loads the simulator's runtime, and puts it in the place of the GPU."""

import ctypes
import functools
import os
import zlib
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint32, c_void_p

import numpy as np
from checker import BUILD, HERE, RejectedError, compile_kernel, digest, produce

_CSRC = HERE.parents[1] / "packages" / "mlx-sparse-kernels" / "csrc"


# These mirror backend/simulator/api.h.
class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_int64), ("itemsize", c_int64))


class _Launch(ctypes.Structure):
    _fields_ = (
        *(("kernel", c_void_p), ("buffers", POINTER(_Buffer))),
        *(("inputs", c_int32), ("outputs", c_int32), ("zeroed", c_int32)),
        *(("grid", c_int32 * 3), ("threadgroup", c_int32 * 3)),
    )


_Compile = ctypes.CFUNCTYPE(c_void_p, c_char_p, c_char_p, c_void_p, c_int64)


class _Simulator(ctypes.Structure):
    _fields_ = (("compile", _Compile), ("run", c_void_p))


# The name of each instance that has been loaded, by its entry point.
_names: dict[int, str] = {}
_installed: list[_Simulator] = []


@functools.cache
def _runtime() -> ctypes.CDLL:
    sources = [HERE / "runtime.cpp", _CSRC / "backend/simulator/api.h"]
    library = BUILD / f"runtime-{digest(*(path.read_text() for path in sources))}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        flags = ["--driver-mode=g++", "-std=c++20", "-O2", "-fPIC", "-shared", "-Wall", "-Werror"]
        produce(library, *flags, "-Wl,-Bsymbolic", "-I", _CSRC, sources[0])
    runtime = ctypes.CDLL(str(library), os.RTLD_GLOBAL)
    runtime.simulator_launches.argtypes = [c_void_p]
    runtime.simulator_launches.restype = c_int64
    runtime.simulator_take_fault.restype = c_char_p
    return runtime


def load(name: str, source: str) -> int:
    """Check and compile a kernel, and give its entry point."""
    _runtime()
    try:
        library = ctypes.CDLL(str(compile_kernel(source)), os.RTLD_NOW)
    except OSError as error:
        raise RejectedError(f"a function is not on the simulator's list: {error}") from None
    entry = ctypes.cast(library.simulator_entry, c_void_p).value
    _names[entry] = name
    return entry


def run(
    entry: int,
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    grid: tuple[int, int, int],
    threadgroup: tuple[int, int, int],
) -> None:
    """Launch a kernel on contiguous NumPy arrays."""
    described = [_Buffer(a.ctypes.data, a.nbytes, a.itemsize) for a in (*inputs, *outputs)]
    buffers = (_Buffer * len(described))(*described)
    launch = _Launch(entry, buffers, len(inputs), len(outputs), False, grid, threadgroup)
    _runtime().simulator_run(ctypes.byref(launch))


def seed(name: object) -> None:
    """Make the order of threads from now on depend on this name alone."""
    _runtime().simulator_seed(c_uint32(zlib.crc32(str(name).encode())))


def take_faults() -> list[str]:
    """What has gone wrong since the last call."""
    faults, entry = [], c_void_p()
    while fault := _runtime().simulator_take_fault(ctypes.byref(entry)):
        faults.append(f"{_names[entry.value]}: {fault.decode()}")
    return faults


def launches() -> dict[str, int]:
    """How often each instance has run."""
    return {name: _runtime().simulator_launches(entry) for entry, name in _names.items()}


def install(edit: Callable[[str], str] = lambda source: source) -> None:
    """From now on, run the package's Metal kernels here. `edit` lets a test break one."""
    from mlx_sparse_kernels import _ext

    def compile_for_extension(name: bytes, source: bytes, message: int, capacity: int) -> int:
        try:
            return load(name.decode(), edit(source.decode()))
        except Exception as error:
            text = str(error).encode("ascii", "replace")[: capacity - 1] + b"\0"
            ctypes.memmove(message, text, len(text))
            return 0

    run_address = ctypes.cast(_runtime().simulator_run, c_void_p)
    _installed.append(_Simulator(_Compile(compile_for_extension), run_address))
    _ext.set_simulator(ctypes.addressof(_installed[-1]))
    _ext.prefer_gpu(True)
