"""Puts a package's public functions on the CPU stream when they work in float64."""

import functools
import sys
from collections.abc import Callable, Iterable
from numbers import Number
from types import FunctionType, ModuleType
from typing import Any

import mlx.core as mx
import numpy as np

# These compute nothing. The wrapper itself reads `dtype`, and would undo a choice of device.
_UNWRAPPED = {
    *("batch_shape", "data", "dtype", "feats", "format", "ndim", "nnz", "pattern", "shape", "size"),
    *("__eq__", "__getattr__", "__hash__", "__setattr__"),
    *("is_available", "issparse", "use_cpu", "use_device", "use_gpu"),
    *("Container", "CoordinateTable", "Pattern", "Relation", "Structure", "pack", "unpack"),
}
_FLOAT64_NAMES = ("float64", "double", "float", "f8", "d")


def _types(operands: Iterable[Any], depth: int = 2) -> list[mx.Dtype | None]:
    """The floating MLX type of each operand, or None for one that may take the default type."""
    found: list[mx.Dtype | None] = []
    for operand in operands:
        if type(operand) in (list, tuple) and operand and isinstance(operand[0], Number):
            found.append(None)  # without reading a list that may be long
        elif type(operand) in (list, tuple) or isinstance(operand, dict):
            # A module is a dict. Its layers look at their own weights when they are called.
            members = operand.values() if isinstance(operand, dict) else operand
            found += _types(members, depth - 1) if depth else []
        elif isinstance(operand, str | type | np.dtype):
            name = operand.__name__ if isinstance(operand, type) else str(operand)
            found += [mx.float64] if name in _FLOAT64_NAMES else []
        elif isinstance(dtype := getattr(operand, "dtype", operand), mx.Dtype):
            found.append(dtype if mx.issubdtype(dtype, mx.inexact) else None)
        elif operand is not None and not isinstance(operand, Number):
            found.append(None)
    return found


class _Wrapper:
    def __init__(self, package: str, default_dtype: Callable[[], mx.Dtype]) -> None:
        self.package, self.default_dtype = package, default_dtype
        self.wrapped: dict[object, object] = {}

    def needs_cpu(self, operands: Iterable[Any]) -> bool:
        found = _types(operands) or [None]
        return any((dtype or self.default_dtype()) == mx.float64 for dtype in found)

    def owns(self, module: str | None) -> bool:
        return str(module).partition(".")[0] == self.package

    def wrap_function(self, function: Callable[..., Any]) -> None:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if mx.default_device() == mx.cpu or not self.needs_cpu((*args, *kwargs.values())):
                return function(*args, **kwargs)
            with mx.stream(mx.cpu):
                return function(*args, **kwargs)

        self.wrapped[function] = self.wrapped[wrapper] = wrapper

    def replace_originals(self) -> None:
        """Pickles find a function by name, in any module that has ever been its own."""
        for path, module in list(sys.modules.items()):
            for name, value in vars(module).items() if self.owns(path) else ():
                if isinstance(value, FunctionType) and value in self.wrapped:
                    setattr(module, name, self.wrapped[value])

    def wrap(self, value: Any) -> Any:
        if isinstance(value, property) and value.fget is not None:
            return value.getter(self.wrap(value.fget))
        if isinstance(value, classmethod | staticmethod):
            return type(value)(self.wrap(value.__func__))
        if isinstance(value, type):
            for cls in (cls for cls in value.__mro__ if self.owns(cls.__module__)):
                names = [name for name in vars(cls) if name[0] != "_" or name.endswith("__")]
                self.wrap_members(cls, [*names, "_index", "_iterate"])  # a container's operators
        elif isinstance(value, FunctionType) and self.owns(value.__module__):
            if value not in self.wrapped:
                self.wrap_function(value)
            return self.wrapped[value]
        return value

    def wrap_members(self, owner: object, names: Iterable[str]) -> None:
        for name in set(names) - _UNWRAPPED:
            member = vars(owner).get(name)
            if (wrapped := self.wrap(member)) is not member:
                setattr(owner, name, wrapped)


def run_float64_on_cpu(
    *modules: ModuleType, default_dtype: Callable[[], mx.Dtype] | None = None
) -> None:
    """Make a package's functions and methods enter the CPU stream for float64 operands.

    MLX refuses float64 on a GPU. On a machine without one, nothing changes.

    Args:
        modules: The package and its public submodules. What their `__all__` names is wrapped.
        default_dtype: Gives the type of operands that have no floating MLX type of their own.
            Without it, that is float32.

    Example:
        >>> import types
        >>> package = types.ModuleType("package")
        >>> package.__all__ = []
        >>> kernels.arguments.run_float64_on_cpu(package)
    """
    if mx.is_available(mx.Device(mx.gpu)):
        package = modules[0].__name__.partition(".")[0]
        wrapper = _Wrapper(package, default_dtype or (lambda: mx.float32))
        for module in modules:
            wrapper.wrap_members(module, module.__all__)
        wrapper.replace_originals()
