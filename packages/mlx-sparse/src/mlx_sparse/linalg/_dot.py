"""Inner products of two sparse arrays."""

import mlx.core as mx

from .._array import SparseArray
from ._arguments import as_matrix


def vdot(a: SparseArray, b: SparseArray) -> mx.array:
    """The sum of conj(a) times b over all elements."""
    return as_matrix(a, "vdot", b).vdot(as_matrix(b, "vdot", a))


def dot(a: SparseArray, b: SparseArray) -> mx.array:
    """The sum of a times b over all elements. The matrix product is `a @ b`."""
    return vdot(as_matrix(a, "dot", b).conj(), as_matrix(b, "dot", a))
