"""Coordinate maps: one set of distinct coordinates, and everything derived from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import INT32_MAX
from mlx_sparse_kernels.tracing import FrozenArray, array_id, is_traced

from ._gather import both, compact, take_indices, within
from ._geometry import POINTWISE, Triple, Window, as_triple

if TYPE_CHECKING:
    from ._identity import CoordinateManager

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
    """Distinct coordinates at a stride. Owns the maps and the relations that come from it."""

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
        #: The number of active rows, or None if it cannot be read.
        self.count = None if self.traced else int(table.active_rows.reshape(()))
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

    @property
    def active_rows(self) -> mx.array:
        return self.table.active_rows

    @property
    def padding_from(self) -> mx.array | None:
        """`active_rows`, or None where there is known to be no padding."""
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

    def without_padding(self, feats: mx.array) -> mx.array:
        """The features with zeros in their padding rows, and so in those of their gradient.

        On a traced map the result always depends on the map's arrays. If the map has escaped from
        its trace, evaluation then fails instead of pairing rows that do not belong together.
        """
        if self.padding_from is None:
            return feats
        if mx.issubdtype(feats.dtype, mx.floating):
            return kernels.channel_affine(feats, active_rows=self.active_rows)
        return mx.where(self.is_active[:, None], feats, mx.zeros((), feats.dtype))

    def padded_for_function(self, feats: mx.array) -> mx.array:
        """The features with a constant copy of the first row in each padding row.

        A user's function may be singular at zero, and 0 * NaN there would reach its parameters.
        """
        if self.padding_from is None:
            return mx.array(feats)  # a handle of its own, in case the function works in place
        first = mx.where(self.active_rows > 0, feats[..., :1, :], mx.ones((), feats.dtype))
        return mx.where(self.is_active[:, None], feats, mx.stop_gradient(first))

    def remember(self, coords: mx.array, active_rows: mx.array | None) -> None:
        """Let a rebuild from these arrays find this map, with its manager or with none."""
        self._sources += [FrozenArray(a) for a in (coords, active_rows) if a is not None]
        for manager in (None, self.manager):
            _live.setdefault(_lookup_key(manager, coords, active_rows, self.stride), self)

    def stride_after(self, step: Triple) -> Triple:
        total = [mine * factor for mine, factor in zip(self.stride, step, strict=True)]
        return as_triple(total, "The output's stride")

    def stride_before(self, step: Triple) -> Triple:
        if np.any(np.mod(self.stride, step)):
            raise ValueError(
                f"Upsampling by stride {step} needs a tensor whose stride is a multiple of that, "
                f"but its stride is {self.stride}."
            )
        return as_triple(np.floor_divide(self.stride, step).tolist(), "stride")

    def require_stride(self, stride: Triple) -> None:
        if self.stride != stride:
            raise ValueError(
                f"The target coordinates must have the output's stride, {stride}, "
                f"but have stride {self.stride}."
            )

    def rows_of(self, other: "CoordinateMap") -> mx.array:
        """For each row of the other map, the row here with its coordinates, or -1."""
        return mx.where(other.is_active, self.table.lookup(other.table.coords), -1)

    def relation_to(self, coarse: "CoordinateMap", window: Window) -> kernels.Relation:
        """The pairs from these coordinates onto the coarse ones. Its `T` goes the other way."""

        def build() -> kernels.Relation:
            return kernels.map_kernel(
                self.table, coarse.table, window.offsets, stride=window.stride
            )

        return self.derived(window, build, coarse)

    def pointwise(self, target: "CoordinateMap") -> kernels.Relation:
        """The pairs of rows with equal coordinates."""
        return self.relation_to(target, POINTWISE)

    def with_stride(self, stride: Triple) -> "CoordinateMap":
        if stride == self.stride:
            return self
        return self.derived(
            ("stride", stride),
            lambda: CoordinateMap(self.manager, self.table, stride, parents=[self]),
        )

    def with_capacity(self, capacity: int) -> "CoordinateMap":
        """The same active rows, which must fit."""
        if capacity == self.capacity:
            return self

        def build() -> CoordinateMap:
            coords = take_indices(self.table.coords, mx.arange(capacity))
            return self._child(coords, self.active_rows, self.stride, keep_capacity=True)

        return self.derived(("capacity", capacity), build)

    def subset(self, rows: mx.array, count: mx.array) -> "CoordinateMap":
        """The first `count` of those distinct rows."""
        return self._child(take_indices(self.table.coords, rows), count, self.stride)

    def downsampled(self, step: Triple) -> "CoordinateMap":
        """The distinct floor(coordinates / step), by first appearance."""
        if step == (1, 1, 1):
            return self
        stride = self.stride_after(step)
        return self.derived(
            ("downsampled", step),
            lambda: self._child(self.table.coords, self.active_rows, stride, step=step),
        )

    def covering(self, window: Window, shape: Triple | None) -> "CoordinateMap":
        """The coarse cells within `shape` whose window holds one of these coordinates."""
        if window == POINTWISE:
            return self

        def build() -> CoordinateMap:
            reached = self._positions() - mx.array(window.offsets)
            step = mx.array(window.stride)
            aligned = mx.all(reached % step == 0, axis=-1)
            stride = self.stride_after(window.stride)
            return self._generate(reached // step, aligned, window.overlap, stride, shape)

        return self.derived(("covering", window, shape), build)

    def expanded(self, window: Window, shape: Triple | None = None) -> "CoordinateMap":
        """The fine cells within `shape` that lie in the window of one of these coordinates."""
        if window == POINTWISE:
            return self

        def build() -> CoordinateMap:
            stride = self.stride_before(window.stride)
            cells = self._positions() * mx.array(window.stride) + mx.array(window.offsets)
            return self._generate(cells, None, cells.shape[1], stride, shape)

        return self.derived(("expanded", window, shape), build)

    def joined(self, other: "CoordinateMap", join: str) -> "CoordinateMap":
        """The rows of an inner, left, right or outer join, on an existing map if they fill one."""
        if other is self or join in ("left", "right"):
            return other if join == "right" else self

        def build() -> CoordinateMap | None:
            if join == "inner":
                coords, keep = self.table.coords, other.rows_of(self) >= 0
            else:
                coords = mx.concatenate([self.table.coords, other.table.coords])
                keep = mx.concatenate([self.is_active, other.is_active])
            rows, count = compact(keep)
            result = self._child(take_indices(coords, rows), count, self.stride, others=[other])
            # None, because a map that kept itself would be a cycle.
            return None if not result.traced and result.count == self.count else result

        return self.derived(("join", join), build, other) or self

    def _positions(self) -> mx.array:
        return self.table.coords[:, None, 1:].astype(mx.int64)

    def _generate(
        self,
        cells: mx.array,
        keep: mx.array | None,
        most_per_row: int,
        stride: Triple,
        shape: Triple | None,
    ) -> "CoordinateMap":
        """The map of the kept (capacity, taps, 3) cells, each in the batch of its row."""
        taps = cells.shape[1]
        if self.capacity * taps > INT32_MAX:
            raise OverflowError(f"{self.capacity} rows times {taps} taps is beyond int32.")
        if shape is not None:
            inside = mx.all(within(cells, 0, mx.array(shape) - 1), axis=-1)
            keep = both(inside, keep)
        batches = mx.broadcast_to(self.table.coords[:, None, :1], (self.capacity, taps, 1))
        coords = mx.concatenate([batches.astype(mx.int64), cells], axis=-1).flatten(0, 1)
        count = self.active_rows * taps
        if keep is not None:
            keep = both(keep, self.is_active[:, None]).flatten()
            rows, count = compact(keep, self.capacity * most_per_row)
            coords = take_indices(coords, rows)
        try:
            return self._child(coords, count, stride)
        except ValueError as error:
            raise ValueError(f"The generated coordinates must fit in int32. {error}") from None

    def _child(
        self,
        coords: mx.array,
        count: mx.array,
        stride: Triple,
        *,
        step: Triple = (1, 1, 1),
        keep_capacity: bool = False,
        others: Sequence["CoordinateMap"] = (),
    ) -> "CoordinateMap":
        table = kernels.hash_coordinates(
            coords, active_rows=count, stride=step, keep_capacity=keep_capacity, clip_active=True
        )
        return CoordinateMap(self.manager, table, stride, parents=[self, *others])


def find_map(
    manager: "CoordinateManager | None",
    coords: mx.array,
    active_rows: mx.array | None,
    stride: Triple,
) -> CoordinateMap | None:
    return _live.get(_lookup_key(manager, coords, active_rows, stride))


def _lookup_key(
    manager: "CoordinateManager | None",
    coords: mx.array,
    active_rows: mx.array | None,
    stride: Triple,
) -> tuple[Any, ...]:
    active: Any = coords.shape[:1]
    if active_rows is not None:
        readable = active_rows.size == 1 and not is_traced(active_rows)
        active = (active_rows.item(),) if readable else array_id(active_rows)
    return None if manager is None else manager._id, array_id(coords), active, stride
