"""Building arrays from buffers, dense arrays, shapes and other sparse arrays."""

from collections.abc import Sequence
from operator import length_hint
from typing import Any, cast

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import as_indices, require_choice, widen
from mlx_sparse_kernels.tracing import is_traced

from .._array import COOArray, CSCArray, CSRArray, SparseArray
from .._base.dtypes import (
    Format,
    as_dtype,
    as_floating,
    as_index_dtype,
    as_operand,
    require_count_fits,
)
from .._base.plans import Indices, apply_plan, coo_pattern, flatten_matrix, gather_plan
from .._base.stored import CLASSES, assemble, from_pattern, issparse
from .._ops.convert import canonical as make_canonical
from .._ops.filter import read_mask
from .._ops.scipy import from_scipy, is_scipy, wrap_scipy


def _as_matrix(array: Any, dtype: Any, operation: str) -> mx.array:
    dense = as_floating(array, operation, "the dense array", dtype)
    if dense.ndim < 2:
        raise ValueError(f"[{operation}] a dense array needs two axes but has shape {dense.shape}.")
    require_count_fits(dense.shape[-2] * dense.shape[-1], operation, "dense elements")
    return dense


def _at_cells(dense: mx.array, cells: Any, index_dtype: mx.Dtype) -> SparseArray:
    """The elements at these ascending flat positions, as CSR."""
    rows, columns = dense.shape[-2:]
    integer = np.int32 if index_dtype == mx.int32 else np.int64
    indptr = np.searchsorted(cells, np.arange(rows + 1) * columns).astype(integer)
    pattern = Pattern.csr((cells % max(columns, 1)).astype(integer), indptr, (rows, columns))
    plan = gather_plan(cells, rows * columns)
    return from_pattern(pattern, apply_plan(plan, flatten_matrix(dense)))


def fromdense(
    array: Any, *, threshold: float = 0.0, dtype: Any = None, index_dtype: mx.Dtype = mx.int32
) -> SparseArray:
    """Convert a dense array to CSR, leaving out its zeros.

    The elements that are kept are differentiable, and a dropped one gets a zero derivative. The
    pattern depends on the values, so call this outside `mx.compile` and `mx.vmap`.

    Args:
        array: Of shape ``(..., m, n)``. A batch stores each position that any of its matrices
            needs.
        threshold: Also drop the elements of at most this magnitude. NaN is always kept.
        dtype: As in `coo_array`.
        index_dtype: `mx.int32` or `mx.int64`.

    Returns:
        A `CSRArray` of shape ``(m, n)``, sorted and without duplicates.

    Example:
        >>> ms.fromdense(mx.array([[3.0, 0.0], [0.01, 4.0]]), threshold=0.1).data.tolist()
        [3.0, 4.0]
    """
    if not threshold >= 0:
        raise ValueError(f"[fromdense] threshold must be at least 0 but is {threshold}.")
    dense = _as_matrix(array, dtype, "fromdense")
    small = widen(mx.abs(mx.stop_gradient(dense))) <= threshold
    kept = mx.any(~small, axis=tuple(range(dense.ndim - 2)))
    cells = np.flatnonzero(read_mask(kept, "fromdense"))
    return _at_cells(dense, cells, as_index_dtype(index_dtype, "fromdense"))


def asarray(
    x: Any, *, threshold: float = 0.0, dtype: Any = None, index_dtype: mx.Dtype = mx.int32
) -> SparseArray:
    """Convert any matrix to a compressed sparse array.

    Args:
        x: A sparse, SciPy or dense array of shape ``(m, n)``.
        threshold: For a dense x, as in `fromdense`.
        dtype: As in `coo_array`.
        index_dtype: For a dense or SciPy x, `mx.int32` or `mx.int64`.

    Returns:
        A `CSRArray`, sorted and without duplicates. One of this package's CSR or CSC arrays comes
        back as it is, unless its type must change.

    Example:
        >>> ms.asarray(np.eye(3))
        CSRArray(shape=(3, 3), nnz=3, dtype=float32)
    """
    if is_scipy(x):
        return from_scipy(x, dtype=dtype, index_dtype=index_dtype)
    if not issparse(x):
        return fromdense(x, threshold=threshold, dtype=dtype, index_dtype=index_dtype)
    return as_block(x.tocsr(canonical=True) if x.format == "coo" else x, "asarray", dtype)


def as_block(x: Any, operation: str, dtype: Any = None, *, double: bool = False) -> SparseArray:
    """A sparse array for a sparse or dense operand of a constructor.

    MLX values keep their zeros, because dropping them would silently zero their gradient.
    """
    if issparse(x):
        wanted = None if dtype is None else as_dtype(dtype, operation)
        return x if wanted is None or wanted == x.dtype else x.astype(wanted)
    if is_scipy(x):
        return wrap_scipy(x, dtype, operation, double=double)
    other = mx.float64 if double else mx.float32
    values = x if dtype is not None else as_operand(x, other, operation, "a block")
    dense = cast(mx.array, mx.atleast_2d(as_floating(values, operation, "a block", dtype)))
    if not any(isinstance(leaf, mx.array) for _, leaf in list[Any](tree_flatten(x))):
        return fromdense(dense)
    require_count_fits(count := dense.shape[-2] * dense.shape[-1], operation)
    return _at_cells(dense, np.arange(count), mx.int32)


def as_blocks(items: Sequence[Any], operation: str, dtype: Any = None) -> list[SparseArray]:
    """Convert each with `as_block`. Host values stay float64 if any operand is float64."""
    double = any((issparse(x) or isinstance(x, mx.array)) and x.dtype == mx.float64 for x in items)
    return [as_block(item, operation, dtype, double=double) for item in items]


def _as_index_array(indices: Any, operation: str) -> Indices:
    """NumPy's integers are left for the pattern, which checks and copies them in one pass."""
    if type(indices) is np.ndarray and indices.dtype.kind in "iu":
        return indices
    return as_indices(indices, operation, "an index array")


def _extent(indices: Indices, operation: str) -> int:
    if (isinstance(indices, mx.array) and is_traced(indices)) or indices.size == 0:
        raise ValueError(f"[{operation}] shape must be given when the indices are traced or empty.")
    return max(int(indices.max()) + 1, 1)


def _from_buffers(format: Format, arg: Sequence[Any], shape: Any, dtype: Any) -> SparseArray:
    operation = f"{format}_array"
    if len(arg) == 2:
        row, col = (_as_index_array(i, operation) for i in (arg[1][0], arg[1][1]))
        shape = (_extent(row, operation), _extent(col, operation)) if shape is None else shape
        pattern = Pattern.coo(row, col, shape)
    else:
        indices, indptr = (_as_index_array(i, operation) for i in arg[1:])
        if shape is None:
            shape = (indptr.size - 1, _extent(indices, operation))[:: 1 if format == "csr" else -1]
        pattern = getattr(Pattern, format)(indices, indptr, shape)
    values = as_floating(arg[0], operation, "data", dtype)
    a = assemble(CLASSES[pattern.format], pattern, values, operation)
    return a if a.format == format else make_canonical(a, format)


def _construct(format: Format, arg: Any, shape: Any, dtype: Any, copy: bool, validate: Any) -> Any:
    operation = f"{format}_array"
    if validate not in (True, False):
        require_choice(validate, ("metadata", "full"), operation, "validate")
    if type(arg) is tuple:
        if len(arg) == 2 and all(isinstance(size, int | np.integer) for size in arg):
            nothing = np.zeros(0, np.int32)
            empty = coo_pattern(nothing, nothing, arg, mx.int32)
            a = from_pattern(empty, as_floating(nothing, operation, "data", dtype)).asformat(format)
        elif (len(arg) == 3 and format != "coo") or (len(arg) == 2 == length_hint(arg[1])):
            a = _from_buffers(format, arg, shape, dtype)
        else:
            more = "" if format == "coo" else " or (data, indices, indptr)"
            raise TypeError(f"[{operation}] a tuple must be (m, n) or (data, (row, col)){more}.")
    elif issparse(arg) or is_scipy(arg):
        a = as_block(arg, operation, dtype)
        if a.format != format:
            a = make_canonical(a, format) if a.format == "coo" else a.asformat(format)
    else:
        a = fromdense(arg, dtype=dtype).asformat(format)
    if shape is not None and tuple(shape) != a.shape:
        raise ValueError(f"[{operation}] shape is {tuple(shape)} but the array has {a.shape}.")
    return a.copy() if copy else a


def coo_array(
    arg: Any,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    copy: bool = False,
    *,
    validate: str | bool = "metadata",
    canonical: bool | None = None,
) -> COOArray:
    """Build a sparse array in coordinate format.

    Entries keep their order. Duplicates stay stored, and count as their sum.

    Args:
        arg: `(data, (row, col))` with shapes ``(..., nnz)``, ``(nnz,)`` and ``(nnz,)``; or a dense,
            sparse or SciPy array; or a shape ``(m, n)``, for an array of zeros.
        shape: ``(m, n)``. By default the smallest that holds the indices.
        dtype: By default that of the data, with `get_default_dtype()` for integers and for NumPy's
            float64.
        copy: Copy the values. Otherwise an array that needs no conversion is returned itself.
        validate: Ignored, as the indices are always checked in full, once for each pattern.
        canonical: Ignored, as it is read from the indices.

    Returns:
        A `COOArray` of shape ``(m, n)``, which is differentiable in `data`.

    Raises:
        ValueError: If an index is out of range, or the lengths do not match.

    Example:
        >>> A = ms.coo_array(([1.0, 2.0, 5.0], ([0, 0, 1], [1, 1, 0])))
        >>> A.nnz, A.todense().tolist()
        (3, [[0.0, 3.0], [5.0, 0.0]])
    """
    return cast(COOArray, _construct("coo", arg, shape, dtype, copy, validate))


def csr_array(
    arg: Any,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    copy: bool = False,
    *,
    validate: str | bool = "metadata",
    sorted_indices: bool = False,
    canonical: bool | None = None,
) -> CSRArray:
    """Build a sparse array in compressed sparse row format.

    From coordinates, entries are sorted and duplicates summed, which assembles a finite-element
    matrix. From `indices` and `indptr`, they stay as given.

    Args:
        arg: `(data, indices, indptr)` with shapes ``(..., nnz)``, ``(nnz,)`` and ``(m + 1,)``, or
            anything that `coo_array` takes.
        shape, dtype, copy: As in `coo_array`.
        validate, sorted_indices, canonical: Ignored, as the indices are always checked in full.

    Returns:
        A `CSRArray` of shape ``(m, n)``, which is differentiable in `data`.

    Example:
        >>> A = ms.csr_array(([1.0, 2.0, 5.0], ([0, 0, 1], [1, 1, 0])))
        >>> A.data.tolist(), A.indices.tolist(), A.indptr.tolist()
        ([3.0, 5.0], [1, 0], [0, 1, 2])
    """
    return cast(CSRArray, _construct("csr", arg, shape, dtype, copy, validate))


def csc_array(
    arg: Any,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    copy: bool = False,
    *,
    validate: str | bool = "metadata",
    sorted_indices: bool = False,
    canonical: bool | None = None,
) -> CSCArray:
    """Build a sparse array in compressed sparse column format.

    From coordinates, entries are sorted and duplicates summed. From `indices` and `indptr`, they
    stay as given.

    Args:
        arg: `(data, indices, indptr)` with shapes ``(..., nnz)``, ``(nnz,)`` and ``(n + 1,)``, or
            anything that `coo_array` takes.
        shape, dtype, copy: As in `coo_array`.
        validate, sorted_indices, canonical: Ignored, as the indices are always checked in full.

    Returns:
        A `CSCArray` of shape ``(m, n)``, which is differentiable in `data`.

    Example:
        >>> ms.csc_array([[1.0, 2.0], [3.0, 0.0]]).data.tolist()  # column by column
        [1.0, 3.0, 2.0]
    """
    return cast(CSCArray, _construct("csc", arg, shape, dtype, copy, validate))
