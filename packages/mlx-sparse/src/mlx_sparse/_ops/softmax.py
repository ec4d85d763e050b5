"""The softmax of stored elements."""

import functools

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import widen

from .._base.dtypes import as_axis
from .._base.masks import as_numbers
from .._base.plans import broadcast_rows, host_coords, is_hypersparse, max_rows, sum_rows
from .._base.stored import SparseArray, require_sparse
from .convert import deduplicate


def _occupied_rows(pattern: Pattern) -> Pattern:
    row, col = host_coords(pattern, "softmax")
    rows, row = np.unique(row, return_inverse=True)
    return Pattern.coo(row, col, (len(rows), pattern.shape[1]))


def softmax(A: SparseArray, axis: int = -1) -> SparseArray:
    """Compute the softmax of the stored elements of each row (axis 1) or column (axis 0).

    Positions that are not stored count as minus infinity. The result has A's pattern, after
    duplicates are summed.
    """
    A = as_numbers(require_sparse(A, "softmax"))
    if A.dtype == mx.complex64:
        raise TypeError("[softmax] the values must be real but are complex64.")
    elements = deduplicate(A.with_data(widen(A.data)))
    groups = elements.pattern if as_axis(axis, "softmax") == 1 else elements.pattern.T
    if is_hypersparse(groups.shape[0], groups.nnz) and not groups.traced:
        groups = groups.derived("occupied rows", functools.partial(_occupied_rows, groups))
    peaks = broadcast_rows(groups, max_rows(groups, mx.stop_gradient(elements.values)))
    weights = elements.mask_duplicates(mx.exp(elements.values - peaks))
    totals = broadcast_rows(groups, sum_rows(groups, weights))
    return elements.to_array((weights / totals).astype(A.dtype))
