"""Differentiable direct, iterative and eigenvalue solvers."""

from mlx_sparse_kernels import (
    FactorizationError,
    NotPositiveDefiniteError,
    SingularMatrixError,
    get_suitesparse,
    set_suitesparse,
)

from . import preconditioners
from ._complex import spsolve_complex
from ._condition import condest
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
from ._dot import dot, vdot
from ._eigen import eigs, eigsh, lanczos, lobpcg, svds
from ._exponential import expm_multiply
from ._iterative import bicgstab, cg, gmres, lsmr, lsqr, minres
from ._iterative.implicit_diff import ConvergenceError
from ._iterative.result import SolverInfo
from ._norm import norm
from ._operator import LinearOperator, aslinearoperator
from ._power import matrix_power
from ._preconditioning.threshold import IncompleteLU, spilu

sparse_cholesky = cholesky
sparse_lu = splu

__all__ = [
    "ConvergenceError",
    "FactorizationError",
    "FactorizedSolve",
    "IncompleteLU",
    "LinearOperator",
    "NotPositiveDefiniteError",
    "SingularMatrixError",
    "SolverInfo",
    "SparseCholesky",
    "SparseLU",
    "aslinearoperator",
    "bicgstab",
    "cg",
    "cholesky",
    "condest",
    "dot",
    "eigs",
    "eigsh",
    "expm_multiply",
    "factorized",
    "get_suitesparse",
    "gmres",
    "lanczos",
    "lobpcg",
    "lsmr",
    "lsqr",
    "matrix_power",
    "minres",
    "norm",
    "preconditioners",
    "set_suitesparse",
    "slogdet",
    "sparse_cholesky",
    "sparse_lu",
    "spilu",
    "splu",
    "spsolve",
    "spsolve_complex",
    "spsolve_triangular",
    "svds",
    "vdot",
]
