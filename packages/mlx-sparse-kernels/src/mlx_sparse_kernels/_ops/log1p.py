"""The logarithm that count data goes through."""

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, require_arrays


def log1p(x: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Compute `mx.log1p`, in vectors and on all threads for float32 and float64 on the CPU.

    Args:
        x: Of any shape and type.
        stream: The stream or device to run on.

    Returns:
        The natural logarithm of `1 + x`.

    Example:
        >>> kernels.log1p(mx.array([0.0, -1.0])).tolist()
        [0.0, -inf]
    """
    require_arrays("log1p", x=x)
    return _ext.log1p(x, stream)
