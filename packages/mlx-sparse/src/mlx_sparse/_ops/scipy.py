"""Conversion to and from SciPy, which is imported only to build one of its arrays."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern, builders, files

from .._base.dtypes import as_floating, as_format, as_index_dtype, to_numpy
from .._base.masks import is_mask
from .._base.stored import SparseArray, from_pattern, issparse, require_single
from .convert import canonical as make_canonical
from .filter import eliminate_zeros


def is_scipy(x: object) -> bool:
    return hasattr(x, "tocoo") and not issparse(x)


def wrap_scipy(matrix: Any, dtype: Any, operation: str, *, double: bool = False) -> SparseArray:
    """Convert COO, CSR or CSC without reordering the entries. Other formats become COO.

    With `double` and no `dtype`, real values are float64.
    """
    if double and dtype is None and matrix.dtype.kind != "c":
        dtype = mx.float64
    if matrix.ndim != 2:
        raise ValueError(f"[{operation}] needs two axes but got shape {matrix.shape}.")
    if matrix.format in ("csr", "csc"):
        pattern = getattr(Pattern, matrix.format)(matrix.indices, matrix.indptr, matrix.shape)
    else:
        matrix = matrix.tocoo()
        pattern = Pattern.coo(matrix.row, matrix.col, matrix.shape)
    return from_pattern(pattern, as_floating(matrix.data, operation, "data", dtype))


def sparse_or_none(x: Any, other: mx.Dtype | None = None) -> "SparseArray | None":
    """Convert to SparseArray; None if not sparse. float64 is kept if `other` is float64."""
    if not is_scipy(x):
        return x if issparse(x) else None
    return wrap_scipy(x, None, "from_scipy", double=other is not None and other == mx.float64)


def from_scipy(
    matrix: Any,
    *,
    format: str = "csr",
    dtype: Any = None,
    index_dtype: mx.Dtype = mx.int32,
    canonical: bool = True,
) -> SparseArray:
    """Copy a SciPy sparse array or matrix.

    Args:
        matrix: Of shape ``(m, n)``, in any of SciPy's formats.
        format: "csr", "csc" or "coo".
        dtype: By default complex64 for complex data and otherwise `get_default_dtype()`. So pass
            `mx.float64` to keep double precision.
        index_dtype: `mx.int32` or `mx.int64`.
        canonical: Sort the entries and sum duplicates.

    Returns:
        A sparse array of shape ``(m, n)`` that shares no memory with the matrix.

    Example:
        >>> import scipy.sparse
        >>> ms.from_scipy(scipy.sparse.identity(3))
        CSRArray(shape=(3, 3), nnz=3, dtype=float32)
    """
    if not is_scipy(matrix):
        raise TypeError(f"[from_scipy] needs a SciPy sparse array but got {type(matrix).__name__}.")
    wanted = as_format(format, "csr", "from_scipy", ValueError)
    a = wrap_scipy(matrix, dtype, "from_scipy")
    integer = as_index_dtype(index_dtype, "from_scipy")
    a = from_pattern(builders.with_index_dtype(a.pattern, integer), a.data)
    a = make_canonical(a, wanted) if canonical else a.asformat(wanted)
    mx.eval(a)
    return a


def to_scipy(a: SparseArray) -> Any:
    """Copy one matrix to SciPy.

    A mask loses its stored False entries, which SciPy's graph routines would take for edges.

    Returns:
        A SciPy sparse array in the same format. Half types become float32.
    """
    require_single(a, "to_scipy")
    if is_mask(a):
        kept = eliminate_zeros(a)
        return to_scipy(kept.with_data(kept.data)).astype(bool)
    scipy_sparse = files.import_extra("scipy.sparse", "to_scipy")
    first, second = map(to_numpy, a.pattern.decompose().arrays)
    data = to_numpy(a.data)
    data = data.astype(np.result_type(data, np.float32), copy=False)
    buffers = (data, (first, second)) if a.format == "coo" else (data, first, second)
    return getattr(scipy_sparse, f"{a.format}_array")(buffers, shape=a.shape)
