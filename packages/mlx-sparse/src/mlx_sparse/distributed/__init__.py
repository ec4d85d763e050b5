"""Sparse matrices split by rows over the ranks of `mx.distributed`."""

from ._array import DistributedArray, even_share, from_local_rows, shard
from ._exchange import gather
from ._solve import cg

__all__ = ["DistributedArray", "cg", "even_share", "from_local_rows", "gather", "shard"]
