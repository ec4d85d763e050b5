"""The groups of rows that attend to each other: patches, windows and whole batches."""

from typing import NamedTuple

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.tracing import all_of

from ._coordinate_map import CoordinateMap
from ._curves import sort_along_curve
from ._gather import gather_plan
from ._geometry import Sizes
from ._segments import (
    Indices,
    as_int32,
    as_readable,
    count_ids,
    expand,
    namespace,
    offsets_of,
    rows_of,
    sort_by_id,
    take,
)

PATCH_CONVENTIONS = ("pointcept", "trellis")


class RowGroups(NamedTuple):
    """Plans that gather the rows group by group. Each active row is one query."""

    queries: kernels.Pattern
    offsets: mx.array
    keys: kernels.Pattern
    key_offsets: mx.array
    check: kernels.Structure  # fails if traced coordinates were invalid


def _plan(rows: Indices, is_used: Indices, map: CoordinateMap) -> kernels.Pattern:
    return gather_plan(as_int32(namespace(rows).where(is_used, rows, -1)), map.capacity)


def _all_counted(counts: Indices, map: CoordinateMap) -> mx.array | None:
    """False if a traced row names a batch beyond those declared."""
    return mx.all(counts.sum() == map.active_rows) if map.traced else None


def _groups_by_id(
    map: CoordinateMap, ids: Indices, size: int, *parents: kernels.Structure
) -> RowGroups:
    is_active = rows_of(map)[1]
    rows, counts = sort_by_id(ids, is_active, size)
    plan, offsets = _plan(rows, is_active, map), as_int32(offsets_of(counts))
    check = kernels.Structure(parents=parents, valid=_all_counted(counts, map))
    return RowGroups(plan, offsets, plan, offsets, check)


def batch_groups(map: CoordinateMap, batches: int) -> RowGroups:
    return map.derived(
        ("batch groups", batches), lambda: _groups_by_id(map, rows_of(map)[0][:, 0], batches)
    )


def window_groups(map: CoordinateMap, size: Sizes, shift: Sizes) -> RowGroups:
    def build() -> RowGroups:
        moved = map.table.coords
        if any(shift):
            moved = moved + mx.array([0, *shift], mx.int64)
        table = kernels.hash_coordinates(
            moved, active_rows=map.active_rows, stride=size, clip_active=True, ndim=map.axes
        )
        return _groups_by_id(map, as_readable(table.inverse)[: map.count], table.capacity, table)

    return map.derived(("window groups", size, shift), build)


def patch_groups(
    operation: str,
    map: CoordinateMap,
    batches: int,
    size: int,
    order: str,
    depth: int | None,
    shift: Sizes | None = None,
    convention: str = "pointcept",
    sequence_shift: int = 0,
) -> RowGroups:
    def build() -> RowGroups:
        coords, is_active = rows_of(map)
        if shift is not None:
            xp = namespace(coords)
            coords = coords + xp.array([0, *shift], xp.int64)
        rows, valid = sort_along_curve(operation, coords, is_active, order, depth)
        return cut_into_patches(map, batches, rows, valid, size, convention, sequence_shift)

    key = "patch groups", batches, size, order, depth, shift, convention, sequence_shift
    return map.derived(key, build)


def cut_into_patches(
    map: CoordinateMap,
    batches: int,
    rows: Indices,
    valid: mx.array | None,
    size: int,
    convention: str = "pointcept",
    sequence_shift: int = 0,
) -> RowGroups:
    """Patches of `size` keys from the sorted rows. A batch with fewer rows is one patch."""
    xp = namespace(rows)
    coords, is_active = (xp.array(part) for part in rows_of(map))
    counts = count_ids(xp.where(is_active, coords[:, 0], batches), batches)
    size = max(1, min(size, map.capacity))
    patches = expand((counts + size - 1) // size, map.capacity // size + batches)
    # Patch i of m, in a batch of n rows that starts at `first`.
    i, first = patches.place.astype(xp.int64), take(offsets_of(counts), patches.segment)
    n = xp.maximum(take(counts, patches.segment), 1).astype(xp.int64)
    m, key_count = (n + size - 1) // size, xp.minimum(n, size)
    if convention == "pointcept":
        start, end = i * size, xp.minimum((i + 1) * size, n)
        key_start = end - key_count
    else:
        start, end = i * n // m + sequence_shift, (i + 1) * n // m + sequence_shift
        key_start = ((2 * i + 1) * n - size * m) // (2 * m) + sequence_shift

    def gather(starts: Indices, lengths: Indices, most: int) -> tuple[kernels.Pattern, mx.array]:
        lengths = (lengths * patches.is_used).astype(xp.int32)
        patch, place, is_used = expand(lengths, most)
        position = take(first, patch) + (take(starts, patch) + place) % take(n, patch)
        return _plan(take(rows, position), is_used, map), as_int32(offsets_of(lengths))

    # A batch repeats fewer than `size` keys, and fewer than it has rows.
    most_keys = map.capacity + min(map.capacity, batches * size)
    return RowGroups(
        *gather(start, end - start, map.capacity),
        *gather(key_start, key_count, most_keys),
        kernels.Structure(valid=all_of(valid, _all_counted(counts, map))),
    )
