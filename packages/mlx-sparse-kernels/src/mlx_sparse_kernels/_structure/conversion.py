"""The same entries in another format or order."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from .. import _ext
from .._arguments import require_choice, require_type
from .pattern import CANONICAL, Format, Pattern, first_equal, unchecked_pattern
from .plan import Plan, moving, summing

FORMATS = "coo", "csr", "csc"


def require_readable(operation: str, patterns: Sequence[Pattern]) -> None:
    for pattern in patterns:
        require_type(pattern, Pattern, operation, "each pattern")
        pattern.require_usable()
        pattern.require_readable(operation)


def coo_from_stored(
    like: Pattern, outer: mx.array, inner: mx.array, entry_order: int | None
) -> Pattern:
    """COO in the shape of `like`, from indices along the axes in which that is stored."""
    if like._base is not None:
        return unchecked_pattern("coo", inner, outer, like.shape, like=like)
    return unchecked_pattern("coo", outer, inner, like.shape, like=like, entry_order=entry_order)


def as_coo(pattern: Pattern) -> Pattern:
    """List a pattern's entries as COO, in the same order.

    Args:
        pattern: Of any format.

    Returns:
        A COO pattern that takes the same values.

    Example:
        >>> kernels.builders.as_coo(kernels.Pattern.csr([1, 0], [0, 0, 2], (2, 2))).row.tolist()
        [1, 1]
    """
    require_readable("as_coo", [pattern])
    if pattern.format == "coo":
        return pattern
    stored = pattern._stored()
    outer = stored._sparsity.expand_rows()
    return coo_from_stored(pattern, outer, stored._inner, stored._entry_order)


def with_index_dtype(pattern: Pattern, dtype: mx.Dtype) -> Pattern:
    """Change the type in which a pattern shows its indices, without copying them.

    Args:
        pattern: Of any format.
        dtype: int32 or int64.

    Returns:
        A pattern with the same entries.

    Example:
        >>> kernels.builders.with_index_dtype(kernels.Pattern.coo([0], [0], (1, 1)), mx.int64).row
        array([0], dtype=int64)
    """
    require_readable("with_index_dtype", [pattern])
    if not isinstance(dtype, mx.Dtype) or dtype not in (mx.int32, mx.int64):
        raise TypeError(f"[with_index_dtype] dtype must be mx.int32 or mx.int64 but is {dtype!r}.")
    if dtype == pattern.index_dtype:
        return pattern
    if pattern._base is not None:
        return with_index_dtype(pattern.T, dtype).T
    format, arrays = pattern.format, (pattern._outer, pattern._inner)
    result = unchecked_pattern("coo" if format == "coo" else "csr", *arrays, pattern.shape)
    result._index_dtype, result._entry_order = dtype, pattern._entry_order
    return result


def sort_entries(
    pattern: Pattern, format: Format, *, sum_duplicates: bool = False
) -> tuple[Pattern, Plan]:
    """Sort a pattern's entries into a format. The result is cached.

    Args:
        pattern: Of any format. It is returned itself if it is as asked already.
        format: "csr" and "coo" sort by row and then column, and "csc" the other way. "coo" needs no
            memory for empty rows.
        sum_duplicates: Merge the entries at one position. Otherwise they keep their order.

    Returns:
        The sorted pattern, and the plan for its values.

    Example:
        >>> pattern = kernels.Pattern.coo([1, 0, 1], [0, 0, 0], (2, 1))
        >>> _, plan = kernels.builders.sort_entries(pattern, "csr", sum_duplicates=True)
        >>> plan.apply(mx.array([1.0, 2.0, 4.0])).tolist()
        [2.0, 5.0]
    """
    require_readable("sort_entries", [pattern])
    require_choice(format, FORMATS, "sort_entries", "format")
    if format == "csc":
        result, plan = sort_entries(pattern.T, "csr", sum_duplicates=sum_duplicates)
        return result.T, plan
    merge = bool(sum_duplicates) and not pattern.canonical
    if pattern.format == format and pattern.sorted_indices and not merge:
        return pattern, moving(pattern.nnz, pattern.nnz)
    return pattern.derived(("sort", format, merge), lambda: sort_by_row(pattern, format, merge))


def sort_by_row(pattern: Pattern, format: Format, merge: bool) -> tuple[Pattern, Plan]:
    size = pattern.nnz
    # Sorting counts the entries of each row, so empty rows are dropped first if most are.
    if format == "coo" and pattern.shape[0] > 16 * size:
        labels, row = np.unique(np.asarray(pattern.row), return_inverse=True)
        compact = Pattern.coo(row, np.asarray(pattern.col), (len(labels), pattern.shape[1]))
        result, plan = sort_by_row(compact, "coo", merge)
        outer = mx.array(labels[np.asarray(result._outer)].astype(np.int32))
        result = unchecked_pattern("coo", outer, result._inner, pattern.shape, like=pattern)
        return first_equal(result, [pattern]), plan

    result, order = pattern._sort_by_row()
    plan = moving(size, size, order)
    if merge and result._entry_order != CANONICAL:
        indptr, *merged = _ext.merge_duplicates(result._sparsity)
        if merged:
            indices, runs = merged
            result = unchecked_pattern("csr", indptr, indices, pattern.shape, like=pattern)
            plan = summing(runs, plan._as_pattern()._inner if order is None else order, size)
        result._entry_order = CANONICAL
    return (as_coo(result) if format == "coo" else result), plan


def spread_rows(pattern: Pattern) -> Plan:
    """Make the plan that gives each entry the value of its row.

    Args:
        pattern: Of shape (m, n). Pass `pattern.T` for columns.

    Returns:
        A plan of shape (nnz, m), which shares the pattern's memory.

    Example:
        >>> pattern = kernels.Pattern.csr([0, 0, 1], [0, 1, 3], (2, 2))
        >>> kernels.builders.spread_rows(pattern).apply(mx.array([5.0, 7.0])).tolist()
        [5.0, 7.0, 7.0]
    """
    require_readable("spread_rows", [pattern])
    shape = pattern.nnz, pattern.shape[0]
    if pattern.format != "csr":
        return moving(*shape, pattern._own_arrays()[0])
    # The pattern of a relation may end in padding, which belongs to no row.
    if np.asarray(pattern._outer)[-1] < pattern.nnz:
        return spread_rows(as_coo(pattern))
    return moving(*shape, None, pattern._outer)
