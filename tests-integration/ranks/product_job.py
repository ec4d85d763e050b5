"""Run by every rank: holds distributed products against dense MLX on the whole matrix."""

import mlx.core as mx
import numpy as np
import pytest
import scipy.sparse
from twins import assert_close, random_array

import mlx_sparse as ms
from mlx_sparse import distributed

world = mx.distributed.init(strict=True)
rank, size = world.rank(), world.size()
rng = np.random.default_rng(0)  # the same on every rank


def total(x):
    return mx.distributed.all_sum(x)


def check_products(matrix, heights, format, dtype, columns=()):
    start = sum(heights[:rank])
    part = matrix.tocsr()[start : start + heights[rank]]
    local = ms.from_scipy(part, format=format, dtype=dtype)
    A = distributed.from_local_rows(local)
    dense = ms.from_scipy(matrix, dtype=dtype).todense()
    x, dx = (random_array(rng, (matrix.shape[1], *columns), dtype) for _ in range(2))
    mine = np.array(local.pattern.row) + start, np.array(local.pattern.col)

    def loss(A, x):
        return (mx.abs(A.T @ (A @ x)) ** 2).sum()

    def slope(A, x):
        return (mx.abs(mx.grad(loss, 1)(A, x)) ** 2).sum()

    def assert_part(part, whole, index):
        scale = max(np.abs(np.array(whole)).max(), 1)
        tolerance = 1e-12 if dtype == mx.float64 else 1e-5
        np.testing.assert_allclose(part, np.array(whole)[index], rtol=0, atol=tolerance * scale)

    assert_close(distributed.gather(A @ x[A.columns]), dense @ x)
    for function in (loss,) if dtype == mx.complex64 else (loss, slope):
        dA, d_x = mx.grad(function, (0, 1))(A, x[A.columns])
        expected = mx.grad(function, (0, 1))(dense, x)
        assert isinstance(dA, distributed.DistributedArray)
        assert_part(dA.data, expected[0], mine)
        assert_part(d_x, expected[1], A.columns)
    _, (tangent,) = mx.jvp(lambda x: A.T @ (A @ x), [x[A.columns]], [dx[A.columns]])
    assert_part(tangent, dense.T @ (dense @ dx), A.columns)

    expected = mx.grad(lambda x: (mx.abs(dense @ x) ** 2).sum())(x)
    for whole_loss in (
        lambda x: total((mx.abs(A @ x) ** 2).sum()),
        lambda x: (mx.abs(distributed.gather(A @ x)) ** 2).sum(),
    ):
        assert_part(mx.grad(whole_loss)(x[A.columns]), expected, A.columns)


def random(shape, dtype=np.float64):
    return scipy.sparse.random_array(shape, density=0.2, dtype=dtype, random_state=rng)


def laplacian(n):
    return scipy.sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(n, n))


def check_all_products():
    uneven = [3 + 2 * r for r in range(size)]
    n = sum(uneven)
    check_products(random((n, n)), uneven, "csr", mx.float64)
    check_products(random((n, 7)), uneven, "coo", mx.float32, columns=(3,))
    check_products(random((n, 40), np.complex128), uneven, "csc", mx.complex64, columns=(2,))
    check_products(random((n, n)), [0] * (size - 1) + [n], "csr", mx.float64)  # ranks without rows
    check_products(scipy.sparse.eye_array(n), uneven, "csr", mx.float64)  # nothing to exchange
    one_way = scipy.sparse.coo_array(([2.0], ([0], [n - 1])), (n, n))
    check_products(one_way, uneven, "csr", mx.float64)


def check_traffic():
    """A tridiagonal matrix needs one entry from each neighbour, however large it is."""
    A = distributed.shard(ms.from_scipy(laplacian(3000)))
    neighbours = (rank > 0) + (rank < size - 1)
    sent, send = [], mx.distributed.send
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mx.distributed, "send", lambda x, *a, **k: sent.append(x) or send(x, *a, **k))
        A @ mx.ones(3000)[A.columns]
    assert A.halo_size == sum(x.size for x in sent) == neighbours
    assert A.data.size <= 3 * (3000 // size + 1)
    assert A.diagonal_block().diagonal().tolist() == [2.5] * (A.rows.stop - A.rows.start)


def check_large_messages():
    """More than the sockets buffer, so that a wrong order of sends would block."""
    n = 600 * size
    shift = scipy.sparse.coo_array((np.ones(n), (np.arange(n), (np.arange(n) + 600) % n)))
    A = distributed.shard(ms.from_scipy(shift))
    assert mx.all(A @ mx.full((600, 4096), float(rank)) == (rank + 1) % size)


def check_errors():
    A = distributed.shard(ms.from_scipy(laplacian(4 * size)))
    with pytest.raises(ValueError, match="one number of columns"):
        A @ mx.ones((4, 1 + rank))
    with pytest.raises(ValueError, match=r"must pass x\[A.columns\]"):
        A @ mx.ones(4 * size)
    with pytest.raises(ValueError, match="widths are"):
        distributed.from_local_rows(ms.from_scipy(random((2, 5 + rank))))
    for transformed in mx.compile(lambda x: A @ x), mx.vmap(lambda x: A @ x):
        with pytest.raises(ValueError, match=r"inside mx\.compile or mx\.vmap"):
            transformed(mx.ones((4, 4)))


for check in check_all_products, check_traffic, check_large_messages, check_errors:
    check()
print(f"rank {rank} passed", flush=True)
