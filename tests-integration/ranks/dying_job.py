"""Run by every rank: rank 1 dies in the middle of a solve."""

import os

import mlx.core as mx

import mlx_sparse as ms
from mlx_sparse import distributed

rank = mx.distributed.init(strict=True).rank()
A = distributed.shard(ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(300, 300)))
distributed.cg(A, mx.ones(300)[A.rows], callback=lambda x: os._exit(7) if rank == 1 else None)
print(f"rank {rank} passed", flush=True)
