"""Threads and instruction sets of the CPU kernels."""

import os
from numbers import Integral

import mlx.core as mx

from .. import _ext

_THREADS_VARIABLE = "MLX_SPARSE_NUM_THREADS"
_INSTRUCTION_SET_VARIABLE = "MLX_SPARSE_INSTRUCTION_SET"


def get_num_threads() -> int:
    """The most threads that one CPU kernel uses."""
    return _ext.thread_count()


def set_num_threads(count: int) -> None:
    """Limit CPU kernels to `count` threads. Results have the same bits for any count."""
    if isinstance(count, bool) or not isinstance(count, Integral):
        raise TypeError(f"[set_num_threads] count must be an integer but is {count!r}.")
    if not 1 <= count <= _ext.MAX_THREADS:
        raise ValueError(
            f"[set_num_threads] count must be from 1 to {_ext.MAX_THREADS} but is {count}."
        )
    _ext.set_thread_count(int(count))


def available_instruction_sets() -> tuple[str, ...]:
    """Those of "avx512", "avx2", "baseline" and "neon" that run here, fastest first."""
    return tuple(_ext.instruction_sets())


def get_instruction_set() -> str:
    """The instruction set of the CPU kernels in use."""
    return _ext.instruction_set()


def set_instruction_set(name: str) -> None:
    """Force an instruction set for the CPU kernels evaluated from now on."""
    if not (isinstance(name, str) and _ext.set_instruction_set(name)):
        raise ValueError(
            f"[set_instruction_set] this machine has {', '.join(available_instruction_sets())}, "
            f"but {name!r} was asked for."
        )


def _usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _configure_from_environment() -> None:
    _ext.set_thread_count(_usable_cpus())
    for variable, apply in (
        (_THREADS_VARIABLE, lambda text: set_num_threads(int(text))),
        (_INSTRUCTION_SET_VARIABLE, set_instruction_set),
    ):
        if text := os.environ.get(variable, "").strip():
            try:
                apply(text)
            except ValueError as error:
                raise ValueError(f"{variable}={text} is not valid: {error}") from None


def _replace_stream_after_fork() -> None:
    # The thread behind MLX's stream does not exist in the child, so work sent there never ends.
    mx.set_default_stream(mx.new_stream(mx.Device(mx.cpu)))


_configure_from_environment()
os.register_at_fork(after_in_child=_replace_stream_after_fork)
