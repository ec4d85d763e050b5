"""The Laplacian of a graph."""

from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.arguments import widen

from .._base.masks import as_numbers
from .._base.stored import from_pattern
from .._creation.constructors import as_block


def _diagonal_pattern(size: int, format: str) -> Pattern:
    steps = np.arange(size + 1, dtype=np.int32)
    pattern: Pattern = getattr(Pattern, "csc" if format == "csc" else "csr")(
        steps[:-1], steps, (size, size)
    )
    return pattern


def laplacian(
    A: Any,
    normed: bool = False,
    return_diag: bool = False,
    use_out_degree: bool = False,
    *,
    dtype: Any = None,
    symmetrized: bool = False,
) -> Any:
    """Compute the Laplacian ``D - A`` of a graph, differentiably.

    Self-loops are left out, and D holds the degrees: the sums of the columns of A.

    Args:
        A: The weights of the edges, or a mask, of shape ``(n, n)``.
        normed: Give ``I - D^(-1/2) A D^(-1/2)`` instead. A node of degree 0 gets a 0 on the
            diagonal, and scales its edges by 1.
        return_diag: Also return the degrees. If `normed`, return their square roots, with 1 for 0.
        use_out_degree: Sum the rows of A instead of its columns.
        dtype: By default that of A.
        symmetrized: Use ``A + A.H`` in place of A.

    Returns:
        A canonical sparse array in the format of A, with the whole diagonal stored. With
        `return_diag`, a pair of that and an array of shape ``(..., n)``.

    Example:
        >>> ms.csgraph.laplacian(ms.csr_array([[0.0, 2.0], [2.0, 0.0]])).todense().tolist()
        [[2.0, -2.0], [-2.0, 2.0]]
    """
    given = as_block(as_numbers(A), "laplacian", dtype)
    size = given.shape[0]
    if size != given.shape[1]:
        raise ValueError(f"[laplacian] needs a square array but got shape {given.shape}.")
    a = given.with_data(widen(given.data))
    a = a + a.H if symmetrized else a
    pattern = a.pattern
    loops = pattern.derived("is self-loop", lambda: mx.equal(pattern.row, pattern.col))
    a = a.with_data(mx.where(loops, 0, a.data))
    diagonal = degrees = a.sum(1 if use_out_degree else 0)
    if normed:
        isolated = mx.stop_gradient(degrees) == 0
        degrees = mx.sqrt(mx.where(isolated, 1, degrees))
        diagonal = mx.logical_not(isolated).astype(a.dtype)
        scale = 1 / degrees
        a = a * scale[..., None] * scale[..., None, :]
    positions = pattern.derived("diagonal pattern", lambda: _diagonal_pattern(size, pattern.format))
    result = (from_pattern(positions, diagonal) - a).asformat(given.format).astype(given.dtype)
    return (result, degrees.astype(given.dtype)) if return_diag else result
