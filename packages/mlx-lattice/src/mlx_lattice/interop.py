"""Weights and coordinates of MinkowskiEngine, spconv and TorchSparse.

None of those libraries, nor PyTorch, is imported.
"""

from ._interop import (
    convert_coordinates,
    convert_weight,
    convolution_options,
    export_coordinates,
    load_weights,
)

__all__ = [
    "convert_coordinates",
    "convert_weight",
    "convolution_options",
    "export_coordinates",
    "load_weights",
]
