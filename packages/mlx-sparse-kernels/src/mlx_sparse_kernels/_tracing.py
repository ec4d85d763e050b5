"""The identity of arrays, and their evaluation inside transforms."""

import functools
from typing import overload

import mlx.core as mx

from . import _ext


def array_id(array: mx.array) -> int:
    """Identify the underlying MLX array, for as long as that is alive.

    Unlike `id`, it changes with an in-place edit and is shared by all handles on one array.

    Args:
        array: Any array, traced or not.

    Returns:
        An integer.

    Example:
        >>> before = kernels.tracing.array_id(x := mx.zeros(2))
        >>> x[0] = 1
        >>> kernels.tracing.array_id(x) == before
        False
    """
    return _ext.array_id(array)


def is_traced(*arrays: mx.array) -> bool:
    """Tell whether arrays cannot be read on the host.

    Args:
        arrays: Any arrays.

    Returns:
        Whether any depends on an argument of `mx.compile` or a mapped input of `mx.vmap`.

    Example:
        >>> mx.compile(lambda x: x + kernels.tracing.is_traced(x))(mx.array(0)).item()
        1
    """
    return _ext.is_traced(arrays)


class FrozenArray:
    """A snapshot of an array, which later in-place edits of it or of `array` do not change.

    Args:
        array: The array to keep. No data is copied.

    Example:
        >>> frozen = kernels.tracing.FrozenArray(x := mx.zeros(2))
        >>> x[0] = 1
        >>> frozen.array.tolist()
        [0.0, 0.0]
    """

    __slots__ = ("_handle", "_kept")

    def __init__(self, array: mx.array) -> None:
        self._kept = _ext.alias(array)
        self._handle = _ext.alias(array)

    @property
    def array(self) -> mx.array:
        """The array as it was given. It is the same handle each time, until that is edited."""
        if _ext.array_id(self._handle) != _ext.array_id(self._kept):
            self._handle = _ext.alias(self._kept)
        return self._handle


def evaluate(*arrays: mx.array) -> None:
    """Evaluate arrays and keep the graph of every enclosing transform.

    Library code may be called between an inner transform and an outer one. There `mx.eval` and
    `item` cut the graph, and the outer derivative silently loses terms.

    Args:
        arrays: Arrays that are not traced.

    Example:
        >>> def square(x):
        ...     kernels.tracing.evaluate(y := x * x)
        ...     return y
        >>> mx.grad(square)(mx.array(3.0)).item()
        6.0
    """
    _ext.evaluate(arrays)


def ahead_of_gpu(result: mx.array) -> mx.array:
    """Finish long work of the CPU, as macOS ends a GPU command that waits for a few seconds."""
    if mx.default_device() == mx.gpu and not _ext.is_traced([result]):
        _ext.evaluate([result])
    return result


def detach(*arrays: mx.array) -> None:
    """Evaluate arrays and make them constants, in place.

    Inside `mx.grad`, MLX keeps the graph behind every array, even behind `mx.stop_gradient`, so a
    loop's memory grows with each step unless it detaches its state. No derivative passes through
    a detached array, so pass only arrays that you made for the purpose.

    Args:
        arrays: If any is traced, all are left alone.

    Example:
        >>> state = mx.ones(2)
        >>> for _ in range(3):
        ...     kernels.tracing.detach(state := 2 * state)
        >>> state.tolist()
        [8.0, 8.0]
    """
    if arrays and not _ext.is_traced(arrays):
        _ext.settle(arrays)


def in_transform() -> bool:
    """Tell whether the caller runs inside a transform.

    Returns:
        True inside `mx.grad`, `mx.jvp`, `mx.vmap` and `mx.compile`.

    Example:
        >>> kernels.tracing.in_transform()
        False
    """
    return _ext.in_transform()


@overload
def all_of(first: mx.array, /, *others: mx.array | None) -> mx.array: ...
@overload
def all_of(*conditions: mx.array | None) -> mx.array | None: ...
def all_of(*conditions: mx.array | None) -> mx.array | None:
    """Combine boolean arrays with an elementwise and.

    Use it in place of `a & b`, which `mx.vmap` gets wrong if only one side is mapped.

    Args:
        conditions: Arrays that broadcast, or None for True.

    Returns:
        Their conjunction, or None if all are None.

    Example:
        >>> kernels.tracing.all_of(mx.array([True, False]), None, mx.array(True)).tolist()
        [True, False]
    """
    arrays = [condition for condition in conditions if condition is not None]
    return functools.reduce(mx.logical_and, arrays) if arrays else None
