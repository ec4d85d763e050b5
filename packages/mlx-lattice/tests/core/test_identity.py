import gc
import weakref

import mlx.core as mx
import pytest
from lattice_reference import along_x, example

from mlx_lattice import CoordinateManager, SparseTensor, ops


def test_identity_follows_the_array_not_its_values():
    x = example()
    assert SparseTensor(x.coords, x.feats * 2).same_coords(x)
    assert x.replace(feats=x.feats * 2).coord_key == x.astype(mx.float16).coord_key == x.coord_key
    assert not example().same_coords(x)
    assert not x.replace(stride=2).same_coords(x)
    assert not SparseTensor(x.coords, x.feats, coord_manager=CoordinateManager()).same_coords(x)
    assert ops.sum_pool3d(x).same_coords(ops.max_pool3d(x))


def test_the_manager():
    manager, coords = CoordinateManager(), mx.array(along_x([4, 5, 6]))
    key = manager.insert_coords(coords, 2)
    assert key == manager.insert_coords(coords, (2, 2, 2)) != manager.insert_coords(coords)
    assert manager.owns(key)
    assert not CoordinateManager().owns(key)
    assert manager.active_rows(key).tolist() == [3]
    x = SparseTensor(manager.coords(key), mx.ones((3, 1)), 2, coord_key=key, coord_manager=manager)
    assert x.coord_key == key
    assert manager.inverse_map(key, manager.insert_coords(along_x([6, 7, 4]), 2)).tolist() == [
        2,
        -1,
        0,
    ]


def test_coordinates_are_freed_with_their_last_tensor():
    manager = CoordinateManager()
    gc.disable()
    try:
        x = example(coord_manager=manager)
        y = ops.avg_pool3d(ops.subm_conv3d(x, mx.ones((27, 1, 1))))
        maps = [weakref.ref(tensor.coord_key._map) for tensor in (x, y)]
        del x, y
        assert [reference() for reference in maps] == [None, None]
    finally:
        gc.enable()


def test_traced_coordinates_do_not_escape_and_duplicates_give_nan():
    coords, feats = mx.array(along_x([0, 0])), mx.ones((2, 1))
    escaped = mx.compile(SparseTensor)(coords, feats)
    with pytest.raises(ValueError, match="outside"):
        escaped.same_coords(escaped)
    assert mx.isnan(
        mx.compile(lambda c, f: ops.sum_pool3d(SparseTensor(c, f)).feats)(coords, feats)
    ).all()
