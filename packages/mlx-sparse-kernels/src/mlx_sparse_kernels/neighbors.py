"""Exact searches among points of any dimension, within each batch, on the CPU's threads."""

from ._ops.neighbors import farthest_point_sample, knn, radius_search

__all__ = ["farthest_point_sample", "knn", "radius_search"]
