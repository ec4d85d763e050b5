"""Norms of a sparse array, or of its rows or columns."""

import math
from numbers import Real
from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import widen

from .._array import SparseArray
from .._base.dtypes import as_axis
from .._base.masks import as_numbers
from .._base.plans import broadcast_rows, eager_on_cpu, max_rows, sum_rows
from .._base.stored import from_pattern, require_single, require_sparse
from .._ops.convert import deduplicate
from .._ops.scipy import sparse_or_none
from .._ops.softmax import occupied_rows
from ._eigen import svds

# From this many values on, saving passes over them is worth waiting for the result.
_MANY = 2**12


def _power_norms(groups: Pattern, sizes: mx.array, p: float) -> mx.array:
    """(sum of sizes^p)^(1/p) over the nonzero sizes in each row, or 0 if there are none."""
    # Divided by the size that has the largest term, so that no power overflows or underflows.
    fixed = mx.stop_gradient(sizes)
    scale = (
        max_rows(groups, fixed)
        if p > 0
        else -max_rows(groups, mx.where(fixed == 0, -mx.inf, -fixed))
    )
    scale = mx.stop_gradient(mx.where(mx.logical_and(scale > 0, scale < mx.inf), scale, 1))
    # Powers are kept away from zero, where an infinite slope would turn the subgradient to NaN.
    ratios = mx.where(fixed == 0, 1, sizes / broadcast_rows(groups, scale))
    totals = sum_rows(groups, mx.where(fixed == 0, 0, ratios**p))
    return mx.where(totals == 0, 0, scale * mx.where(totals == 0, 1, totals) ** (1 / p))


def _vector_norms(a: SparseArray, order: Any, axis: int) -> mx.array:
    """The norm of each row (axis 1) or column (axis 0)."""
    if order is None or order == 2:
        return a.row_norms() if axis == 1 else a.col_norms()
    if not isinstance(order, Real) or math.isnan(order):
        raise ValueError(f"[norm] along one axis, ord must be a number but is {order!r}.")
    sizes, p = abs(a), float(order)
    if p == 0:
        return sizes.astype(bool).sum(axis).astype(sizes.dtype)
    if p == 1 or (p > 0 and a.shape[axis] == 0):
        return sizes.sum(axis)
    if math.isinf(p):
        return sizes.max(axis) if p > 0 else sizes.min(axis)
    norms = _power_norms(sizes.pattern if axis == 1 else sizes.pattern.T, sizes.data, p)
    if p > 0:
        return norms
    # A zero to a negative power is infinite, and the root of that is zero.
    has_zeros = (sizes != 0).sum(axis) < a.shape[axis]
    return mx.where(mx.isnan(norms), norms, mx.where(has_zeros, 0, norms))


def _frobenius(a: SparseArray) -> mx.array:
    if a.nnz == 0:
        return abs(a).sum()
    elements = deduplicate(a)
    values = elements.mask_duplicates(elements.values)
    if values.dtype == mx.complex64:
        values = mx.concatenate([values.real, values.imag], -1)
    if values.ndim == 1 and values.size > _MANY and eager_on_cpu():
        # One pass is enough, unless the total shows that squares overflowed or underflowed.
        column = values[:, None]
        if 1e-20 < (squares := float(kernels.column_inner(column, column))) < math.inf:
            return mx.array(math.sqrt(squares), values.dtype)
    # Divided by the largest magnitude, so that no square overflows or underflows.
    scale = mx.abs(mx.stop_gradient(values)).max(-1, keepdims=True)
    scale = mx.stop_gradient(mx.where(mx.logical_and(scale > 0, scale < mx.inf), scale, 1))
    ratios = (values / scale)[..., None]
    total = kernels.column_inner(ratios, ratios).squeeze(-1)
    # The root is kept away from zero, where its infinite slope would turn the subgradient to NaN.
    result = mx.where(total == 0, 0, scale * mx.sqrt(mx.where(total == 0, 1, total)))
    return elements.pattern.guard(result.squeeze(-1))


def _matrix_norm(a: SparseArray, order: Any) -> mx.array:
    if order in (None, "fro", "f"):
        return _frobenius(a)
    # Empty rows and columns add nothing, and may be too many to list.
    shape, a = a.shape, from_pattern(occupied_rows(occupied_rows(a.pattern).T).T, a.data)
    if order == 2 and (min(a.shape) <= 1 or a.nnz == 0):
        return _frobenius(a)
    if order == 2:
        require_single(a, "norm")
        largest: mx.array = svds(a, 1, return_singular_vectors=False)[0]
        return largest
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError(
            f'[norm] for a matrix, ord must be None, "fro", 1, -1, 2, inf or -inf but is {order!r}.'
        )
    if 0 in a.shape:
        return abs(a).sum()
    sums = abs(a).sum(axis := 1 if math.isinf(order) else 0)
    if order > 0:
        return sums.max(-1)
    least, left_out = sums.min(-1), a.shape[1 - axis] < shape[1 - axis]
    return mx.where(mx.isnan(least), least, 0) if left_out else least


def norm(x: SparseArray, ord: Any = None, axis: Any = None) -> mx.array:
    """Compute a norm of a sparse array, or that of each row or column.

    The spectral norm, `ord=2` of a matrix, comes from `svds`. So it takes no batch and no traced
    array, and has first derivatives only.

    Args:
        x: A sparse array of shape ``(m, n)``.
        ord: For a matrix: None or "fro" for the Frobenius norm, 1 or -1 for the largest or smallest
            column sum of magnitudes, inf or -inf for that of rows, or 2. For rows or columns: any
            number, as in `numpy.linalg.norm`, and 2 by default.
        axis: 0 for each column, 1 for each row, and None or a pair for the matrix.

    Returns:
        Shape ``(..., n)``, ``(..., m)`` or ``(...)``: float64 for float64 values, and otherwise
        float32.

    Example:
        >>> A = ms.csr_array([[3.0, 0.0], [4.0, 0.0]])
        >>> ms.linalg.norm(A).item(), ms.linalg.norm(A, 1, axis=1).tolist()
        (5.0, [3.0, 4.0])
    """
    a = as_numbers(require_sparse(x if (found := sparse_or_none(x)) is None else found, "norm"))
    a = a.with_data(widen(a.data))
    given = (0, 1) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = [as_axis(i, "norm") for i in given]
    if len(axes) == 1:
        return _vector_norms(a, ord, axes[0])
    if sorted(axes) != [0, 1]:
        raise ValueError(f"[norm] axis must name one axis or both but is {axis}.")
    return _matrix_norm(a.T if axes[0] else a, ord)
