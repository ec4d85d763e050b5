"""Differentiable direct, iterative and eigenvalue solvers."""

from mlx_sparse_kernels import (
    FactorizationError,
    NotPositiveDefiniteError,
    SingularMatrixError,
    get_suitesparse,
    set_suitesparse,
)

from ._direct import (
    FactorizedSolve,
    SparseCholesky,
    SparseLU,
    cholesky,
    factorized,
    slogdet,
    splu,
    spsolve,
    spsolve_triangular,
)

sparse_cholesky = cholesky
sparse_lu = splu

__all__ = [
    "FactorizationError",
    "FactorizedSolve",
    "NotPositiveDefiniteError",
    "SingularMatrixError",
    "SparseCholesky",
    "SparseLU",
    "cholesky",
    "factorized",
    "get_suitesparse",
    "set_suitesparse",
    "slogdet",
    "sparse_cholesky",
    "sparse_lu",
    "splu",
    "spsolve",
    "spsolve_triangular",
]
