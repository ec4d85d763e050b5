"""Sample tensors with any number of axes."""

import mlx.core as mx
import numpy as np
from twins import exact_array

from mlx_lattice import SparseTensor


def cloud(ndim, seed=0, rows=24):
    """Distinct cells in two batches, close enough to be neighbors."""
    reach = {1: 9, 2: 2, 3: 1, 4: 1}[ndim]
    rng = np.random.default_rng(seed)
    cells = rng.integers([0] + [-reach] * ndim, [2] + [reach + 1] * ndim, (10 * rows, 1 + ndim))
    return list(dict.fromkeys(map(tuple, cells.tolist())))[:rows]


def tensor(cells, feats, stride=1, padding=0, **keywords):
    """A tensor with that many padding rows, which hold NaN."""
    coords = mx.array([*cells, *cells[:padding]])
    feats = mx.pad(feats, [(0, padding), (0, 0)], constant_values=mx.nan)
    ndim = coords.shape[1] - 1
    return SparseTensor(coords, feats, stride, active_rows=[len(cells)], ndim=ndim, **keywords)


def random_tensor(ndim, seed=0, channels=2, **keywords):
    cells = cloud(ndim, seed)
    return tensor(
        cells, exact_array(np.random.default_rng(seed), (len(cells), channels)), **keywords
    )
