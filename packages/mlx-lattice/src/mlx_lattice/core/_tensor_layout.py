"""All of a tensor but its features."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_size
from mlx_sparse_kernels.tracing import FrozenArray, all_of, is_traced

from ._arguments import as_counts
from ._coordinate_map import Condition, CoordinateMap
from ._gather import gather_plan
from ._geometry import Sizes, as_sizes
from ._identity import find_or_insert
from ._indices import in_grid, to_numpy


class TensorLayout(kernels.Structure):
    """A tensor's coordinates, batch size and grid shape. Layouts compare by those fields.

    Args:
        traced_counts: The batch counts that a user declared for traced coordinates.
        has_grid: If traced rows may have left the grid, whether it still applies. Where this is
            false, the tensor behaves as one without a shape.
    """

    def __init__(
        self,
        map: CoordinateMap,
        batch_size: int | None = None,
        spatial_shape: Sizes | None = None,
        has_grid: Condition = None,
        traced_counts: tuple[int, ...] | None = None,
        checks: Sequence[kernels.Structure] = (),
    ) -> None:
        super().__init__(parents=[map, *checks])
        self.map, self.batch_size, self.spatial_shape = map, batch_size, spatial_shape
        self.has_grid, self._traced_counts = has_grid, traced_counts
        self._fields = hash(map), batch_size, spatial_shape, has_grid, traced_counts
        self._hash = hash(self._fields)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorLayout) and self._fields == other._fields

    def decompose(self) -> kernels.Parts:
        # Batch counts differ for every cloud, so each would cost a trace. The number of batches
        # is passed even if it was not declared, because a trace cannot count them.
        arrays = self.map.table.coords, self.map.active_rows
        constants = self.map.stride, self.known_batches, self.spatial_shape
        if self.has_grid is None:
            return kernels.Parts(_rebuild, arrays, constants)
        return kernels.Parts(_rebuild_if_on_grid, (self.has_grid.array, *arrays), constants)

    def with_map(
        self, map: CoordinateMap, spatial_shape: Sizes | None, *, may_empty_batches: bool = True
    ) -> "TensorLayout":
        """The same number of batches on other coordinates, which lie within that shape."""
        if map is self.map and spatial_shape in (None, self.spatial_shape):
            return self
        batch_size = self.batch_size
        if may_empty_batches and map is not self.map and (before := self.known_batches) is not None:
            found = 0 if map.traced else _batches_in(map)
            if batch_size is not None or map.traced or found < before:
                batch_size = max(before, found)
        return TensorLayout(
            map, batch_size, spatial_shape, self.has_grid if spatial_shape else None
        )

    def with_batches_of(self, source: "TensorLayout") -> "TensorLayout":
        """This layout, with at least as many batches as the source."""
        if self.batch_size is None:
            batch_size = source.with_map(self.map, None).batch_size
        else:
            batch_size = max(self.batch_size, source.known_batches or 0)
        if batch_size == self.batch_size:
            return self
        return TensorLayout(self.map, batch_size, self.spatial_shape, self.has_grid)

    def with_default_shape(self, shape: Sizes | None, applies: Condition) -> "TensorLayout":
        """This layout on that grid, if it applies, holds every row and replaces no other."""
        map, own = self.map, self.has_grid
        if shape is None or (self.spatial_shape and (not own or self.spatial_shape != shape)):
            return self
        if not map.traced:
            # Readable rows can leave a trace, so their layout must not hold a traced condition.
            fits = applies is None and _first_outside(map, shape) is None
            return TensorLayout(map, self.batch_size, shape) if fits else self

        def build() -> FrozenArray:
            fits = all_of(_all_inside(map, shape), applies.array if applies else None)
            return FrozenArray(mx.logical_or(own.array, fits) if own else fits)

        has_grid = map.derived(("has_grid", shape, own, applies), build)
        return TensorLayout(map, self.batch_size, shape, has_grid, self._traced_counts)

    def checked_against(self, shape: Sizes | None, operation: str) -> "TensorLayout":
        """Raise if a row lies outside the shape. If traced, results become NaN instead."""
        map = self.map
        if shape is None:
            return self
        if not map.traced:
            if (row := _first_outside(map, shape)) is not None:
                raise ValueError(
                    f"[{operation}] coordinates must lie within spatial_shape {shape}, but row "
                    f"{row} is at {map.table.coords[row, 1:].tolist()}."
                )
            return self
        check = kernels.Structure(valid=_all_inside(map, shape))
        return TensorLayout(map, self.batch_size, shape, None, self._traced_counts, [self, check])

    @property
    def known_batches(self) -> int | None:
        """The declared number of batches, or else the largest batch index plus one."""
        size = self.batch_size
        return _batches_in(self.map) if size is None and not self.traced else size

    def batches(self, operation: str, batch_size: Any = None) -> int:
        """The number of batches, checked against an operation's `batch_size` argument."""
        if batch_size is None:
            if (known := self.known_batches) is None:
                raise ValueError(
                    f"[{operation}] cannot count the batches of traced coordinates. Pass "
                    "batch_size, here or where the tensor is built."
                )
            return known
        size = as_size(batch_size, operation, "batch_size", strict=True)
        if self.batch_size not in (None, size):
            raise ValueError(
                f"[{operation}] batch_size is {size}, but the tensor has {self.batch_size} batches."
            )
        if not self.traced:
            _require_batches(self.map, size, operation)
        return size

    def batch_plan(self, batches: int) -> kernels.Pattern:
        """(capacity, batches): gathers, for each active row, the row of its batch."""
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
    stride: Sizes,
    batch_size: int | None,
    spatial_shape: Sizes | None,
) -> TensorLayout:
    map = find_or_insert(
        "compile", None, coords, stride, active_rows, trusted=True, ndim=len(stride)
    )
    return TensorLayout(map, batch_size, spatial_shape)


def _rebuild_if_on_grid(has_grid: mx.array, *parts: Any) -> TensorLayout:
    layout = _rebuild(*parts)
    if not is_traced(has_grid) and to_numpy(has_grid):
        return layout
    bare = TensorLayout(layout.map, layout.batch_size)
    return bare.with_default_shape(layout.spatial_shape, FrozenArray(has_grid))


def _batches_in(map: CoordinateMap) -> int:
    return map.derived("batches", lambda: int(map.host_coords("batches")[:, 0].max(initial=-1)) + 1)


def count_batches(map: CoordinateMap, batch_size: int) -> tuple[int, ...]:
    def count() -> tuple[int, ...]:
        _require_batches(map, batch_size, "batch_counts")
        column = map.host_coords("batch_counts")[:, 0]
        return tuple(np.bincount(column, minlength=batch_size).tolist())

    return map.derived(("batch_counts", batch_size), count)


def _require_batches(map: CoordinateMap, batch_size: int, operation: str) -> None:
    if (found := _batches_in(map)) > batch_size:
        raise ValueError(
            f"[{operation}] there are {batch_size} batches, but the coordinates name batch "
            f"{found - 1}."
        )


def require_counts(declared: tuple[int, ...], found: tuple[int, ...], operation: str) -> None:
    if declared != found:
        raise ValueError(
            f"[{operation}] batch_counts is {declared}, but the batch column gives {found}."
        )


def _all_inside(map: CoordinateMap, shape: Sizes) -> mx.array:
    return mx.all(mx.logical_or(in_grid(map.table.coords[:, 1:], shape), ~map.is_active))


def _first_outside(map: CoordinateMap, shape: Sizes) -> int | None:
    def find() -> int | None:
        cells = map.host_coords("spatial_shape")[:, 1:]
        outside = np.flatnonzero(np.any((cells < 0) | (cells >= shape), axis=1))
        return int(outside[0]) if outside.size else None

    return map.derived(("first_outside", shape), find)


def declared_layout(
    operation: str,
    map: CoordinateMap,
    batch_counts: Any = None,
    batch_size: Any = None,
    spatial_shape: Any = None,
) -> TensorLayout:
    """The layout for a user's metadata, which must agree with the coordinates."""
    shape = None
    if spatial_shape is not None:
        shape = as_sizes(spatial_shape, map.axes, operation, "spatial_shape")
    counts = None if batch_counts is None else as_counts(batch_counts, operation)
    if counts is not None:
        if batch_size not in (None, len(counts)):
            raise ValueError(
                f"[{operation}] batch_size is {batch_size}, but batch_counts is {counts}."
            )
        batch_size = len(counts)
    if batch_size is not None:
        batch_size = TensorLayout(map).batches(operation, batch_size)
    if counts is not None and not map.traced:
        found = count_batches(map, batch_size)
        includes_padding = sum(counts) == map.capacity and np.all(np.array(counts) >= found)
        if not includes_padding:
            require_counts(counts, found, operation)
    layout = TensorLayout(map, batch_size, shape, traced_counts=counts if map.traced else None)
    return layout.checked_against(shape, operation)
