"""The base of immutable structure: identity, derived data and tracing."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import mlx.core as mx

from .. import _ext
from .._tracing import FrozenArray, all_of

_T = TypeVar("_T")

# mx.compile keys its traces on this number, so none is ever used twice.
_serials = itertools.count(1)


class Parts(NamedTuple):
    """`build(*arrays, *constants)` gives the structure. `build` and the constants are hashable."""

    build: Callable[..., "Structure"]
    arrays: tuple[mx.array, ...]
    constants: tuple[Hashable, ...] = ()


class Identity:
    """What makes a structure itself. It may outlive the Python object that presents it."""

    __slots__ = ("__weakref__", "derived", "paired", "serial")

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.derived: dict[Hashable, Any] = {}
        self.paired: WeakKeyDictionary[Identity, Identity] = WeakKeyDictionary()


class Structure:
    """Immutable integer structure that owns whatever is derived from it.

    Args:
        arrays: The arrays that define it. They are evaluated now, unless they are traced.
        parents: The structures that it was built from.
        valid: For traced arrays, a boolean scalar that says whether they keep the rules.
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
        self._identity = Identity()
        self._valid: mx.array | None = all_of(valid, *(parent._valid for parent in parents))
        lazy = [] if self._valid is None else [self._valid]
        self._traced: bool = any(p._traced for p in parents) or _ext.is_traced([*arrays, *lazy])
        self._escaped = False
        if not self._traced:
            _ext.settle([*arrays, *lazy])

    def __hash__(self) -> int:
        return self._identity.serial

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Structure) and self._identity is other._identity

    @property
    def traced(self) -> bool:
        """Whether it was built from arrays that cannot be read; see `is_traced`."""
        return self._traced

    def _has_escaped(self) -> bool:
        # Remembered, because inside a later transform it would look alive again.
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
        """Raise if it is traced, for an operation that must read it to size its result."""
        if self._traced:
            raise ValueError(
                f"[{operation}] the size of the result depends on indices that are traced. "
                "Build the structure outside the compiled function."
            )

    def decompose(self) -> Parts:
        """How to build this structure again, which lets `compile` pass it as plain arrays."""
        raise TypeError(f"{type(self).__name__} cannot be passed through compile.")

    def guard(self, values: mx.array) -> mx.array:
        """The values, or NaN if the structure is traced and turns out to break its rules."""
        if self._valid is None:
            return values
        # A factor, where a selection would turn the gradient into a silent zero.
        return values * mx.where(self._valid, 1.0, float("nan")).astype(values.dtype)

    def derived(self, key: Hashable, build: Callable[[], _T], *others: "Structure") -> _T:
        """The result of `build`, made once and kept until this structure or any other is freed.

        Arrays in the result, alone or in a tuple, are evaluated: a compiled function would
        recompute a lazy one on every call. The result must not refer to these structures, or only
        the garbage collector can free them.
        """
        self.require_usable()
        owner = self._identity
        for other in others:
            other.require_usable()
            pairs, partner = owner.paired, other._identity
            owner = pairs.get(partner) or pairs.setdefault(partner, Identity())
        if key not in owner.derived:
            result = build()
            parts = result if isinstance(result, tuple) else (result,)
            thawed = [part.array if isinstance(part, FrozenArray) else part for part in parts]
            arrays = [part for part in thawed if isinstance(part, mx.array)]
            if arrays and not _ext.is_traced(arrays):
                _ext.settle(arrays)
            owner.derived.setdefault(key, result)
        kept: _T = owner.derived[key]
        return kept


def require_kind(structure: object, kind: type[Structure], operation: str) -> None:
    """Raise unless it is a usable structure of that class."""
    if not isinstance(structure, kind):
        raise TypeError(
            f"[{operation}] expected a {kind.__name__} but got {type(structure).__name__}."
        )
    structure.require_usable()
