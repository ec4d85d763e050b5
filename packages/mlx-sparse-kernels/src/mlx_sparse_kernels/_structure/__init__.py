"""Immutable index structures, and the caches of what is derived from them."""

# Stored pickles name these here.
from .base import Parts, Structure

__all__ = ["Parts", "Structure"]
