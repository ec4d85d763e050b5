"""Eigenvalue and singular value solvers."""

from .api import eigs, eigsh, svds
from .lanczos import lanczos

__all__ = ["eigs", "eigsh", "lanczos", "svds"]
