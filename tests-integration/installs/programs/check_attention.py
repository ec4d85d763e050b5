"""Holds the downstream package's operation, and its derivatives, against dense MLX."""

from functools import partial

import mlx.core as mx
import numpy as np
from edge_attention import attention

import mlx_sparse_kernels as kernels

mx.random.seed(0)
mask = mx.random.bernoulli(0.4, (6, 9))
mask[2] = False
q, k, v = (mx.random.normal(shape) for shape in [(6, 4), (9, 4), (9, 3)])
sparse = partial(attention, kernels.Pattern.coo(*np.nonzero(np.array(mask)), mask.shape))


def dense(q, k, v):
    return (mx.softmax(mx.where(mask, q @ k.T / 2, -1e9), axis=-1) * mask) @ v


def results(f):
    gradient = mx.grad(lambda *inputs: mx.sin(f(*inputs)).sum(), argnums=(0, 1, 2))
    return [
        f(100 * q, k, v),
        *gradient(q, k, v),
        mx.grad(lambda q: mx.square(gradient(q, k, v)[1]).sum())(q),
        *mx.jvp(lambda q: f(q, k, v), [q], [q])[1],
        mx.vmap(lambda q: f(q, k, v))(mx.stack([q, -q])),
    ]


for actual, expected in zip(results(sparse), results(dense), strict=True):
    np.testing.assert_allclose(actual, expected, atol=1e-4)
