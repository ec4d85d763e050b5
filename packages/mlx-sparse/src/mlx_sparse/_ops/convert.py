"""Conversions of format, entry order, shape and type."""

from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern, builders
from mlx_sparse_kernels.arguments import as_integer, as_shape, require_choice
from mlx_sparse_kernels.builders import Plan

from .._base.dtypes import Format, as_floating, as_format, require_count_fits
from .._base.masks import as_numbers, keeping_masks, mask_on
from .._base.plans import apply_plan, coo_pattern, gather_plan, scatter_plan
from .._base.precision import name_of
from .._base.stored import SparseArray, from_pattern, require_sparse, result_of, shallow_copy


def sorted_as(a: SparseArray, format: Format) -> SparseArray:
    """Convert to the format, with sorted indices and with duplicates kept."""
    pattern = a.pattern
    if pattern.format == format and pattern.sorted_indices:
        return shallow_copy(a)

    def build() -> tuple[Pattern, Plan | Pattern]:
        if not pattern.traced:
            return builders.sort_entries(pattern, format)
        result, sources = pattern.compress("csr" if format == "coo" else format)
        if format == "coo":
            result = Pattern.coo(result.row, result.col, a.shape)
        return result, gather_plan(sources, a.nnz)

    result, plan = pattern.derived(("sorted", format), build)
    return result_of(result, apply_plan(plan, pattern.guard(a.data)), a)


def _first_duplicate(pattern: Pattern) -> mx.array:
    """For each entry of a sorted pattern, the first entry at its position."""
    row, col, entry = pattern.row, pattern.col, mx.arange(pattern.nnz)
    previous = mx.maximum(entry - 1, 0)
    duplicates = mx.logical_and(row == row[previous], col == col[previous])
    return mx.cummax(mx.where(duplicates, 0, entry)) if pattern.nnz else entry


def canonical(a: SparseArray, format: Format) -> SparseArray:
    """Sort the entries and sum duplicates. In a traced pattern, they stay as stored zeros."""
    pattern = a.pattern
    if pattern.format == format and pattern.canonical:
        return shallow_copy(a)
    if pattern.traced:
        a = sorted_as(a, format)
        totals = apply_plan(scatter_plan(_first_duplicate(a.pattern), a.nnz), a.data)
        return result_of(a.pattern, totals)
    result, plan = builders.sort_entries(pattern, format, sum_duplicates=True)
    return result_of(result, apply_plan(plan, a.data), a)


def has_duplicates(pattern: Pattern, format: Format) -> bool:
    """For a readable pattern. If it must be sorted to tell, that is done in the given format."""
    if pattern.canonical:
        return False
    return builders.sort_entries(pattern, format, sum_duplicates=True)[0].nnz < pattern.nnz


class Deduplicated(NamedTuple):
    """The elements of a matrix, for operations that are not linear in them."""

    pattern: Pattern
    values: mx.array  # each entry holds the sum at its position
    first: mx.array | None  # in a traced pattern, marks the first entry at each position

    def mask_duplicates(self, values: mx.array) -> mx.array:
        return values if self.first is None else mx.where(self.first, values, 0)

    def to_array(self, values: mx.array) -> SparseArray:
        return from_pattern(self.pattern, self.mask_duplicates(values))


def deduplicate(a: SparseArray) -> Deduplicated:
    """Sum duplicates. Without any, the pattern and the order of the values are kept."""
    pattern = a.pattern
    if a.nnz == 0:
        return Deduplicated(pattern, a.data, None)
    if pattern.traced:
        by_row, order = pattern.compress("csr")
        firsts = mx.zeros_like(order).at[order].add(order[_first_duplicate(by_row)])
        plan = gather_plan(firsts, a.nnz)
        totals = apply_plan(plan, apply_plan(plan.T, pattern.guard(a.data)))
        return Deduplicated(pattern, totals, firsts == mx.arange(a.nnz))
    if has_duplicates(pattern, pattern.format):
        a = canonical(a, pattern.format)
    return Deduplicated(a.pattern, a.data, None)


def _convert(a: SparseArray, format: Format, canonicalize: bool | None) -> SparseArray:
    if canonicalize:
        return canonical(a, format)
    if format == (pattern := a.pattern).format:
        return shallow_copy(a)
    if format != "coo":
        return sorted_as(a, format)

    def build() -> Pattern:
        if pattern.traced:
            return Pattern.coo(pattern.row, pattern.col, a.shape)
        return builders.as_coo(pattern)

    return result_of(pattern.derived("coo", build), pattern.guard(a.data), a)


def tocsr(a: SparseArray, copy: bool = False, *, canonical: bool | None = None) -> SparseArray:
    """Convert to compressed sparse row format.

    Args:
        copy: Copy the values into new memory.
        canonical: Also sort the entries and sum duplicates.

    Returns:
        A `CSRArray`. Its entries are sorted if the format changes. Unlike in SciPy, duplicates stay
        stored unless `canonical` is set.

    Example:
        >>> A = ms.coo_array(([1.0, 2.0], ([0, 0], [1, 1])))
        >>> A.tocsr().data.tolist(), A.tocsr(canonical=True).data.tolist()
        ([1.0, 2.0], [3.0])
    """
    return _convert(a.copy() if copy else a, "csr", canonical)


def tocsc(a: SparseArray, copy: bool = False, *, canonical: bool | None = None) -> SparseArray:
    """Convert to compressed sparse column format.

    Args:
        copy, canonical: As in `tocsr`.

    Returns:
        A `CSCArray`. Its entries are sorted if the format changes.
    """
    return _convert(a.copy() if copy else a, "csc", canonical)


def tocoo(a: SparseArray, copy: bool = False, *, canonical: bool | None = None) -> SparseArray:
    """Convert to coordinate format.

    Args:
        copy, canonical: As in `tocsr`.

    Returns:
        A `COOArray`, with the entries in the same order unless `canonical` is set.
    """
    return _convert(a.copy() if copy else a, "coo", canonical)


def asformat(a: SparseArray, format: str | None, copy: bool = False) -> SparseArray:
    """Convert to the format of a given name.

    Args:
        format: "coo", "csr" or "csc". None keeps the format.
        copy: Copy the values into new memory.

    Returns:
        What `tocoo`, `tocsr` or `tocsc` gives.
    """
    return _convert(a.copy() if copy else a, as_format(format, a.format, "asformat"), False)


def sort_indices(a: SparseArray) -> SparseArray:
    """Sort the entries by row and then column, or for CSC by column and then row.

    Returns:
        A new array in the same format, with duplicates kept. SciPy's method works in place.
    """
    return sorted_as(a, a.pattern.format)


def sum_duplicates(a: SparseArray) -> SparseArray:
    """Sort the entries and sum those at the same position.

    Returns:
        A new array in the same format. SciPy's method works in place. If the indices are traced,
        one duplicate holds the total and the others stay as stored zeros.
    """
    return canonical(a, a.pattern.format)


@keeping_masks
def copy(a: SparseArray) -> SparseArray:
    """Copy the values into new memory.

    Returns:
        A new array on the same pattern.
    """
    return a.with_data(mx.array(a.data))


def astype(a: SparseArray, dtype: Any, copy: bool = True) -> SparseArray:
    """Convert the values to another type.

    Args:
        dtype: A floating or complex type of MLX or NumPy, or `bool` for the mask `A != 0`.
        copy: Ignored, as the result is always a new array.

    Returns:
        An array on the same pattern. For `bool`, duplicates are summed first.

    Raises:
        TypeError: For complex to real. Use `real` or `abs`.
    """
    if name_of(dtype) == "bool":
        elements = deduplicate(as_numbers(a))
        return mask_on(elements.pattern, elements.mask_duplicates(elements.values) != 0)
    return a.with_data(as_floating(a.data, "astype", "data", dtype))


def transpose(a: SparseArray, axes: Any = None, copy: bool = False) -> SparseArray:
    """Swap the rows and columns, as `A.T` does.

    Args:
        axes: None or ``(1, 0)``.
        copy: Copy the values into new memory.

    Returns:
        An array of shape ``(n, m)``. CSR becomes CSC, and CSC becomes CSR.
    """
    if axes is not None and tuple(axes) != (1, 0):
        raise ValueError(f"[transpose] axes must be None or (1, 0) but is {axes}.")
    return a.copy().T if copy else a.T


def todense(array: SparseArray) -> mx.array:
    """Convert a sparse array to a dense one.

    Args:
        array: A sparse array of shape ``(m, n)``, with fewer than 2³¹ elements.

    Returns:
        An `mx.array` of shape ``(..., m, n)``, in which duplicates are summed.

    Example:
        >>> ms.todense(ms.diags([1.0, 2.0])).tolist()
        [[1.0, 0.0], [0.0, 2.0]]
    """
    pattern = require_sparse(array, "todense").pattern
    rows, columns = pattern.shape
    require_count_fits(rows * columns, "todense", "dense elements")
    plan = pattern.derived(
        "todense", lambda: scatter_plan(pattern.row * columns + pattern.col, rows * columns)
    )
    flat = apply_plan(plan, pattern.guard(array.data))
    return flat.reshape(rows, columns) if flat.ndim == 1 else mx.unflatten(flat, -1, pattern.shape)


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
    """Give the elements another shape with two axes.

    Args:
        *shape: Two sizes, or a pair of them. One may be -1.
        order: "C" reads and writes the elements row by row, and "F" column by column.
        copy: Ignored.

    Returns:
        A `COOArray` of that shape.

    Example:
        >>> ms.diags([1.0, 2.0]).reshape(1, -1).todense().tolist()
        [[1.0, 0.0, 0.0, 2.0]]
    """
    require_choice(order, ("C", "F"), "reshape", "order")
    rows, columns = _resolve_shape(shape, a.shape[0] * a.shape[1])
    if order == "F":
        return reshape(a.T, columns, rows).T
    pattern = a.pattern

    def build() -> Pattern:
        flat = pattern.row.astype(mx.int64) * a.shape[1] + pattern.col
        return coo_pattern(flat // columns, flat % columns, (rows, columns), a.index_dtype)

    return result_of(pattern.derived(("reshape", rows, columns), build), pattern.guard(a.data), a)
