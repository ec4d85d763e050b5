import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import host


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=str)
@pytest.mark.parametrize(
    ("shape", "count"), [((0, 3), 0), ((4, 5), 0), ((50, 70), 90), ((900, 60), 70_000)]
)
def test_products_match_numpy(rng, format, dtype, shape, count):
    row, col = (rng.integers(max(size, 1), size=count) for size in shape)
    pattern, values = kernels.Pattern.coo(row, col, shape), mx.array(rng.random(count), dtype)
    dense = np.zeros(shape)
    np.add.at(dense, (row, col), np.array(values))
    if format != "coo":
        pattern, order = pattern.compress(format)
        values = values[order]
    A = host.HostMatrix(pattern, values)
    for transpose, matrix in [(False, dense), (True, dense.T)]:
        for width in [(), (0,), (1,), (3,), (17,)]:
            x = rng.random((matrix.shape[1], *width))
            np.testing.assert_allclose(A.multiply(x, transpose=transpose), matrix @ x, 1e-13)
            np.testing.assert_allclose(A.gram(x, transpose=transpose), matrix.T @ matrix @ x, 1e-12)


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=str)
@pytest.mark.parametrize("columns", [65_536, 70_000])
def test_short_rows_of_mixed_lengths(rng, dtype, columns):
    lengths = np.r_[rng.integers(12, size=4500), [64] * 9, [65] * 9, 3000]
    row = np.repeat(rng.permutation(lengths.size), lengths)
    col = np.r_[rng.integers(columns, size=row.size - 1), columns - 1]
    values, x = mx.array(rng.random(row.size), dtype), rng.random(columns)
    # It must reach only the rows that store its column.
    x[0] = np.inf
    A = host.HostMatrix(kernels.Pattern.coo(row, col, (lengths.size, columns)), values)
    expected = np.bincount(row, np.array(values) * x[col], lengths.size)
    np.testing.assert_allclose(A.multiply(x), expected, 1e-13)


@pytest.mark.parametrize("size", [9, 300, 5001])
def test_a_basis_stays_orthonormal_and_is_combined_in_place(rng, size, instruction_set):
    # Nearly dependent, so that one pass is not enough.
    vectors, basis = 1 + 1e-7 * rng.standard_normal((8, size)), np.zeros((8, size))
    for i, vector in enumerate(vectors):
        components = host.orthogonalize(basis[:i], vector.copy(), basis[i], first=i // 2)
        np.testing.assert_allclose(components @ basis[: i + 1], vector, 1e-13)
    np.testing.assert_allclose(basis @ basis.T, np.eye(8), atol=1e-14)
    weights = rng.standard_normal((7, 8))
    expected = np.vstack([weights @ basis, basis[7]])
    host.combine_rows(weights, basis)
    np.testing.assert_allclose(basis, expected, atol=1e-14)


@pytest.mark.large
def test_the_bits_do_not_depend_on_the_threads(rng):
    pattern = kernels.Pattern.coo(
        *rng.integers([[20_000], [100]], size=(2, 300_000)), (20_000, 100)
    )
    A, x = host.HostMatrix(pattern, mx.array(rng.random(300_000))), rng.random(100)
    basis, results, before = rng.random((9, 20_000)) / 300, [], kernels.get_num_threads()
    try:
        for threads in (1, 3):
            kernels.set_num_threads(threads)
            w = A.multiply(A.gram(x))
            results.append(np.r_[host.orthogonalize(basis, w, w), w])
    finally:
        kernels.set_num_threads(before)
    np.testing.assert_array_equal(*results)


def test_bad_operands_are_refused():
    pattern, w = kernels.Pattern.coo([0], [1], (1, 2)), np.ones(4)
    for call, error in [
        (lambda: host.HostMatrix(pattern, mx.ones(2)), ValueError),
        (lambda: host.HostMatrix(pattern, None), TypeError),
        (lambda: host.HostMatrix(pattern, mx.ones(1)).multiply(w), ValueError),
        (lambda: host.HostMatrix(pattern, mx.ones(1)).gram(w[:2] * 1j), ValueError),
        (lambda: mx.compile(lambda v: host.HostMatrix(pattern, v))(mx.ones(1)), ValueError),
        (lambda: host.orthogonalize(np.eye(3), w, w), ValueError),
        (lambda: host.orthogonalize(np.eye(4), w, w[:3]), ValueError),
        (lambda: host.orthogonalize(np.eye(4), w, w, dual=np.eye(2, 4)), ValueError),
        (lambda: host.orthogonalize(np.eye(2), w[::2], w[:2]), TypeError),
        (lambda: host.combine_rows(np.ones((3, 2)), np.eye(2)), ValueError),
        (lambda: host.combine_rows(np.ones((1, 3)), np.eye(2)), ValueError),
    ]:
        with pytest.raises(error, match=r"^\["):
            call()
