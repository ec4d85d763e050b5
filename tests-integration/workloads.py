"""Work that touches every kind of cache, on structure that nothing has used yet."""

import mlx.core as mx
import numpy as np
from systems import grid

import mlx_lattice as ml
import mlx_sparse as ms
from mlx_lattice import ops


def fresh_inputs(side=40):
    pattern, values = grid(side, drift=0.25)
    rng = np.random.default_rng(0)
    coords = np.unique(rng.integers(0, [2, 12, 12, 12], (1500, 4)), axis=0)
    A = ms.from_pattern(pattern, values.astype(mx.float32))
    x = ml.SparseTensor(coords, mx.array(rng.standard_normal((len(coords), 8))))
    mx.eval(A, x)
    return A, x


def _loss(x, weight):
    pooled = ops.max_pool3d(ops.subm_conv3d(x, weight))
    return (pooled.feats**2).sum()


def _ramp(*shape):
    return mx.sin(mx.arange(np.prod(shape).item())).reshape(shape)


JOBS = [
    lambda A, _: A.T @ _ramp(A.shape[0], 16),
    lambda A, _: (A @ A + A.T).tocsc().data,
    lambda A, _: mx.grad(lambda A: (A @ _ramp(A.shape[0], 4)).square().sum())(A).data,
    lambda A, _: ms.linalg.spsolve(A, _ramp(A.shape[0])),
    lambda A, _: ms.linalg.bicgstab(A, _ramp(A.shape[0]), maxiter=5)[0],
    lambda A, _: A[::3, 5:].sum(axis=0),
    lambda _, x: mx.grad(_loss, argnums=1)(x, _ramp(8, 3, 3, 3, 8)),
    lambda _, x: ops.conv3d(x, _ramp(4, 2, 2, 2, 8), kernel_size=2, stride=2).feats,
]


def results(inputs, first=0):
    """The bytes of each job's result. The jobs run in turn from that one on."""
    order = np.roll(np.arange(len(JOBS)), -first)
    return {int(job): np.array(JOBS[job](*inputs)).tobytes() for job in order}
