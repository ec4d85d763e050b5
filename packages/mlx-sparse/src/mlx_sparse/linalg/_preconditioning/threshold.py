"""Incomplete LU with dropping and pivoting."""

from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import require_choice

from ..._array import SparseArray
from ..._creation.constructors import csc_array, csr_array
from .._arguments import as_columns, working_type
from .._linear_map import LinearMap, sparse_map
from .base import Preconditioner, square_matrix
from .exact import inverse_map


class IncompleteLU(Preconditioner):
    """The result of `spilu`.

    Attributes:
        L: The lower factor, in CSC, with its diagonal of ones.
        U: The upper factor, in CSC.
        perm_r: ``(n,)``. As in SciPy, ``(L @ U)[perm_r][:, perm_c]`` approximates the matrix.
        perm_c: ``(n,)``.

    Example:
        >>> ms.linalg.spilu(ms.csc_array([[0.0, 2.0], [4.0, 0.0]])).U.nnz
        2
    """

    kind = "spilu"
    L: SparseArray
    U: SparseArray
    perm_r: mx.array
    perm_c: mx.array

    def solve(self, x: Any, trans: str = "N") -> mx.array:
        """Multiply by the approximate inverse.

        Args:
            x: ``(n,)`` or ``(..., n, k)``.
            trans: "N" for the matrix, "T" for its transpose and "H" for its adjoint.

        Returns:
            An array of the shape of ``x``, differentiable in ``x``.
        """
        require_choice(trans, ("N", "T", "H"), self.kind, "trans")
        if trans == "N":
            return super().solve(x)
        columns, restore = as_columns(x, self.shape[0], self.dtype, self.kind, "x")
        columns = columns.astype(working_type(columns.dtype, self.dtype))
        if trans == "H":
            return restore(self._map.H(columns))
        return restore(mx.conj(self._map.H(mx.conj(columns))))

    __call__ = solve


def _row_selection(rows: mx.array) -> LinearMap:
    size = rows.size
    return sparse_map(csr_array((mx.ones(size), rows, mx.arange(size + 1)), shape=(size, size)))


def _inverse_permutation(order: mx.array) -> mx.array:
    return mx.array(np.argsort(np.array(order)), mx.int32)


def spilu(
    A: SparseArray,
    drop_tol: float | None = None,
    fill_factor: float | None = None,
    *,
    diag_pivot_thresh: float | None = None,
) -> IncompleteLU:
    """Compute an incomplete LU factorization that drops small entries and pivots.

    Rows and columns are scaled, large entries are moved to the diagonal, and the order is chosen
    for little fill, so zeros on the diagonal do no harm. A pivot that comes out zero is replaced
    by a small one. The factors have no derivative, and as the ``M`` of a solver they need none.

    Args:
        A: One sparse array of shape ``(n, n)``, not traced by `mx.compile` or `mx.vmap`.
        drop_tol: Entries below this, relative to their row and column, are dropped. 1e-4 by
            default.
        fill_factor: The factors keep at most this many times the entries of ``A``. 10 by default.
        diag_pivot_thresh: From 0 to 1. The diagonal is the pivot if it is at least this much of the
            largest entry in its column. 0.1 by default.

    Returns:
        A preconditioner, with ``solve(b, trans="N")`` and the factors.

    Raises:
        FactorizationError: If ``A`` is not finite, or no order puts nonzeros all along its
            diagonal.

    Example:
        >>> A = ms.csc_array([[0.0, 2.0], [4.0, 1.0]])
        >>> x, info = ms.linalg.gmres(A, mx.array([2.0, 5.0]), M=ms.linalg.spilu(A))
        >>> x.round(3).tolist()
        [1.0, 1.0]
    """
    matrix = square_matrix(A, "spilu").tocsc(canonical=True)
    rules = {"drop_tol": drop_tol, "fill_factor": fill_factor}
    rules["diag_pivot_thresh"] = diag_pivot_thresh
    given = {name: value for name, value in rules.items() if value is not None}
    lower, upper, rows, columns = kernels.threshold_lu(matrix.pattern, matrix.data, **given)

    perm_r, perm_c = _inverse_permutation(rows), _inverse_permutation(columns)
    action, triangles = _row_selection(rows), {}
    for name, method, (pattern, values) in (("L", "lower", lower), ("U", "upper", upper)):
        factors = kernels.factor(pattern, values, method)
        factors.check("spilu")
        action = inverse_map(factors).compose(action)
        triangles[name] = csc_array((values, pattern.indices, pattern.indptr), shape=matrix.shape)
    action = _row_selection(perm_c).compose(action)
    nnz = lower[0].nnz + upper[0].nnz
    return IncompleteLU(
        action, matrix.shape[0], matrix.dtype, nnz, perm_r=perm_r, perm_c=perm_c, **triangles
    )
