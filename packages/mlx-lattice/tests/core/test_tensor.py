import copy
import pickle

import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import (
    along_x,
    example,
    pair,
    random_tensor,
    tensor,
)
from twins import assert_close

import mlx_lattice
from mlx_lattice import CoordinateManager, SparseTensor, ops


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
            "same arrays",
        ),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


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


def test_a_pickle_keeps_double_precision():
    x = example().astype(mx.float64) / 3
    assert pickle.loads(pickle.dumps(x)).feats.tolist() == [[1 / 3], [2 / 3], [1]]


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_in_double_precision_has_a_gradient(clone):
    x = example().astype(mx.float64)
    for through in clone, lambda x: clone(x.export_components()):
        gradient = mx.grad(lambda x, through=through: through(x).feats.square().sum())(x)
        assert gradient.feats.tolist() == (2 * x.feats).tolist()


def test_padding_one_cloud_again_gives_the_same_key():
    x = pair()
    assert x.pad_to(4).same_coords(x.pad_to(4))


def test_replacing_coordinates_keeps_the_padding():
    x = tensor(along_x([5, 6]), mx.ones((2, 1)), padding=2)
    for y in (x.replace(stride=2), x.replace(coords=x.coords + 1)):
        assert y.active_rows.item() == 2


@pytest.mark.parametrize(
    "use",
    [
        "x[0]", "x[-1]", "x[:]", "x[0, 0]", "len(x)", "bool(x)", "list(x)", "tuple(x)", "[*x]",
        "sum(1 for row in x)", "[row for row in x]", "list(zip(x, 'ab'))", "list(enumerate(x))",
        "next(iter(x))", "list(reversed(x))", "sum(x)", "1 in x", "x == x", "x < x", "x.count(1)",
        "hash(x)", "np.asarray(x)",
    ],
)  # fmt: skip
def test_the_tuple_never_shows(use):
    with pytest.raises(TypeError, match=r"SparseTensor"):
        eval(use, {"x": pair(), "np": np})


def test_formatting_shows_the_tensor():
    x = pair()
    assert "%s" % x == f"{x}" == repr(x)  # noqa: UP031
    assert repr(x).startswith("SparseTensor(shape=(2, 1)")


@pytest.mark.parametrize("compile", [mlx_lattice.compile, mx.compile], ids=["ours", "stock"])
@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: (x + y) * (x + y),
        lambda x, y: ops.sparse_maximum(x, y, join="outer") + (y + x),
        lambda x, y: ops.max_pool3d(x) + ops.avg_pool3d(x.replace(coords=x.coords + 0)),
        lambda x, y: ops.crop(x, min_coord=0, max_coord=1) * ops.crop(x, min_coord=0, max_coord=1),
        lambda x, y: ops.voxelize(x.feats, x.feats) + ops.voxelize(x.feats, x.feats),
    ],
)
def test_one_traced_structure_built_twice(compile, build):
    def pooled(coords, feats, other):
        return ops.global_sum_pool(build(SparseTensor(coords, feats), other), batch_size=3)

    compiled = compile(pooled)
    for seed in (0, 1):
        x, other = random_tensor(seed, channels=3), random_tensor(2, channels=3)
        assert_close(compiled(x.coords, x.feats, other), pooled(x.coords, x.feats, other))
