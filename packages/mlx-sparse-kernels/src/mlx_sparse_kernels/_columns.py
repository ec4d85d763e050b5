"""What a loop of products needs around them: work on columns, and a way to forget the past."""

import mlx.core as mx

from . import _ext
from ._arrays import StreamOrDevice


def _on_cpu(stream: StreamOrDevice) -> bool:
    device = mx.default_device() if stream is None else getattr(stream, "device", stream)
    return bool(device == mx.cpu)


def column_inner(a: mx.array, b: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """The inner product of each pair of columns, conjugating `a`. The CPU sums in double precision.

    Args:
        a: (..., n, k).
        b: (..., n, k).

    Returns:
        (..., 1, k), in at least float32.
    """
    if _on_cpu(stream):
        return _ext.column_inner(a, b, stream)
    wide = a.astype(mx.result_type(a.dtype, mx.float32), stream=stream)
    terms = mx.multiply(mx.conj(wide, stream=stream), b, stream=stream)
    return mx.sum(terms, axis=-2, keepdims=True, stream=stream)


def column_combine(
    alpha: mx.array, x: mx.array, beta: mx.array, y: mx.array, *, stream: StreamOrDevice = None
) -> mx.array:
    """`alpha * x + beta * y` in one pass. Where beta is zero, `y` may hold anything, even NaN.

    Args:
        alpha: (..., 1, k).
        x: (..., n, k).
        beta: (..., 1, k).
        y: (..., n, k).

    Returns:
        (..., n, k), in at least float32.
    """
    if _on_cpu(stream):
        return _ext.column_combine(alpha, x, beta, y, stream)
    with mx.stream(stream or mx.default_device()):
        wide = beta.astype(mx.result_type(beta.dtype, mx.float32))
        return alpha * x + wide * mx.where(mx.logical_and(beta == 0, ~mx.isfinite(mx.abs(y))), 0, y)


def evaluate(*arrays: mx.array) -> None:
    """`mx.eval` for library code, which may be called between an inner transform and an outer one.

    There `mx.eval` and `item` cut the graph, and the outer derivative silently loses terms.
    """
    _ext.evaluate(arrays)


def detach(*arrays: mx.array) -> None:
    """Evaluate the arrays and make them constants, in place. Traced arrays are left alone.

    Inside `mx.grad`, MLX keeps the graph behind every array, even behind `mx.stop_gradient`, so a
    loop's memory grows with each step unless it detaches its state. No derivative passes through
    a detached array, so pass only arrays that you made for the purpose.
    """
    if not _ext.is_traced(arrays):
        _ext.settle(arrays)


def in_transform() -> bool:
    """Whether the caller runs inside `mx.grad`, `mx.jvp`, `mx.vmap` or `mx.compile`."""
    return _ext.in_transform()
