"""All of a tensor but its features: the coordinate map, and what is known of its batches."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels

from ._manager import CoordinateMap


class Support(kernels.Structure):
    """Equal, also to mx.compile, whenever the map and the batch metadata are."""

    def __init__(
        self,
        map: CoordinateMap,
        batch_size: int | None = None,
        batch_counts: tuple[int, ...] | None = None,
    ) -> None:
        super().__init__(parents=[map])
        self.map, self.batch_size, self._given_counts = map, batch_size, batch_counts
        # A stand-in that the map owns gives the number; keeping this object there would be a cycle.
        self._serial = hash(map.derived(("support", batch_size, batch_counts), kernels.Structure))

    def __hash__(self) -> int:
        return self._serial

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Support) and self._serial == other._serial

    def moved_to(self, map: CoordinateMap) -> "Support":
        """The same batches on other coordinates."""
        return self if map is self.map else Support(map, self.batch_size)

    @property
    def batch_counts(self) -> tuple[int, ...] | None:
        if self._given_counts is not None or self.batch_size is None or self.traced:
            return self._given_counts
        return _count_batches(self.map, self.batch_size)


def _count_batches(map: CoordinateMap, batch_size: int) -> tuple[int, ...]:
    def count() -> tuple[int, ...]:
        column = np.asarray(map.table.coords)[: int(map.table.active_rows.reshape(())), 0]
        if column.size and column.max() >= batch_size:
            raise ValueError(
                f"There are {batch_size} batches, but the coordinates name batch {column.max()}."
            )
        return tuple(np.bincount(column, minlength=batch_size).tolist())

    return map.derived(("batch_counts", batch_size), count)


def counted_support(map: CoordinateMap, batch_counts: Sequence[int] | mx.array) -> Support:
    """The support for counts that a user gave, which must agree with the batch column."""
    given = np.asarray(batch_counts)
    if given.ndim != 1 or (given.size and (given.dtype.kind not in "iu" or given.min() < 0)):
        raise ValueError(f"batch_counts must list numbers of rows but is {batch_counts!r}.")
    counts: tuple[int, ...] = tuple(given.tolist())
    if map.traced:
        return Support(map, len(counts), counts)
    found = _count_batches(map, len(counts))
    includes_padding = sum(counts) == map.capacity and bool(np.all(given >= found))
    if counts != found and not includes_padding:
        raise ValueError(f"batch_counts is {counts}, but the batch column gives {found}.")
    return Support(map, len(counts))
