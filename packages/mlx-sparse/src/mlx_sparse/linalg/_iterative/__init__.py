"""Krylov solvers, one to a file. `method` has the protocol that they follow."""

from .bicgstab import bicgstab
from .cg import cg
from .gmres import gmres
from .lsmr import lsmr
from .lsqr import lsqr
from .minres import minres

__all__ = ["bicgstab", "cg", "gmres", "lsmr", "lsqr", "minres"]
