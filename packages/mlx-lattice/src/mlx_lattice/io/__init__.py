"""Point clouds and sparse tensors in files."""

from ._cloud import PointCloud
from ._points import read_points, write_points

__all__ = ["PointCloud", "read_points", "write_points"]
