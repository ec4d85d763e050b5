"""Operations that keep a subset of the stored entries."""

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern, builders
from mlx_sparse_kernels.builders import Plan
from mlx_sparse_kernels.tracing import evaluate, is_traced

from .._base.dtypes import to_numpy
from .._base.plans import HostArray
from .._base.stored import SparseArray, require_single, require_sparse, result_of, shallow_copy
from .convert import canonical, deduplicate


def subset(pattern: Pattern, keep: mx.array | HostArray) -> tuple[Pattern, Plan]:
    """The entries that the mask keeps, in the same format and order, and the plan for values."""
    return builders.filter_entries(pattern, keep if isinstance(keep, mx.array) else mx.array(keep))


def keep_entries(a: SparseArray, keep: mx.array | HostArray, operation: str) -> SparseArray:
    """The entries that a mask of shape (nnz,) keeps, in the same format and order."""
    a.pattern.require_readable(operation)
    if isinstance(keep, mx.array):
        _require_readable(keep, operation)
        evaluate(keep)
    if np.asarray(keep).all():
        return shallow_copy(a)
    result, plan = subset(a.pattern, keep)
    return result_of(result, plan.apply(a.data), a)


def triangle(a: SparseArray, k: int, *, lower: bool, coo: bool = False) -> SparseArray:
    """The entries on and below, or on and above, diagonal k, as COO or in the same format."""
    pattern, (rows, columns) = a.pattern, a.shape
    pattern.require_readable("tril" if lower else "triu")
    k = max(-rows, min(k, columns))
    band = (-rows, k) if lower else (k, columns)
    result, plan = pattern.derived(
        ("triangle", band, coo), lambda: builders.filter_diagonals(pattern, *band, coo=coo)
    )
    return result_of(result, plan.apply(a.data), a)


def _require_readable(mask: mx.array, operation: str) -> None:
    if is_traced(mask):
        raise ValueError(
            f"[{operation}] the size of the result depends on values that are traced. "
            "Build the structure outside the compiled or mapped function."
        )


def read_mask(mask: mx.array, operation: str) -> HostArray:
    """Copy a mask or an index array to the host, or raise if it is traced."""
    _require_readable(mask, operation)
    return to_numpy(mask)


def eliminate_zeros(a: SparseArray) -> SparseArray:
    """Drop the stored entries that are zero in every matrix of the batch.

    A dropped entry gets a zero derivative. The pattern depends on the values, so call this outside
    `mx.compile` and `mx.vmap`.

    Returns:
        A new array in the same format and order. SciPy's method works in place.

    Example:
        >>> A = ms.diags([1.0, 0.0, 2.0])
        >>> A.nnz, A.eliminate_zeros().nnz
        (3, 2)
    """
    stored = a.data if a.dtype == mx.bool_ else a.data != 0
    keep = mx.any(stored, axis=tuple(range(len(a.batch_shape)))) if a.batch_shape else stored
    return keep_entries(a, keep, "eliminate_zeros")


def find(A: SparseArray) -> tuple[mx.array, mx.array, mx.array]:
    """List the rows, columns and values of the nonzero elements.

    Args:
        A: A sparse array of shape ``(m, n)``, and not a batch.

    Returns:
        Three vectors of one length, sorted by row and then column. Duplicates are summed, and
        stored zeros left out.

    Example:
        >>> [part.tolist() for part in ms.find(ms.csr_array([[0.0, 3.0], [4.0, 0.0]]))]
        [[0, 1], [1, 0], [3.0, 4.0]]
    """
    require_single(require_sparse(A, "find"), "find")
    kept = eliminate_zeros(canonical(A, "coo"))
    return kept.pattern.row, kept.pattern.col, kept.data


def nonzero(a: SparseArray) -> tuple[mx.array, mx.array]:
    """List the rows and columns of the nonzero elements.

    Returns:
        The first two results of `find`.
    """
    return find(a)[:2]


def count_nonzero(a: SparseArray, axis: int | None = None) -> int | mx.array:
    """Count the nonzero elements of one matrix, after summing duplicates.

    Args:
        axis: 0 for each column, 1 for each row, or None for the whole matrix.

    Returns:
        An int, or with an axis int32 of shape ``(n,)`` or ``(m,)``. Unlike `nnz`, it leaves out
        stored zeros.
    """
    require_single(a, "count_nonzero")
    elements = deduplicate(a)
    marks = elements.values != 0
    if axis is None:
        return int(np.count_nonzero(read_mask(marks, "count_nonzero")))
    # float32 counts exactly up to 2^24.
    dtype = mx.float32 if a.nnz <= 2**24 else mx.float64
    with mx.stream(mx.Device(mx.cpu)):
        counts = elements.to_array(marks.astype(dtype)).sum(axis)
        return mx.stop_gradient(counts).astype(mx.int32)
