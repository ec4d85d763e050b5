"""The same matrix in another format, order, shape or type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import as_integer, as_shape

from .._base.dtypes import Format, as_floating, as_format, require_count_fits
from .._base.plans import apply_plan, coo_pattern, gather_plan, host_coords, scatter_plan
from .._base.stored import from_pattern, require_sparse

if TYPE_CHECKING:
    from .._array import SparseArray


def _sorted(a: SparseArray, format: Format) -> SparseArray:
    """In that format with sorted indices, and with repeats kept."""
    pattern = a.pattern
    if pattern.format == format and pattern.sorted_indices:
        return a

    def build() -> tuple[Pattern, Pattern]:
        if format == "coo" and not pattern.traced:
            row, col = host_coords(pattern, "sort_indices")
            order = np.lexsort((col, row))
            result = coo_pattern(row[order], col[order], a.shape, a.index_dtype)
            return result, gather_plan(order, a.nnz)
        result, sources = pattern.compress("csr" if format == "coo" else format)
        if format == "coo":
            result = Pattern.coo(result.row, result.col, a.shape)
        return result, gather_plan(sources, a.nnz)

    result, plan = pattern.derived(("sorted", format), build)
    return from_pattern(result, apply_plan(plan, pattern.guard(a.data)))


def _first_of_run(pattern: Pattern) -> mx.array:
    """For each entry of a sorted pattern, the first entry at its position."""
    row, col, entry = pattern.row, pattern.col, mx.arange(pattern.nnz)
    previous = mx.maximum(entry - 1, 0)
    repeats = mx.logical_and(row == row[previous], col == col[previous])
    return mx.cummax(mx.where(repeats, 0, entry)) if pattern.nnz else entry


def canonical(a: SparseArray, format: Format) -> SparseArray:
    """Sorted and with repeats added up. If traced, a repeat stays as a stored zero."""
    pattern = a.pattern
    if pattern.format == format and pattern.canonical:
        return a
    if pattern.traced:
        a = _sorted(a, format)
        return a.with_data(apply_plan(scatter_plan(_first_of_run(a.pattern), a.nnz), a.data))
    result, plan = kernels.union_pattern([pattern], format)
    return from_pattern(result, apply_plan(plan, a.data))


class Deduplicated(NamedTuple):
    """The elements of a matrix, for operations that are not linear in them."""

    pattern: Pattern
    values: mx.array  # each entry holds the total of its position
    first: mx.array | None  # for a traced pattern, which may have repeats: one entry of each

    def mask_duplicates(self, values: mx.array, otherwise: float = 0) -> mx.array:
        """The values, each counted once."""
        return values if self.first is None else mx.where(self.first, values, otherwise)

    def to_array(self, values: mx.array) -> SparseArray:
        return from_pattern(self.pattern, self.mask_duplicates(values))


def deduplicate(a: SparseArray) -> Deduplicated:
    """Keeps the pattern, and so the order of the values, unless it has repeats to remove."""
    pattern = a.pattern
    if a.nnz == 0:
        return Deduplicated(pattern, a.data, None)
    if pattern.traced:
        by_row, order = pattern.compress("csr")
        leaders = mx.zeros_like(order).at[order].add(order[_first_of_run(by_row)])
        plan = gather_plan(leaders, a.nnz)
        totals = apply_plan(plan, apply_plan(plan.T, pattern.guard(a.data)))
        return Deduplicated(pattern, totals, leaders == mx.arange(a.nnz))
    if not pattern.canonical and kernels.union_pattern([pattern], pattern.format)[0].nnz < a.nnz:
        a = canonical(a, pattern.format)
    return Deduplicated(a.pattern, a.data, None)


def _convert(a: SparseArray, format: Format, merge: bool | None) -> SparseArray:
    if merge:
        return canonical(a, format)
    if format == a.format:
        return a
    if format != "coo":
        return _sorted(a, format)
    pattern = a.pattern
    listed = pattern.derived("coo", lambda: Pattern.coo(pattern.row, pattern.col, a.shape))
    return from_pattern(listed, pattern.guard(a.data))


def tocsr(a: SparseArray, copy: bool = False, *, canonical: bool | None = None) -> SparseArray:
    """As CSR. From another format it is sorted; `canonical=True` also adds up repeated entries."""
    return _convert(a.copy() if copy else a, "csr", canonical)


def tocsc(a: SparseArray, copy: bool = False, *, canonical: bool | None = None) -> SparseArray:
    """As CSC; see `tocsr`."""
    return _convert(a.copy() if copy else a, "csc", canonical)


def tocoo(a: SparseArray, copy: bool = False, *, canonical: bool | None = None) -> SparseArray:
    """As COO, in the same order unless `canonical=True` sorts and adds up repeated entries."""
    return _convert(a.copy() if copy else a, "coo", canonical)


def asformat(a: SparseArray, format: str | None, copy: bool = False) -> SparseArray:
    """As "coo", "csr" or "csc"; None keeps the format."""
    return _convert(a.copy() if copy else a, as_format(format, a.format, "asformat"), False)


def sort_indices(a: SparseArray) -> SparseArray:
    """A sorted array in the same format. Unlike SciPy's, this leaves the original as it is."""
    return _sorted(a, a.pattern.format)


def sum_duplicates(a: SparseArray) -> SparseArray:
    """A canonical array in the same format. Unlike SciPy's, this leaves the original as it is."""
    return canonical(a, a.pattern.format)


def copy(a: SparseArray) -> SparseArray:
    """An array on the same pattern whose `data` can be edited in place on its own."""
    return a.with_data(mx.array(a.data))


def astype(a: SparseArray, dtype: Any, copy: bool = True) -> SparseArray:
    """With values of another type, MLX's or NumPy's. Complex values never become real this way."""
    return a.with_data(as_floating(a.data, "astype", "data", dtype))


def transpose(a: SparseArray, axes: Any = None, copy: bool = False) -> SparseArray:
    """The same as `A.T`."""
    if axes is not None and tuple(axes) != (1, 0):
        raise ValueError(f"[transpose] axes must be None or (1, 0) but is {axes}.")
    return a.copy().T if copy else a.T


def todense(array: SparseArray) -> mx.array:
    """The dense (..., m, n) array."""
    pattern = require_sparse(array, "todense").pattern
    rows, columns = pattern.shape
    require_count_fits(rows * columns, "todense", "dense elements")
    plan = pattern.derived(
        "todense", lambda: scatter_plan(pattern.row * columns + pattern.col, rows * columns)
    )
    return apply_plan(plan, pattern.guard(array.data)).reshape(*array.batch_shape, rows, columns)


def _resolve_shape(arguments: tuple[Any, ...], elements: int) -> tuple[int, int]:
    given = arguments[0] if len(arguments) == 1 and np.ndim(arguments[0]) else arguments
    sizes = [as_integer(size, "reshape", "a size") for size in given]
    if len(sizes) == 2 and sizes.count(-1) == 1 and max(sizes) > 0:
        sizes[sizes.index(-1)] = elements // max(sizes)
    shape = as_shape(sizes, "reshape")
    if shape[0] * shape[1] != elements:
        raise ValueError(f"[reshape] cannot give {elements} elements the shape {tuple(given)}.")
    return shape


def reshape(a: SparseArray, *shape: Any, order: str = "C", copy: bool = False) -> SparseArray:
    """A COO array of another shape, also with two axes. One size may be -1."""
    if order not in ("C", "F"):
        raise ValueError(f'[reshape] order must be "C" or "F" but is {order!r}.')
    rows, columns = _resolve_shape(shape, a.shape[0] * a.shape[1])
    if order == "F":
        return reshape(a.T, columns, rows).T
    pattern = a.pattern

    def build() -> Pattern:
        flat = pattern.row.astype(mx.int64) * a.shape[1] + pattern.col
        return coo_pattern(flat // columns, flat % columns, (rows, columns), a.index_dtype)

    return from_pattern(pattern.derived(("reshape", rows, columns), build), pattern.guard(a.data))
