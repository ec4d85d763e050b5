"""Integer powers of a square matrix."""

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_integer

from .._array import SparseArray
from .._base.stored import require_sparse
from .._creation.diagonals import eye
from .._ops.scipy import sparse_or_none


def matrix_power(A: SparseArray, power: int) -> SparseArray:
    """Multiply a square matrix by itself, by repeated squaring.

    `A ** power` is the power of each element instead.

    Args:
        A: A sparse array of shape ``(n, n)``.
        power: An integer, at least 0. The power 0 is the identity.

    Returns:
        A canonical sparse array in the format of ``A``.

    Example:
        >>> ms.linalg.matrix_power(ms.csr_array([[1.0, 1.0], [0.0, 1.0]]), 5).todense().tolist()
        [[1.0, 5.0], [0.0, 1.0]]
    """
    a = require_sparse(A if (found := sparse_or_none(A)) is None else found, "matrix_power")
    power = as_integer(power, "matrix_power", "power", least=0)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"[matrix_power] needs a square array but got shape {a.shape}.")
    if power == 0:
        identity = eye(a.shape[0], dtype=mx.float32, format=a.format, index_dtype=a.index_dtype)
        identity = identity.with_data(mx.ones((*a.batch_shape, identity.nnz)))
        return identity.astype(a.dtype)
    result = a
    for bit in bin(power)[3:]:
        result = result @ result
        result = result @ a if bit == "1" else result
    return result.sum_duplicates()
