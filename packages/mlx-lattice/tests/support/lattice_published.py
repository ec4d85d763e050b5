"""Small published networks, and their weights as the originals' state dicts."""

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten

from mlx_lattice import SparseTensor, models

TRANSFORMER = {
    "in_channels": 3,
    "order": ["hilbert", "z-trans"],
    "stride": [2, 2],
    "enc_depths": [2, 1, 1],
    "enc_channels": [4, 6, 8],
    "enc_num_head": [1, 2, 2],
    "enc_patch_size": [8, 5, 4],
    "dec_depths": [2, 1],
    "dec_channels": [6, 4],
    "dec_num_head": [3, 1],
    "dec_patch_size": [9, 9],
    "mlp_ratio": 1.5,
    "pre_norm": True,
}
SPUNET = {
    "in_channels": 3,
    "num_classes": 5,
    "base_channels": 4,
    "channels": [4, 6, 5, 4],
    "layers": [1, 1, 1, 1],
}
NETWORKS = {
    "PointTransformerV3": TRANSFORMER,
    "Sonata": TRANSFORMER | {"stride": [3, 2], "layer_scale": 0.5},
    "SpUNet": SPUNET,
    "VoxelBackBone8x": {"input_channels": 3, "grid_size": [8, 8, 24]},
}


def small_cloud(side=7, rows=40):
    rng = np.random.default_rng(0)
    coords = rng.permutation(np.argwhere(np.ones((2, side, side, side))))[:rows]
    return SparseTensor(coords.astype(np.int32), rng.normal(size=(len(coords), 3)))


def small_network(name, **keywords):
    """With no parameter at its initial zero or one."""
    mx.random.seed(0)
    model = getattr(models, name)(**NETWORKS[name] | keywords)
    return model.apply(lambda a: a + mx.random.uniform(0, 0.5, a.shape) if a.ndim == 1 else a)


def state_dict(model):
    state = {}
    for name, value in tree_flatten(model.parameters()):
        value = np.array(value)
        if value.shape[1:4] == (1, 1, 1):  # which spconv stores as (in, out)
            value = value[:, 0, 0, 0].T.reshape(value.shape)
        state[name.replace(".layers.", ".")] = value
    return state
