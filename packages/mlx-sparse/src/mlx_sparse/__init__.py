"""Differentiable COO, CSR and CSC arrays for MLX."""

import sys as _sys
from importlib.metadata import version as _version

from mlx_sparse_kernels import compile, jvp, vjp
from mlx_sparse_kernels.arguments import run_float64_on_cpu as _run_float64_on_cpu

from . import csgraph, distributed, graph, linalg, nn, random
from ._array import COOArray, CSCArray, CSRArray, SparseArray
from ._base.precision import PrecisionWarning, get_default_dtype, set_default_dtype
from ._base.stored import from_pattern, issparse
from ._creation.blocks import (
    block_array,
    block_diag,
    bmat,
    hstack,
    kron,
    kronsum,
    tril,
    triu,
    vstack,
)
from ._creation.constructors import asarray, coo_array, csc_array, csr_array, fromdense
from ._creation.diagonals import diags, diags_array, eye, eye_array, identity
from ._devices import is_available, use_cpu, use_device, use_gpu
from ._io.matrix_market import mmread, mmwrite
from ._io.npz import load_npz, save_npz
from ._io.spy import spy
from ._ops.convert import todense
from ._ops.elementwise import add, multiply, subtract
from ._ops.filter import find
from ._ops.matmul import matmul, sampled_matmul
from ._ops.scipy import from_scipy
from ._ops.softmax import softmax
from ._pickle_names import register_former_modules as _register_former_modules
from .random import rand, random_array

from ._ops.format_aliases import (  # isort: skip
    coo_matvec, csr_matvec, csc_matvec, csc_matvec_transpose,
    coo_matmul, csr_matmul, csc_matmul,
    coo_matmat, csr_matmat, csc_matmat,
    coo_batched_matvec, csr_batched_matvec, csc_batched_matvec,
    coo_batched_matmul, csr_batched_matmul, csc_batched_matmul,
    coo_row_sums, csr_row_sums, csc_row_sums,
    coo_col_sums, csr_col_sums, csc_col_sums,
    coo_column_sums, csr_column_sums, csc_column_sums,
    coo_row_norms, csr_row_norms, csc_row_norms,
    coo_col_norms, csr_col_norms, csc_col_norms,
    coo_column_norms, csr_column_norms, csc_column_norms,
    coo_diagonal, csr_diagonal, csc_diagonal,
    coo_trace, csr_trace, csc_trace,
)  # fmt: skip

_register_former_modules()

from_dense = from_numpy = fromdense

__version__ = _version("mlx-sparse")

__all__ = [  # noqa: RUF022
    "COOArray",
    "CSCArray",
    "CSRArray",
    "PrecisionWarning",
    "SparseArray",
    "add",
    "asarray",
    "block_array",
    "block_diag",
    "bmat",
    "compile",
    "coo_array",
    "csc_array",
    "csgraph",
    "csr_array",
    "diags",
    "diags_array",
    "distributed",
    "eye",
    "eye_array",
    "find",
    "from_dense",
    "from_numpy",
    "from_pattern",
    "from_scipy",
    "fromdense",
    "get_default_dtype",
    "graph",
    "hstack",
    "identity",
    "is_available",
    "issparse",
    "jvp",
    "kron",
    "kronsum",
    "linalg",
    "load_npz",
    "matmul",
    "mmread",
    "mmwrite",
    "multiply",
    "nn",
    "rand",
    "random",
    "random_array",
    "sampled_matmul",
    "save_npz",
    "set_default_dtype",
    "softmax",
    "spy",
    "subtract",
    "todense",
    "tril",
    "triu",
    "use_cpu",
    "use_device",
    "use_gpu",
    "vjp",
    "vstack",
    "coo_matvec", "csr_matvec", "csc_matvec", "csc_matvec_transpose",
    "coo_matmul", "csr_matmul", "csc_matmul",
    "coo_matmat", "csr_matmat", "csc_matmat",
    "coo_batched_matvec", "csr_batched_matvec", "csc_batched_matvec",
    "coo_batched_matmul", "csr_batched_matmul", "csc_batched_matmul",
    "coo_row_sums", "csr_row_sums", "csc_row_sums",
    "coo_col_sums", "csr_col_sums", "csc_col_sums",
    "coo_column_sums", "csr_column_sums", "csc_column_sums",
    "coo_row_norms", "csr_row_norms", "csc_row_norms",
    "coo_col_norms", "csr_col_norms", "csc_col_norms",
    "coo_column_norms", "csr_column_norms", "csc_column_norms",
    "coo_diagonal", "csr_diagonal", "csc_diagonal",
    "coo_trace", "csr_trace", "csc_trace",
]  # fmt: skip

_run_float64_on_cpu(
    *(_sys.modules[__name__], distributed, linalg, linalg.preconditioners, nn, random),
    csgraph,
    graph,
    default_dtype=get_default_dtype,
)
