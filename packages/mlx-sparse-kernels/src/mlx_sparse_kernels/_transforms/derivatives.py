"""`vjp` and `jvp` for trees, which the stock ones do not take."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
from mlx.utils import tree_map

from .._structure.base import Structure
from .._tracing import array_id
from .container import is_container, tree_leaves, unpack


def _unflatten(template: Any, leaves: Sequence[mx.array]) -> Any:
    remaining = iter(leaves)
    return tree_map(lambda _: next(remaining), template)


def _arrays_in(tree: Any, operation: str, name: str) -> list[mx.array]:
    leaves = tree_leaves(tree)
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
        if is_container(expected) and is_container(given):
            if not _equal(unpack(expected)[1], unpack(given)[1]):
                raise ValueError(
                    f"[{operation}] a sparse value among the {name} must have the structure "
                    "of its primal or output, with the entries in the same order."
                )
            return unpack(given)[0]
        return given

    if not _is_sequence(tree):
        raise TypeError(f"[{operation}] the {name} must be a list but are {type(tree).__name__}.")
    mismatch = ValueError(f"[{operation}] the {name} must be nested like the primals or outputs.")
    if len(tree_leaves(template)) != len(tree_leaves(tree)):
        raise mismatch
    try:
        paired = tree_map(values_for, template, tree, is_leaf=is_container)
    except (IndexError, KeyError, TypeError):
        raise mismatch from None
    return _arrays_in(paired, operation, name)


def _is_sequence(tree: Any) -> bool:
    return isinstance(tree, list | tuple) and not is_container(tree)


def _flat_call(
    fun: Callable[..., Any], primals: Sequence[Any], operation: str, results: list[Any]
) -> tuple[Callable[..., list[mx.array]], list[mx.array]]:
    """`fun` on flat arrays, and those arrays. A call leaves its outputs in `results`."""
    if not _is_sequence(primals):
        raise TypeError(f"[{operation}] primals must be a list with one item for each argument.")

    def flat(*leaves: mx.array) -> list[mx.array]:
        result = fun(*_unflatten(primals, leaves))
        results[:] = result if _is_sequence(result) else [result]
        return _arrays_in(results, operation, "the results")

    return flat, _arrays_in(primals, operation, "primals")


def vjp(
    fun: Callable[..., Any], primals: Sequence[Any], cotangents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """Compute a vector-Jacobian product, like `mx.vjp`, for trees of arrays and sparse values.

    Args:
        fun: The function to differentiate.
        primals: One tree for each argument.
        cotangents: One for each output. That of a sparse output has its structure, or is an array
            shaped like its values.

    Returns:
        The list of outputs, and a cotangent like each primal.

    Example:
        >>> A = ms.csr_array([[3.0, 0.0]])
        >>> _, (dA,) = ms.vjp(lambda A: A @ mx.array([2.0, 5.0]), [A], [mx.ones(1)])
        >>> dA.todense().tolist()
        [[2.0, 0.0]]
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
    return results, list(_unflatten(primals, gradients))


def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """Compute a Jacobian-vector product, like `mx.jvp`, for trees of arrays and sparse values.

    Args:
        fun: The function to differentiate.
        primals: One tree for each argument.
        tangents: One like each primal. That of a sparse value has its structure, or is an array
            shaped like its values.

    Returns:
        The list of outputs, and a tangent like each output.

    Example:
        >>> A = ms.csr_array([[3.0, 0.0]])
        >>> _, (change,) = ms.jvp(lambda A: A * A, [A], [mx.ones(1)])
        >>> change.todense().tolist()
        [[6.0, 0.0]]
    """
    results: list[Any] = []
    flat, leaves = _flat_call(fun, primals, "jvp", results)
    _, derivatives = mx.jvp(flat, leaves, _paired_with(primals, tangents, "jvp", "tangents"))
    return results, _unflatten(results, derivatives)
