import copy
import gc
import pickle
import weakref

import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import along_x

from mlx_lattice import CoordinateManager, SparseTensor, ops


def example(**keywords):
    coords = mx.array([[0, 0, 0, 0], [1, 2, 0, 0], [0, 1, 0, 0]])
    return SparseTensor(coords, mx.array([[1.0], [2.0], [3.0]]), **keywords)


def test_identity_follows_the_array_not_its_values():
    x = example()
    assert SparseTensor(x.coords, x.feats * 2).same_coords(x)
    assert x.replace(feats=x.feats * 2).coord_key == x.astype(mx.float16).coord_key == x.coord_key
    assert not example().same_coords(x)
    assert not x.replace(stride=2).same_coords(x)
    assert not SparseTensor(x.coords, x.feats, coord_manager=CoordinateManager()).same_coords(x)
    assert ops.sum_pool3d(x).same_coords(ops.max_pool3d(x))


def test_an_edit_in_place_leaves_the_tensor_as_it_was():
    coords = mx.array(along_x([0, 1]))
    x = SparseTensor(coords, mx.ones((2, 1)))
    coords += 1
    assert x.coords.tolist() == along_x([0, 1])
    assert SparseTensor(coords, x.feats).coords.tolist() == coords.tolist()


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


def test_a_gradient_is_a_tensor_on_the_same_coordinates():
    x = example(batch_counts=(2, 1, 0))

    def loss(x):
        return ops.avg_pool3d(x).feats.sum()

    for gradient in (mx.grad(loss), mx.compile(mx.grad(loss)), mx.grad(mx.checkpoint(loss))):
        result = gradient(x)
        assert result.same_coords(x)
        assert (result.feats.tolist(), result.batch_counts) == ([[0.5], [1], [0.5]], (2, 1, 0))


def test_compile_traces_once_for_the_same_coordinates():
    x, traces = example(), []
    compiled = mx.compile(lambda x: (traces.append(1), ops.sum_pool3d(x))[1])
    for scale in (1, 2):
        assert compiled(SparseTensor(x.coords, x.feats * scale)).feats.tolist() == [
            [4 * scale],
            [2 * scale],
        ]
    assert len(traces) == 1


def test_empty_batches_survive_a_stride():
    assert ops.sum_pool3d(example(batch_counts=[2, 1, 0])).batch_counts == (1, 1, 0)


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


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SparseTensor(along_x([0, 1, 0]), mx.ones((3, 1))), "rows 0 and 2 are duplicates"),
        (lambda: SparseTensor(mx.zeros((1, 4)), [[1.0]]), "integers"),
        (lambda: SparseTensor([[0, 0, 0]], [[1.0]]), r"\(N, 4\)"),
        (lambda: SparseTensor(along_x([2**31]), [[1.0]]), "2147483648"),
        (lambda: SparseTensor([[-1, 0, 0, 0]], [[1.0]]), "batch column"),
        (lambda: SparseTensor(along_x([0]), [1.0]), "feats"),
        (lambda: example(active_rows=[4]), "active_rows"),
        (lambda: example(batch_counts=[1, 2]), "batch column gives"),
        (lambda: example(batch_counts=[3]), "name batch 1"),
        (lambda: example(coord_key=example().coord_key), "coord_manager"),
        (
            lambda: example(coord_key=(x := example()).coord_key, coord_manager=x.coord_manager),
            "very arrays",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_unrelated_mlx_sparse_is_refused(run_python, tmp_path):
    (tmp_path / "mlx_sparse.py").write_text("class CSRArray: pass")
    assert "another project" in run_python("import mlx_lattice", PYTHONPATH=str(tmp_path)).stderr


def test_decomposition_groups_active_rows_by_batch():
    x = example(batch_size=3).pad_to(5)
    assert [rows.tolist() for rows in x.batch_rows] == [[0, 2], [1], []]
    coords, feats = x.decomposed_coordinates_and_features
    assert [c.tolist() for c in coords] == [[[0, 0, 0], [1, 0, 0]], [[2, 0, 0]], []]
    assert [f.tolist() for f in feats] == [[[1], [3]], [[2]], []]
    assert (x.capacity, x.active_count.tolist(), x.trim().shape) == (5, [3], (3, 1))
    assert repr(x) == (
        "SparseTensor(shape=(5, 1), active_rows=3, stride=(1, 1, 1), batches=3, dtype=float32)"
    )


def test_components_and_pickles_keep_the_value_but_not_the_key():
    x, manager = example(stride=2, batch_size=3, spatial_shape=4).pad_to(4), CoordinateManager()
    imported = SparseTensor.from_components(x.export_components(), coord_manager=manager)
    assert imported.coord_manager is manager
    for y in (imported, pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert not y.same_coords(x)
        assert (repr(y), y.batch_counts) == (repr(x), (2, 1, 0))
        assert (y.coords.tolist(), y.feats.tolist()) == (x.coords.tolist(), x.feats.tolist())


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


def test_a_batch_that_is_pruned_away_still_counts():
    assert ops.global_sum_pool(ops.sum_pool3d(ops.prune(example(), [0]))).tolist() == [[1], [0]]


def test_a_pickle_keeps_double_precision():
    x = example().astype(mx.float64) / 3
    assert pickle.loads(pickle.dumps(x)).feats.tolist() == [[1 / 3], [2 / 3], [1]]


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_in_double_precision_has_a_gradient(clone):
    x = example().astype(mx.float64)
    for through in clone, lambda x: clone(x.export_components()):
        gradient = mx.grad(lambda x, through=through: through(x).feats.square().sum())(x)
        assert gradient.feats.tolist() == (2 * x.feats).tolist()
