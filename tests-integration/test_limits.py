"""Past each limit of docs/limits.md the refusal is clear, and needs little memory or time."""

import re

PRELUDE = """
import mlx.core as mx, numpy as np
import mlx_lattice as ml, mlx_sparse as ms, mlx_sparse_kernels as k
from mlx_lattice import ops
MOST = 2**31 - 1
def repeated(value, *shape):
    return mx.broadcast_to(mx.array(value), shape)
def corner(*shape):
    return ms.coo_array(([1.0], ([shape[0] - 1], [shape[1] - 1])), shape)
def voxels(coords, **options):
    return ml.SparseTensor(coords, mx.ones((len(coords), 1)), **options)
column = ms.fromdense(mx.ones((2**16, 1)))
line, origin = voxels([[0, i, 0, 0] for i in range(4096)]), voxels([[0, 0, 0, 0]])
edge, table = voxels([[0, MOST, 0, 0]]), k.hash_coordinates(line.coords)
cube = repeated(1.0, 1, 101, 101, 101, 1)
def generate(rows):
    x = voxels(line.coords[:rows], stride=2)
    return ops.generative_conv_transpose3d(x, cube, kernel_size=101)
"""

# Each call, and the start of its outcome as a regular expression.
LIMITS = {
    "dimensions": {
        "(corner(MOST, MOST) * 2).T.row.item()": "2147483646",
        "corner(MOST + 1, 1)": "OverflowError.*at most 2147483647",
        "ms.eye(MOST + 1)": "OverflowError.*at most 2147483647",
        "ms.kron(corner(2**16, 1), corner(2**16, 1))": "OverflowError.*2147483647",
        "ms.vstack([corner(MOST, 1)] * 2)": "OverflowError.*2147483647",
        "corner(MOST, 1).tocsr()": "OverflowError.*row offsets",
        "corner(2**16, 2**16).reshape(2**32, 1)": "OverflowError.*2147483647",
    },
    "entries": {
        "ms.kron(column, column.T)": "OverflowError.*4294967296 stored entries",
        "column @ column.T": "OverflowError.*more than 2147483647 entries",
        "ms.random_array((2**20, 2**20), density=0.5)": "OverflowError.*stored entries",
        "ms.diags([1.0, 2.0], [0, 1], shape=(MOST, MOST))": "OverflowError.*stored entries",
        "k.Pattern.coo(np.broadcast_to(0, 2**31), [0], (1, 1))": "OverflowError.*too large for MLX",
        "k.union_pattern([column.pattern] * 2**15)": "OverflowError.*2147483648 entries",
    },
    "dense results": {
        "corner(2**16, 2**15).todense()": "OverflowError.*dense elements",
        "ms.fromdense(repeated(1.0, 2**16, 2**15))": "OverflowError.*2147483648",
        "origin.to_dense((2**11, 2**10, 2**10))": "ValueError.*too many cells",
        "corner(MOST, 1) @ repeated(1.0, 1, 2**18)": "OverflowError.*too large",
    },
    "coordinates": {
        "ops.subm_conv3d(edge, mx.ones((1, 3, 3, 3, 1))).feats.item()": "1.0",
        "voxels([[0, -MOST - 1, 0, 0]]).coords.min().item()": "-2147483648",
        "voxels([[0, MOST + 1, 0, 0]])": r"ValueError.*\[-2147483648, 2147483647\]",
        "voxels([[-1, 0, 0, 0]])": "ValueError.*from 0 to 2147483647",
        "ops.voxelize(mx.full((1, 3), 1e9), mx.ones((1, 1)), 0.1)": "ValueError.*int32",
        "ml.nn.GenerativeConvTranspose3d(1, 1)(voxels(edge.coords, stride=2))": "ValueError.*int32",
        "ml.nn.MaxPool3d()(voxels(origin.coords, stride=2**30))": "ValueError.*2147483647",
        "k.hash_coordinates(repeated(0, 2**29 + 1, 4))": "OverflowError.*at most 536870912 rows",
        "k.hash_coordinates(repeated(np.int64(0), 2**29 + 1, 4))": "OverflowError.*536870912 rows",
        "voxels(repeated(0, 2**29 + 1, 4))": "OverflowError.*at most 536870912 rows",
        "ops.voxelize(repeated(0.0, 2**29 + 1, 3), repeated(0.0, 2**29 + 1, 1))": "OverflowError",
    },
    "kernels": {
        "ml.KernelSpec((1024, 1024, 1)).volume": "1048576",
        "ml.nn.Conv3d(64, 64, kernel_size=102)": "ValueError.*1048576 taps",
        "ops.max_pool3d(origin, kernel_size=10**6)": "ValueError.*1048576 taps",
        "ops.subm_conv3d(line, cube, kernel_size=101)": "OverflowError.*rows times.* taps",
        "generate(4096)": ("OverflowError.*rows times.* taps"),
        "generate(600)": ("OverflowError.*536870912"),
        "k.map_kernel(table, table, repeated(0, 2**19, 3))": "OverflowError.*rows times taps",
        "k.map_neighbors(repeated(0, 2**16, 2**15), 1)": "OverflowError.*outputs times taps",
    },
    "threads": {"k.set_num_threads(1025)": "ValueError.*at most 1024"},
}


def test_each_limit_is_refused_under_a_memory_cap(run_capped):
    expected = {call: start for calls in LIMITS.values() for call, start in calls.items()}
    outcomes = run_capped(PRELUDE, expected, megabytes=256)
    unexpected = {
        call: outcome
        for (call, start), outcome in zip(expected.items(), outcomes, strict=True)
        if not re.match(start, outcome)
    }
    assert not unexpected
