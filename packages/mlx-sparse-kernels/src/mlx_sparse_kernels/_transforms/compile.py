"""Compiling functions whose sparse structure changes from call to call."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import mlx.core as mx
from mlx.utils import tree_map

from .._structure.base import Structure
from .._tracing import all_of, array_id, is_traced
from .container import Container, pack, unpack
from .trees import is_container, tree_leaves


def _map_containers(function: Callable[[Any], Any], tree: Any) -> Any:
    return tree_map(lambda n: function(n) if is_container(n) else n, tree, is_leaf=is_container)


class _StandIn(Structure):
    """Takes a structure's place while its arrays cross the boundary of mx.compile."""

    def __init__(self, recipe: tuple[Any, ...], origin: "_StandIn | None" = None) -> None:
        super().__init__()
        self.recipe = recipe
        self.origin = origin  # for a result, the argument whose structure it kept

    def build(self, arrays: Sequence[mx.array]) -> Structure:
        _, build, positions, constants = self.recipe
        structure: Structure = build(*(arrays[i] for i in positions), *constants)
        return structure


class _Luggage:
    """The arrays of some structures, each listed once so that what was shared stays shared."""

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
    """`mx.compile`, tracing once for all structures of one size and able to return new ones.

    The structure of each sparse argument is passed as arrays, so whatever `fun` derives from it is
    computed on every call. For a structure that never changes, stock `mx.compile` is faster.

    Args:
        inputs: A tree of state that `fun` reads besides its arguments, as for `mx.compile`.
        outputs: A tree of state that it changes.
    """
    stand_ins: dict[Hashable, _StandIn] = {}

    def traced(arguments: Any, arrays: list[mx.array], _state: Any) -> Any:
        origins: dict[Structure, _StandIn] = {}
        luggage = _Luggage()
        conditions = []

        def enter(container: Container) -> Container:
            values, stand_in = unpack(container)
            if not isinstance(stand_in, _StandIn):
                return container
            structure = stand_in.build(arrays)
            origins[structure] = stand_in
            return pack(type(container), values, structure)

        def leave(container: Container) -> Container:
            values, structure = unpack(container)
            if structure in origins:
                return pack(type(container), values, _StandIn((), origins[structure]))
            if not structure.traced:
                return container
            conditions.append(structure._valid)
            return pack(type(container), values, _StandIn(luggage.add(type(container), structure)))

        args, kwargs = _map_containers(enter, arguments)
        result = _map_containers(leave, fun(*args, **kwargs))
        return result, luggage.arrays, all_of(*conditions)

    compiled = mx.compile(traced, inputs, outputs)

    @functools.wraps(fun)
    def call(*args: Any, **kwargs: Any) -> Any:
        # A structure in the state, as an optimizer's, is fixed, also where an argument shares it.
        state = [unpack(c)[1] for c in tree_leaves(inputs, is_container) if is_container(c)]
        originals: dict[_StandIn, Structure] = {}
        luggage = _Luggage()

        def check_in(container: Container) -> Container:
            values, structure = unpack(container)
            if structure in state:
                return container
            recipe = luggage.add(type(container), structure)
            stand_in = stand_ins.get(recipe) or stand_ins.setdefault(recipe, _StandIn(recipe))
            originals[stand_in] = structure
            return pack(type(container), tree_map(structure.guard, values), stand_in)

        def check_out(container: Container) -> Container:
            values, structure = unpack(container)
            if not isinstance(structure, _StandIn):
                return container
            real = (
                structure.build(arrays) if structure.origin is None else originals[structure.origin]
            )
            return pack(type(container), values, real)

        arguments = _map_containers(check_in, (args, kwargs))
        # mx.compile would not notice a structure that was swapped inside `inputs`.
        result, arrays, valid = compiled(arguments, luggage.arrays, [hash(s) for s in state])
        if valid is not None and not is_traced(valid) and not valid:
            raise ValueError(
                "[compile] the function built invalid structure. Call it uncompiled for the cause."
            )
        return _map_containers(check_out, result)

    return call
