import mlx.core as mx
import numpy as np
import pytest
from twins import DTYPES, STACKS, assert_close, check_twins, exact_array, name_of

import mlx_sparse as ms

FORMATS = ["coo", "csr", "csc"]
# Unsorted, with a repeated position, an empty row and an empty column.
ROW, COL, SHAPE = [3, 0, 1, 0, 3, 0], [1, 4, 0, 2, 4, 4], (4, 5)


def example(format, dtype=mx.float32):
    """An array, and the function from values on its pattern to a dense matrix."""
    row, col = np.array(ROW), np.array(COL)
    data = mx.arange(1, 7).astype(dtype)
    if format == "coo":
        array = ms.coo_array((data, (row, col)), SHAPE)
    else:
        axis = FORMATS.index(format) - 1
        order = np.argsort((row, col)[axis], kind="stable")
        row, col = row[order], col[order]
        indptr = np.searchsorted((row, col)[axis], np.arange(SHAPE[axis] + 1))
        array = getattr(ms, f"{format}_array")((data, (col, row)[axis], indptr), SHAPE)
    cells = mx.array(np.eye(20)[row * 5 + col])
    return array, lambda v: (v @ cells.astype(v.dtype)).reshape(*v.shape[:-1], *SHAPE)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("batch", [(), (2,), (3, 1)])
@pytest.mark.parametrize("x_shape", [(5,), (5, 3), (2, 5, 1)])
def test_products_broadcast_like_numpy(format, dtype, batch, x_shape, rng):
    a, densify = example(format, dtype)
    arrays = exact_array(rng, (*batch, 6), dtype), exact_array(rng, x_shape, dtype)
    check_twins(lambda v, x: a.with_data(v) @ x, lambda v, x: densify(v) @ x, arrays)
    check_twins(
        lambda v: a.with_data(v).T.todense(), lambda v: densify(v).swapaxes(-1, -2), arrays[:1]
    )


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stack", STACKS, ids=name_of)
def test_transforms(format, stack, rng):
    a, densify = example(format)

    def sparse(values, x):
        b = a.with_data(values)
        return b.T @ (b @ x) + b.todense()[1:].T

    def dense(values, x):
        return densify(values).T @ (densify(values) @ x) + densify(values)[1:].T

    check_twins(sparse, dense, [exact_array(rng, s, mx.float64) for s in [(6,), (5, 3)]], stack)


@pytest.mark.parametrize("format", FORMATS)
def test_a_gradient_has_the_type_and_pattern_of_its_array(format):
    a, densify = example(format)
    x = mx.arange(5.0)
    for array, vector in ((a, x), (a.T, x[:4])):
        gradient = mx.grad(lambda m, v=vector: (m @ v).square().sum())(array)
        assert type(gradient) is type(array)
        assert gradient.pattern == array.pattern
    expected = mx.grad(lambda v: (densify(v).T @ x[:4]).square().sum())(a.data)
    assert_close(gradient.data, expected)


def test_transposing_swaps_csr_and_csc_without_copying():
    a, _ = example("csr")
    assert (type(a.T), a.T.shape, type(a.T.T)) == (ms.CSCArray, (5, 4), ms.CSRArray)
    assert a.T.indices is a.indices


def test_rebuilding_inside_a_transform_finds_the_pattern():
    a, _ = example("csr")

    def loss(values):
        rebuilt = ms.csr_array((values, a.indices, a.indptr), shape=a.shape)
        assert rebuilt.pattern is a.pattern
        return (rebuilt @ mx.arange(5.0)).sum()

    assert mx.compile(mx.grad(loss))(a.data).tolist() == a.indices.tolist()


def test_the_backward_pass_needs_no_dense_memory():
    n = 100_000
    a = ms.coo_array(([1.0], ([0], [0])), (n, n))
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    assert mx.grad(lambda a: (a @ mx.ones((n, 2))).sum())(a).data.tolist() == [2]
    assert mx.get_peak_memory() - before < 100 * n


@pytest.mark.parametrize("validate", ["metadata", "full", True, False])
@pytest.mark.parametrize("index", [2**30, 2**32 + 1, -1])
def test_bad_indices_are_named_whatever_is_promised(validate, index):
    with pytest.raises(ValueError, match=rf"indices\[1\] is {index}"):
        ms.csr_array(([1, 1], [0, index], [0, 1, 2]), (2, 2), validate=validate, canonical=True)


def test_a_false_promise_of_canonical_order_is_harmless():
    a = ms.csr_array(([1, 2, 3], [1, 0, 1], [0, 3]), (1, 2), canonical=True)
    assert not a.has_canonical_format
    assert a.todense().tolist() == [[2, 4]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.coo_array(([1, 2], ([0], [0])), (1, 1)), ValueError, r"\(\.\.\., 1\)"),
        (lambda: ms.coo_array((["a"], ([0], [0])), (1, 1)), TypeError, "numbers"),
        (lambda: ms.csr_array(([1], [0], [0, 1]), (1, 1), validate="all"), ValueError, "validate"),
        (lambda: ms.csr_array(example("csr")[0], (1, 1)), ValueError, "shape"),
        (lambda: example("csr")[0] @ mx.ones(4), ValueError, "5 rows"),
        (lambda: ms.coo_array(([1], ([0], [0])), (10**9, 10**9)).todense(), OverflowError, "dense"),
        (lambda: np.asarray(example("csr")[0]), TypeError, "todense"),
        (lambda: ms.from_scipy(np.eye(2)), TypeError, "SciPy"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
