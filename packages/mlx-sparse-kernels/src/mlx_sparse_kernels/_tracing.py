"""The identity of arrays, and their evaluation inside transforms."""

import functools
from typing import overload

import mlx.core as mx

from . import _ext


def array_id(array: mx.array) -> int:
    """The identity of the underlying MLX array, for as long as that is alive.

    Unlike `id`, it changes with an in-place edit and is shared by all handles on one array.
    """
    return _ext.array_id(array)


def is_traced(*arrays: mx.array) -> bool:
    """Whether any depends on an argument of `mx.compile` or a mapped input of `mx.vmap`.

    Such an array cannot be read on the host.
    """
    return _ext.is_traced(arrays)


class FrozenArray:
    """A snapshot of an array, which later in-place edits of it or of `array` do not change."""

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
    """`mx.eval` for library code, which may be called between an inner transform and an outer one.

    There `mx.eval` and `item` cut the graph, and the outer derivative silently loses terms.
    """
    _ext.evaluate(arrays)


def detach(*arrays: mx.array) -> None:
    """Evaluate the arrays and make them constants, in place. Traced arrays are left alone.

    Inside `mx.grad`, MLX keeps the graph behind every array, even behind `mx.stop_gradient`, so a
    loop's memory grows with each step unless it detaches its state. No derivative passes through
    a detached array, so pass only arrays that you made for the purpose.
    """
    if arrays and not _ext.is_traced(arrays):
        _ext.settle(arrays)


def in_transform() -> bool:
    """Whether the caller runs inside `mx.grad`, `mx.jvp`, `mx.vmap` or `mx.compile`."""
    return _ext.in_transform()


@overload
def all_of(first: mx.array, /, *others: mx.array | None) -> mx.array: ...
@overload
def all_of(*conditions: mx.array | None) -> mx.array | None: ...
def all_of(*conditions: mx.array | None) -> mx.array | None:
    """The elementwise conjunction of boolean arrays, where None stands for True.

    Use it in place of `a & b`, which `mx.vmap` gets wrong if only one side is mapped.

    Example:
        >>> kernels.tracing.all_of(mx.array([True, False]), None, mx.array(True)).tolist()
        [True, False]
    """
    arrays = [condition for condition in conditions if condition is not None]
    return functools.reduce(mx.logical_and, arrays) if arrays else None
