"""Krylov solvers."""

from .api import bicgstab, cg, gmres, lsmr, minres

__all__ = ["bicgstab", "cg", "gmres", "lsmr", "minres"]
