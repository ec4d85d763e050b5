"""The bounded cache of what is derived from a structure.

A cache owns its entries and an entry owns its result. Every other reference is weak, so that
freeing never waits for the garbage collector. Each change is one step of a dict or a list, so
threads need no lock.
"""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias
from weakref import ref

# Counted for each kind of entry, so that many cheap plans cannot evict a solver's analysis.
MAX_ENTRIES = 32
# Enough for a U-Net's levels, down and up, with a join at each and the relations of the last.
MAX_GENERATIONS = 24

# mx.compile keys its traces on a cache's number, so none is ever used twice.
ticks = itertools.count(1)

#: The entries that keep a structure alive.
Holders: TypeAlias = "list[ref[Entry]]"


class Cache:
    """A structure's entries and identity. Those of a transpose outlive each view of it."""

    __slots__ = ("__weakref__", "entries", "serial")

    def __init__(self) -> None:
        self.serial = next(ticks)
        self.entries: dict[Hashable, Entry] = {}

    def of_kind(self, kind: object) -> list["Entry"]:
        return [entry for entry in self.entries.copy().values() if entry.kind is kind]


class Entry:
    """A result, with None in the places that `operands` lists as (place, number of an operand)."""

    evict: Any
    partners: "list[ref[Cache]]"

    def __init__(self, kind: object, result: Any, operands: Any) -> None:
        self.kind, self.result, self.operands = kind, result, operands
        self.used = next(ticks)
        self.parent: Holders = []

    def link(self, parents: Sequence[Holders], children: Sequence[Holders]) -> None:
        """Record that it keeps the children alive, and evict the oldest of a long chain."""
        chain, self.parent = max(((_chain(p), p) for p in parents), key=lambda pair: len(pair[0]))
        for holders in children:
            holders[:] = [*(holder for holder in holders if holder()), ref(self)]
        if len(chain) == MAX_GENERATIONS:
            for entry in chain[-1]:
                entry.evict()


def store(key: Hashable, entry: Entry, caches: Sequence[Cache]) -> Entry:
    """Keep the entry until any of the caches is freed. Returns another thread's if it was first."""
    owner, last = caches[0], caches[-1]
    # In the emptier cache, so that one structure can be paired with a whole data set.
    if last is not owner and len(last.of_kind(entry.kind)) < len(owner.of_kind(entry.kind)):
        owner = last
    weak_owner = ref(owner)

    def evict(_: object = None) -> None:
        if (cache := weak_owner()) is not None:
            cache.entries.pop(key, None)

    entry.evict, entry.partners = evict, [ref(c, evict) for c in caches if c is not owner]
    entry = owner.entries.setdefault(key, entry)
    if len(owner.entries) > MAX_ENTRIES:
        for stale in sorted(owner.of_kind(entry.kind), key=lambda e: e.used)[:-MAX_ENTRIES]:
            stale.evict()
    return entry


def _chain(holders: Holders) -> list[list[Entry]]:
    """The entries that hold a structure, then those that hold its parent, and so on."""
    chain: list[list[Entry]] = []
    while len(chain) < MAX_GENERATIONS and (live := [e for weak in holders if (e := weak())]):
        chain.append(live)
        holders = live[0].parent
    return chain
