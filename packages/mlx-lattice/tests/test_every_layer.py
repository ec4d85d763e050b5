"""Every convolution, pool and relation against dictionaries, from one table."""

from dataclasses import dataclass
from functools import partial

import lattice_reference as ref
import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lattice_reference import cells_of, clouds, fixed_cloud, geometries, tensor
from mlx.utils import tree_flatten
from twins import PAIRS, SINGLES, assert_close, check_twins, exact_array, name_of

from mlx_lattice import SparseTensor, ops

STRIDE = 6  # of the input, so that every kernel's stride divides it
UNEVEN = {
    "kernel_size": (3, 2, 1),
    "stride": (2, 1, 1),
    "padding": (1, 0, 0),
    "dilation": (1, 2, 1),
}
DISJOINT = {**UNEVEN, "kernel_size": (2, 2, 1), "stride": (2, 3, 1)}
PLAIN = {"padding": (0, 0, 0), "dilation": (1, 1, 1)}


@dataclass
class Geometry:
    keywords: dict
    outputs: list
    pairs: mx.array  # (taps, outputs, inputs)
    stride: tuple
    target: SparseTensor | None = None


def geometry_of(kind, cells, g, others):
    """What the manual's equations say about one kind of kernel."""
    if kind == "submanifold":
        g = {"kernel_size": tuple(k | 1 for k in g["kernel_size"]), "dilation": g["dilation"]}
        return Geometry(g, cells, ref.adjacency(cells, cells, **g), (STRIDE,) * 3)
    if kind == "generative":
        g = {name: g[name] for name in ("kernel_size", "stride")}
    if kind in ("forward", "target", "dense"):
        stride = tuple(STRIDE * s for s in g["stride"])
        if kind == "dense":
            outputs = ref.windows_holding(cells, **g)
            pairs, g = ref.corner_adjacency(cells, outputs, **g), {**g, "convention": "dense"}
        else:
            outputs = others if kind == "target" else ref.downsampled(cells, g["stride"])
            pairs = ref.adjacency(cells, outputs, **g)
    else:
        stride = tuple(STRIDE // s for s in g["stride"])
        outputs = others if kind == "onto" else ref.expanded(cells, **g)
        pairs = ref.corner_adjacency(outputs, cells, **g).swapaxes(1, 2)
    given = kind in ("target", "onto")
    target = tensor(others, mx.zeros((len(others), 1)), stride, padding=1) if given else None
    return Geometry(g, outputs, pairs, stride, target)


def checked(layer, cells, geometry, padding):
    def sparse(feats, *parameters):
        y = layer(tensor(cells, feats, STRIDE, padding, batch_size=4), *parameters)
        assert (cells_of(y), y.stride, y.batch_size) == (geometry.outputs, geometry.stride, 4)
        return y.feats

    return sparse


def with_padding(dense, geometry, kept_padding):
    """Results are zero in padding rows."""
    rows = 1 if geometry.target is not None else kept_padding
    return lambda *arrays: mx.pad(dense(*arrays), [(0, rows), (0, 0)])


def convolution(function, kind, cloud, g, others, dtype, padding, groups=1, width=2):
    geometry = geometry_of(kind, cloud.cells, g, others)
    keywords = {**geometry.keywords, "groups": groups}
    if geometry.target is not None:
        keywords["coordinates"] = geometry.target
    size = geometry.keywords["kernel_size"]
    normalized = "normalized" in function.__name__ and (kind, size) != ("submanifold", (1, 1, 1))
    if normalized:
        keywords["eps"] = 0.25

    def plain(feats, weight):
        blocks = zip(mx.split(feats, groups, 1), mx.split(weight, groups), strict=True)
        return mx.concatenate([ref.dense_convolution(geometry.pairs, *b, 0) for b in blocks], 1)

    def dense(feats, weight, bias):
        norm = mx.sqrt(plain(mx.ones_like(feats), weight**2) + 0.25) if normalized else 1
        return plain(feats, weight) / norm + bias

    shapes = (len(cloud.cells), groups * width), (groups * width, *size, width), (groups * width,)
    layer = partial(function, **keywords)
    arrays = [exact_array(cloud.rng, shape, dtype) for shape in shapes]
    return layer, dense, arrays, geometry


def pooling(mode, kind, cloud, g, others, dtype, padding):
    geometry = geometry_of(kind, cloud.cells, g, others)
    if kind in ("forward", "dense"):
        layer = partial(getattr(ops, f"{mode}_pool3d"), **geometry.keywords)
    else:
        layer = partial(ops.pool_transpose3d, target=geometry.target, **geometry.keywords)
    feats = exact_array(cloud.rng, (len(cloud.cells), 3), dtype)
    return layer, partial(ref.dense_pool, geometry.pairs, mode=mode), [feats], geometry


def trilinear(kind, cloud, g, others, dtype, padding):
    s = np.array(g["stride"])
    g = {**PLAIN, "kernel_size": 2 * s - 1, "stride": g["stride"], "padding": s - 1}
    geometry = geometry_of(kind, cloud.cells, g, others)
    fine, coarse = np.array(geometry.outputs)[:, None], np.array(cloud.cells)
    weights = np.clip(1 - np.abs(fine[..., 1:] - coarse[:, 1:] * s) / s, 0, None).prod(-1)
    weights *= fine[..., 0] == coarse[:, 0]
    weights = mx.array(weights / np.maximum(weights.sum(1, keepdims=True), 1e-30), mx.float64)
    layer = partial(ops.trilinear_upsample3d, target=geometry.target, stride=g["stride"])
    feats = exact_array(cloud.rng, (len(cloud.cells), 3), dtype)
    return layer, lambda feats: weights @ feats, [feats], geometry


LAYERS = {
    "forward": partial(convolution, ops.conv3d, "forward"),
    "target": partial(convolution, ops.conv3d, "target"),
    "dense": partial(convolution, ops.conv3d, "dense"),
    "grouped": partial(convolution, ops.conv3d, "forward", groups=2),
    "submanifold": partial(convolution, ops.subm_conv3d, "submanifold"),
    "depthwise": partial(convolution, ops.subm_conv3d, "submanifold", groups=3, width=1),
    "transposed": partial(convolution, ops.conv_transpose3d, "transposed"),
    "transposed onto": partial(convolution, ops.conv_transpose3d, "onto", groups=2),
    "generative": partial(convolution, ops.generative_conv_transpose3d, "generative"),
    "normalized": partial(convolution, ops.normalized_subm_conv3d, "submanifold", groups=2),
    "normalized onto": partial(convolution, ops.normalized_conv_transpose3d, "onto"),
    "normalized generative": partial(
        convolution, ops.normalized_generative_conv_transpose3d, "generative"
    ),
    **{
        f"{mode} {kind}": partial(pooling, mode, kind)
        for mode in ("sum", "avg", "max")
        for kind in ("forward", "dense")
    },
    "pool transposed": partial(pooling, "avg", "transposed"),
    "pool onto": partial(pooling, "avg", "onto"),
    "trilinear": partial(trilinear, "transposed"),
    "trilinear onto": partial(trilinear, "onto"),
}
each_layer = pytest.mark.parametrize("name", LAYERS)


def twins(name, cloud, g, others, dtype, padding):
    layer, dense, arrays, geometry = LAYERS[name](cloud, g, others, dtype, padding)
    x = tensor(cloud.cells, arrays[0], STRIDE, padding)
    kept = padding if layer(x, *arrays[1:]).same_coords(x) else 0
    sparse = checked(layer, cloud.cells, geometry, padding)
    return sparse, with_padding(dense, geometry, kept), arrays


@each_layer
@settings(max_examples=15)
@given(clouds(), geometries, clouds(), st.integers(0, 2))
def test_values_and_gradients(name, cloud, geometry, target, padding):
    sparse, dense, arrays = twins(name, cloud, geometry, target.cells, mx.float32, padding)
    if sparse(*arrays).size:
        check_twins(sparse, dense, arrays)
        check_twins(sparse, dense, arrays, ("grad",))


@each_layer
@pytest.mark.parametrize("stack", [s for s in SINGLES + PAIRS if "compile" not in s], ids=name_of)
def test_transforms_of_layers(name, stack):
    for geometry in (UNEVEN, DISJOINT):
        check_twins(
            *twins(name, fixed_cloud(), geometry, fixed_cloud(1).cells, mx.float64, 2), stack
        )


@each_layer
def test_layers_compile(name):
    problem = twins(name, fixed_cloud(), DISJOINT, fixed_cloud(1).cells, mx.float32, 2)
    sparse, dense, arrays = problem
    check_twins(sparse, dense, arrays, ("compile",))


@each_layer
@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=name_of)
def test_halves_round_once_and_train(name, dtype):
    sparse, dense, arrays = twins(name, fixed_cloud(), UNEVEN, fixed_cloud(1).cells, dtype, 1)
    check_twins(sparse, dense, arrays)
    cotangent = exact_array(np.random.default_rng(0), sparse(*arrays).shape, dtype)
    wide = [a.astype(mx.float64) for a in (*arrays, cotangent)]
    expected = mx.vjp(dense, wide[:-1], wide[-1:])[1]
    for actual, wanted in zip(mx.vjp(sparse, arrays, [cotangent])[1], expected, strict=True):
        assert actual.dtype == dtype
        assert_close(actual, wanted)


@each_layer
def test_traced_coordinates_give_the_same_rows(name):
    """Mapping over coordinates traces them as compile does, but needs no C++ compiler."""
    members = [fixed_cloud(seed) for seed in (0, 2)]
    layer, _, arrays, _ = LAYERS[name](members[0], DISJOINT, fixed_cloud(1).cells, mx.float32, 0)

    def run(coords, active_rows):
        def loss(arrays):
            y = layer(SparseTensor(coords, arrays[0], STRIDE, active_rows=active_rows), *arrays[1:])
            return y.feats.square().sum(), (y.coords, y.feats, y.active_rows)

        (_, parts), gradients = mx.value_and_grad(loss)(arrays)
        return *parts, *gradients

    coords, active = mx.array([m.cells for m in members]), mx.array([[14], [9]])
    mapped = mx.vmap(run)(coords, active)
    for i in range(2):
        cells, feats, count, *gradients = run(coords[i], active[i])
        rows = count.item()
        assert mapped[2][i].item() == rows
        assert mapped[0][i, :rows].tolist() == cells[:rows].tolist()
        assert_close(mapped[1][i, :rows], feats[:rows])
        assert not mapped[1][i, rows:].any()
        for actual, expected in zip(mapped[3:], gradients, strict=True):
            assert_close(actual[i], expected)


@each_layer
@pytest.mark.parametrize("padding", [0, 2])
def test_layers_take_an_empty_tensor(name, padding):
    layer, _, arrays, _ = LAYERS[name](fixed_cloud(), UNEVEN, fixed_cloud(1).cells, mx.float32, 0)
    x = tensor([], arrays[0][:0], STRIDE, padding, batch_size=3)
    y = layer(x, *arrays[1:])
    assert y.active_rows.item() == (14 if "onto" in name or name == "target" else 0)
    assert y.batch_size == 3
    gradient = mx.grad(lambda x, *rest: layer(x, *rest).feats.sum(), range(len(arrays[:2])))
    for _, leaf in tree_flatten(gradient(x, *arrays[1:])):
        assert not leaf.any()


RELATIONS = {
    "forward": (ops.kernel_relation, ops.build_kernel_relation),
    "submanifold": (ops.submanifold_kernel_relation, ops.build_submanifold_kernel_relation),
    "target": (ops.target_kernel_relation, ops.build_target_kernel_relation),
    "transposed": (ops.transposed_kernel_relation, ops.build_transposed_kernel_relation),
    "generative": (ops.generative_kernel_relation, ops.build_generative_relation),
}


@pytest.mark.parametrize("kind", RELATIONS)
@given(clouds(0), geometries, clouds(0), st.integers(0, 2))
def test_relations(kind, cloud, g, others, padding):
    geometry = geometry_of(kind, cloud.cells, g, others.cells)
    x = tensor(cloud.cells, mx.zeros((len(cloud.cells), 1)), STRIDE, padding)
    cached, uncached = (partial(f, **geometry.keywords) for f in RELATIONS[kind])
    if (target := geometry.target) is None:
        tensors, built = [x], uncached(x.coords, x.active_rows)
    else:
        rows = {"active_rows": x.active_rows, "target_active_rows": target.active_rows}
        tensors, built = [x, target], uncached(x.coords, target.coords, **rows)
    assert cached(*tensors) is cached(*tensors)

    pairs = np.array(geometry.pairs)
    taps, outputs, inputs = pairs.shape
    out_rows, kernel_ids, in_rows = np.nonzero(pairs.transpose(1, 0, 2))
    for relation in (cached(*tensors), built):
        assert (relation.contract.kind, relation.n_kernels) == (kind, taps)
        assert relation.out_coords[:outputs].tolist() == list(map(list, geometry.outputs))
        assert relation.counts.tolist() == [len(in_rows), outputs]
        np.testing.assert_array_equal(list(relation.edges), [in_rows, out_rows, kernel_ids])
        starts = np.searchsorted(out_rows, np.arange(relation.n_out_capacity + 1))
        np.testing.assert_array_equal(relation.row_offsets, starts)
        view = np.full((relation.n_out_capacity, taps), -1)
        view[out_rows, kernel_ids] = in_rows
        np.testing.assert_array_equal(relation.neighbors, view)
        assert not relation.input_exclusive or len(set(in_rows)) == len(in_rows)
        by_tap = np.arange(1.0, taps + 1)
        matrix = relation.to_sparse(by_tap).todense()[:outputs, :inputs]
        np.testing.assert_array_equal(matrix, np.tensordot(by_tap, pairs, 1))


@pytest.mark.parametrize("kind", ["forward", "transposed"])
def test_a_traced_relation_pads_with_zeros(kind):
    def views(coords):
        relation = RELATIONS[kind][1](coords, **UNEVEN)
        return *relation.edges, relation.neighbors, relation.to_sparse().data, relation.edge_count

    coords = mx.array(fixed_cloud().cells)
    *traced, neighbors, data, count = (a[0] for a in mx.vmap(views)(coords[None]))
    *exact, exact_neighbors, exact_data, _ = views(coords)
    for actual, expected in zip([*traced, data], [*exact, exact_data], strict=True):
        assert actual.tolist() == expected.tolist() + [0] * (len(actual) - count.item())
    assert neighbors[: len(exact_neighbors)].tolist() == exact_neighbors.tolist()
    assert (neighbors[len(exact_neighbors) :] == -1).all()


def test_input_exclusive_follows_the_geometry():
    x = ref.line([0], [1], 2)
    sizes = [(2, 2, 1, True), (3, 2, 1, False), (2, 2, 2, False), (3, 3, 2, True), (1, 1, 1, True)]
    for k, s, d, expected in sizes:
        assert (
            ops.kernel_relation(x, kernel_size=k, stride=s, dilation=d).input_exclusive == expected
        )
    assert not ops.transposed_kernel_relation(x).input_exclusive
    assert ops.kernel_offsets((3, 1, 2), 2)[:3] == ((-2, 0, 0), (-2, 0, 2), (0, 0, 0))
    assert ops.transposed_kernel_relation(x, kernel_size=3).kernel_offsets[0] == (0, 0, 0)


@given(clouds(), geometries, st.booleans())
def test_the_dense_convention_matches_dense_mlx(cloud, g, transposed):
    cells = (np.array(cloud.cells) + np.array([0, 3, 2, 2])).tolist()
    feats = exact_array(cloud.rng, (len(cells), 2))
    weight = exact_array(cloud.rng, (3, *g["kernel_size"], 2))
    x = tensor(cells, feats, STRIDE, 1, spatial_shape=(6, 5, 5))
    sparse, dense = (
        (ops.conv_transpose3d, mx.conv_transpose3d) if transposed else (ops.conv3d, mx.conv3d)
    )
    y = sparse(x, weight, convention="dense", **g)
    steps = g["stride"], g["padding"], g["dilation"]
    assert_close(y.to_dense(), dense(x.to_dense(), weight, *steps))
    occupied = x.replace(feats=mx.ones(x.shape)).to_dense()
    held = dense(occupied, mx.ones(weight.shape), *steps)
    assert sorted(cells_of(y)) == cells_of(SparseTensor.from_dense(held))
