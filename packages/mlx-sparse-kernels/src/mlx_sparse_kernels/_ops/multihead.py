"""The softmax and the weighted sum of attention over stored entries, for several heads at once.

The CPU has kernels that take an entry's heads side by side. On a GPU the heads become a batch axis
of `spmm` and `sddmm`, which runs them in parallel already.
"""

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, widen
from .._structure.pattern import Pattern
from .products import _sparsity, sddmm, segment_argmax, spmm


def _softmax_as_batch(
    pattern: Pattern, scores: mx.array, safe: bool, stream: StreamOrDevice
) -> mx.array:
    ones = mx.broadcast_to(mx.array(1, scores.dtype), (pattern.shape[1], 1), stream=stream)
    scores = scores.swapaxes(-1, -2, stream=stream)
    fixed = mx.stop_gradient(scores, stream=stream)
    # An empty row's -1 picks the last score, which no entry then reads.
    largest = segment_argmax(pattern, fixed, ones, stream=stream)
    peaks = mx.take_along_axis(mx.expand_dims(fixed, -1, stream=stream), largest, -2, stream=stream)
    peaks = mx.maximum(peaks, mx.finfo(scores.dtype).min, stream=stream)
    shifted = mx.subtract(scores, sddmm(pattern, peaks, ones, stream=stream), stream=stream)
    weights = mx.exp(shifted, stream=stream)
    totals = spmm(pattern, weights, ones, stream=stream)
    if safe:
        totals = mx.where(mx.equal(totals, 0, stream=stream), 1, totals, stream=stream)
    result = mx.divide(weights, sddmm(pattern, totals, ones, stream=stream), stream=stream)
    return result.swapaxes(-1, -2, stream=stream)


def segment_softmax(
    pattern: Pattern, scores: mx.array, *, safe: bool = False, stream: StreamOrDevice = None
) -> mx.array:
    """Compute the softmax over the entries of each row, for each head. Duplicates stay apart.

    Args:
        pattern: Of shape (m, n).
        scores: Real, of shape (..., nnz, heads).
        safe: Give zeros, and not NaN, for a row whose scores are all minus infinity.
        stream: The stream or device to run on.

    Returns:
        (..., nnz, heads).

    Example:
        >>> pattern = kernels.Pattern.coo([0, 1, 0], [0, 1, 2], (2, 3))
        >>> kernels.segment_softmax(pattern, mx.zeros((3, 1))).tolist()
        [[0.5], [1.0], [0.5]]
    """
    sparsity = _sparsity("segment_softmax", Pattern, pattern, scores=scores)
    if not mx.issubdtype(scores.dtype, mx.floating):
        raise TypeError(f"[segment_softmax] scores must be real floats but are {scores.dtype}.")
    wide = widen(scores, stream=stream)
    # Lazy, so on a GPU it only checks the shapes.
    result = _ext.segment_softmax(sparsity, wide, bool(safe), stream)
    if _ext.stream_is_gpu(stream) and wide.dtype == mx.float32 and result.size:
        result = _softmax_as_batch(pattern, wide, safe, stream)
    return pattern.guard(result.astype(scores.dtype, stream=stream))


def multihead_spmm(
    pattern: Pattern, weights: mx.array, x: mx.array, *, stream: StreamOrDevice = None
) -> mx.array:
    """`spmm` for each head: y[i, h] = sum of weights[p, h] * x[j, h] over entries p at (i, j).

    Args:
        pattern: Of shape (m, n).
        weights: (..., nnz, heads).
        x: (..., n, heads, k).
        stream: The stream or device to run on.

    Returns:
        (..., m, heads, k).

    Example:
        >>> pattern = kernels.Pattern.coo([0, 0], [0, 1], (1, 2))
        >>> weights = mx.array([[1.0, 10.0], [2.0, 20.0]])
        >>> kernels.multihead_spmm(pattern, weights, mx.ones((2, 2, 1))).tolist()
        [[[3.0], [30.0]]]
    """
    sparsity = _sparsity("multihead_spmm", Pattern, pattern, weights=weights, x=x)
    dtype, (entries, rows) = mx.result_type(weights, x), (pattern.nnz, pattern.shape[1])
    if not mx.issubdtype(dtype, mx.inexact):
        raise TypeError(f"[multihead_spmm] values must be floats or complex64 but are {dtype}.")
    if x.ndim < 3 or x.shape[-3] != rows or weights.shape[-2:] != (entries, x.shape[-2]):
        raise ValueError(
            f"[multihead_spmm] weights and x must have shapes (..., {entries}, heads) and "
            f"(..., {rows}, heads, k) but have {weights.shape} and {x.shape}."
        )
    if x.shape[-2] == 1 or dtype == mx.complex64 or _ext.stream_is_gpu(stream):
        weights, x = weights.swapaxes(-1, -2, stream=stream), x.swapaxes(-2, -3, stream=stream)
        return spmm(pattern, weights, x, stream=stream).swapaxes(-2, -3, stream=stream)
    result = _ext.multihead_spmm(sparsity, weights, x, stream)
    return pattern.guard(result.astype(dtype, stream=stream))
