"""Immutable index structures, and the caches of what is derived from them."""

from .base import Parts, Structure  # noqa: F401  (stored pickles name these here)
