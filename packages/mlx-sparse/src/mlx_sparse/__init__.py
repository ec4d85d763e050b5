"""Differentiable COO, CSR and CSC arrays for MLX."""

from importlib.metadata import version as _version

from ._array import COOArray, CSCArray, CSRArray, SparseArray, from_pattern, issparse, todense
from ._construct import coo_array, csc_array, csr_array, from_scipy

__version__ = _version("mlx-sparse")

__all__ = [
    "COOArray",
    "CSCArray",
    "CSRArray",
    "SparseArray",
    "coo_array",
    "csc_array",
    "csr_array",
    "from_pattern",
    "from_scipy",
    "issparse",
    "todense",
]
