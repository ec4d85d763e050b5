"""Coordinate identity: maps, their keys, and the manager that issues them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import FrozenArray

from ._geometry import INT32_MAX, IntOrTriple, KernelSpec, Triple, as_triple, forward_offsets

_manager_ids = itertools.count()

# Finds a live map by its arrays. Each map keeps those alive, so no id is stale.
_live: "WeakValueDictionary[tuple[Any, ...], CoordinateMap]" = WeakValueDictionary()


@dataclass(frozen=True)
class CoordinateMapKey:
    """Names one set of coordinates in one manager, and keeps it alive."""

    id: int
    stride: Triple
    manager_id: int
    _map: "CoordinateMap | None" = field(default=None, compare=False, repr=False)


class CoordinateMap(kernels.Structure):
    """Distinct coordinates at a stride. Owns its coarser levels and its kernel relations."""

    def __init__(
        self,
        manager: "CoordinateManager",
        table: kernels.CoordinateTable,
        stride: Triple,
        *,
        coords: mx.array | None = None,
        parents: Sequence[kernels.Structure] = (),
        valid: mx.array | None = None,
    ) -> None:
        super().__init__(parents=[table, *parents], valid=valid)
        self.manager, self.table, self.stride = manager, table, stride
        self._coords = FrozenArray(table.coords if coords is None else coords)
        self._sources: list[FrozenArray] = []
        manager._maps[hash(self)] = self
        self.remember(self.coords, table.active_rows)

    @property
    def key(self) -> CoordinateMapKey:
        return CoordinateMapKey(hash(self), self.stride, self.manager._id, self)

    @property
    def coords(self) -> mx.array:
        return self._coords.array

    @property
    def capacity(self) -> int:
        return self.table.capacity

    def remember(self, coords: mx.array, active_rows: mx.array | None) -> None:
        """Let a rebuild from these arrays find this map, with its manager or with none."""
        self._sources += [FrozenArray(a) for a in (coords, active_rows) if a is not None]
        for manager in (None, self.manager):
            _live.setdefault(_lookup_key(manager, coords, active_rows, self.stride), self)

    def downsampled(self, stride: Triple) -> "CoordinateMap":
        """The distinct floor(coordinates / stride), by first appearance."""
        if stride == (1, 1, 1):
            return self

        def build() -> CoordinateMap:
            table = kernels.hash_coordinates(
                self.table.coords, active_rows=self.table.active_rows, stride=stride
            )
            return CoordinateMap(self.manager, table, self.stride_after(stride), parents=[self])

        return self.derived(("downsampled", stride), build)

    def stride_after(self, stride: Triple) -> Triple:
        total = [mine * step for mine, step in zip(self.stride, stride, strict=True)]
        return as_triple(total, "The output's stride")

    def relation_to(self, target: "CoordinateMap", spec: KernelSpec) -> kernels.Relation:
        """The pairs of a forward kernel from these coordinates onto the target's."""

        def build() -> kernels.Relation:
            offsets = forward_offsets(spec)
            return kernels.map_kernel(self.table, target.table, offsets, stride=spec.stride)

        return self.derived(("forward", spec), build, target)


def _lookup_key(
    manager: "CoordinateManager | None",
    coords: mx.array,
    active_rows: mx.array | None,
    stride: Triple,
) -> tuple[Any, ...]:
    active: Any = coords.shape[:1]
    if active_rows is not None:
        readable = active_rows.size == 1 and not kernels.is_traced(active_rows)
        active = (active_rows.item(),) if readable else kernels.array_id(active_rows)
    return None if manager is None else manager._id, kernels.array_id(coords), active, stride


def _check_rows(table: kernels.CoordinateTable, active_rows: mx.array | None) -> mx.array | None:
    """Raises if rows repeat or a batch index is negative; if traced, says lazily that none do."""
    given = table.capacity if active_rows is None else active_rows.reshape(1)
    distinct = mx.all(table.active_rows == given)
    in_batches = check_batches(table)
    if in_batches is not None:
        return distinct & in_batches
    if not distinct:
        repeat = int(mx.argmax(table.inverse != mx.arange(table.capacity)))
        first = int(table.inverse[repeat])
        raise ValueError(
            f"Coordinates must be distinct, but rows {first} and {repeat} are duplicates: both are "
            f"{table.coords[first].tolist()}. ops.voxelize merges the features of duplicates."
        )
    return None


def check_batches(table: kernels.CoordinateTable) -> mx.array | None:
    """Raises if a batch index is negative; if traced, says lazily that none is."""
    in_batches = mx.all(table.coords[:, 0] >= 0)
    if table.traced:
        return in_batches
    if not in_batches:
        lowest = int(table.coords[:, 0].min())
        raise ValueError(f"The batch column must be from 0 to {INT32_MAX} but holds {lowest}.")
    return None


def find_or_insert(
    manager: "CoordinateManager | None", coords: Any, stride: IntOrTriple, active_rows: Any
) -> CoordinateMap:
    """The map of these very arrays. With no manager, that of any manager or of a new one."""
    try:
        coords = kernels.as_indices(coords, "SparseTensor", "coords")
        if active_rows is not None:
            active_rows = kernels.as_indices(active_rows, "SparseTensor", "active_rows")
    except TypeError as error:
        raise ValueError(f"{error} ops.voxelize turns points into coordinates.") from None
    stride = as_triple(stride, "stride")
    known = _live.get(_lookup_key(manager, coords, active_rows, stride))
    if known is not None:
        return known
    table = kernels.hash_coordinates(coords, active_rows=active_rows, keep_capacity=True)
    valid = _check_rows(table, active_rows)
    created = CoordinateMap(
        manager or CoordinateManager(), table, stride, coords=coords, valid=valid
    )
    created.remember(coords, active_rows)
    return created


class CoordinateManager:
    """Issues the keys by which tensors share coordinates, and with them their kernel relations.

    It keeps nothing alive: coordinates are freed with the last tensor or key that names them.
    """

    def __init__(self) -> None:
        self._id = next(_manager_ids)
        self._maps: WeakValueDictionary[int, CoordinateMap] = WeakValueDictionary()

    def insert_coords(
        self, coords: Any, stride: IntOrTriple = 1, active_rows: Any = None
    ) -> CoordinateMapKey:
        """The key for distinct (N, 4) coordinates; the same key for the same MLX arrays."""
        return find_or_insert(self, coords, stride, active_rows).key

    def owns(self, key: CoordinateMapKey) -> bool:
        found = self._maps.get(key.id) if isinstance(key, CoordinateMapKey) else None
        return found is not None and found.key == key

    def coords(self, key: CoordinateMapKey) -> mx.array:
        return self._map_of(key).coords

    def active_rows(self, key: CoordinateMapKey) -> mx.array:
        return self._map_of(key).table.active_rows

    def inverse_map(self, source: CoordinateMapKey, target: CoordinateMapKey) -> mx.array:
        """For each row of the target, the row of the source with its coordinates, or -1."""
        queries = self._map_of(target).table
        rows = self._map_of(source).table.lookup(queries.coords)
        return mx.where(mx.arange(queries.capacity) < queries.active_rows, rows, -1)

    def __repr__(self) -> str:
        return f"CoordinateManager(id={self._id}, maps={len(self._maps)})"

    def _map_of(self, key: CoordinateMapKey) -> CoordinateMap:
        if not self.owns(key):
            raise ValueError(f"{key!r} does not belong to {self!r}.")
        found = self._maps[key.id]
        found.require_usable()
        return found
