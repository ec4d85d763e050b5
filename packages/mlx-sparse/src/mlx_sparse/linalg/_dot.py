"""Inner products of two sparse arrays."""

import mlx.core as mx

from .._array import SparseArray
from ._arguments import as_matrix


def vdot(a: SparseArray, b: SparseArray) -> mx.array:
    """Compute the inner product of two sparse arrays, conjugating the first.

    Args:
        a, b: Sparse arrays of one shape ``(m, n)``.

    Returns:
        The sum of conj(a) times b over all elements, as a dense array with the batch's shape.

    Example:
        >>> A = ms.diags([3j, 4j])
        >>> ms.linalg.vdot(A, A).real.item()
        25.0
    """
    return as_matrix(a, "vdot", b).vdot(as_matrix(b, "vdot", a))


def dot(a: SparseArray, b: SparseArray) -> mx.array:
    """Compute the inner product of two sparse arrays, without conjugating.

    The matrix product is `a @ b`.

    Args:
        a, b: Sparse arrays of one shape ``(m, n)``.

    Returns:
        The sum of a times b over all elements, as a dense array with the batch's shape.

    Example:
        >>> ms.linalg.dot(ms.diags([3.0, 4.0]), ms.diags([1.0, 2.0])).item()
        11.0
    """
    return vdot(as_matrix(a, "dot", b).conj(), as_matrix(b, "dot", a))
