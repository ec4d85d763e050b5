"""Approximate inverses, for the `M` of an iterative solver."""

from ._preconditioning.amg import AMGPreconditioner, amg
from ._preconditioning.base import Preconditioner
from ._preconditioning.chebyshev import ChebyshevPreconditioner, chebyshev
from ._preconditioning.convert import CallablePreconditioner, aspreconditioner
from ._preconditioning.diagonal import (
    DiagonalPreconditioner,
    IdentityPreconditioner,
    JacobiPreconditioner,
    diagonal,
    identity,
    jacobi,
)
from ._preconditioning.exact import ExactFactorPreconditioner, exact, from_factorized
from ._preconditioning.incomplete import IC0Preconditioner, ILU0Preconditioner, ichol0, ilu0

__all__ = [
    "AMGPreconditioner",
    "CallablePreconditioner",
    "ChebyshevPreconditioner",
    "DiagonalPreconditioner",
    "ExactFactorPreconditioner",
    "IC0Preconditioner",
    "ILU0Preconditioner",
    "IdentityPreconditioner",
    "JacobiPreconditioner",
    "Preconditioner",
    "amg",
    "aspreconditioner",
    "chebyshev",
    "diagonal",
    "exact",
    "from_factorized",
    "ichol0",
    "identity",
    "ilu0",
    "jacobi",
]
