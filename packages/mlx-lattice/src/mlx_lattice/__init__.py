"""Sparse 3D tensors, convolution and pooling for MLX."""

import sys as _sys
from importlib.metadata import version as _version

from mlx_sparse_kernels import compile, jvp, vjp
from mlx_sparse_kernels.arguments import run_float64_on_cpu as _run_float64_on_cpu

from ._info import backend_info  # checks mlx_sparse, so it must come before anything uses that

# isort: split
from . import _moved_modules, core, interop, io, models, nn, ops  # noqa: F401
from ._plot import plot
from .core import (
    CoordinateManager,
    CoordinateMapKey,
    KernelRelation,
    KernelSpec,
    QuantizedWeight,
    QuantizedWeightLayout,
    SparseTensor,
    SparseTensorComponents,
    dequantize_weight,
    quantize_weight,
)

__version__ = _version("mlx-lattice")

__all__ = [
    "CoordinateManager",
    "CoordinateMapKey",
    "KernelRelation",
    "KernelSpec",
    "QuantizedWeight",
    "QuantizedWeightLayout",
    "SparseTensor",
    "SparseTensorComponents",
    "backend_info",
    "compile",
    "core",
    "dequantize_weight",
    "interop",
    "io",
    "jvp",
    "models",
    "nn",
    "ops",
    "plot",
    "quantize_weight",
    "vjp",
]

for _name in "build_point_voxel_map", "interpolate_point_features":
    setattr(core, _name, getattr(ops, _name))

_run_float64_on_cpu(_sys.modules[__name__], core, interop, io, models, nn, ops)
