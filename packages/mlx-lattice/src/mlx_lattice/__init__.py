"""Sparse 3D tensors, convolution and pooling for MLX."""

from importlib.metadata import version as _version

from . import (
    _sparse_check,  # noqa: F401  (must run before anything uses mlx_sparse)
    core,
    io,
    ops,
)
from .core import CoordinateManager, SparseTensor

__version__ = _version("mlx-lattice")

__all__ = ["CoordinateManager", "SparseTensor", "core", "io", "ops"]
