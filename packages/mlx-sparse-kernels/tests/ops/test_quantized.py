"""quantized_relation_matmul against dense products with weights that NumPy unpacks."""

import mlx.core as mx
import numpy as np
import pytest
from twins import DTYPES, STACKS, assert_close, check_twins, exact_array, name_of

import mlx_sparse_kernels as kernels

TAPS, ROWS = 3, 11


def problem(rng, depth, breadth, groups=1, bits=4, group_size=32, dtype=mx.float32):
    neighbors = rng.integers(-3, ROWS, (ROWS + 2, TAPS)).clip(-1)
    relation = kernels.map_neighbors(mx.array(neighbors), ROWS)
    pairs = (neighbors.T[..., None] == np.arange(ROWS)).astype(np.float32)
    runs, c_out = -(-depth // group_size), groups * breadth
    q = rng.integers(0, 2**bits, (TAPS, runs * group_size, c_out))
    words = q.reshape(TAPS, -1, 32 // bits, c_out) << np.arange(0, 32, bits)[:, None]
    codes, run_of = mx.array(words.sum(2).astype(np.uint32)), np.arange(depth) // group_size
    spread = (run_of[:, None] == np.arange(runs)).astype(np.float32)

    def sparse(x, scales, biases, bias):
        return kernels.quantized_relation_matmul(
            relation,
            x,
            codes,
            scales,
            biases,
            bias,
            group_size=group_size,
            bits=bits,
            groups=groups,
        )

    def dense(x, scales, biases, bias):
        weights = mx.array(spread) @ scales * mx.array(q[:, :depth]) + mx.array(spread) @ biases
        blocks = zip(
            mx.split(mx.array(pairs) @ x, groups, 2), mx.split(weights, groups, 2), strict=True
        )
        return mx.concatenate([a @ w for a, w in blocks], 2).sum(0) + bias

    # Every type holds these weights exactly.
    scales, biases = (
        mx.array(a / 2**bits, mx.float32).astype(dtype, stream=mx.cpu)
        for a in rng.integers(-1, 2, (2, TAPS, runs, c_out))
    )
    x, bias = exact_array(rng, (ROWS, groups * depth), dtype), exact_array(rng, (c_out,), dtype)
    return sparse, dense, [x, scales, biases, bias]


@pytest.mark.parametrize("stack", STACKS, ids=name_of)
def test_transforms(rng, stack):
    check_twins(*problem(rng, 35, 9, groups=2), stack)


@pytest.mark.parametrize(
    ("depth", "breadth", "groups", "bits", "group_size"),
    [
        (1, 1, 19, 4, 32),
        (3, 70, 1, 8, 32),
        (70, 3, 3, 4, 64),
        (130, 37, 1, 8, 128),
        (96, 16, 2, 4, 32),
    ],
)
def test_shapes_and_packings(rng, instruction_set, depth, breadth, groups, bits, group_size):
    sparse, dense, arrays = problem(rng, depth, breadth, groups, bits, group_size)
    check_twins(sparse, dense, arrays)
    check_twins(sparse, dense, arrays, ("grad",))


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("dtype", [d for d in DTYPES if d != mx.complex64], ids=name_of)
def test_types(rng, dtype, bits):
    sparse, dense, arrays = problem(rng, 40, 20, bits=bits, dtype=dtype)
    assert sparse(*arrays).dtype == dtype
    check_twins(sparse, dense, arrays)
    cotangent = exact_array(rng, (ROWS + 2, 20), dtype)
    gradients = mx.vjp(sparse, arrays, [cotangent])[1]
    with mx.stream(mx.cpu):
        wide = [a.astype(mx.float64) for a in [*arrays, cotangent]]
        for pair in zip(gradients, mx.vjp(dense, wide[:-1], wide[-1:])[1], strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("bits", [4, 8])
def test_the_packing_is_that_of_mlx(rng, bits):
    packed = mx.quantize(exact_array(rng, (2, 24, 128)), 64, bits)
    relation = kernels.map_neighbors(mx.array([[0, 1], [2, -1]]), 3)
    x, weights = exact_array(rng, (3, 128)), mx.dequantize(*packed, 64, bits, stream=mx.cpu)
    parts = [a.swapaxes(1, 2) for a in packed]
    expected = mx.stack([weights[0] @ x[0] + weights[1] @ x[1], weights[0] @ x[2]])
    assert_close(kernels.quantized_relation_matmul(relation, x, *parts, bits=bits), expected)
    # A batch of codes alone.
    parts[0] = mx.stack([mx.zeros_like(parts[0]), parts[0]])
    assert_close(kernels.quantized_relation_matmul(relation, x, *parts, bits=bits)[1], expected)
