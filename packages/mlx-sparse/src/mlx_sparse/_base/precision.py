"""The default value type, and warnings of lost precision."""

import sys
import warnings
from typing import Any

import mlx.core as mx
import numpy as np

HOW_TO_GET_FLOAT64 = (
    "Build the matrix in double precision from the start, with ms.set_default_dtype(mx.float64) "
    "or dtype=mx.float64."
)
HOW_TO_GET_COMPLEX128 = (
    "For double precision, keep the real and imaginary parts in float64 and solve with "
    "linalg.spsolve_complex."
)

_default_dtype = mx.float32


class PrecisionWarning(UserWarning):
    """Single precision may have changed a value or a solution.

    It is given when:

    - Rounding a float32 or complex64 system may have changed a direct solve's result by over 1%.
    - complex128 is asked for, or a complex value is narrowed while the default type is float64.
    - An integer that float32 cannot hold becomes a stored value.

    Example:
        >>> import warnings
        >>> warnings.simplefilter("error", ms.PrecisionWarning)  # or "ignore"
    """


def get_default_dtype() -> mx.Dtype:
    """Get the type that real values take when none is asked for.

    Returns:
        `mx.float32`, unless `set_default_dtype` has changed it.

    Example:
        >>> ms.get_default_dtype()
        mlx.core.float32
    """
    return _default_dtype


def set_default_dtype(dtype: Any) -> None:
    """Set the type that real values take when none is asked for, in all threads.

    It applies to integers, Python floats and NumPy's float64 in constructors and readers, and to
    the last two as operands. Values that already have a narrower floating type keep it. MLX
    computes in float64 only on the CPU.

    Args:
        dtype: float32 or float64, by MLX's name or NumPy's.

    Example:
        >>> ms.set_default_dtype(mx.float64)
        >>> ms.eye(2).dtype
        mlx.core.float64
        >>> ms.set_default_dtype(mx.float32)
    """
    global _default_dtype
    if (name := name_of(dtype)) not in ("float32", "float64") or dtype is None:
        raise TypeError(f"[set_default_dtype] dtype must be float32 or float64 but is {dtype!r}.")
    _default_dtype = getattr(mx, name)


def name_of(dtype: Any) -> str:
    """The name of an MLX or NumPy type."""
    if isinstance(dtype, mx.Dtype) or (isinstance(dtype, str) and dtype == "bfloat16"):
        return str(dtype).removeprefix("mlx.core.")
    try:
        return str(np.dtype(dtype).name)
    except TypeError:
        return repr(dtype)


def warn(operation: str, message: str) -> None:
    """Warn at the user's line. Python shows a message once for each line, so it holds no figure."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("mlx_sparse"):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"[{operation}] {message}", PrecisionWarning, stacklevel=level)


def warn_of_complex64(operation: str) -> None:
    warn(operation, f"MLX has no complex128, so this is complex64. {HOW_TO_GET_COMPLEX128}")


def warn_of_rounded_integers(integers: np.ndarray[Any, Any], operation: str) -> None:
    if integers.size == 0 or max(integers.max(), -float(integers.min())) <= 2**24:
        return
    with np.errstate(invalid="ignore", over="ignore"):
        if (integers.astype(np.float32).astype(integers.dtype) != integers).any():
            warn(operation, f"float32 rounds some of these integers. {HOW_TO_GET_FLOAT64}")
