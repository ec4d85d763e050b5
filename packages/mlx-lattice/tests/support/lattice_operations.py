"""Every operation of the tables, as a function of a tensor and arrays on one fixed cloud."""

import functools

import mlx.core as mx
import numpy as np
from lattice_reference import fixed_cloud, tensor
from lattice_tables import (
    ACTIVATIONS,
    CELLS,
    DISJOINT,
    JOINS,
    LAYERS,
    OTHERS,
    ROW_OPERATIONS,
    STRIDE,
)
from twins import exact_array

from mlx_lattice import SparseTensor, nn, ops


@functools.cache
def _other():
    return tensor(OTHERS, mx.arange(42.0).reshape(14, 3), STRIDE)


def _points(x):
    return x.coords[:, 1:] + 0.25


def _occupied(x):
    return x.replace(feats=mx.ones((x.capacity, 1))).to_dense(6, origin=-2)[..., 0] > 0


# Operations that take the tensor alone, and that the tables of twins do not list.
_UNARY = {
    **{name: operation for name, (operation, _) in ACTIVATIONS.items()},
    **{
        f"{join} join": lambda x, join=join: ops.sparse_add(x, _other(), join=join)
        for join in JOINS
    },
    "cat": lambda x: ops.cat([x, x]),
    "cat of one": lambda x: ops.cat([x]),
    "reindex": lambda x: ops.reindex_sparse(x, _other(), fill=2),
    "reindex onto itself": lambda x: ops.reindex_sparse(x, x),
    "plus zero": lambda x: x + 0,
    "sum of one": lambda x: sum([x]),
    "crop": lambda x: ops.crop(x, min_coord=-1, max_coord=1),
    "prune_mask": lambda x: ops.prune_mask(x, x.coords[:, 1] % 2 * x.coords[:, 0] > 0),
    "pad_to": lambda x: x.pad_to(200),
    "trim": lambda x: x.trim(),
    "astype": lambda x: x.astype(x.dtype),
    "replace": lambda x: x.replace(),
    "replace the stride": lambda x: x.replace(stride=2),
    "reuse_coords_from": lambda x: x.reuse_coords_from(x),
    "components": lambda x: SparseTensor.from_components(x.export_components()),
    "identity map": lambda x: ops.map_features(x, lambda feats: feats),
    "no dropout": lambda x: ops.dropout(x, training=False),
    "ReLU": lambda x: nn.ReLU()(x),
    "select_batches": lambda x: ops.select_batches(x, [2, 1, 0]),
    "cat_batches": lambda x: ops.cat_batches([x]),
    "group_norm": lambda x: ops.group_norm(x, 1),
    "subdivide": ops.subdivide,
    "spatial_to_channel": ops.spatial_to_channel,
    "patch_attention": lambda x: ops.patch_attention([x] * 3, 1, patch_size=4, shift=9),
    "window_attention": lambda x: ops.window_attention([x] * 3, 1, window_size=2),
    "to_dense": lambda x: x.to_dense(6, origin=-2),
    "from_dense": lambda x: SparseTensor.from_dense(x.to_dense(6, origin=-2), mask=_occupied(x)),
    "voxelize": lambda x: ops.voxelize(_points(x)[:14], x.feats[:14], 2, batch_size=3),
    "devoxelize": lambda x: ops.devoxelize(_points(x), x),
}

OPERATIONS = [*LAYERS, *ROW_OPERATIONS, *_UNARY]
assert len(set(OPERATIONS)) == len(OPERATIONS)


@functools.cache
def _operation(name):
    rng = np.random.default_rng(0)
    if name in LAYERS:
        layer, _, arrays, _ = LAYERS[name](fixed_cloud(), DISJOINT, OTHERS, mx.float32, 0)
        return layer, arrays
    arrays = [exact_array(rng, shape) for shape in [(14, 3), (3,), (3, 3)]]
    return (
        (ROW_OPERATIONS[name][0], arrays) if name in ROW_OPERATIONS else (_UNARY[name], arrays[:1])
    )


def operation_on_a_cloud(name, padding=0):
    """The operation, a new tensor for it, and its other arguments."""
    operation, (feats, *parameters) = _operation(name)
    return operation, tensor(CELLS, feats, STRIDE, padding, batch_size=3), parameters


def values_of(result):
    return result.feats if isinstance(result, SparseTensor) else result
