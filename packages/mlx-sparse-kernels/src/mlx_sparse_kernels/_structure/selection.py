"""Builders that keep some of a pattern's entries, in time linear in those that they read."""

from typing import Any, Literal

import mlx.core as mx
import numpy as np

from .. import _ext
from .._arguments import as_indices, as_integer, require_choice, require_type, require_vector
from .._tracing import is_traced
from .conversion import coo_from_stored, require_readable, sort_entries
from .index_checks import check_range, import_indices
from .pattern import CANONICAL, UNSORTED, Pattern, unchecked_pattern
from .plan import Plan, moving, one_run


def _kept(pattern: Pattern, arrays: list[mx.array], coo: bool) -> tuple[Pattern, Plan]:
    (outer, inner, sources), stored = arrays, pattern._stored()
    entry_order = CANONICAL if stored._entry_order == CANONICAL else None
    plan = moving(sources.size, pattern.nnz, sources)
    if coo:
        return coo_from_stored(pattern, outer, inner, entry_order), plan
    kept = unchecked_pattern(
        "csr", outer, inner, stored.shape, like=pattern, entry_order=entry_order
    )
    return (kept if stored is pattern else kept.T), plan


def filter_entries(pattern: Pattern, keep: mx.array) -> tuple[Pattern, Plan]:
    """Keep the entries that a mask marks.

    Args:
        pattern: Of any format.
        keep: Boolean, of shape (nnz,). It is evaluated, so it may not be traced.

    Returns:
        Those entries in the same format and order, and the plan for their values.

    Example:
        >>> pattern = kernels.Pattern.coo([0, 1], [1, 0], (2, 2))
        >>> kernels.builders.filter_entries(pattern, mx.array([False, True]))[0].row.tolist()
        [1]
    """
    name = "filter_entries"
    require_readable(name, [pattern])
    require_type(keep, mx.array, name, "keep")
    require_vector(keep, name, "keep", pattern.nnz)
    if keep.dtype != mx.bool_:
        raise TypeError(f"[{name}] keep must be boolean but is {keep.dtype}.")
    marks = _read(keep, name, "keep")
    coo = pattern.format == "coo"
    return _kept(pattern, _ext.filter_entries(name, pattern._sparsity, marks, coo), coo)


def filter_diagonals(
    pattern: Pattern, low: int, high: int, *, coo: bool = False
) -> tuple[Pattern, Plan]:
    """Keep the entries (i, j) with `low <= j - i <= high`.

    Args:
        pattern: Of any format.
        low: The lowest diagonal to keep.
        high: The highest.
        coo: Give COO, whatever the pattern's format.

    Returns:
        Those entries in the same order, and the plan for their values.

    Example:
        >>> pattern = kernels.Pattern.coo([0, 1], [1, 0], (2, 2))
        >>> kernels.builders.filter_diagonals(pattern, 0, 1)[0].row.tolist()
        [0]
    """
    name = "filter_diagonals"
    require_readable(name, [pattern])
    low, high = (
        max(-pattern.shape[0], min(as_integer(k, name, "a diagonal"), pattern.shape[1]))
        for k in (low, high)
    )
    if pattern._base is not None:
        low, high = -high, -low
    coo = bool(coo) or pattern.format == "coo"
    return _kept(pattern, _ext.filter_band(name, pattern._sparsity, low, high, coo), coo)


def _require_untraced(array: mx.array, operation: str, name: str) -> None:
    if is_traced(array):
        raise ValueError(
            f"[{operation}] the size of the result depends on {name}, which is traced. "
            "Build the structure outside the compiled or mapped function."
        )


def _read(array: mx.array, operation: str, name: str) -> mx.array:
    """The same values, evaluated and contiguous."""
    if _ext.is_available(array) and memoryview(array).c_contiguous:  # type: ignore[arg-type]
        return array
    _require_untraced(array, operation, name)
    copy = mx.contiguous(mx.stop_gradient(array, stream=mx.cpu), stream=mx.cpu)
    _ext.settle([copy])
    return copy


def largest_entries(
    pattern: Pattern, values: mx.array, *, explicit: bool = True, skip_nan: bool = False
) -> Plan:
    """Make the plan that picks the largest value of each row, in one pass over any format.

    NaN is larger than every number, and a tie goes to the entry that is stored first.

    Args:
        pattern: Of shape (m, n). Pass `pattern.T` for columns.
        values: float32 or float64, of shape (nnz,). They are evaluated, so they may not be traced.
        explicit: If False, a row with fewer than n entries also holds a zero.
        skip_nan: Count NaN as smaller than every number instead.

    Returns:
        A plan of shape (m, nnz), which gives 0 for an empty row.

    Example:
        >>> pattern, values = kernels.Pattern.coo([0, 0], [0, 1], (2, 3)), mx.array([-2.0, -1.0])
        >>> kernels.builders.largest_entries(pattern, values).apply(values).tolist()
        [-1.0, 0.0]
    """
    name = "largest_entries"
    require_readable(name, [pattern])
    require_type(values, mx.array, name, "values")
    require_vector(values, name, "values", pattern.nnz)
    if values.dtype not in (mx.float32, mx.float64):
        raise TypeError(f"[{name}] values must be float32 or float64 but are {values.dtype}.")
    full = 0 if explicit else pattern.shape[1]
    sources = _ext.largest_entries(
        pattern._sparsity, _read(values, name, "values"), full, bool(skip_nan)
    )
    return moving(pattern.shape[0], pattern.nnz, sources)


def _listed(positions: Any, size: int, operation: str, name: str) -> mx.array:
    if (imported := import_indices(positions, size - 1, operation)) is not None:
        return imported
    listed = as_indices(positions, operation, name)
    require_vector(listed, operation, name)
    _require_untraced(listed, operation, name)
    return check_range(listed, 0, size - 1, operation, name, None).array


def _positions(positions: Any, size: int, name: str) -> mx.array | tuple[int, int, int]:
    """A checked list, or the start, step and length of a range."""
    if not isinstance(positions, range):
        return _listed(positions, size, "select", name)
    if not positions:
        return 0, 1, 0
    if not (0 <= positions[0] < size and 0 <= positions[-1] < size):
        raise ValueError(f"[select] {name} must lie in [0, {size - 1}] but are {positions}.")
    return positions[0], positions.step if len(positions) > 1 else 1, len(positions)


def _count(positions: mx.array | tuple[int, int, int]) -> int:
    return positions[2] if isinstance(positions, tuple) else positions.size


def _rises(positions: mx.array | tuple[int, int, int]) -> bool:
    if isinstance(positions, tuple):
        return positions[1] > 0
    host = np.asarray(positions)
    return bool((host[1:] > host[:-1]).all())


def select(
    pattern: Pattern, rows: Any, columns: Any, format: Literal["csr", "csc"] = "csr"
) -> tuple[Pattern, Plan]:
    """Cross each of some rows with each of some columns.

    Args:
        pattern: Of shape (m, n).
        rows: A `range` or a vector of indices in [0, m), which may repeat.
        columns: Likewise, in [0, n).
        format: That of the result. "csr" reads only the chosen rows, and "csc" only the chosen
            columns, of the pattern as `sort_entries` gives it in that format.

    Returns:
        A sorted pattern of shape (len(rows), len(columns)), and the plan for its values.

    Example:
        >>> pattern = kernels.Pattern.coo([0, 1], [1, 0], (2, 2))
        >>> kernels.builders.select(pattern, [1, 1, 0], range(1))[0].indptr.tolist()
        [0, 1, 2, 2]
    """
    require_readable("select", [pattern])
    require_choice(format, ("csr", "csc"), "select", "format")
    chosen = (
        _positions(rows, pattern.shape[0], "rows"),
        _positions(columns, pattern.shape[1], "columns"),
    )
    (outer, inner), source = (chosen, pattern) if format == "csr" else (chosen[::-1], pattern.T)
    shape = _count(outer), _count(inner)
    whole_rows = isinstance(inner, tuple) and inner == (0, 1, source.shape[1])
    if source.format == "coo" and source.sorted_indices:
        source = sort_entries(source, "csr")[0]  # no value moves
    result = None
    # If the order of the entries is not known yet, only that of the chosen rows is checked.
    if whole_rows and source.format == "csr" and source._entry_order != UNSORTED:
        indptr, indices, starts = _ext.select_rows("select", source._sparsity, outer)
        runs = indptr if starts.size == indptr.size - 1 else one_run(0, indices.size)[1]
        plan = moving(indices.size, pattern.nnz, starts, runs)
        order = CANONICAL if source._entry_order == CANONICAL else None
        result = unchecked_pattern("csr", indptr, indices, shape, like=pattern, entry_order=order)
    if result is None or not result.sorted_indices:
        by_row, sorting = sort_entries(source, "csr")
        indptr, indices, sources = _ext.select_block(
            "select", by_row._sparsity, sorting._sources, outer, inner, not _rises(inner)
        )
        plan = moving(indices.size, pattern.nnz, sources)
        order = CANONICAL if by_row.canonical else None
        result = unchecked_pattern("csr", indptr, indices, shape, like=pattern, entry_order=order)
    return (result if format == "csr" else result.T), plan


def find_entries(pattern: Pattern, row: Any, col: Any) -> Pattern:
    """Look up the entries at some positions, by a binary search for each.

    Args:
        pattern: Of shape (m, n). Unless it is sorted CSR or CSC, it is sorted once first.
        row: (k,) indices in [0, m).
        col: (k,) indices in [0, n).

    Returns:
        A CSR pattern of shape (k, nnz), whose row i lists the entries at (row[i], col[i]).
        `spmm` with implicit ones on it gives the elements there.

    Example:
        >>> pattern = kernels.Pattern.coo([0, 1], [1, 0], (2, 2))
        >>> found = kernels.builders.find_entries(pattern, [1, 1], [1, 0])
        >>> found.indptr.tolist(), found.indices.tolist()
        ([0, 0, 1], [1])
    """
    name = "find_entries"
    require_readable(name, [pattern])
    row = _listed(row, pattern.shape[0], name, "row")
    col = _listed(col, pattern.shape[1], name, "col")
    require_vector(col, name, "col", row.size)
    if pattern.format == "csc":
        pattern, row, col = pattern.T, col, row
    by_row, sorting = sort_entries(pattern, "csr")
    indptr, sources = _ext.find_entries(name, by_row._sparsity, sorting._sources, row, col)
    return unchecked_pattern("csr", indptr, sources, (row.size, pattern.nnz))
