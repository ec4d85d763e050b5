import mlx.core as mx
import numpy as np

from mlx_lattice import SparseTensor


def test_dense_round_trip(rng):
    grid = mx.array(rng.normal(size=(3, 4, 2, 3, 2)) * (rng.random((3, 4, 2, 3, 1)) < 0.3))
    grid[2] = 0
    x = SparseTensor.from_dense(grid)
    assert x.coords.tolist() == np.argwhere(np.array(grid).any(-1)).tolist()
    assert mx.array_equal(x.to_dense(), grid)
    moved = SparseTensor.from_dense(grid, origin=(-5, 0, 1))
    assert (moved.coords - x.coords == mx.array([0, -5, 0, 1])).all()
    assert mx.array_equal(moved.to_dense((4, 2, 3), origin=(-5, 0, 1)), grid)
    gradient = mx.grad(lambda g: SparseTensor.from_dense(g).to_dense().sum())(grid)
    assert mx.array_equal(gradient, grid != 0)
    assert SparseTensor.from_dense(grid, mask=mx.ones(grid.shape[:4], mx.bool_)).capacity == 72
    assert SparseTensor.from_dense(grid * 0).to_dense().shape == grid.shape
