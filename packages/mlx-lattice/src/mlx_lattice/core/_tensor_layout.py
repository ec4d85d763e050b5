"""All of a tensor but its features: the coordinate map, and what is known of its extent."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels

from ._arguments import as_count
from ._coordinate_map import CoordinateMap
from ._gather import gather_plan, within
from ._geometry import Triple, as_triple
from ._identity import find_or_insert


class Support(kernels.Structure):
    """Equal, also to mx.compile, whenever the map and the metadata are."""

    def __init__(
        self,
        map: CoordinateMap,
        batch_size: int | None = None,
        spatial_shape: Triple | None = None,
        traced_counts: tuple[int, ...] | None = None,
        checks: Sequence[kernels.Structure] = (),
    ) -> None:
        super().__init__(parents=[map, *checks])
        self.map, self.batch_size, self.spatial_shape = map, batch_size, spatial_shape
        self._traced_counts = traced_counts
        # A stand-in that the map owns gives the number; keeping this object there would be a cycle.
        label = "support", batch_size, spatial_shape, traced_counts
        self._token = map.derived(label, kernels.Structure)
        self._serial = hash(self._token)

    def __hash__(self) -> int:
        return self._serial

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Support) and self._serial == other._serial

    def decompose(self) -> kernels.Parts:
        # Not the batch counts, which would differ for every cloud and so cost a trace each.
        # Their number goes along even if it was not declared, as it cannot be counted inside.
        arrays = self.map.table.coords, self.map.active_rows
        return kernels.Parts(
            _rebuild, arrays, (self.map.stride, self.known_batches, self.spatial_shape)
        )

    def moved_to(self, map: CoordinateMap, spatial_shape: Triple | None = None) -> "Support":
        """The same batches on other coordinates, each of which still has rows if it had any."""
        if map is self.map and spatial_shape in (None, self.spatial_shape):
            return self
        return Support(map, self.batch_size, spatial_shape)

    def narrowed_to(self, map: CoordinateMap, spatial_shape: Triple | None) -> "Support":
        """The same batches on coordinates that may leave the last ones empty."""
        if map is self.map:
            return self.moved_to(map, spatial_shape)
        batch_size, before = self.batch_size, self.known_batches
        if before is not None and not map.traced:
            found = _batches_in(map)
            batch_size = max(before, found) if batch_size is not None or found < before else None
        elif batch_size is None:
            batch_size = before
        return Support(map, batch_size, spatial_shape)

    def checked_against(self, shape: Triple | None) -> "Support":
        """Raises if a row lies outside a shape that a user gave. If traced, guards with NaN."""
        map = self.map
        if shape is None:
            return self
        if not map.traced:
            map.derived(("within", shape), lambda: _require_within(map, shape))
            return self
        inside = mx.all(within(map.table.coords[:, 1:], 0, mx.array(shape) - 1), axis=1)
        check = kernels.Structure(valid=mx.all(mx.logical_or(inside, ~map.is_active)))
        return Support(map, self.batch_size, self.spatial_shape, self._traced_counts, [self, check])

    @property
    def known_batches(self) -> int | None:
        """The declared number of batches, or else the largest batch index plus one."""
        return (
            self.batch_size if self.batch_size is not None or self.traced else _batches_in(self.map)
        )

    def batches(self, operation: str, given: Any = None) -> int:
        """The number of batches, which an operation's `batch_size` argument may give."""
        if given is None:
            if (known := self.known_batches) is None:
                raise ValueError(
                    f"[{operation}] cannot count the batches of traced coordinates. Pass "
                    "batch_size, here or where the tensor is built."
                )
            return known
        size = as_count(given, f"[{operation}] batch_size")
        if self.batch_size not in (None, size):
            raise ValueError(
                f"[{operation}] batch_size is {size}, but the tensor has {self.batch_size} batches."
            )
        _require_batches(self.map, size)
        return size

    def batch_plan(self, batches: int) -> kernels.Pattern:
        """(capacity, batches): gives each active row the row of its batch."""
        map = self.map
        return map.derived(
            ("batch_plan", batches),
            lambda: gather_plan(mx.where(map.is_active, map.table.coords[:, 0], -1), batches),
        )

    @property
    def batch_counts(self) -> tuple[int, ...] | None:
        if self.batch_size is None or self.traced:
            return self._traced_counts
        return count_batches(self.map, self.batch_size)


def _rebuild(
    coords: mx.array,
    active_rows: mx.array,
    stride: Triple,
    batch_size: int | None,
    spatial_shape: Triple | None,
) -> Support:
    map = find_or_insert(None, coords, stride, active_rows, trusted=True)
    return Support(map, batch_size, spatial_shape)


def _batches_in(map: CoordinateMap) -> int:
    return map.derived("batches", lambda: int(map.host_coords("batches")[:, 0].max(initial=-1)) + 1)


def _require_batches(map: CoordinateMap, batch_size: int) -> None:
    if not map.traced and (found := _batches_in(map)) > batch_size:
        raise ValueError(
            f"There are {batch_size} batches, but the coordinates name batch {found - 1}."
        )


def count_batches(map: CoordinateMap, batch_size: int) -> tuple[int, ...]:
    def count() -> tuple[int, ...]:
        _require_batches(map, batch_size)
        column = map.host_coords("batch_counts")[:, 0]
        return tuple(np.bincount(column, minlength=batch_size).tolist())

    return map.derived(("batch_counts", batch_size), count)


def _require_within(map: CoordinateMap, shape: Triple) -> None:
    cells = map.host_coords("spatial_shape")[:, 1:]
    outside = np.flatnonzero(np.any((cells < 0) | (cells >= shape), axis=1))
    if outside.size:
        raise ValueError(
            f"Coordinates must lie within spatial_shape {shape}, but row {outside[0]} is at "
            f"{cells[outside[0]].tolist()}."
        )


def as_counts(batch_counts: Any) -> tuple[int, ...]:
    given = np.asarray(batch_counts)
    if given.ndim != 1 or (given.size and (given.dtype.kind not in "iu" or given.min() < 0)):
        raise ValueError(f"batch_counts must list numbers of rows but is {batch_counts!r}.")
    return tuple(given.tolist())


def declared_support(
    map: CoordinateMap,
    batch_counts: Sequence[int] | mx.array | None = None,
    batch_size: Any = None,
    spatial_shape: Any = None,
) -> Support:
    """The support for metadata that a user gave, which must agree with the coordinates."""
    shape = None if spatial_shape is None else as_triple(spatial_shape, "spatial_shape")
    if batch_counts is None:
        size = None if batch_size is None else Support(map).batches("SparseTensor", batch_size)
        return Support(map, size, shape).checked_against(shape)
    counts = as_counts(batch_counts)
    if batch_size not in (None, len(counts)):
        raise ValueError(f"batch_size is {batch_size}, but batch_counts has {len(counts)} items.")
    if map.traced:
        return Support(map, len(counts), shape, counts).checked_against(shape)
    found = count_batches(map, len(counts))
    includes_padding = sum(counts) == map.capacity and bool(np.all(np.array(counts) >= found))
    if counts != found and not includes_padding:
        raise ValueError(f"batch_counts is {counts}, but the batch column gives {found}.")
    return Support(map, len(counts), shape).checked_against(shape)
