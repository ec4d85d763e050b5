"""Products and orthogonalization on NumPy's arrays, for loops that decide each step on the host."""

from ._ops.host import HostMatrix, combine_rows, orthogonalize

__all__ = ["HostMatrix", "combine_rows", "orthogonalize"]
