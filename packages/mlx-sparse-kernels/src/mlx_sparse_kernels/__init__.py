"""Differentiable sparse primitives for MLX."""

from importlib.metadata import version as _version

from . import (
    _mlx_check,  # noqa: F401  (must run before the extension loads)
    arguments,
    files,
    tracing,
)
from ._algebra import masked_spgemm, product_pattern, union_pattern
from ._channels import channel_affine, channel_sums, join_channels
from ._columns import column_combine, column_inner
from ._compile import compile
from ._container import Container, pack, unpack
from ._coordinates import CoordinateTable, hash_coordinates, map_kernel, map_neighbors
from ._derivatives import jvp, vjp
from ._factor import (
    Factorization,
    FactorizationError,
    NotPositiveDefiniteError,
    SingularMatrixError,
    factor,
    incomplete_lu,
)
from ._operations import relation_matmul, relation_outer, sddmm, segment_argmax, segment_max, spmm
from ._pattern import Pattern
from ._relation import Relation
from ._runtime import (
    available_instruction_sets,
    get_instruction_set,
    get_num_threads,
    set_instruction_set,
    set_num_threads,
)
from ._structure import Parts, Structure
from ._suitesparse import get_suitesparse, set_suitesparse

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
    "available_instruction_sets",
    "channel_affine",
    "channel_sums",
    "column_combine",
    "column_inner",
    "compile",
    "factor",
    "files",
    "get_instruction_set",
    "get_num_threads",
    "get_suitesparse",
    "hash_coordinates",
    "incomplete_lu",
    "join_channels",
    "jvp",
    "map_kernel",
    "map_neighbors",
    "masked_spgemm",
    "pack",
    "product_pattern",
    "relation_matmul",
    "relation_outer",
    "sddmm",
    "segment_argmax",
    "segment_max",
    "set_instruction_set",
    "set_num_threads",
    "set_suitesparse",
    "spmm",
    "tracing",
    "union_pattern",
    "unpack",
    "vjp",
]
