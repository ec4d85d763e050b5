"""Point clouds and sparse tensors in files."""

from ._cloud import PointCloud
from ._dispatch import read_points, write_points
from ._tensors import load, save

__all__ = ["PointCloud", "load", "read_points", "save", "write_points"]
