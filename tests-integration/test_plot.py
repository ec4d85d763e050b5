import mlx.core as mx
import pytest
from matplotlib.figure import Figure

import mlx_lattice as ml


def test_plot_shows_the_top_voxel_of_one_batch_without_padding():
    coords = [[0, -1, 0, 0], [0, -1, 0, 3], [0, 1, 1, 0], [1, 0, 0, 9], [0, 0, 0, 9]]
    x = ml.SparseTensor(coords, mx.arange(1.0, 6.0)[:, None], 2, active_rows=mx.array([4]))
    (image,) = ml.plot(x, 0, view="xy", ax=Figure().subplots()).images
    assert image.get_array().filled(0).tolist() == [[2, 0, 0], [0, 0, 3]]
    assert list(image.get_extent()) == [-2, 4, 0, 4]
    (dots,) = ml.plot(x, ax=Figure().add_subplot(projection="3d")).collections
    assert dots.get_array().tolist() == [0, 6, 0]
    assert not ml.plot(x, batch=2, view="xz", ax=Figure().subplots()).images
    with pytest.raises(ValueError, match=r"shape \(5,\)"):
        ml.plot(x, [1, 2])


def test_plot_never_densifies():
    x = ml.SparseTensor([[0, -(2**30), 0, 0], [0, 2**30, 2**30, 0]], mx.ones((2, 1)))
    (image,) = ml.plot(x, view="xy", ax=Figure().subplots()).images
    assert max(image.get_array().shape) <= 300
    assert image.get_array().count() == 2
