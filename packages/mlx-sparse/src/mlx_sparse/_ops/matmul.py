"""Matrix products."""

from typing import Any, overload

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, builders
from mlx_sparse_kernels.arguments import require_choice

from .._base.dtypes import as_operand
from .._base.masks import combining_masks
from .._base.plans import broadcast_rows, coo_pattern, host_coords, is_hypersparse, widest_index
from .._base.stored import SparseArray, issparse, require_sparse, result_of
from .convert import canonical, deduplicate
from .reduce import stored_counts
from .scipy import sparse_or_none


def _renumbered(left: Pattern, right: Pattern) -> tuple[Pattern, Pattern, Pattern]:
    """The factors without their empty rows and columns, and their product in the full shape."""
    (i, k), (k_again, j) = host_coords(left, "matmul"), host_coords(right, "matmul")
    rows, i = np.unique(i, return_inverse=True)
    columns, j = np.unique(j, return_inverse=True)
    inner, both = np.unique(np.concatenate([k, k_again]), return_inverse=True)
    small_left = Pattern.coo(i, both[: left.nnz], (len(rows), len(inner)))
    small_right = Pattern.coo(both[left.nnz :], j, (len(inner), len(columns)))
    row, col = host_coords(kernels.product_pattern(small_left, small_right), "matmul")
    shape, index_dtype = (left.shape[0], right.shape[1]), widest_index([left, right])
    return small_left, small_right, coo_pattern(rows[row], columns[col], shape, index_dtype)


def _is_diagonal(pattern: Pattern) -> bool:
    """Whether it is square and stores just its whole diagonal, in order."""
    if not pattern.shape[0] == pattern.shape[1] == pattern.nnz:
        return False
    return pattern.derived(
        "is diagonal",
        lambda: (
            pattern.canonical and builders.filter_diagonals(pattern, 0, 0)[0].nnz == pattern.nnz
        ),
    )


def _sparse_times_sparse(a: SparseArray, b: SparseArray) -> SparseArray:
    left, right, full = a.pattern, b.pattern, None
    if left.shape[1] != right.shape[0]:
        raise ValueError(
            f"[matmul] the inner dimensions must match, but the shapes are {a.shape} and {b.shape}."
        )
    left.require_readable("matmul")
    right.require_readable("matmul")
    # A diagonal factor scales rows or columns, and so keeps the other's pattern.
    widest = widest_index([left, right])
    if _is_diagonal(left) and right.canonical and right.index_dtype == widest:
        return canonical(b.with_data(broadcast_rows(right, a.data) * b.data), left.format)
    if _is_diagonal(right) and left.canonical and left.index_dtype == widest:
        return a.with_data(a.data * broadcast_rows(left.T, b.data))
    if is_hypersparse(max(*left.shape, *right.shape), left.nnz + right.nnz):
        left, right, full = left.derived(
            "renumbered", lambda: _renumbered(a.pattern, b.pattern), right
        )
    elif left.format == "csc":
        mask = kernels.product_pattern(right.T, left.T)
        return result_of(mask.T, kernels.masked_spgemm(mask, right.T, b.data, left.T, a.data), a, b)
    mask = kernels.product_pattern(left, right)
    values = kernels.masked_spgemm(mask, left, a.data, right, b.data)
    product = result_of(mask if full is None else full, values, a, b)
    return product if product.format == a.format else product.asformat(a.format)


def _sparse_times_dense(a: SparseArray, x: mx.array, reduce: str) -> mx.array:
    if reduce == "sum":
        return kernels.spmm(a.pattern, a.data, x)
    if x.ndim == 1:
        return _sparse_times_dense(a, x[:, None], reduce).squeeze(-1)
    elements = deduplicate(a)
    pattern, values = elements.pattern, elements.values
    if reduce == "max":
        return kernels.segment_max(pattern, values, x)
    if reduce == "min":
        return 0 - kernels.segment_max(pattern, -values, x)
    values = elements.mask_duplicates(values.astype(mx.result_type(values, x, mx.float32)))
    counts = mx.maximum(stored_counts(elements, pattern), 1).astype(values.dtype)
    mean = kernels.spmm(pattern, values / broadcast_rows(pattern, counts), x)
    return mean.astype(mx.result_type(a.dtype, x.dtype))


@overload
def matmul(a: SparseArray, b: mx.array, *, reduce: str = ...) -> mx.array: ...
@overload
def matmul(a: Any, b: Any, *, reduce: str = ...) -> Any: ...
@combining_masks
def matmul(a: Any, b: Any, *, reduce: str = "sum") -> Any:
    """Multiply two matrices, of which one or both are sparse.

    This is `a @ b`, and also takes an MLX array on the left, which the operator cannot. Batches
    broadcast as in NumPy.

    Args:
        a: Sparse of shape ``(m, n)``, or dense of shape ``(n,)`` or ``(..., m, n)``.
        b: Sparse of shape ``(n, k)``, or dense of shape ``(n,)`` or ``(..., n, k)``.
        reduce: With a dense operand, how to combine the terms of the stored elements: "sum",
            "mean", "max" or "min". No terms give 0. A tie goes to the lowest index.

    Returns:
        A dense array of shape ``(..., m, k)``, without the axis that a vector lacks. Two sparse
        arrays give a sparse one in the format of a, sorted and without duplicates.

    Example:
        >>> A, x = ms.csr_array([[1.0, 1.0], [0.0, 1.0]]), mx.array([2.0, 5.0])
        >>> ms.matmul(A, x).tolist(), ms.matmul(A, x, reduce="max").tolist()
        ([7.0, 5.0], [5.0, 5.0])
    """
    if reduce != "sum":
        require_choice(reduce, ("sum", "mean", "max", "min"), "matmul", "reduce")
    if issparse(a) and isinstance(b, mx.array):
        return _sparse_times_dense(a, b, reduce)
    dtype = (a if issparse(a) else require_sparse(b, "matmul")).dtype
    left, right = sparse_or_none(a, dtype), sparse_or_none(b, dtype)
    if left is not None and right is not None:
        if reduce != "sum":
            raise ValueError(f'[matmul] two sparse operands need reduce="sum" but got {reduce!r}.')
        return _sparse_times_sparse(left, right)
    if left is not None:
        return matmul(left, as_operand(b, dtype, "matmul", "the right operand"), reduce=reduce)
    x = as_operand(a, dtype, "matmul", "the left operand")
    if x.shape[-1:] != b.shape[:1]:
        raise ValueError(
            f"[matmul] the left operand must have {b.shape[0]} columns but has shape {x.shape}."
        )
    if x.ndim == 1:
        return _sparse_times_dense(b.T, x, reduce)
    return _sparse_times_dense(b.T, x.swapaxes(-1, -2), reduce).swapaxes(-1, -2)


def sampled_matmul(mask: SparseArray, p: Any, q: Any) -> SparseArray:
    """Compute a dense product at the stored positions of a sparse array alone (SDDMM).

    Args:
        mask: A sparse array of shape ``(m, n)``. Its values are ignored, and get a zero derivative.
        p: Dense, of shape ``(..., m, k)``.
        q: Dense, of shape ``(..., k, n)``.

    Returns:
        The elements of `p @ q` on the pattern of `mask`, after duplicates are summed.

    Example:
        >>> p = mx.array([[1.0, 2.0], [3.0, 4.0]])
        >>> ms.sampled_matmul(ms.eye(2), p, p.T).todense().tolist()
        [[5.0, 0.0], [0.0, 25.0]]
    """
    require_sparse(mask, "sampled_matmul")
    p, q = (as_operand(x, mask.dtype, "sampled_matmul", n) for x, n in ((p, "p"), (q, "q")))
    m, n = mask.shape
    if q.ndim < 2 or q.shape[-1] != n or p.shape[-2:] != (m, q.shape[-2]):
        raise ValueError(
            f"[sampled_matmul] p and q must have shapes (..., {m}, k) and (..., k, {n}) "
            f"but have {p.shape} and {q.shape}."
        )
    if not mx.issubdtype(mx.result_type(p, q), mx.inexact):
        p = p.astype(mx.float32)
    elements = deduplicate(mask)
    return elements.to_array(kernels.sddmm(elements.pattern, p, q.swapaxes(-1, -2)))
