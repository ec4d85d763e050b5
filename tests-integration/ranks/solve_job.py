"""Run by every rank: holds distributed.cg against NumPy and the solver of one process."""

import mlx.core as mx
import numpy as np
import scipy.sparse
from twins import random_array

import mlx_sparse as ms
from mlx_sparse import distributed

world = mx.distributed.init(strict=True)
rank, size = world.rank(), world.size()
rng = np.random.default_rng(0)  # the same on every rank

n = 11
half = scipy.sparse.random_array((n, n), density=0.2, random_state=rng)
matrix = (half @ half.T + scipy.sparse.diags_array(np.arange(1.0, n + 1) ** 2)).tocsr()
whole = ms.from_scipy(matrix, dtype=mx.float64)
b = random_array(rng, (n, 2), mx.float64)


def loss(solve):
    return lambda A, b: (solve(A, b, rtol=1e-12)[0] ** 3).sum()


def slope(solve):
    return lambda A, b: (mx.grad(loss(solve), 1)(A, b) ** 2).sum()


solution = np.linalg.solve(matrix.toarray(), np.array(b))
_, alone = ms.linalg.cg(whole, b, rtol=1e-12, return_info=True)
no_rows_on_rank_0 = slice(*np.linspace(0, n, size, dtype=int)[[max(rank - 1, 0), rank]].tolist())
for rows in distributed.even_share(n), no_rows_on_rank_0:
    A = distributed.from_local_rows(whole[rows, :])
    x, info = distributed.cg(A, b[rows], rtol=1e-12, return_info=True)
    np.testing.assert_allclose(distributed.gather(x), solution, atol=1e-10)
    assert info.converged
    assert abs(info.iterations - alone.iterations) <= 1
    entries = slice(*matrix.indptr[[rows.start, rows.stop]].tolist())
    for function in loss, slope:
        dA, db = mx.grad(function(distributed.cg), (0, 1))(A, b[rows])
        expected = mx.grad(function(ms.linalg.cg), (0, 1))(whole, b)
        np.testing.assert_allclose(dA.data, expected[0].data[entries], atol=1e-9)
        np.testing.assert_allclose(db, expected[1][rows], atol=1e-9)
    _, (tangent,) = mx.jvp(
        lambda values, A=A, rows=rows: distributed.cg(A.with_data(values), b[rows], rtol=1e-12)[0],
        [A.data],
        [A.data],
    )
    np.testing.assert_allclose(tangent, -solution[rows], atol=1e-9)

A = distributed.shard(whole)
M = ms.linalg.preconditioners.jacobi(A.diagonal_block())
x, info = distributed.cg(A, b[A.rows, 0], rtol=1e-12, M=M, return_info=True)
np.testing.assert_allclose(x, solution[A.rows, 0], atol=1e-10)
assert info.iterations < alone.iterations
assert distributed.cg(A, b[A.rows], maxiter=2)[1] == 2
# One rank's NaN must stop all of them.
assert distributed.cg(A, b[A.rows] * (np.nan if rank == 1 else 1))[1] < 0
print(f"rank {rank} passed", flush=True)
