"""Inner products of two sparse arrays."""

import mlx.core as mx

from .._array import SparseArray
from .._base.stored import require_sparse


def vdot(a: SparseArray, b: SparseArray) -> mx.array:
    """The sum of conj(a) times b over all elements."""
    return require_sparse(a, "vdot").vdot(b)


def dot(a: SparseArray, b: SparseArray) -> mx.array:
    """The sum of a times b over all elements. The matrix product is `a @ b`."""
    return vdot(require_sparse(a, "dot").conj(), require_sparse(b, "dot"))
