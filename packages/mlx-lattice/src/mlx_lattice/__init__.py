"""Sparse 3D tensors, convolution and pooling for MLX."""

from importlib.metadata import version as _version
from typing import Any

import mlx.core as mx

from mlx_sparse_kernels import compile, jvp, vjp

from . import (
    _sparse_check,  # noqa: F401  (must run before anything uses mlx_sparse)
    core,
    interop,
    io,
    models,
    nn,
    ops,
)
from ._plot import plot
from .core import (
    CoordinateManager,
    CoordinateMapKey,
    KernelRelation,
    KernelSpec,
    SparseTensor,
    SparseTensorComponents,
)

__version__ = _version("mlx-lattice")

__all__ = [
    "CoordinateManager",
    "CoordinateMapKey",
    "KernelRelation",
    "KernelSpec",
    "SparseTensor",
    "SparseTensorComponents",
    "backend_info",
    "compile",
    "core",
    "interop",
    "io",
    "jvp",
    "models",
    "nn",
    "ops",
    "plot",
    "vjp",
]


def backend_info() -> dict[str, Any]:
    """The package's version, and the devices on which its operations can be called."""
    capabilities = {"cpu": True, "metal": mx.metal.is_available(), "mlir": False}
    return {"version": __version__, "capabilities": capabilities}
