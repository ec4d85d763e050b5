"""Operations that keep a subset of the stored entries."""

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.tracing import is_traced

from .._base.dtypes import to_numpy
from .._base.plans import HostArray, apply_plan, gather_plan, host_coords
from .._base.stored import SparseArray, require_single, require_sparse, result_of, shallow_copy
from .convert import canonical, deduplicate


def subset(pattern: Pattern, keep: HostArray) -> tuple[Pattern, Pattern]:
    """The entries that the mask keeps, in the same format and order, and the plan for values."""
    entries = np.flatnonzero(keep)
    if pattern.format == "coo":
        row, col = (np.asarray(indices)[entries] for indices in (pattern.row, pattern.col))
        result = Pattern.coo(row, col, pattern.shape)
    else:
        indices = np.asarray(pattern.indices)[entries]
        indptr = np.searchsorted(entries, np.asarray(pattern.indptr)).astype(indices.dtype)
        result = getattr(Pattern, pattern.format)(indices, indptr, pattern.shape)
    return result, gather_plan(entries.astype(np.int32), pattern.nnz)


def triangle(a: SparseArray, k: int, *, lower: bool) -> SparseArray:
    """The entries on and below, or on and above, diagonal k."""
    pattern, sign = a.pattern, 1 if lower else -1
    k = max(-a.shape[0], min(k, a.shape[1]))

    def build() -> tuple[Pattern, Pattern]:
        row, col = host_coords(pattern, "tril" if lower else "triu")
        return subset(pattern, sign * (col - row) <= sign * k)

    result, plan = pattern.derived(("triangle", k, lower), build)
    return result_of(result, apply_plan(plan, a.data), a)


def read_mask(mask: mx.array, operation: str) -> HostArray:
    """Copy a mask or an index array to the host, or raise if it is traced."""
    if is_traced(mask):
        raise ValueError(
            f"[{operation}] the size of the result depends on values that are traced. "
            "Build the structure outside the compiled or mapped function."
        )
    return to_numpy(mask)


def eliminate_zeros(a: SparseArray) -> SparseArray:
    """Drop the stored entries that are zero in every matrix of the batch.

    Unlike SciPy's, this returns a new array. A dropped entry has no derivative.
    """
    a.pattern.require_readable("eliminate_zeros")
    anywhere = mx.any(a.data != 0, axis=tuple(range(len(a.batch_shape))))
    keep = read_mask(anywhere, "eliminate_zeros")
    if keep.all():
        return shallow_copy(a)
    result, plan = subset(a.pattern, keep)
    return result_of(result, apply_plan(plan, a.data), a)


def find(A: SparseArray) -> tuple[mx.array, mx.array, mx.array]:
    """The rows, columns and values of the nonzero elements, sorted by row and then column."""
    require_single(require_sparse(A, "find"), "find")
    kept = eliminate_zeros(canonical(A, "coo"))
    return kept.pattern.row, kept.pattern.col, kept.data


def nonzero(a: SparseArray) -> tuple[mx.array, mx.array]:
    """The rows and columns of the nonzero elements, sorted by row and then column."""
    return find(a)[:2]


def count_nonzero(a: SparseArray, axis: int | None = None) -> int | mx.array:
    """The number of nonzero elements, after summing duplicates."""
    require_single(a, "count_nonzero")
    elements = deduplicate(a)
    marks = elements.to_array((elements.values != 0).astype(mx.float32))
    if axis is None:
        return int(np.count_nonzero(read_mask(marks.data, "count_nonzero")))
    with mx.stream(mx.Device(mx.cpu)):
        return mx.stop_gradient(marks.sum(axis, mx.float64)).astype(mx.int32)
