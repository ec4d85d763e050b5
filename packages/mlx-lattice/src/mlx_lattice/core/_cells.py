"""Coordinates as a function receives them: an array, a `CoordinateSet` or a tensor."""

from typing import Any, NamedTuple

import mlx.core as mx

from mlx_sparse_kernels.arguments import INT32_MAX
from mlx_sparse_kernels.tracing import all_of, is_traced

from ._arguments import as_coords, as_integers
from ._geometry import as_ndim
from ._indices import to_numpy
from ._records import CoordinateSet
from ._tensor import SparseTensor, layout_of


class Cells(NamedTuple):
    """Rows that may repeat, and are not hashed."""

    coords: mx.array  # int32 (capacity, 1 + axes)
    active_rows: mx.array  # int32 (1,)
    valid: mx.array | None  # for traced arrays, whether they passed the checks

    @property
    def axes(self) -> int:
        return self.coords.shape[1] - 1

    @property
    def is_active(self) -> mx.array:
        return mx.arange(len(self.coords)) < self.active_rows

    @property
    def traced(self) -> bool:
        return is_traced(self.coords, self.active_rows)

    def guard(self, values: mx.array) -> mx.array:
        return values if self.valid is None else values * mx.where(self.valid, 1.0, mx.nan)

    def require_batches(self, operation: str) -> None:
        if self.traced:
            return
        batches = to_numpy(self.coords)[: to_numpy(self.active_rows)[0], 0]
        if (least := batches.min(initial=0)) < 0:
            raise ValueError(
                f"[{operation}] the batch column must be from 0 to {INT32_MAX} but holds {least}."
            )


def check_rows(fits: mx.array, values: mx.array, operation: str, rule: str) -> mx.array | None:
    """Raise unless every row fits. If that is traced, return whether they all do."""
    if is_traced(fits):
        return mx.all(fits)
    if not (host := to_numpy(fits)).all():
        row = int(host.argmin())
        raise ValueError(f"[{operation}] {rule}, but row {row} is {values[row].tolist()}.")
    return None


def narrow(
    coords: mx.array, is_active: mx.array, operation: str, name: str
) -> tuple[mx.array, mx.array | None]:
    """The coordinates as int32, and for traced ones whether the active rows fit in that."""
    narrowed = coords.astype(mx.int32)
    if coords.dtype == mx.int32:
        return narrowed, None
    same = all_of(narrowed.astype(coords.dtype) == coords, (narrowed < 0) == (coords < 0))
    fits = mx.logical_or(mx.all(same, axis=1), ~is_active)
    return narrowed, check_rows(fits, coords, operation, f"{name} must fit in int32")


def as_cells(
    operation: str, coords: Any, active_rows: Any = None, ndim: int = 3, name: str = "coords"
) -> Cells:
    """A tensor or a set brings its own number of axes, and by default its own active rows."""
    valid = None
    if isinstance(coords, CoordinateSet | SparseTensor):
        if isinstance(coords, SparseTensor) and (map := layout_of(coords, operation).map).traced:
            valid = map.guard(mx.array(0.0)) == 0
        active_rows = coords.active_rows if active_rows is None else active_rows
        coords, ndim = coords.coords, coords.coords.shape[1] - 1
    coords = as_coords(coords, operation, name, 1 + as_ndim(ndim, operation))
    count = mx.array([len(coords)])
    if active_rows is not None:
        given = as_integers(active_rows, None, operation, "active_rows")
        if given.size != 1 or not (is_traced(given) or 0 <= to_numpy(given).item() <= len(coords)):
            raise ValueError(
                f"[{operation}] active_rows must be one integer from 0 to {len(coords)} but is "
                f"{active_rows}."
            )
        count = mx.clip(given.reshape(1).astype(mx.int64), 0, len(coords)).astype(mx.int32)
        valid = all_of(valid, mx.all(count == given) if is_traced(given) else None)
    coords, fits = narrow(coords, mx.arange(len(coords)) < count, operation, name)
    return Cells(coords, count, all_of(valid, fits))
