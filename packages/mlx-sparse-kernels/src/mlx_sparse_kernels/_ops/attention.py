"""Attention within groups of rows."""

import math
from numbers import Real
from typing import Any

import mlx.core as mx
import numpy as np

from .. import _ext
from .._arguments import (
    INT32_MAX,
    StreamOrDevice,
    as_indices,
    require_arrays,
    require_type,
    require_vector,
)
from .._tracing import evaluate, is_traced


def _as_offsets(given: Any, name: str, operand: str, rows: int, stream: StreamOrDevice) -> mx.array:
    offsets = as_indices(given, "attention", name)
    require_vector(offsets, "attention", name)
    if is_traced(offsets):
        # The kernels check them, so narrowing must keep bad ones bad.
        if offsets.dtype.size > 4:
            offsets = mx.clip(offsets.astype(mx.int64, stream), -1, INT32_MAX, stream=stream)
        return offsets.astype(mx.int32, stream)
    evaluate(offsets)
    host = np.array(offsets)
    faults = (host < 0) | (host > rows)
    faults[1:] |= host[1:] < host[:-1]
    if faults.any():
        at = int(faults.argmax())
        after = f" after {host[at - 1]}" if at else ""
        raise ValueError(
            f"[attention] {name} must not decrease, and must lie between 0 and the {rows} rows of "
            f"{operand}, but {name}[{at}] is {host[at]}{after}."
        )
    return mx.array(host.astype(np.int32, copy=False))


def attention(
    q: mx.array,
    k: mx.array,
    v: mx.array,
    offsets: Any,
    *,
    scale: float | None = None,
    key_offsets: Any = None,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Compute softmax(scale * q k^T) v for each head, within each group of rows.

    The scores are never stored, for any derivative either, so memory follows the rows. Groups may
    have any lengths. A row that is in no group is padding: it is not read, and its result and
    gradients are zero. So are those of a query whose group has no keys.

    Args:
        q: Real queries of shape ``(..., rows, heads, dim)``. Leading axes broadcast as a batch.
        k: Keys of shape ``(..., key_rows, heads, dim)``.
        v: Values of shape ``(..., key_rows, heads, value_dim)``.
        offsets: Integers of shape ``(groups + 1,)``. Group ``i`` is the rows
            ``offsets[i]:offsets[i + 1]``.
        scale: The factor of the scores, by default ``1 / sqrt(dim)``.
        key_offsets: The groups of ``k`` and ``v``, for cross attention. Without it, they have the
            rows and the groups of ``q``.
        stream: Where to run.

    Returns:
        An array of shape ``(..., rows, heads, value_dim)``. Half types accumulate in float32.

    Raises:
        ValueError: If offsets decrease or lie outside the rows. Offsets that are traced by
            ``mx.compile`` or ``mx.vmap`` cannot be read, and bad ones then give NaN everywhere.

    Example:
        >>> q = k = mx.zeros((3, 1, 4))
        >>> v = mx.array([1.0, 3.0, 7.0]).reshape(3, 1, 1)
        >>> kernels.attention(q, k, v, [0, 2, 3]).flatten().tolist()
        [2.0, 2.0, 7.0]
    """
    require_arrays("attention", q=q, k=k, v=v)
    for name, operand in {"q": q, "k": k, "v": v}.items():
        if operand.ndim < 3:
            raise ValueError(
                f"[attention] {name} must have the axes (rows, heads, dim) "
                f"but has shape {operand.shape}."
            )
    if scale is None:
        scale = max(q.shape[-1], 1) ** -0.5
    require_type(scale, Real, "attention", "scale")
    if not math.isfinite(scale):
        raise ValueError(f"[attention] scale must be finite but is {scale}.")
    rows, key_rows = q.shape[-3], k.shape[-3]
    offsets = _as_offsets(offsets, "offsets", "q", rows, stream)
    if key_offsets is not None:
        key_offsets = _as_offsets(key_offsets, "key_offsets", "k", key_rows, stream)
    elif key_rows == rows:
        key_offsets = offsets
    else:
        raise ValueError(
            f"[attention] without key_offsets, k must have the {rows} rows of q "
            f"but has shape {k.shape}."
        )
    return _ext.attention((offsets, key_offsets, q, k, v), float(scale), stream)[0]
