"""Tables of operations with their dense twins."""

import math
from dataclasses import dataclass
from functools import partial

import lattice_reference as ref
import mlx.core as mx
import numpy as np
from lattice_reference import fixed_cloud, tensor
from twins import exact_array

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


JOINS = ["inner", "left", "right", "outer"]


def standardized(feats, axis, eps=1e-5):
    centred = feats - feats.mean(axis, keepdims=True)
    return centred / mx.sqrt((centred * centred).mean(axis, keepdims=True) + eps)


CELLS, OTHERS = fixed_cloud().cells, fixed_cloud(1).cells


MEMBER = mx.array([[cell[0] == batch for cell in CELLS] for batch in range(3)]).astype(mx.float64)


SHARES = MEMBER / mx.maximum(MEMBER.sum(1, keepdims=True), 1)


OVERLAP = mx.array([[a == b for b in OTHERS] for a in CELLS]).astype(mx.float64)


def by_instance(feats):
    centred = feats - MEMBER.T @ SHARES @ feats
    return centred / mx.sqrt(MEMBER.T @ SHARES @ (centred * centred) + 1e-5)


def without_the_empty_batch(x):
    return x.replace(coords=x.coords // mx.array([2, 1, 1, 1]))


def batch_maxima(feats):
    masked = mx.stop_gradient(mx.where(MEMBER[::2, :, None] > 0, feats, -mx.inf))
    return ((masked.argmax(1, keepdims=True) == mx.arange(len(feats))[:, None]) * feats).sum(1)


# Each takes the features, a vector w of one number for each channel, and a (3, channels) matrix m.
ROW_OPERATIONS = {
    "linear": (lambda x, w, m: ops.linear(x, m, w), lambda f, w, m: f @ m.T + w),
    "batch_norm": (
        lambda x, w, m: ops.batch_norm(x, weight=w, bias=m.sum(0)),
        lambda f, w, m: standardized(f, 0) * w + m.sum(0),
    ),
    "batch_norm given": (
        lambda x, w, m: ops.batch_norm(x, mean=m.sum(0), var=w * w, eps=0.5),
        lambda f, w, m: (f - m.sum(0)) / mx.sqrt(w * w + 0.5),
    ),
    "instance_norm": (
        lambda x, w, m: ops.instance_norm(x, weight=w, bias=m.sum(0)),
        lambda f, w, m: by_instance(f) * w + m.sum(0),
    ),
    "relu": (lambda x, w, m: ops.relu(x * w), lambda f, w, m: mx.where(f * w > 0, f * w, 0)),
    "global sum": (lambda x, w, m: ops.global_sum_pool(x * w), lambda f, w, m: MEMBER @ f * w),
    "global avg": (lambda x, w, m: ops.global_avg_pool(x * w), lambda f, w, m: SHARES @ f * w),
    "global max": (
        lambda x, w, m: ops.global_max_pool(without_the_empty_batch(x)) * w,
        lambda f, w, m: batch_maxima(f) * w,
    ),
    "broadcast": (
        lambda x, w, m: ops.broadcast(ops.broadcast(x, m, mode="mul"), m * w, mode="cat"),
        lambda f, w, m: mx.concatenate([f * (MEMBER.T @ m), MEMBER.T @ m * w], 1),
    ),
    "join": (
        lambda x, w, m: ops.sparse_mul(x, tensor(OTHERS, x.feats[:14] + w, x.stride), join="left"),
        lambda f, w, m: f * (OVERLAP @ (f + w)),
    ),
    "prune": (
        lambda x, w, m: ops.prune(x * w, list(range(13, -1, -1))),
        lambda f, w, m: mx.eye(14)[::-1].astype(f.dtype) @ f * w,
    ),
}


erf = np.vectorize(math.erf)


ACTIVATIONS = {
    "sigmoid": (ops.sigmoid, lambda f: 1 / (1 + np.exp(-f))),
    "softmax": (ops.softmax, lambda f: np.exp(f) / np.exp(f).sum(1, keepdims=True)),
    "silu": (ops.silu, lambda f: f / (1 + np.exp(-f))),
    "tanh": (ops.tanh, np.tanh),
    "gelu": (ops.gelu, lambda f: f * (1 + erf(f / 2**0.5)) / 2),
    "leaky": (lambda x: ops.leaky_relu(x, negative_slope=0.5), lambda f: np.maximum(f, f / 2)),
    "softplus": (
        lambda x: ops.softplus(x, beta=2, threshold=1),
        lambda f: np.where(f > 0.5, f, np.log1p(np.exp(2 * f)) / 2),
    ),
    "layer_norm": (
        lambda x: ops.layer_norm(x, weight=mx.full(3, 2.0), bias=mx.ones(3)),
        lambda f: 2 * standardized(mx.array(f), 1) + 1,
    ),
    "rms_norm": (ops.rms_norm, lambda f: f / np.sqrt((f * f).mean(1, keepdims=True) + 1e-5)),
}
