"""The transforms that stock MLX cannot apply to containers."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten, tree_map

from ._container import Container, pack, unpack
from ._structure import Structure, all_of
from ._tracing import array_id, is_traced


def _is_container(node: object) -> bool:
    return isinstance(node, Container)


def _map_containers(function: Callable[[Any], Any], tree: Any) -> Any:
    return tree_map(lambda n: function(n) if _is_container(n) else n, tree, is_leaf=_is_container)


def _leaves(tree: Any, is_leaf: Callable[[object], bool] | None = None) -> list[Any]:
    return [leaf for _, leaf in list[Any](tree_flatten(tree, is_leaf=is_leaf))]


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
        return result, luggage.arrays, all_of(conditions)

    compiled = mx.compile(traced, inputs, outputs)

    @functools.wraps(fun)
    def call(*args: Any, **kwargs: Any) -> Any:
        # A structure in the state, as an optimizer's, is fixed, also where an argument shares it.
        state = [unpack(c)[1] for c in _leaves(inputs, _is_container) if _is_container(c)]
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


def _filled(template: Any, leaves: Sequence[mx.array]) -> Any:
    remaining = iter(leaves)
    return tree_map(lambda _: next(remaining), template)


def _arrays_in(tree: Any, operation: str, name: str) -> list[mx.array]:
    leaves = _leaves(tree)
    for leaf in leaves:
        if not isinstance(leaf, mx.array):
            raise TypeError(
                f"[{operation}] {name} may hold only arrays and sparse values "
                f"but hold {type(leaf).__name__}."
            )
    return leaves


def _equal(first: Structure, second: Structure) -> bool:
    if first == second or first.traced or second.traced:
        return first == second
    mine, theirs = first.decompose(), second.decompose()
    same_kind = (mine.build, mine.constants) == (theirs.build, theirs.constants)
    return same_kind and all(map(mx.array_equal, mine.arrays, theirs.arrays))


def _paired_with(template: Any, tree: Any, operation: str, name: str) -> list[mx.array]:
    """The arrays of a tree of tangents or cotangents, in the order of the template's."""

    def values_for(expected: Any, given: Any) -> Any:
        if _is_container(expected) and _is_container(given):
            if not _equal(unpack(expected)[1], unpack(given)[1]):
                raise ValueError(
                    f"[{operation}] a sparse value among the {name} must have the structure "
                    "of its partner, with the entries in the same order."
                )
            return unpack(given)[0]
        return given

    if not _is_sequence(tree):
        raise TypeError(f"[{operation}] the {name} must be a list but are {type(tree).__name__}.")
    mismatch = ValueError(f"[{operation}] the {name} must be nested like their partners.")
    if len(_leaves(template)) != len(_leaves(tree)):
        raise mismatch
    try:
        paired = tree_map(values_for, template, tree, is_leaf=_is_container)
    except (IndexError, KeyError, TypeError):
        raise mismatch from None
    return _arrays_in(paired, operation, name)


def _is_sequence(tree: Any) -> bool:
    return isinstance(tree, list | tuple) and not _is_container(tree)


def _flat_call(
    fun: Callable[..., Any], primals: Sequence[Any], operation: str, results: list[Any]
) -> tuple[Callable[..., list[mx.array]], list[mx.array]]:
    """`fun` on flat arrays, and those arrays. A call leaves its outputs in `results`."""
    if not _is_sequence(primals):
        raise TypeError(f"[{operation}] primals must be a list with one item for each argument.")

    def flat(*leaves: mx.array) -> list[mx.array]:
        result = fun(*_filled(primals, leaves))
        results[:] = result if _is_sequence(result) else [result]
        return _arrays_in(results, operation, "the results")

    return flat, _arrays_in(primals, operation, "primals")


def vjp(
    fun: Callable[..., Any], primals: Sequence[Any], cotangents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """`mx.vjp` for trees of arrays and sparse values.

    Args:
        primals: One tree for each argument.
        cotangents: One for each output. That of a sparse output has its structure, or is an array
            shaped like its values.

    Returns:
        The list of outputs, and a cotangent like each primal.
    """
    results: list[Any] = []
    flat, leaves = _flat_call(fun, primals, "vjp", results)
    given = _arrays_in(cotangents, "vjp", "cotangents")

    def in_the_order_given(*leaves: mx.array) -> list[mx.array]:
        # The outputs' nesting is known only once `fun` has run, but the cotangents are passed now.
        outputs = flat(*leaves)
        wanted = _paired_with(results, cotangents, "vjp", "cotangents")
        slots: dict[int, list[mx.array]] = {}
        for cotangent, output in zip(wanted, outputs, strict=True):
            slots.setdefault(array_id(cotangent), []).append(output)
        return [slots[array_id(cotangent)].pop(0) for cotangent in given]

    _, gradients = mx.vjp(in_the_order_given, leaves, given)
    return results, list(_filled(primals, gradients))


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """`mx.jvp` for trees of arrays and sparse values, with the conventions of `vjp`.

    Returns:
        The list of outputs, and a tangent like each output.
    """
    results: list[Any] = []
    flat, leaves = _flat_call(fun, primals, "jvp", results)
    _, derivatives = mx.jvp(flat, leaves, _paired_with(primals, tangents, "jvp", "tangents"))
    return results, _filled(results, derivatives)
