"""Eigenvalue and singular value solvers."""

from .api import eigs, eigsh, svds
from .lanczos import lanczos
from .lobpcg import lobpcg

__all__ = ["eigs", "eigsh", "lanczos", "lobpcg", "svds"]
