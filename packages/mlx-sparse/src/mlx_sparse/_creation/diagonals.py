"""Arrays given by their diagonals."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_indices, as_integer, as_shape

from .._array import SparseArray
from .._base.dtypes import as_dtype, as_floating, as_format, as_index_dtype, require_count_fits
from .._base.plans import broadcast_values, coo_pattern
from .._base.stored import from_pattern


def _diagonal_size(shape: tuple[int, int], offset: int) -> int:
    return min(*shape, shape[0] + offset, shape[1] - offset)


def _split_diagonals(diagonals: Any, single_offset: bool) -> list[Any]:
    if not isinstance(diagonals, list | tuple):
        rank = diagonals.ndim if hasattr(diagonals, "ndim") else 0
        return [diagonals] if rank == 0 or (rank == 1 and single_offset) else list(diagonals)
    scalars = (not isinstance(d, list | tuple) and not np.ndim(d) for d in diagonals)
    return [diagonals] if single_offset and all(scalars) else list(diagonals)


def diags(
    diagonals: Any,
    offsets: int | Sequence[int] = 0,
    shape: Sequence[int] | None = None,
    format: str | None = None,
    dtype: Any = None,
    *,
    index_dtype: mx.Dtype = mx.int32,
) -> SparseArray:
    """Build a sparse array from its diagonals.

    Each call makes a new pattern. In a loop, build the array once and call `with_data`.

    Args:
        diagonals: One scalar or vector for each offset. A scalar fills its diagonal, and a short
            vector its leading positions. Zeros are stored.
        offsets: 0 is the main diagonal, and positive ones lie above it.
        shape: ``(m, n)``. By default the smallest square that fits.
        format: "csr" by default, "csc" or "coo".
        dtype: As in `coo_array`.
        index_dtype: `mx.int32` or `mx.int64`.

    Returns:
        A sorted sparse array of shape ``(m, n)``, which is differentiable in the diagonals.

    Example:
        >>> ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(3, 3)).todense().tolist()
        [[2.0, -1.0, 0.0], [-1.0, 2.0, -1.0], [0.0, -1.0, 2.0]]
    """
    listed = np.atleast_1d(as_indices(offsets, "diags", "offsets"))
    ks = [as_integer(offset, "diags", "an offset") for offset in listed]
    given = _split_diagonals(diagonals, len(ks) == 1)
    dtype = None if dtype is None else as_dtype(dtype, "diags")
    parts = [as_floating(d, "diags", "a diagonal", dtype) for d in given]
    if len(parts) != len(ks) or not parts:
        raise ValueError(f"[diags] there are {len(parts)} diagonals for {len(ks)} offsets.")
    if len(set(ks)) < len(ks):
        raise ValueError(f"[diags] the offsets must differ but are {ks}.")
    if any(part.ndim > 1 for part in parts):
        raise ValueError("[diags] each diagonal must be a scalar or a vector.")
    if shape is None:
        shape = (max(part.size + abs(k) for part, k in zip(parts, ks, strict=True)),) * 2
    size = as_shape(shape, "diags")

    lengths = [
        _diagonal_size(size, k) if p.size == 1 else p.size for p, k in zip(parts, ks, strict=True)
    ]
    for length, k in zip(lengths, ks, strict=True):
        if not 0 <= length <= _diagonal_size(size, k):
            raise ValueError(f"[diags] the diagonal at offset {k} does not fit in shape {size}.")
    require_count_fits(sum(lengths), "diags")
    along = [np.arange(length, dtype=np.int32) for length in lengths]
    row = np.concatenate([i + max(-k, 0) for i, k in zip(along, ks, strict=True)])
    col = np.concatenate([i + max(k, 0) for i, k in zip(along, ks, strict=True)])
    values = mx.concatenate(list(map(broadcast_values, map(mx.flatten, parts), lengths)))
    a = from_pattern(coo_pattern(row, col, size, as_index_dtype(index_dtype, "diags")), values)
    return a.asformat(as_format(format, "csr", "diags")).sort_indices()


def diags_array(
    diagonals: Any,
    /,
    *,
    offsets: int | Sequence[int] = 0,
    shape: Sequence[int] | None = None,
    format: str | None = None,
    dtype: Any = None,
) -> SparseArray:
    """Build a sparse array from its diagonals, with SciPy's newer signature.

    Args:
        diagonals, offsets, shape, format, dtype: As in `diags`.

    Returns:
        A sorted sparse array, CSR by default.

    Example:
        >>> ms.diags_array([5.0], offsets=1).todense().tolist()
        [[0.0, 5.0], [0.0, 0.0]]
    """
    return diags(diagonals, offsets, shape, format, dtype)


def eye(
    n: int,
    m: int | None = None,
    k: int = 0,
    dtype: Any = None,
    format: str | None = None,
    *,
    index_dtype: mx.Dtype = mx.int32,
) -> SparseArray:
    """Build a sparse array with ones on one diagonal.

    Args:
        n: The number of rows.
        m: The number of columns; n by default.
        k: The diagonal. 0 is the main one, and positive ones lie above it.
        dtype: By default `get_default_dtype()`.
        format, index_dtype: As in `diags`.

    Returns:
        A sorted sparse array of shape ``(n, m)``, CSR by default. It has no entries if the diagonal
        lies outside it.

    Example:
        >>> ms.eye(2, 3, k=1).todense().tolist()
        [[0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    shape, k = as_shape((n, n if m is None else m), "eye"), as_integer(k, "eye", "k")
    ones, k = (1.0, k) if _diagonal_size(shape, k) > 0 else ([], 0)
    return diags(ones, k, shape, format, dtype, index_dtype=index_dtype)


def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: Any = None, format: str | None = None
) -> SparseArray:
    """Build a sparse array with ones on one diagonal, with SciPy's newer signature.

    Args:
        m: The number of rows.
        n: The number of columns; m by default.
        k, dtype, format: As in `eye`.

    Returns:
        A sorted sparse array of shape ``(m, n)``, CSR by default.

    Example:
        >>> ms.eye_array(2, k=-1).todense().tolist()
        [[0.0, 0.0], [1.0, 0.0]]
    """
    return eye(m, n, k, dtype, format)


def identity(
    n: int, dtype: Any = None, format: str | None = None, *, index_dtype: mx.Dtype = mx.int32
) -> SparseArray:
    """Build a sparse identity matrix.

    Args:
        n: The number of rows and of columns.
        dtype, format, index_dtype: As in `eye`.

    Returns:
        A sorted sparse array of shape ``(n, n)``, CSR by default.

    Example:
        >>> ms.identity(1000)
        CSRArray(shape=(1000, 1000), nnz=1000, dtype=float32)
    """
    return eye(n, n, 0, dtype, format, index_dtype=index_dtype)
