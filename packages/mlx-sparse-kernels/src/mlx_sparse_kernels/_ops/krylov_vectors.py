"""Inner products and linear combinations of columns, for the iterative solvers."""

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, require_arrays


def column_inner(a: mx.array, b: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Compute the inner product of each pair of columns, conjugating `a`.

    The CPU sums in double precision.

    Args:
        a: (..., n, k).
        b: (..., n, k).
        stream: The stream or device to run on.

    Returns:
        (..., 1, k), in at least float32.

    Example:
        >>> kernels.column_inner(mx.ones((2, 2)), mx.array([[1.0, 2.0], [3.0, 4.0]])).tolist()
        [[4.0, 6.0]]
    """
    require_arrays("column_inner", a=a, b=b)
    return _ext.column_inner(a, b, stream)


def column_combine(
    alpha: mx.array, x: mx.array, beta: mx.array, y: mx.array, *, stream: StreamOrDevice = None
) -> mx.array:
    """Compute `alpha * x + beta * y` in one pass.

    Where beta is zero, `y` may hold anything, even NaN.

    Args:
        alpha: (..., 1, k).
        x: (..., n, k).
        beta: (..., 1, k).
        y: (..., n, k).
        stream: The stream or device to run on.

    Returns:
        (..., n, k), in at least float32.

    Example:
        >>> x, two = mx.array([[1.0], [2.0]]), mx.array([[2.0]])
        >>> kernels.column_combine(two, x, two, x).tolist()
        [[4.0], [8.0]]
    """
    require_arrays("column_combine", alpha=alpha, x=x, beta=beta, y=y)
    return _ext.column_combine(alpha, x, beta, y, stream)
