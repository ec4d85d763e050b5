"""The manager that issues coordinate keys, and the way from a user's arrays to a map."""

import itertools
from typing import Any
from weakref import WeakValueDictionary

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX

from ._arguments import as_coords, as_integers
from ._coordinate_map import CoordinateMap, CoordinateMapKey, find_map
from ._gather import both
from ._geometry import IntOrTriple, KernelSpec, as_triple, submanifold_spec
from ._relation import KernelRelation, expanding_relation, relation_between, target_relation

_manager_ids = itertools.count()


def _check_rows(table: kernels.CoordinateTable, active_rows: mx.array | None) -> mx.array | None:
    """Raises if rows repeat or a batch index is negative; if traced, says lazily that none do."""
    given = table.capacity if active_rows is None else active_rows.reshape(1)
    distinct = mx.all(table.active_rows == given)
    in_batches = check_batches(table)
    if in_batches is not None:
        return both(distinct, in_batches)
    if not distinct:
        repeat = int(mx.argmax(table.inverse != mx.arange(table.capacity)))
        first = int(table.inverse[repeat])
        raise ValueError(
            f"Coordinates must be distinct, but rows {first} and {repeat} are duplicates: both are "
            f"{table.coords[first].tolist()}. To merge them, call "
            'ops.sparse_from_coordinates with duplicate_reduction="mean", or ops.voxelize.'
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
    manager: "CoordinateManager | None",
    coords: Any,
    stride: IntOrTriple,
    active_rows: Any,
    *,
    trusted: bool = False,
) -> CoordinateMap:
    """The map of these very arrays. With no manager, that of any manager or of a new one.

    Trusted arrays come from another map, and are not checked again.
    """
    coords = as_coords(coords, "SparseTensor")
    if active_rows is not None:
        active_rows = as_integers(active_rows, "SparseTensor", "active_rows")
    stride = as_triple(stride, "stride")
    known = find_map(manager, coords, active_rows, stride)
    if known is not None:
        return known
    table = kernels.hash_coordinates(
        coords, active_rows=active_rows, keep_capacity=True, clip_active=trusted
    )
    valid = None if trusted else _check_rows(table, active_rows)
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
        """Whether this manager issued the key."""
        found = self._maps.get(key.id) if isinstance(key, CoordinateMapKey) else None
        return found is not None and found.key == key

    def coords(self, key: CoordinateMapKey) -> mx.array:
        """The key's (capacity, 4) coordinates."""
        return self._map_of(key).coords

    def active_rows(self, key: CoordinateMapKey) -> mx.array:
        """int32 (1,): the number of the key's rows that are not padding."""
        return self._map_of(key).active_rows

    def inverse_map(self, source: CoordinateMapKey, target: CoordinateMapKey) -> mx.array:
        """For each row of the target, the row of the source with its coordinates, or -1."""
        return self._map_of(source).rows_of(self._map_of(target))

    def kernel_relation(
        self,
        key: CoordinateMapKey,
        *,
        kernel_size: IntOrTriple = 3,
        stride: IntOrTriple = 1,
        padding: IntOrTriple = 0,
        dilation: IntOrTriple = 1,
    ) -> KernelRelation:
        """The pairs of `ops.conv3d`. Like the other relations, it is built once for a key."""
        source, spec = self._map_of(key), KernelSpec(kernel_size, stride, padding, dilation)
        return relation_between("forward", source, source.downsampled(spec.stride), spec)

    def target_kernel_relation(
        self,
        key: CoordinateMapKey,
        target_key: CoordinateMapKey,
        *,
        kernel_size: IntOrTriple = 3,
        stride: IntOrTriple = 1,
        padding: IntOrTriple = 0,
        dilation: IntOrTriple = 1,
    ) -> KernelRelation:
        """The pairs of a forward kernel onto the target's rows."""
        spec = KernelSpec(kernel_size, stride, padding, dilation)
        return target_relation(self._map_of(key), self._map_of(target_key), spec)

    def submanifold_kernel_relation(
        self, key: CoordinateMapKey, *, kernel_size: IntOrTriple = 3, dilation: IntOrTriple = 1
    ) -> KernelRelation:
        """The pairs of `ops.subm_conv3d`."""
        spec = submanifold_spec("submanifold_kernel_relation", kernel_size, dilation)
        return relation_between("submanifold", self._map_of(key), self._map_of(key), spec)

    def transposed_kernel_relation(
        self,
        key: CoordinateMapKey,
        *,
        kernel_size: IntOrTriple = 2,
        stride: IntOrTriple = 2,
        padding: IntOrTriple = 0,
        dilation: IntOrTriple = 1,
    ) -> KernelRelation:
        """The pairs of `ops.conv_transpose3d`."""
        spec = KernelSpec(kernel_size, stride, padding, dilation)
        return expanding_relation("transposed", self._map_of(key), spec)

    def generative_relation(
        self, key: CoordinateMapKey, *, kernel_size: IntOrTriple = 2, stride: IntOrTriple = 2
    ) -> KernelRelation:
        """The pairs of `ops.generative_conv_transpose3d`."""
        return expanding_relation("generative", self._map_of(key), KernelSpec(kernel_size, stride))

    def __repr__(self) -> str:
        return f"CoordinateManager(id={self._id}, maps={len(self._maps)})"

    def _map_of(self, key: CoordinateMapKey) -> CoordinateMap:
        if not self.owns(key):
            raise ValueError(f"{key!r} does not belong to {self!r}.")
        found = self._maps[key.id]
        found.require_usable()
        return found
