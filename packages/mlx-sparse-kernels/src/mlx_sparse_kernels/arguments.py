"""Conversion of what users pass, with errors that name the operation and the argument.

`INT32_MAX` is the largest dimension, number of entries or coordinate.
"""

from ._arguments import (
    INT32_MAX,
    as_indices,
    as_integer,
    as_shape,
    as_size,
    as_values,
    require_choice,
    widen,
)
from ._float64 import run_float64_on_cpu
from ._structure.coordinates import MAX_COORDINATES

__all__ = [
    "INT32_MAX",
    "MAX_COORDINATES",
    "as_indices",
    "as_integer",
    "as_shape",
    "as_size",
    "as_values",
    "require_choice",
    "run_float64_on_cpu",
    "widen",
]
