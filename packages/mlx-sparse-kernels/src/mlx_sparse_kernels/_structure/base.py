"""The base of immutable structure: identity, derived data and tracing."""

import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import mlx.core as mx

from .. import _ext
from .._tracing import FrozenArray, all_of, detach
from .cache import Cache, Entry, Holders, store, ticks

_T = TypeVar("_T")

_PAIRED = object()
# Structures compare by identity, so a derived one that outlives its entry must be found again.
_alive: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
# Its setdefault takes several steps, and two threads must agree on one structure.
_registering = threading.RLock()


class Parts(NamedTuple):
    """What `Structure.decompose` gives: `build(*arrays, *constants)` is the structure again.

    Args:
        build: A hashable function.
        arrays: The index arrays.
        constants: Its other arguments, all hashable.

    Example:
        >>> parts = kernels.Pattern.coo([0], [1], (2, 2)).decompose()
        >>> parts.build(*parts.arrays, *parts.constants).shape
        (2, 2)
    """

    build: Callable[..., "Structure"]
    arrays: tuple[mx.array, ...]
    constants: tuple[Hashable, ...] = ()


class Structure:
    """Immutable index arrays, with a cache of the plans and structures derived from them.

    Args:
        arrays: The arrays that define it. They are evaluated now, unless they are traced.
        parents: The structures that it was built from.
        valid: For traced arrays, a boolean scalar that says whether they passed validation.

    Example:
        >>> structure = kernels.Structure([mx.array([0, 1])])
        >>> structure.traced, structure.derived("size", lambda: 2)
        (False, 2)
    """

    def __init__(
        self,
        arrays: Sequence[mx.array] = (),
        *,
        parents: Sequence["Structure"] = (),
        valid: mx.array | None = None,
    ) -> None:
        for parent in parents:
            parent.require_usable()
        self._cache = Cache()
        self._holders: Holders = []
        self._valid: mx.array | None = all_of(valid, *(parent._valid for parent in parents))
        arrays = [*arrays] if self._valid is None else [*arrays, self._valid]
        self._traced: bool = any(p._traced for p in parents) or _ext.is_traced(arrays)
        self._escaped = False
        if arrays and not self._traced:
            _ext.settle(arrays)

    def __hash__(self) -> int:
        return self._cache.serial

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._cache is other._cache

    @property
    def traced(self) -> bool:
        """Whether it was built from arrays that cannot be read; see `is_traced`."""
        return self._traced

    def _has_escaped(self) -> bool:
        # Remembered, because inside a later transform it would seem usable again.
        if self._traced and not _ext.in_transform():
            self._escaped = True
        return self._escaped

    def require_usable(self) -> None:
        """Raise if it was built inside `mx.compile` or `mx.vmap` and has left that function."""
        if self._traced and self._has_escaped():
            raise ValueError(
                "This sparse structure was built from the traced inputs of mx.compile or mx.vmap "
                "and does not exist outside that function. Build it outside the function, or use "
                "mlx_sparse.compile or mlx_lattice.compile, which can return structure."
            )

    def require_readable(self, operation: str) -> None:
        """Raise if it is traced, for an operation that must read it to size its result.

        Args:
            operation: The name that begins the error message.
        """
        if self._traced:
            raise ValueError(
                f"[{operation}] the size of the result depends on indices that are traced. "
                "Build the structure outside the compiled function."
            )

    def decompose(self) -> Parts:
        """Say how to build this structure again, so that `compile` can pass it as plain arrays.

        Returns:
            Its `Parts`. The base class raises `TypeError`.
        """
        raise TypeError(f"{type(self).__name__} cannot be passed through compile.")

    def guard(self, values: mx.array) -> mx.array:
        """Mark results of a traced structure that fails validation.

        Args:
            values: Floats of any shape.

        Returns:
            The values, or NaN in their place.
        """
        if self._valid is None:
            return values
        # Multiplied, because mx.where would make the gradient zero instead of NaN.
        return values * mx.where(self._valid, 1.0, float("nan")).astype(values.dtype)

    def derived(self, key: Hashable, build: Callable[[], _T], *others: "Structure") -> _T:
        """Cache the result of `build` until this structure or any of the others is freed.

        A structure keeps the 32 most recently used results for each `build` in the source. In a
        chain of more than 24 structures derived from one another, the oldest is evicted. A
        structure that is still in use is returned again even after its eviction.

        Args:
            key: Identifies the result among those cached on the same structures.
            build: Makes the result. It may be one of these structures, or a tuple that lists some,
                but must not refer to them in any other way, or they are never freed. Arrays, alone
                or in a tuple, are evaluated: a compiled function would recompute lazy ones.
            others: The other structures on which the result depends.

        Returns:
            What `build` gave, now or earlier.

        Example:
            >>> pattern = kernels.Pattern.coo([0, 0], [0, 1], (2, 2))
            >>> pattern.derived("degrees", lambda: kernels.spmm(pattern, None, mx.ones(2))).tolist()
            [2.0, 0.0]
        """
        if self._traced:
            self.require_usable()
        entry = None
        if others:
            serials = [self._cache.serial]
            for other in others:
                other.require_usable()
                serials.append(other._cache.serial)
            key = _PAIRED, key, *serials
            entry = others[-1]._cache.entries.get(key)
        entry = entry or self._cache.entries.get(key) or self._add_entry(key, build, *others)
        entry.used = next(ticks)
        result: _T = entry.result
        if entry.operands:
            result = _replace_parts(result, {at: (self, *others)[n] for at, n in entry.operands})
        return result

    def _add_entry(self, key: Hashable, build: Callable[[], Any], *others: "Structure") -> Entry:
        operands = self, *others
        name, caches = (self._cache.serial, key), [operand._cache for operand in operands]
        if (result := _alive.get((name, None))) is None:
            result = build()
        arrays, places, children = [], [], {}
        for place, part in _parts(result):
            if isinstance(part, (mx.array, FrozenArray)):
                arrays.append(part if isinstance(part, mx.array) else part.array)
            elif isinstance(part, Structure) and part._cache in caches:
                places.append((place, caches.index(part._cache)))
            elif isinstance(part, Structure):
                with _registering:
                    children[place] = _alive.setdefault((name, place), part)
        detach(*arrays)
        if places or children:
            result = _replace_parts(result, children | {place: None for place, _ in places})
        kind = getattr(getattr(build, "func", build), "__code__", type(build))
        entry = store(key, Entry(kind, result, places), caches)
        if children:
            entry.link([s._holders for s in operands], [s._holders for s in children.values()])
        return entry


def _parts(result: Any) -> Iterable[tuple[int | None, Any]]:
    """The items of a tuple with their places, or any other result in the place None."""
    return enumerate(tuple.__iter__(result)) if isinstance(result, tuple) else [(None, result)]


def _replace_parts(result: Any, new: dict[int | None, Any]) -> Any:
    parts = [new.get(place, part) for place, part in _parts(result)]
    return tuple.__new__(type(result), parts) if isinstance(result, tuple) else parts[0]
