"""Differentiable sparse primitives for MLX."""

import sys as _sys
from importlib.metadata import version as _version

from . import (
    _pickling,
    _runtime,  # noqa: F401  (checks MLX's version, so it must come before the extension loads)
    arguments,
    builders,
    files,
    host,
    multigrid,
    neighbors,
    recurrences,
    tracing,
)
from ._ops.attention import attention
from ._ops.channels import batch_norm, channel_affine, channel_sums, join_channels
from ._ops.factor import (
    Factorization,
    FactorizationError,
    NotPositiveDefiniteError,
    SingularMatrixError,
    factor,
    incomplete_lu,
)
from ._ops.krylov_vectors import column_combine, column_inner
from ._ops.log1p import log1p
from ._ops.multihead import multihead_spmm, segment_softmax
from ._ops.products import (
    masked_spgemm,
    relation_matmul,
    relation_outer,
    sddmm,
    segment_argmax,
    segment_max,
    spmm,
)
from ._ops.quantized import quantized_relation_matmul
from ._ops.rows import gelu, layer_norm, sigmoid, silu, softmax
from ._ops.suitesparse import get_suitesparse, set_suitesparse
from ._ops.threshold_lu import threshold_lu
from ._runtime.cpu_settings import (
    available_instruction_sets,
    get_instruction_set,
    get_num_threads,
    set_instruction_set,
    set_num_threads,
)
from ._structure.base import Parts, Structure
from ._structure.coordinates import (
    CoordinateTable,
    hash_coordinates,
    map_kernel,
    map_kernels,
    map_neighbors,
)
from ._structure.pattern import Pattern
from ._structure.pattern_algebra import product_pattern, union_pattern
from ._structure.relation import Relation
from ._transforms.compile import compile
from ._transforms.container import Container, pack, unpack
from ._transforms.derivatives import jvp, vjp

__version__ = _version("mlx-sparse-kernels")

__all__ = [
    "Container",
    "CoordinateTable",
    "Factorization",
    "FactorizationError",
    "NotPositiveDefiniteError",
    "Parts",
    "Pattern",
    "Relation",
    "SingularMatrixError",
    "Structure",
    "arguments",
    "attention",
    "available_instruction_sets",
    "batch_norm",
    "builders",
    "channel_affine",
    "channel_sums",
    "column_combine",
    "column_inner",
    "compile",
    "factor",
    "files",
    "gelu",
    "get_instruction_set",
    "get_num_threads",
    "get_suitesparse",
    "hash_coordinates",
    "host",
    "incomplete_lu",
    "join_channels",
    "jvp",
    "layer_norm",
    "log1p",
    "map_kernel",
    "map_kernels",
    "map_neighbors",
    "masked_spgemm",
    "multigrid",
    "multihead_spmm",
    "neighbors",
    "pack",
    "product_pattern",
    "quantized_relation_matmul",
    "recurrences",
    "relation_matmul",
    "relation_outer",
    "sddmm",
    "segment_argmax",
    "segment_max",
    "segment_softmax",
    "set_instruction_set",
    "set_num_threads",
    "set_suitesparse",
    "sigmoid",
    "silu",
    "softmax",
    "spmm",
    "threshold_lu",
    "tracing",
    "union_pattern",
    "unpack",
    "vjp",
]

_pickling.stabilize_names(__name__)

arguments.run_float64_on_cpu(_sys.modules[__name__], multigrid)
