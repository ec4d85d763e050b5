"""The softmax of stored elements."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern

from .._base.dtypes import as_axis, widen
from .._base.plans import (
    is_hypersparse,
    positions,
    row_maxima,
    row_totals,
    spread_rows,
)
from .._base.stored import require_sparse
from .convert import merged

if TYPE_CHECKING:
    from .._array import SparseArray


def _occupied_rows(pattern: Pattern) -> Pattern:
    row, col = positions(pattern, "softmax")
    rows, row = np.unique(row, return_inverse=True)
    return Pattern.coo(row, col, (len(rows), pattern.shape[1]))


def softmax(A: SparseArray, axis: int = -1) -> SparseArray:
    """The softmax of the stored elements of each row (axis 1) or column (axis 0).

    Positions that are not stored count as minus infinity. The result has A's pattern, unless that
    repeats a position.
    """
    if require_sparse(A, "softmax").dtype == mx.complex64:
        raise TypeError("[softmax] the values must be real but are complex64.")
    elements = merged(A.with_data(widen(A.data)))
    groups = elements.pattern if as_axis(axis, "softmax") == 1 else elements.pattern.T
    if is_hypersparse(groups.shape[0], groups.nnz) and not groups.traced:
        groups = groups.derived("occupied rows", functools.partial(_occupied_rows, groups))
    peaks = spread_rows(groups, row_maxima(groups, mx.stop_gradient(elements.values)))
    weights = elements.once(mx.exp(elements.values - peaks))
    return elements.finish(
        (weights / spread_rows(groups, row_totals(groups, weights))).astype(A.dtype)
    )
