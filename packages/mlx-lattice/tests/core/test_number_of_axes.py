"""Tensors with 1, 2 and 4 axes, outside convolution and pooling."""

import copy
import pickle

import mlx.core as mx
import numpy as np
import pytest
from lattice_axes import cloud, random_tensor, tensor
from lattice_reference import cells_of, joined
from twins import SINGLES, assert_close, check_twins, exact_array, name_of

import mlx_lattice
from mlx_lattice import SparseTensor, io, nn, ops
from mlx_lattice.core import CoordinateManager, KernelSpec, SparseTensorComponents

each_ndim = pytest.mark.parametrize("ndim", [1, 2, 4])


def widened(x, ndim):
    """The same tensor with more axes, which are zero."""
    cells = [cell + (0,) * (ndim - x.ndim) for cell in cells_of(x)]
    return tensor(cells, x.feats[: len(cells)], padding=x.capacity - len(cells))


# Functions of a tensor, and of a value for each axis that the cloud extends along and for the rest.
OPERATIONS = {
    "crop": lambda x, per: ops.crop(x, min_coord=per(-1, 0), max_coord=per(2, 0)),
    "prune": lambda x, per: ops.prune(x, [5, 2, 7]),
    "prune_mask": lambda x, per: ops.prune_mask(x, x.feats[:, 0] > 0),
    "pad_to": lambda x, per: x.pad_to(40),
    "replace": lambda x, per: x.replace(coords=x.coords * 2, stride=per(2, 1)),
    "select_batches": lambda x, per: ops.select_batches(x, [1, 1, 0]),
    "cat_batches": lambda x, per: ops.cat_batches([x, x]),
    "broadcast": lambda x, per: ops.broadcast(x, ops.global_max_pool(x)),
    "instance_norm": lambda x, per: ops.instance_norm(x),
    "subdivide": lambda x, per: nn.Subdivide(factor=per(2, 1))(x),
    "spatial_to_channel": lambda x, per: ops.spatial_to_channel(x, factor=per(2, 1)),
    "channel_to_spatial": lambda x, per: ops.channel_to_spatial(
        ops.spatial_to_channel(x, factor=per(2, 1)),
        factor=per(2, 1),
        mask=ops.child_mask(x, factor=per(2, 1)),
    ),
    "window_attention": lambda x, per: ops.window_attention([x] * 3, 1, window_size=2, shift=1),
    "patch_attention": lambda x, per: ops.patch_attention(
        [x] * 3, 1, patch_size=4, shift=per(9, 0)
    ),
    "dense": lambda x, per: SparseTensor.from_dense(
        x.to_dense(origin=per(-9, 0)), origin=per(-9, 0), ndim=x.ndim
    ),
    "collate": lambda x, per: ops.sparse_collate(
        [cells // 2 for cells in x.decomposed_coordinates],
        x.decomposed_features,
        duplicate_reduction="sum",
        ndim=x.ndim,
    ),
    "relation": lambda x, per: x.replace(
        feats=ops.build_submanifold_kernel_relation(
            x.coords, x.active_rows, kernel_size=per(3, 1), ndim=x.ndim
        ).neighbors
    ),
}


@each_ndim
@pytest.mark.parametrize("name", OPERATIONS)
def test_axes_of_one_cell_change_nothing(name, ndim):
    """Each result is held against that in 3D."""
    few = random_tensor(min(ndim, 3), padding=2)
    many = widened(few, max(ndim, 3))
    a, b = (
        OPERATIONS[name](
            x, lambda own, rest, x=x: (own,) * few.ndim + (rest,) * (x.ndim - few.ndim)
        )
        for x in (few, many)
    )
    assert (a.ndim, b.ndim) == (few.ndim, many.ndim)
    assert cells_of(widened(a, b.ndim)) == cells_of(b)
    np.testing.assert_array_equal(a.trim().feats, b.trim().feats)


@each_ndim
@pytest.mark.parametrize("join", ["inner", "left", "right", "outer"])
def test_joins(ndim, join):
    x, y = random_tensor(ndim, 0, padding=1), random_tensor(ndim, 1)
    a, b = (dict(zip(cells_of(t), np.array(t.feats), strict=False)) for t in (x, y))
    cells, z = joined(a, b, join), ops.sparse_sub(x, y, join=join)
    assert cells_of(z) == cells
    assert_close(z.trim().feats, np.array([a.get(c, 0) - b.get(c, 0) for c in cells]))


@each_ndim
def test_sets_of_coordinates(ndim):
    a, b, x = cloud(ndim, 0), cloud(ndim, 1), random_tensor(ndim)
    assert cells_of(ops.union_coords(a, b, ndim=ndim)) == list(dict.fromkeys(a + b))
    assert cells_of(ops.intersection_coords(x, b)) == [cell for cell in a if cell in b]
    assert ops.lookup_coords(b, x).tolist() == [b.index(c) if c in b else -1 for c in a]
    assert ops.contains_coords(a, b, ndim=ndim).tolist() == [cell in a for cell in b]
    assert cells_of(ops.downsample_coords(x)) == cells_of(ops.sum_pool(x))
    assert CoordinateManager().insert_coords(a, 2, ndim=ndim).stride == (2,) * ndim
    offsets = ops.kernel_relation(x).kernel_offsets
    assert offsets == ops.kernel_offsets(3, ndim=ndim)
    assert offsets[1] == (-1,) * (ndim - 1) + (0,)
    assert KernelSpec(1, ndim=ndim).is_pointwise


@each_ndim
def test_a_hilbert_curve_moves_one_cell_at_a_time(ndim):
    cells = np.argwhere(np.ones((1, *[4] * ndim)))
    order = np.array(ops.serialization_order(cells, "hilbert", depth=2, ndim=ndim))
    assert (np.abs(np.diff(cells[order], axis=0)).sum(axis=1) == 1).all()


@each_ndim
def test_voxelizing(ndim):
    rng = np.random.default_rng(0)
    points, feats = rng.uniform(-1, 1, (60, ndim)), exact_array(rng, (60, 2))
    size, labels = (0.5, 1.0, 2.0, 0.75)[:ndim], rng.integers(0, 3, 60)
    owners = [(0, *cell) for cell in np.floor(points / size).astype(int).tolist()]
    cells = list(dict.fromkeys(owners))
    member = np.array([[owner == cell for owner in owners] for cell in cells])
    means = member @ np.array(feats) / member.sum(axis=1, keepdims=True)
    found = ops.sparse_quantize(points, size, ndim=ndim)
    for x in (
        nn.Voxelize(size, ndim=ndim)(points, feats),
        ops.voxelize_with_quantization(found, feats),
    ):
        assert cells_of(x) == cells
        assert_close(x.feats, means)
        assert_close(ops.devoxelize(points, x, size, interpolation="nearest"), member.T @ means)
    expected = [np.bincount(labels[row]).argmax() for row in member]
    assert ops.majority_labels(found, labels).tolist() == expected


@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("stack", [(), *SINGLES, ("grad", "grad")], ids=name_of)
def test_devoxelizing(ndim, normalize, stack):
    x, rng = random_tensor(ndim), np.random.default_rng(1)
    cells = mx.array([cell[1:] for cell in cells_of(x) if cell[0] == 0])
    # All but the last are near a voxel. They stay within their cells when a transform moves them.
    near = mx.concatenate([cells[:6] - mx.array(rng.integers(0, 2, (6, ndim))), cells[:1] + 50])
    moves = exact_array(rng, near.shape) / 32
    voxels = x.replace(feats=mx.ones((x.capacity, 1)))

    def sparse(moves, feats):
        points = near.astype(mx.float32) + 0.4 + moves
        return nn.Devoxelize(normalize=normalize)(points, voxels.replace(feats=feats))

    def dense(moves, feats):
        weights = (x.coords[:, 0] == 0).astype(moves.dtype)
        for axis, move in enumerate(mx.split(moves, ndim, axis=1) if ndim > 1 else [moves]):
            side = x.coords[:, 1 + axis] - near[:, axis, None]
            weights = weights * ((side == 0) * (0.6 - move) + (side == 1) * (0.4 + move))
        totals = weights.sum(axis=1, keepdims=True)
        return weights @ feats / (totals + (mx.arange(7) == 6)[:, None] if normalize else 1)

    check_twins(sparse, dense, [moves, x.feats], stack)


def test_normalizing_a_stored_map_and_a_point_without_weight():
    x = SparseTensor([[0, 1, 0]], [[3.0]], ndim=2)
    points = mx.array([[0.5, 0.5], [0.0, 0.0], [1e-14, 0.0]])
    found = ops.build_point_voxel_map(points, x.coords, ndim=2)
    result = ops.devoxelize(None, x, point_voxel_map=found, normalize=True)
    assert_close(result[:, 0], np.array([3, 0, 0.03]))
    gradient = mx.grad(lambda p: ops.devoxelize(p, x, normalize=True).sum())(points)
    assert mx.isfinite(gradient).all()


def test_pillars():
    points = [[1.5, 2.5, 0.5], [1.25, 2.0, 3.5], [1.5, 2.5, 9.0], [0.0, 0.0, 0.0]]
    pillars, _, counts = ops.hard_voxelize(points, 1, (0, 0, 0, 5, 4, 4), max_points=3, axes="yx")
    assert (cells_of(pillars), pillars.spatial_shape) == ([(0, 2, 1), (0, 0, 0)], (4, 5))
    assert (counts.tolist(), pillars.feats[0].tolist()) == ([2, 1], [1.375, 2.25, 2.0])


@each_ndim
def test_saving_and_copying(ndim, tmp_path):
    cells = [(batch, *(c + 9 for c in cell)) for batch, *cell in cloud(ndim)]
    stride, shape = (1, 2, 3, 4)[:ndim], (20, 21, 22, 23)[:ndim]
    x = tensor(cells, random_tensor(ndim).feats, stride, 2, batch_size=3, spatial_shape=shape)
    io.save(tmp_path / "x.safetensors", x)
    for y in io.load(tmp_path / "x.safetensors"), pickle.loads(pickle.dumps(x)), copy.deepcopy(x):
        assert (cells_of(y), y.stride, y.spatial_shape, y.batch_size) == (cells, stride, shape, 3)
        np.testing.assert_array_equal(y.feats, x.feats)
    parts = SparseTensorComponents(x.coords, x.feats, x.active_rows, ndim=ndim)
    assert SparseTensor.from_components(parts).stride == (1,) * ndim

    build = getattr(nn, f"Conv{ndim}d")
    layer, other = build(2, 3), build(2, 3)
    layer.save_weights(str(tmp_path / "w.safetensors"))
    for same in (
        other.load_weights(str(tmp_path / "w.safetensors")),
        pickle.loads(pickle.dumps(layer)),
    ):
        assert mx.array_equal(same(x).feats, layer(x).feats)


FLAT, SOLID = SparseTensor([[0, 0, 0]], [[1.0]], ndim=2), SparseTensor([[0, 0, 0, 0]], [[1.0]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SparseTensor([[0, 0, 0]], [[1.0]]), r"shape \(N, 4\)"),
        (lambda: SparseTensor([[0, 0, 0, 0, 0]], [[1.0]]), r"shape \(N, 4\)"),
        (lambda: SparseTensor(SOLID.coords, [[1.0]], ndim=2), r"shape \(N, 3\)"),
        (lambda: SparseTensor([[0]], [[1.0]], ndim=0), "ndim must be 1, 2, 3 or 4"),
        (lambda: SparseTensor([[0] * 6], [[1.0]], ndim=5), "ndim must be 1, 2, 3 or 4"),
        (lambda: SparseTensor([[0, 0]], [[1.0]], ndim=True), "ndim must be 1, 2, 3 or 4"),
        (lambda: SparseTensor(FLAT.coords, [[1.0]], (1, 1, 1), ndim=2), "one integer or two"),
        (lambda: SparseTensor.from_dense(mx.ones((1, 2, 2, 1))), "x, y, z, channels"),
        (lambda: FLAT.replace(coords=SOLID.coords), r"shape \(N, 3\)"),
        (lambda: FLAT + SOLID, "same number of axes"),
        (lambda: ops.cat_batches([SOLID, FLAT]), "same number of axes"),
        (lambda: ops.parent_rows(FLAT, SOLID), "same number of axes"),
        (lambda: ops.union_coords(FLAT, SOLID), r"shape \(N, 3\)"),
        (lambda: ops.subdivide(FLAT, SOLID), "needs a 2D tensor"),
        (lambda: ops.target_kernel_relation(FLAT, SOLID), "needs a 2D tensor"),
        (lambda: ops.conv(FLAT, mx.ones((9, 1, 1)), coordinates=SOLID), "needs a 2D tensor"),
        (lambda: ops.conv(FLAT, mx.ones((1, 3, 3, 3, 1))), r"\(c_out, 3, 3, 1\)"),
        (lambda: nn.Conv4d(1, 1, kernel_size=(3, 3, 3)), "one integer or four"),
        (lambda: ops.voxelize(mx.ones((2, 4)), mx.ones((2, 1))), r"shape \(N, 3\)"),
        (lambda: ops.devoxelize(mx.ones((2, 3)), FLAT), r"shape \(N, 2\)"),
        (lambda: ops.devoxelize(mx.ones((2, 2)), FLAT, (1, 1, 1)), "number or two"),
        (lambda: ops.height_compression(FLAT), "needs a 3D tensor"),
        (lambda: mlx_lattice.plot(FLAT), "needs a 3D tensor"),
        (lambda: mlx_lattice.models.MinkUNet(1, 1)(FLAT), "needs a 3D tensor"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call()
