"""Weights and coordinates of MinkowskiEngine, spconv and TorchSparse, and checkpoints.

None of those libraries is imported, and PyTorch only to read a checkpoint in its format.
"""

from ._interop import convert_coordinates, convert_weight, convolution_options, export_coordinates
from ._load_model import load_model
from ._load_weights import load_weights

__all__ = [
    "convert_coordinates",
    "convert_weight",
    "convolution_options",
    "export_coordinates",
    "load_model",
    "load_weights",
]
