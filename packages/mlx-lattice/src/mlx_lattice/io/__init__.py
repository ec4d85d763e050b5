"""Point clouds and sparse tensors in files."""

from ._cloud import PointCloud
from ._reading import read_points
from ._tensors import load, save
from ._writing import check_writable, write_points

__all__ = ["PointCloud", "check_writable", "load", "read_points", "save", "write_points"]
