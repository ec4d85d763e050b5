"""The base of sparse values that pass through MLX's transforms.

Only a tuple subclass keeps its type through `mx.grad`, `mx.vmap` and `mx.compile`, which rebuild it
as `cls(children)`. They refuse leaves that are not arrays and would zero integer ones, but leave a
dict's keys alone. So a container is `((values, {structure: ()}),)`. The values stay out of the
dict because `mx.grad` fills dicts in place.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import mlx.core as mx
from mlx.utils import tree_flatten

from .._structure.base import Structure
from .callers import caller_of, iterate, state, walks_trees

_C = TypeVar("_C", bound="Container")

_OPERATORS = {
    "add": "+", "radd": "+", "mul": "*", "rmul": "*", "contains": "in",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip


class _Opaque(tuple[Any, ...]):
    """A tuple that MLX can traverse, and whose tuple operations raise for other callers."""

    __slots__ = ()
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def _refuse(self, use: str) -> NoReturn:
        raise NotImplementedError

    def __len__(self) -> int:
        state.used = True
        # MLX's optimizers take the length of every tuple when they resume from a saved state.
        if not walks_trees(caller_of("__len__")):
            self._refuse("len()")
        return tuple.__len__(self)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is int and walks_trees(caller_of("__getitem__")):
            return tuple.__getitem__(self, index)
        return self._index(index)

    def _index(self, index: Any) -> Any:
        self._refuse(f"the index {index!r}")

    def __bool__(self) -> bool:
        self._refuse("bool()")

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        self._refuse("conversion to a NumPy array")

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.__reduce__()

    def __reduce__(self) -> tuple[Any, ...]:
        self._refuse("pickling")


def _refusal(use: str) -> Callable[..., NoReturn]:
    def method(self: _Opaque, *args: object) -> NoReturn:
        self._refuse(use)

    method.__doc__ = "Raises `TypeError`: this is not used as a tuple."
    return method


for _name, _symbol in _OPERATORS.items():
    setattr(_Opaque, f"__{_name}__", _refusal(f"`{_symbol}`"))
for _name in ("count", "index"):
    setattr(_Opaque, _name, _refusal(f"{_name}()"))


class _Contents(_Opaque):
    """The one item of a container. Each class of containers has a subclass."""

    __slots__ = ()
    container: ClassVar[type["Container"]]

    def _refuse(self, use: str, error: type[Exception] = TypeError) -> NoReturn:
        name, advice = self.container.__name__, self.container.advice
        raise error(f"A {name} cannot be unpacked or passed as a sequence. {advice}")

    def __getattr__(self, name: str) -> NoReturn:
        self._refuse(name, AttributeError)

    def __iter__(self) -> Iterator[Any]:
        state.used = True
        return tuple.__iter__(self)

    # `"%s" % container` formats the item.
    def __repr__(self) -> str:
        return repr(tuple.__new__(self.container, (self,)))

    def __str__(self) -> str:
        return str(tuple.__new__(self.container, (self,)))


for _name in ("sub", "rsub", "truediv", "rtruediv", "matmul", "rmatmul", "neg", "float"):
    setattr(_Contents, f"__{_name}__", _refusal(_name))


class Container(_Opaque):
    """One array of values on a `Structure`, which stock MLX transforms treat as a tree.

    Gradients and mapped results keep the type and the structure. Subclasses build instances with
    `pack` and read them with `unpack`. One with a constructor of its own must pass a lone
    positional argument to this one, because that is how MLX rebuilds it.

    Whatever a tuple would do, such as `+`, `==` or `len`, raises until a subclass defines it.
    MLX's tree functions need `__getitem__` and `__iter__`, so define `_index(index)` and
    `_iterate()` in their place.

    Args:
        children: What MLX passes when it rebuilds one. Use `pack` instead.

    Example:
        >>> class Graph(kernels.Container): ...
        >>> graph = kernels.pack(Graph, mx.array([3.0]), kernels.Pattern.coo([0], [1], (2, 2)))
        >>> gradient = mx.grad(lambda g: kernels.unpack(g)[0].square().sum())(graph)
        >>> type(gradient).__name__, kernels.unpack(gradient)[0].tolist()
        ('Graph', [6.0])
    """

    __slots__ = ()

    #: Ends the message of an unsupported operation by saying what to write instead.
    advice = "Work on its values instead."

    _contents: ClassVar[type[_Contents]] = _Contents

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._contents = type(cls.__name__, (_Contents,), {"__slots__": (), "container": cls})

    def __new__(cls, children: Iterable[Any]) -> Self:
        # Not validated further: optimizers put their state where the values were.
        is_array = isinstance(children, Container) or hasattr(children, "shape")
        parts = tuple(children) if not is_array and hasattr(children, "__iter__") else ()
        if len(parts) != 1 or not isinstance(parts[0], _Contents):
            raise TypeError(f"{cls.__name__} requires {_required_arguments(cls)}.")
        for structure in tuple.__getitem__(parts[0], 1):
            structure._has_escaped()
        return tuple.__new__(cls, parts)

    def _refuse(self, use: str) -> NoReturn:
        raise TypeError(f"{type(self).__name__} does not support {use}. {self.advice}")

    __iter__ = iterate

    def _iterate(self) -> Iterator[Any]:
        self._refuse("iteration")

    def __reversed__(self) -> Iterator[Any]:
        return iter([*self._iterate()][::-1])

    def __repr__(self) -> str:
        values, keys = tuple.__getitem__(self, 0)
        return f"{type(self).__name__}({values!r}, {next(iter(keys))!r})"


_Contents.container = Container


def _required_arguments(cls: type) -> str:
    # Those after the first default to None, since MLX passes only one.
    positional = [p for p in inspect.signature(cls).parameters.values() if p.kind < p.KEYWORD_ONLY]
    *others, last = (p.name for p in positional if p.default is p.empty or p.default is None)
    return f"{', '.join(others)} and {last}" if others else "values and a structure; use pack"


def pack(cls: type[_C], values: mx.array, structure: Structure) -> _C:
    """Build a container, without checking that the values fit the structure.

    Args:
        cls: A subclass of `Container`.
        values: The array that transforms see.
        structure: What they carry along unchanged.

    Returns:
        An instance of `cls`.

    Example:
        >>> class Graph(kernels.Container): ...
        >>> graph = kernels.pack(Graph, mx.array([3.0]), kernels.Pattern.coo([0], [1], (2, 2)))
        >>> isinstance(graph, Graph)
        True
    """
    return tuple.__new__(cls, (tuple.__new__(cls._contents, (values, {structure: ()})),))


def unpack(container: Container) -> tuple[mx.array, Any]:
    """Take a container apart.

    It raises if the structure has escaped from a trace.

    Args:
        container: From `pack`.

    Returns:
        The values and the structure.

    Example:
        >>> class Graph(kernels.Container): ...
        >>> graph = kernels.pack(Graph, mx.array([3.0]), kernels.Pattern.coo([0], [1], (2, 2)))
        >>> values, pattern = kernels.unpack(graph)
        >>> values.tolist(), pattern.shape
        ([3.0], (2, 2))
    """
    values, (structure,) = tuple.__iter__(tuple.__getitem__(container, 0))
    structure.require_usable()
    return values, structure


def is_container(node: object) -> bool:
    return isinstance(node, Container)


def tree_leaves(tree: Any, is_leaf: Callable[[object], bool] | None = None) -> list[Any]:
    return [leaf for _, leaf in list[Any](tree_flatten(tree, is_leaf=is_leaf))]
