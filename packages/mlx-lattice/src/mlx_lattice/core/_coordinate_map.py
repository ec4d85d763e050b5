"""Coordinate maps: sets of distinct coordinates, which cache what is derived from them."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakValueDictionary, ref

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX
from mlx_sparse_kernels.tracing import FrozenArray, all_of, array_id, is_traced

from ._geometry import Sizes, Window, as_sizes
from ._in_place import alias
from ._indices import compact, in_grid, take_indices

#: A traced boolean, which compares by identity in the key of a cache. None stands for True.
Condition: TypeAlias = FrozenArray | None

# How far back a loop of operations is recognized: enough for a U-Net's levels, down and up.
_MAX_ANCESTORS = 24

# Finds a live map by its arrays. Each map keeps those alive, so no id is stale.
_live: "WeakValueDictionary[tuple[Any, ...], CoordinateMap]" = WeakValueDictionary()
_registry_ids = itertools.count()


class MapRegistry:
    """The live maps of one `CoordinateManager`, by the ids of their keys."""

    def __init__(self) -> None:
        self._id = next(_registry_ids)
        self._maps: WeakValueDictionary[int, CoordinateMap] = WeakValueDictionary()

    def owns(self, key: "CoordinateMapKey") -> bool:
        """Tell whether this manager issued a key.

        Args:
            key: A coordinate key.

        Returns:
            True if it did.
        """
        found = self._maps.get(key.id) if isinstance(key, CoordinateMapKey) else None
        return found is not None and found.key == key

    def _map_of(self, key: "CoordinateMapKey") -> "CoordinateMap":
        if not self.owns(key):
            raise ValueError(f"[CoordinateManager] {key!r} does not belong to {self!r}.")
        found = self._maps[key.id]
        found.require_usable()
        return found


@dataclass(frozen=True)
class CoordinateMapKey:
    """The identity of one set of coordinates in one manager.

    Holding a key keeps those coordinates, and their cached kernel maps, in memory. Keys come from
    `SparseTensor.coord_key` and `CoordinateManager.insert_coords`.

    Attributes:
        id: The number of the set.
        stride: The stride of its coordinates.
        manager_id: The number of its manager.

    Example:
        >>> x = ml.SparseTensor([[0, 0, 0, 0], [0, 1, 0, 0]], [[1.0], [3.0]])
        >>> ml.ops.relu(x).coord_key == x.coord_key
        True
    """

    id: int
    stride: Sizes
    manager_id: int
    _map: "CoordinateMap | None" = field(default=None, compare=False, repr=False)


class CoordinateMap(kernels.Structure):
    """Distinct coordinates at a stride. Caches the maps and relations derived from it."""

    def __init__(
        self,
        manager: MapRegistry,
        table: kernels.CoordinateTable,
        stride: Sizes,
        *,
        coords: mx.array | None = None,
        parents: Sequence[kernels.Structure] = (),
        valid: mx.array | None = None,
    ) -> None:
        super().__init__(parents=[table, *parents], valid=valid)
        self.manager, self.table, self.stride = manager, table, stride
        self.capacity = table.capacity
        #: The number of active rows, or None if it cannot be read.
        self.count = None if self.traced else int(np.asarray(table.active_rows)[0])
        self._coords = FrozenArray(table.coords if coords is None else coords)
        self._sources: list[FrozenArray] = []
        self._ancestors: list[ref[CoordinateMap]] = []
        manager._maps[hash(self)] = self
        self.register(self.coords, table.active_rows)

    @property
    def key(self) -> CoordinateMapKey:
        return CoordinateMapKey(hash(self), self.stride, self.manager._id, self)

    @property
    def coords(self) -> mx.array:
        return self._coords.array

    @property
    def axes(self) -> int:
        """The number of spatial axes."""
        return len(self.stride)

    @property
    def active_rows(self) -> mx.array:
        return self.table.active_rows

    @property
    def padding_start(self) -> mx.array | None:
        """`active_rows`, or None if the map is known to have no padding."""
        return None if self.count == self.capacity else self.active_rows

    @property
    def is_active(self) -> mx.array:
        return mx.arange(self.capacity) < self.active_rows

    def host_coords(self, operation: str) -> np.ndarray[Any, Any]:
        """The active rows in NumPy."""
        if self.traced:
            raise ValueError(
                f"[{operation}] needs to read the coordinates, but they are traced by mx.compile "
                "or mx.vmap. Call it outside that function."
            )
        return np.asarray(self.table.coords)[: self.count]

    def zero_padding(self, feats: mx.array) -> mx.array:
        """The features with zeros in their padding rows, and so in those of their gradient.

        On a traced map the result always depends on the map's arrays. If the map has escaped from
        its trace, evaluation then fails instead of pairing rows that do not belong together.
        """
        if self.padding_start is None:
            return feats
        if mx.issubdtype(feats.dtype, mx.floating):
            return kernels.channel_affine(feats, active_rows=self.active_rows)
        return mx.where(self.is_active[:, None], feats, mx.zeros((), feats.dtype))

    def fill_padding(self, feats: mx.array) -> mx.array:
        """The features with a constant copy of the first row in each padding row.

        A user's function may be singular at zero, and 0 * NaN there would reach its parameters.
        """
        if self.padding_start is None:
            return alias(feats)  # in case the function works in place
        first = mx.where(self.active_rows > 0, feats[..., :1, :], mx.ones((), feats.dtype))
        return mx.where(self.is_active[:, None], feats, mx.stop_gradient(first))

    def keep_alive(self, *arrays: mx.array | None) -> None:
        """Hold arrays by whose ids this map is found, so that no others take those ids."""
        self._sources += [FrozenArray(array) for array in arrays if array is not None]

    def register(self, coords: mx.array, active_rows: mx.array | None) -> None:
        """Let `find_map` find this map by these arrays, with its manager or with none."""
        self.keep_alive(coords, active_rows)
        for manager in (None, self.manager):
            _live.setdefault(_lookup_key(manager, coords, active_rows, self.stride), self)

    def require_axes(self, axes: int, operation: str) -> None:
        if self.axes != axes:
            raise ValueError(
                f"[{operation}] needs a {axes}D tensor but got one with ndim={self.axes}."
            )

    def require_same_axes(self, other: "CoordinateMap", operation: str) -> None:
        if self.axes != other.axes:
            raise ValueError(
                f"[{operation}] both tensors must have the same number of axes, but they have "
                f"ndim={self.axes} and ndim={other.axes}."
            )

    def stride_after(self, step: Sizes, operation: str) -> Sizes:
        self.require_axes(len(step), operation)
        total = [stride * factor for stride, factor in zip(self.stride, step, strict=True)]
        return as_sizes(total, self.axes, operation, "the output's stride")

    def stride_before(self, step: Sizes, operation: str) -> Sizes:
        stride, remainders = zip(*map(divmod, self.stride, step), strict=True)
        if any(remainders):
            raise ValueError(
                f"[{operation}] the tensor's stride must be a multiple of the upsampling stride "
                f"{step} but is {self.stride}. ops.subdivide takes any stride."
            )
        return stride

    def require_stride(self, stride: Sizes, operation: str) -> None:
        if self.stride != stride:
            self.require_axes(len(stride), operation)
            raise ValueError(
                f"[{operation}] the target coordinates must have the output's stride, {stride}, "
                f"but have stride {self.stride}."
            )

    def rows_of(self, other: "CoordinateMap") -> mx.array:
        """For each row of the other map, the row here with its coordinates, or -1."""
        return mx.where(other.is_active, self.table.lookup(other.table.coords), -1)

    def relation_to(self, coarse: "CoordinateMap", window: Window) -> kernels.Relation:
        """The kernel map from these coordinates to the coarse ones. Its `T` upsamples."""
        build = partial(kernels.map_kernel, self.table, coarse.table, stride=window.stride)
        return self.derived(window, lambda: build(window.offsets), coarse)

    def with_stride(self, stride: Sizes) -> "CoordinateMap":
        if stride == self.stride:
            return self
        build = partial(CoordinateMap, self.manager, self.table, stride, parents=[self])
        return self._derived_map(("stride", stride), build)

    def with_capacity(self, capacity: int) -> "CoordinateMap":
        """The same active rows, which must fit."""
        if capacity == self.capacity:
            return self

        def build() -> CoordinateMap:
            coords = take_indices(self.table.coords, mx.arange(capacity))
            may_overflow = self.traced and capacity < self.capacity
            valid = mx.all(self.active_rows <= capacity) if may_overflow else None
            check = kernels.Structure(valid=valid)
            return self.child(self.stride, coords, self.active_rows, check, keep_capacity=True)

        return self._derived_map(("capacity", capacity), build)

    def subset(self, rows: mx.array, count: mx.array) -> "CoordinateMap":
        """The first `count` of those distinct rows."""
        return self.child(self.stride, take_indices(self.table.coords, rows), count)

    def downsampled(self, step: Sizes, operation: str) -> "CoordinateMap":
        """The distinct floor(coordinates / step), by first appearance."""
        if step == (1,) * self.axes:
            return self

        def build() -> CoordinateMap:
            stride = self.stride_after(step, operation)
            return self.child(stride, self.table.coords, self.active_rows, stride=step)

        return self._derived_map(("downsampled", step), build)

    def covering(
        self, window: Window, shape: Sizes | None, clip: Condition, operation: str
    ) -> "CoordinateMap":
        """The coarse cells whose window holds any of these rows, within `shape` if `clip`."""
        if window.is_pointwise:
            return self

        def build() -> CoordinateMap:
            reached = self.table.coords[:, None, 1:] - mx.array(window.offsets)
            step, most = mx.array(window.stride), window.overlap
            aligned = mx.all(reached % step == 0, axis=-1)
            stride = self.stride_after(window.stride, operation)
            return self._generate(operation, reached // step, aligned, most, stride, shape, clip)

        return self._derived_map(("covering", window, shape, clip), build)

    def expanded(
        self, window: Window, shape: Sizes | None, clip: Condition, operation: str
    ) -> "CoordinateMap":
        """The fine cells in the window of one of these coordinates, within `shape` if `clip`."""
        if window.is_pointwise:
            return self

        def build() -> CoordinateMap:
            stride = self.stride_before(window.stride, operation)
            corners = self.table.coords[:, None, 1:] * mx.array(window.stride, mx.int64)
            cells = corners + mx.array(window.offsets)
            return self._generate(operation, cells, None, cells.shape[1], stride, shape, clip)

        return self._derived_map(("expanded", window, shape, clip), build)

    def joined(self, other: "CoordinateMap", join: str) -> "CoordinateMap":
        """The rows of an inner, left, right or outer join, as an operand if it has just those."""
        if other is self or join in ("left", "right"):
            return other if join == "right" else self

        def build() -> CoordinateMap:
            if join == "inner":
                coords, keep = self.table.coords, other.rows_of(self) >= 0
            else:
                coords = mx.concatenate([self.table.coords, other.table.coords])
                keep = mx.concatenate([self.is_active, other.is_active])
            rows, count = compact(keep)
            child = self.child(self.stride, take_indices(coords, rows), count, other)
            return self if not child.traced and child.count == self.count else child

        return self._derived_map(("join", join), build, other)

    def _derived_map(
        self, key: Hashable, build: Callable[[], "CoordinateMap"], *others: "CoordinateMap"
    ) -> "CoordinateMap":
        """Cache a map, or reuse an ancestor with its rows, so that a loop builds nothing new."""

        def build_or_reuse() -> "CoordinateMap | ref[CoordinateMap]":
            if (child := build()) is self or child.traced:
                return child
            lineage = {m for p in (self, *others) for m in (p, *(r() for r in p._ancestors)) if m}
            recent = sorted(lineage, key=hash, reverse=True)[:_MAX_ANCESTORS]
            for known in recent:
                if known._has_rows_of(child):
                    return ref(known)  # weak, because its cache may hold this map
            child._ancestors = [ref(known) for known in recent]
            return child

        found = self.derived(key, build_or_reuse, *others)
        if isinstance(found, ref):
            return found() or self._derived_map((key, "rebuilt"), build, *others)
        return found

    def _has_rows_of(self, other: "CoordinateMap") -> bool:
        mine, theirs = ((map.manager, map.stride, map.count) for map in (self, other))
        return mine == theirs and np.array_equal(self.table.coords, other.table.coords)

    def _generate(
        self,
        operation: str,
        cells: mx.array,
        keep: mx.array | None,
        max_per_row: int,
        stride: Sizes,
        shape: Sizes | None,
        clip: Condition,
    ) -> "CoordinateMap":
        """The map of the kept (capacity, taps, axes) cells, each in the batch of its row."""
        taps = cells.shape[1]
        if self.capacity * taps > INT32_MAX:
            raise OverflowError(
                f"[{operation}] {self.capacity} rows times {taps} taps overflow int32."
            )
        if shape is not None:
            inside = in_grid(cells, shape)
            keep = all_of(mx.logical_or(inside, ~clip.array) if clip else inside, keep)
        batches = mx.broadcast_to(self.table.coords[:, None, :1], (self.capacity, taps, 1))
        coords = mx.concatenate([batches.astype(mx.int64), cells], axis=-1).flatten(0, 1)
        count = self.active_rows * taps
        if keep is not None:
            keep = all_of(keep, self.is_active[:, None]).flatten()
            rows, count = compact(keep, self.capacity * max_per_row)
            coords = take_indices(coords, rows)
        try:
            return self.child(stride, coords, count)
        except ValueError as error:
            raise ValueError(f"[{operation}] the output must fit in int32. {error}") from None

    def child(
        self, stride: Sizes, coords: mx.array, count: mx.array, /, *others: Any, **options: Any
    ) -> "CoordinateMap":
        """The map of the first `count` coordinates, which come from this map and the others."""
        table = kernels.hash_coordinates(
            coords, active_rows=count, clip_active=True, ndim=self.axes, **options
        )
        return CoordinateMap(self.manager, table, stride, parents=[self, *others])


def build_relations(requests: Sequence[tuple[CoordinateMap, CoordinateMap, Window]]) -> None:
    """Cache each `fine.relation_to(coarse, window)`, at the cost in waits of one."""
    relations = kernels.map_kernels(
        [(fine.table, coarse.table, w.offsets, w.stride) for fine, coarse, w in requests]
    )
    for (fine, coarse, window), relation in zip(requests, relations, strict=True):
        fine.derived(window, lambda built=relation: built, coarse)  # type: ignore[misc]


def find_map(
    manager: MapRegistry | None, coords: mx.array, active_rows: mx.array | None, stride: Sizes
) -> CoordinateMap | None:
    return _live.get(_lookup_key(manager, coords, active_rows, stride))


def _lookup_key(
    manager: MapRegistry | None, coords: mx.array, active_rows: mx.array | None, stride: Sizes
) -> tuple[Any, ...]:
    active: Any = coords.shape[:1]
    if active_rows is not None:
        readable = active_rows.size == 1 and not is_traced(active_rows)
        active = (active_rows.item(),) if readable else array_id(active_rows)
    return None if manager is None else manager._id, array_id(coords), active, stride
