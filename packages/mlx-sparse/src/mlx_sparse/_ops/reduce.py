"""Reductions. Each gives a dense array, with the batch axes first."""

from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, builders
from mlx_sparse_kernels.arguments import as_integer, widen

from .._base.dtypes import as_axis
from .._base.masks import is_mask, keeping_masks, on_numbers
from .._base.plans import (
    apply_plan,
    as_one_row,
    broadcast_rows,
    eager_on_cpu,
    max_rows,
    one_row,
    scatter_plan,
    sum_rows,
)
from .._base.stored import SparseArray
from .convert import Deduplicated, deduplicate

# From this many entries on, a reduction takes a path that is faster but longer to set up.
_MANY = 2**12


def _reduced_axis(axis: Any, operation: str) -> int | None:
    """0, 1, or None for both."""
    both = isinstance(axis, tuple) and sorted(as_axis(i, operation) for i in axis) == [0, 1]
    if axis is None or both:
        return None
    return as_axis(axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis, operation)


def _group_size(pattern: Pattern, axis: Any, operation: str) -> int:
    """The dense elements that go into each result."""
    axis = _reduced_axis(axis, operation)
    return pattern.shape[0] * pattern.shape[1] if axis is None else pattern.shape[axis]


def _groups(pattern: Pattern, axis: Any, operation: str) -> tuple[Pattern, int]:
    """A pattern whose rows are the groups to reduce, and the dense elements in each."""
    axis = _reduced_axis(axis, operation)
    groups = as_one_row(pattern) if axis is None else pattern if axis == 1 else pattern.T
    return groups, _group_size(pattern, axis, operation)


def _require_no_out(out: object, operation: str) -> None:
    """The parameter is there because `np.sum(A)` and its like pass `out=None`."""
    if out is not None:
        raise TypeError(f"[{operation}] out must be None but is {type(out).__name__}.")


def _drop_total_axis(result: mx.array, pattern: Pattern, groups: Pattern) -> mx.array:
    return result if groups is pattern or groups == pattern.T else pattern.guard(result.squeeze(-1))


def _count_true(mask: SparseArray, axis: Any) -> mx.array:
    def count(dtype: mx.Dtype) -> mx.array:
        return mx.stop_gradient(sum(mask, axis, dtype)).astype(mx.int32)

    # float32 counts exactly up to 2^24.
    if mask.nnz <= 2**24 or _group_size(mask.pattern, axis, "sum") <= 2**24:
        return count(mx.float32)
    with mx.stream(mx.Device(mx.cpu)):
        return count(mx.float64)


def sum(a: SparseArray, axis: Any = None, dtype: Any = None, out: None = None) -> mx.array:
    """Sum the elements.

    Long float32 sums stay within 0.1% in every format and direction, as do those in products and
    gradients. They have the same bits for any number of threads. MLX's own `A.data.sum()` makes no
    such promise.

    Args:
        axis: 0 for each column, 1 for each row, or None for the whole matrix.
        dtype: A type to convert the values to first.
        out: Must be None. It is there so that `np.sum(A)` works.

    Returns:
        A dense array of shape ``(..., n)``, ``(..., m)`` or ``(...)``. A mask gives its count of
        true elements, as int32.

    Example:
        >>> ms.csr_array([[1.0, 2.0], [0.0, 4.0]]).sum(axis=1).tolist()
        [3.0, 4.0]
    """
    _require_no_out(out, "sum")
    if dtype is None and is_mask(a):
        return _count_true(a, axis)
    a = a if dtype is None else a.astype(dtype)
    pattern = a.pattern
    by_row = pattern.T if pattern.format == "csc" else pattern
    # Summing the rows first saves an index for each entry.
    in_two_steps = by_row.format == "csr" and a.nnz > 4 * by_row.shape[0] + _MANY
    if in_two_steps and _reduced_axis(axis, "sum") is None:
        total = by_row.derived("sum of rows", lambda: one_row(by_row.shape[0]))
        return sum_rows(total, sum_rows(by_row, widen(a.data))).squeeze(-1).astype(a.dtype)
    groups, _ = _groups(pattern, axis, "sum")
    return _drop_total_axis(sum_rows(groups, a.data), pattern, groups)


@on_numbers
def mean(a: SparseArray, axis: Any = None, dtype: Any = None, out: None = None) -> mx.array:
    """Average the elements, counting the zeros that are not stored.

    Args:
        axis, dtype, out: As in `sum`.

    Returns:
        A dense array of shape ``(..., n)``, ``(..., m)`` or ``(...)``.
    """
    _require_no_out(out, "mean")
    a = a if dtype is None else a.astype(dtype)
    count = _group_size(a.pattern, axis, "mean")
    return (sum(a.with_data(widen(a.data)), axis) / float(count)).astype(a.dtype)


def stored_counts(elements: Deduplicated, groups: Pattern) -> mx.array:
    """The distinct stored positions in each row of `groups`, as int32."""

    def count() -> mx.array:
        if elements.first is None and not groups.traced:
            with mx.stream(mx.Device(mx.cpu)):
                one = mx.array(1, mx.float32 if groups.nnz <= 2**24 else mx.float64)
                sums = kernels.spmm(groups, None, mx.broadcast_to(one, groups.shape[1:]))
                return sums.astype(mx.int32)
        ones = elements.mask_duplicates(mx.ones(groups.nnz, mx.int32))
        zeros = mx.zeros(groups.shape[0], mx.int32)
        return zeros.at[groups.row].add(ones) if groups.nnz else zeros

    return groups.derived("stored counts", count, elements.pattern)


def _can_pick_at_once(values: mx.array) -> bool:
    """For `builders.largest_entries`. Outside transforms, no rule of ties matters."""
    long = values.ndim == 1 and values.size > _MANY
    return long and values.dtype in (mx.float32, mx.float64) and eager_on_cpu()


def _largest(a: SparseArray, axis: Any, explicit: bool, operation: str) -> mx.array:
    elements = deduplicate(a)
    values, size = elements.values, _group_size(elements.pattern, axis, operation)
    if size == 0:
        raise ValueError(f"[{operation}] cannot reduce over no elements, in shape {a.shape}.")
    direct = _can_pick_at_once(values)
    if direct and _reduced_axis(axis, operation) is None:
        if not explicit and a.format != "coo":
            return _largest(a, 1 if a.format == "csr" else 0, False, operation).max()
        return values.max() if explicit or values.size == size else mx.maximum(values.max(), 0)
    groups, _ = _groups(elements.pattern, axis, operation)
    if direct:
        return builders.largest_entries(groups, values, explicit=explicit).apply(values)
    best = max_rows(groups, values)
    if not explicit:
        has_zeros = stored_counts(elements, groups) < size if size <= groups.nnz else mx.array(True)
        best = mx.where(mx.logical_and(has_zeros, best < 0), 0, best)
    return _drop_total_axis(best, elements.pattern, groups)


@keeping_masks
def max(a: SparseArray, axis: Any = None, out: None = None, *, explicit: bool = False) -> mx.array:
    """Find the largest element, counting the zeros that are not stored.

    NaN propagates. Only the first of tied elements has a derivative, and a stored zero wins against
    one that is not stored.

    Args:
        axis, out: As in `sum`.
        explicit: Leave out the zeros that are not stored. Where nothing is stored, the result is 0.

    Returns:
        A dense array of shape ``(..., n)``, ``(..., m)`` or ``(...)``.

    Example:
        >>> A = ms.csr_array([[-3.0, 0.0]])
        >>> A.max().item(), A.max(explicit=True).item()
        (0.0, -3.0)
    """
    _require_no_out(out, "max")
    return _largest(a, axis, explicit, "max")


@keeping_masks
def min(a: SparseArray, axis: Any = None, out: None = None, *, explicit: bool = False) -> mx.array:
    """Find the smallest element, counting the zeros that are not stored.

    Args:
        axis, out, explicit: As in `max`, which also says how NaN and ties are treated.

    Returns:
        A dense array of shape ``(..., n)``, ``(..., m)`` or ``(...)``.
    """
    _require_no_out(out, "min")
    return 0 - _largest(a.with_data(-a.data), axis, explicit, "min")


def row_sums(a: SparseArray) -> mx.array:
    """Sum each row, as `A.sum(axis=1)` does.

    Returns:
        A dense array of shape ``(..., m)``.
    """
    return sum(a, 1)


def col_sums(a: SparseArray) -> mx.array:
    """Sum each column, as `A.sum(axis=0)` does.

    Returns:
        A dense array of shape ``(..., n)``.
    """
    return sum(a, 0)


def _norms(elements: Deduplicated, groups: Pattern) -> mx.array:
    values = elements.mask_duplicates(widen(elements.values))
    # Divided by each row's largest magnitude, so that no square overflows or underflows.
    scale = max_rows(groups, mx.abs(mx.stop_gradient(values)))
    scale = mx.stop_gradient(mx.where(mx.logical_and(scale > 0, scale < mx.inf), scale, 1))
    divisors = broadcast_rows(groups, scale)
    parts = [values.real, values.imag] if values.dtype == mx.complex64 else [values]
    squares = [mx.square(part / divisors) for part in parts]
    totals = sum_rows(groups, squares[0] if len(squares) == 1 else squares[0] + squares[1])
    # The root is kept away from zero, where its infinite slope would turn the subgradient to NaN.
    return mx.where(totals == 0, 0, scale * mx.sqrt(mx.where(totals == 0, 1, totals)))


@on_numbers
def row_norms(a: SparseArray) -> mx.array:
    """Compute the 2-norm of each row.

    The gradient is value / norm, for complex values too, and 0 in a row whose norm is 0.

    Returns:
        A dense array of shape ``(..., m)``, in float64 for float64 values and otherwise float32.
    """
    elements = deduplicate(a)
    return _norms(elements, elements.pattern)


@on_numbers
def col_norms(a: SparseArray) -> mx.array:
    """Compute the 2-norm of each column.

    The gradient is value / norm, for complex values too, and 0 in a column whose norm is 0.

    Returns:
        A dense array of shape ``(..., n)``, in float64 for float64 values and otherwise float32.
    """
    elements = deduplicate(a)
    return _norms(elements, elements.pattern.T)


def _on_diagonal(a: SparseArray, k: int, *, summed: bool) -> mx.array:
    """The elements (i, i + k), or their sum on an axis of length 1."""
    pattern = a.pattern
    k = int(np.clip(k, -a.shape[0], a.shape[1]))
    length = 1 if summed else int(np.min([*a.shape, a.shape[0] + k, a.shape[1] - k]))

    def build() -> Pattern:
        # The entries off the diagonal go to a spare slot, if they cannot be counted and left out.
        if pattern.traced:
            slots = 0 if summed else mx.minimum(pattern.row, pattern.col)
            return scatter_plan(mx.where(pattern.col - pattern.row == k, slots, length), length + 1)
        if pattern.format != "coo" and pattern.sorted_indices and not summed:
            along = np.arange(length, dtype=np.int32)
            return builders.find_entries(pattern, along + (k < 0) * -k, along + (k > 0) * k)
        band, plan = builders.filter_diagonals(pattern, k, k, coo=True)
        entries = plan.apply(mx.arange(a.nnz))
        slots_on_host = np.asarray(band.row if k >= 0 else band.col) * (not summed)
        return Pattern.coo(slots_on_host, entries, (length, a.nnz))

    plan = pattern.derived(("diagonal", k, summed), build)
    return pattern.guard(apply_plan(plan, a.data)[..., :length])


def diagonal(a: SparseArray, k: int = 0) -> mx.array:
    """Get the elements (i, i + k) of one diagonal.

    Args:
        k: 0 is the main diagonal, and positive ones lie above it.

    Returns:
        A dense array of shape ``(..., length)``, with 0 where nothing is stored.
    """
    return _on_diagonal(a, as_integer(k, "diagonal", "k"), summed=False)


@on_numbers
def trace(a: SparseArray, offset: int = 0) -> mx.array:
    """Sum the elements (i, i + offset) of one diagonal.

    Args:
        offset: 0 is the main diagonal, and positive ones lie above it.

    Returns:
        A dense array of shape ``(...)``.
    """
    return _on_diagonal(a, as_integer(offset, "trace", "offset"), summed=True).squeeze(-1)
