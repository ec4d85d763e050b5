"""The softmax of stored elements."""

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import widen

from .._base.dtypes import as_axis
from .._base.masks import as_numbers
from .._base.plans import host_coords, is_hypersparse
from .._base.stored import SparseArray, require_sparse
from .convert import deduplicate


def occupied_rows(pattern: Pattern) -> Pattern:
    """The same entries, without the empty rows if those far outnumber them."""
    if pattern.traced or not is_hypersparse(pattern.shape[0], pattern.nnz):
        return pattern

    def build() -> Pattern:
        row, col = host_coords(pattern, "softmax")
        rows, row = np.unique(row, return_inverse=True)
        return Pattern.coo(row, col, (len(rows), pattern.shape[1]))

    return pattern.derived("occupied rows", build)


def softmax(A: SparseArray, axis: int = -1) -> SparseArray:
    """Compute the softmax of the stored entries along an axis.

    Entries that are not stored take no part, so an empty row stays empty.

    Args:
        A: A real sparse array of shape ``(m, n)``.
        axis: 1 or -1 to normalize each row, 0 for each column.

    Returns:
        A sparse array with the pattern of A, after duplicates are summed.

    Example:
        >>> ms.softmax(ms.csr_array([[1.0, 0.0, 1.0]])).todense().tolist()
        [[0.5, 0.0, 0.5]]
    """
    A = as_numbers(require_sparse(A, "softmax"))
    if A.dtype == mx.complex64:
        raise TypeError("[softmax] the values must be real but are complex64.")
    elements = deduplicate(A.with_data(widen(A.data)))
    groups = elements.pattern if as_axis(axis, "softmax") == 1 else elements.pattern.T
    scores = elements.values
    if elements.first is not None:
        scores = mx.where(elements.first, scores, -mx.inf)
    weights = kernels.segment_softmax(occupied_rows(groups), scores[..., None]).squeeze(-1)
    return elements.to_array(weights.astype(A.dtype))
