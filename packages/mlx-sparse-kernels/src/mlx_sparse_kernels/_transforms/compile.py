"""Compiling functions whose sparse structure changes from call to call."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import mlx.core as mx
from mlx.utils import tree_map

from .._structure.base import Structure
from .._tracing import all_of, array_id, is_traced
from .container import Container, is_container, pack, tree_leaves, unpack


def _map_containers(function: Callable[[Any], Any], tree: Any) -> Any:
    return tree_map(lambda n: function(n) if is_container(n) else n, tree, is_leaf=is_container)


class _Placeholder(Structure):
    """Replaces a structure whose arrays are passed to or from mx.compile separately."""

    def __init__(self, spec: tuple[Any, ...], origin: "_Placeholder | None" = None) -> None:
        super().__init__()
        self.spec = spec
        self.origin = origin  # for a result, the argument whose structure it kept

    def build(self, arrays: Sequence[mx.array]) -> Structure:
        _, build, positions, constants = self.spec
        structure: Structure = build(*(arrays[i] for i in positions), *constants)
        return structure


class _FlatStructures:
    """The arrays of some structures, each listed once so that sharing is preserved."""

    def __init__(self) -> None:
        self.arrays: list[mx.array] = []
        self._positions: dict[int, int] = {}

    def add(self, cls: type, structure: Structure) -> tuple[Any, ...]:
        build, arrays, constants = structure.decompose()
        for array in arrays:
            if self._positions.setdefault(array_id(array), len(self.arrays)) == len(self.arrays):
                # A new array on one buffer: mx.compile fails if an argument is also closed over.
                self.arrays.append(mx.stop_gradient(array))
        return cls, build, tuple(self._positions[array_id(a)] for a in arrays), constants


def compile(fun: Callable[..., Any], inputs: Any = None, outputs: Any = None) -> Callable[..., Any]:
    """Compile a function once for all sparse structures of one size.

    Unlike with `mx.compile`, the function may return new structure. The structure of each sparse
    argument is passed as arrays, so whatever `fun` derives from it is computed on every call. For a
    structure that never changes, stock `mx.compile` is faster.

    Args:
        fun: A function of trees of arrays and sparse values.
        inputs: A tree of state that `fun` reads besides its arguments, as for `mx.compile`.
        outputs: A tree of state that it changes.

    Returns:
        The compiled function.

    Example:
        >>> total = ms.compile(lambda A: A.sum())
        >>> [total(ms.coo_array(([2.0], ([i], [0])), shape=(2, 2))).item() for i in (0, 1)]
        [2.0, 2.0]
    """
    placeholders: dict[Hashable, _Placeholder] = {}

    def traced(arguments: Any, arrays: list[mx.array], _state: Any) -> Any:
        origins: dict[Structure, _Placeholder] = {}
        flat = _FlatStructures()
        conditions = []

        def unflatten(container: Container) -> Container:
            values, placeholder = unpack(container)
            if not isinstance(placeholder, _Placeholder):
                return container
            structure = placeholder.build(arrays)
            origins[structure] = placeholder
            return pack(type(container), values, structure)

        def flatten(container: Container) -> Container:
            values, structure = unpack(container)
            if structure in origins:
                return pack(type(container), values, _Placeholder((), origins[structure]))
            if not structure.traced:
                return container
            conditions.append(structure._valid)
            return pack(type(container), values, _Placeholder(flat.add(type(container), structure)))

        args, kwargs = _map_containers(unflatten, arguments)
        result = _map_containers(flatten, fun(*args, **kwargs))
        return result, flat.arrays, all_of(*conditions)

    compiled = mx.compile(traced, inputs, outputs)

    @functools.wraps(fun)
    def call(*args: Any, **kwargs: Any) -> Any:
        # A structure in the state, as an optimizer's, is fixed, also where an argument shares it.
        state = [unpack(c)[1] for c in tree_leaves(inputs, is_container) if is_container(c)]
        originals: dict[_Placeholder, Structure] = {}
        flat = _FlatStructures()

        def flatten(container: Container) -> Container:
            values, structure = unpack(container)
            if structure in state:
                return container
            spec = flat.add(type(container), structure)
            placeholder = placeholders.get(spec) or placeholders.setdefault(
                spec, _Placeholder(spec)
            )
            originals[placeholder] = structure
            return pack(type(container), tree_map(structure.guard, values), placeholder)

        def unflatten(container: Container) -> Container:
            values, structure = unpack(container)
            if not isinstance(structure, _Placeholder):
                return container
            real = (
                structure.build(arrays) if structure.origin is None else originals[structure.origin]
            )
            return pack(type(container), values, real)

        arguments = _map_containers(flatten, (args, kwargs))
        # mx.compile would not notice a structure that was swapped inside `inputs`.
        result, arrays, valid = compiled(arguments, flat.arrays, [hash(s) for s in state])
        if valid is not None and not is_traced(valid) and not valid:
            raise ValueError(
                "[compile] the function built invalid structure. Call it uncompiled for the cause."
            )
        return _map_containers(unflatten, result)

    return call
