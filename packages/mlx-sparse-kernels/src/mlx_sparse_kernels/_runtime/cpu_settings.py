"""Threads, instruction sets and the BLAS of the CPU kernels."""

import atexit
import os
import sys
from contextlib import suppress

import mlx.core as mx

from .. import _ext
from .._arguments import as_integer, require_choice
from .macos import performance_cores

_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"


def get_num_threads() -> int:
    """Tell the most threads that one CPU kernel uses.

    Returns:
        The count. It starts as MLX_SPARSE_NUM_THREADS, or else as the CPUs that the process may
        use; on a Mac, its performance cores.

    Example:
        >>> kernels.get_num_threads() >= 1
        True
    """
    return _ext.thread_count()


def set_num_threads(count: int) -> None:
    """Limit the threads of the CPU kernels.

    Results have the same bits for any count.

    Args:
        count: At least 1.

    Example:
        >>> before = kernels.get_num_threads()
        >>> kernels.set_num_threads(1)
        >>> kernels.get_num_threads()
        1
        >>> kernels.set_num_threads(before)
    """
    if isinstance(count, bool):
        raise TypeError(f"[set_num_threads] count must be an integer but is {count}.")
    count, most = as_integer(count, "set_num_threads", "count", least=1), _ext.MAX_THREADS
    if count > most:
        raise ValueError(f"[set_num_threads] count must be at most {most} but is {count}.")
    _ext.set_thread_count(count)


def available_instruction_sets() -> tuple[str, ...]:
    """List the instruction sets whose kernels run on this CPU.

    Returns:
        Some of "avx512", "avx2", "baseline" and "neon", fastest first.

    Example:
        >>> kernels.available_instruction_sets()[-1] in ("baseline", "neon")
        True
    """
    return tuple(_ext.instruction_sets())


def get_instruction_set() -> str:
    """Name the instruction set of the CPU kernels in use.

    Returns:
        One of `available_instruction_sets()`: the first, unless another was set.

    Example:
        >>> kernels.get_instruction_set() in kernels.available_instruction_sets()
        True
    """
    return _ext.instruction_set()


def set_instruction_set(name: str) -> None:
    """Force an instruction set for the CPU kernels evaluated from now on.

    Args:
        name: One of `available_instruction_sets()`.

    Example:
        >>> kernels.set_instruction_set(kernels.available_instruction_sets()[0])  # the fastest
    """
    require_choice(name, available_instruction_sets(), "set_instruction_set", "name")
    _ext.set_instruction_set(name)


def _usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    # A loop that is shared with efficiency cores waits for them.
    return performance_cores() or os.cpu_count() or 1


def _load_blas(library: str = _ACCELERATE if sys.platform == "darwin" else "none") -> None:
    try:
        _ext.load_blas("" if library == "none" else library)
    except RuntimeError as error:
        raise ValueError(
            f'It must be "none" or a library with cblas_sgemm and cblas_dgemm, but {error}.'
        ) from None


def _configure_from_environment() -> None:
    _ext.set_thread_count(_usable_cpus())
    _load_blas()
    for variable, apply in (
        ("MLX_SPARSE_NUM_THREADS", lambda text: set_num_threads(int(text))),
        ("MLX_SPARSE_INSTRUCTION_SET", set_instruction_set),
        ("MLX_SPARSE_BLAS", _load_blas),
    ):
        if text := os.environ.get(variable, "").strip():
            try:
                apply(text)
            except ValueError as error:
                raise ValueError(f"{variable}={text} is not valid: {error}") from None


def _replace_stream_after_fork() -> None:
    # The thread behind MLX's stream does not exist in the child, so work sent there never ends.
    mx.set_default_stream(mx.new_stream(mx.Device(mx.cpu)))


def _finish_before_exit() -> None:
    # Work that is still in flight while MLX shuts down can corrupt the heap.
    with suppress(Exception):
        mx.synchronize(mx.default_stream(mx.Device(mx.cpu)))


_configure_from_environment()
atexit.register(_finish_before_exit)
os.register_at_fork(after_in_child=_replace_stream_after_fork)
