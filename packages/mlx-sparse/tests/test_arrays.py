import copy
import pickle

import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS, example
from twins import DTYPES, assert_close, check_twins, exact_array, name_of

import mlx_sparse as ms


def flipped(x):
    return x if x.ndim == 1 else x.swapaxes(-1, -2)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("batch", [(), (2,), (3, 1)])
@pytest.mark.parametrize("x_shape", [(4,), (4, 3), (2, 4, 1)])
def test_products_broadcast_like_numpy(format, dtype, batch, x_shape, rng):
    a, densify = example(format)
    arrays = exact_array(rng, (*batch, 11), dtype), exact_array(rng, x_shape, dtype)
    check_twins(lambda v, x: a.with_data(v) @ x, lambda v, x: densify(v) @ x, arrays)
    check_twins(
        lambda v, x: ms.matmul(flipped(x), a.with_data(v).T),
        lambda v, x: flipped(x) @ flipped(densify(v)),
        arrays,
    )
    check_twins(
        lambda v: a.with_data(v).T.todense(), lambda v: densify(v).swapaxes(-1, -2), arrays[:1]
    )


def test_transposing_swaps_csr_and_csc_without_copying():
    a, _ = example("csr")
    assert (type(a.T), a.T.shape, type(a.T.T)) == (ms.CSCArray, (4, 5), ms.CSRArray)
    assert a.T.indices is a.indices


def test_rebuilding_inside_a_transform_finds_the_pattern():
    a, _ = example("csr")

    def loss(values):
        rebuilt = ms.csr_array((values, a.indices, a.indptr), shape=a.shape)
        assert rebuilt.pattern is a.pattern
        return (rebuilt @ mx.arange(4.0)).sum()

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
        (lambda: example("csr")[0] @ mx.ones(5), ValueError, "4 rows"),
        (lambda: ms.coo_array(([1], ([0], [0])), (10**9, 10**9)).todense(), OverflowError, "dense"),
        (lambda: np.asarray(example("csr")[0]), TypeError, "todense"),
        (lambda: ms.from_scipy(np.eye(2)), TypeError, "SciPy"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_every_format_has_the_same_methods():
    methods = [
        {name for name in dir(cls) if callable(getattr(cls, name))}
        for cls in (ms.COOArray, ms.CSRArray, ms.CSCArray)
    ]
    assert methods[0] == methods[1] == methods[2]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_pickles_and_copies_keep_every_bit(format, dtype, rng):
    a = example(format)[0].with_data(exact_array(rng, (2, 11), dtype) / 3)
    for clone in (pickle.loads(pickle.dumps(a)), copy.deepcopy(a), copy.copy(a)):
        assert (type(clone), clone.dtype, clone.index_dtype) == (type(a), dtype, a.index_dtype)
        assert mx.array_equal(clone.data, a.data)
        assert mx.array_equal(clone.todense(), a.todense())


def test_data_can_be_edited_in_place_but_not_replaced():
    a = ms.eye(2)
    clone = a.copy()
    a.data *= 3
    assert (a.data.tolist(), clone.data.tolist()) == ([3, 3], [1, 1])
    with pytest.raises(AttributeError, match="with_data"):
        a.data = mx.ones(2)
    with pytest.raises(TypeError, match="immutable"):
        a[0, 0] = 1


def test_printing():
    a = ms.coo_array(([1.5, 2.0], ([0, 3], [1, 2])), (4, 5))
    assert repr(a) == "COOArray(shape=(4, 5), nnz=2, dtype=float32)"
    assert str(a).splitlines()[1:] == ["  (0, 1)  1.5", "  (3, 2)  2.0"]
    assert "batch_shape=(3,)" in str(a.with_data(mx.ones((3, 2))))
    assert str(ms.eye(100)).endswith("...")


def test_memory_follows_the_stored_entries():
    n, places = 10**9, np.arange(10) * 111_111_111
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    a = ms.coo_array((np.arange(1, 11), (places, places[::-1])), (n, n))
    total = a + a.T - 2 * a
    assert (total.format, total.nnz, total[0, n - 1].item()) == ("coo", 10, 9)
    assert "(0, 999999999)  9.0" in str(total)
    assert (a @ a).data.tolist() == [i * (11 - i) for i in range(1, 11)]
    assert (a.sum().item(), a.max().item(), a.min().item(), a.trace().item()) == (55, 10, 0, 0)
    assert (abs(a) * a.T).nnz == a[::-1, :].nnz == a.reshape(n // 2, 2 * n).nnz == 10
    assert ms.triu(a).nnz == 5
    assert ms.softmax(a).data.tolist() == [1] * 10
    assert mx.get_peak_memory() - before < 100_000


def tall(count):
    return ms.coo_array((np.ones(count), (np.arange(count), np.zeros(count, int))))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ms.eye(2**31),
        lambda: ms.coo_array((10**10, 10)),
        lambda: ms.kron(ms.eye(10**5), ms.eye(10**5)),
        lambda: ms.kron(tall(10**5), tall(10**5).T),
        lambda: ms.kronsum(ms.eye(10**5), ms.eye(10**5)),
        lambda: ms.vstack([ms.coo_array((2**30, 1))] * 2),
        lambda: ms.diags([1, 1, 1], [-1, 0, 1], shape=(10**9, 10**9)),
        lambda: ms.random(10**6, 10**6, density=0.5),
        lambda: tall(10**5) * tall(10**5).T,
        lambda: tall(10**5) * mx.ones(10**5),
        lambda: tall(10**5) @ tall(10**5).T,
        lambda: tall(10**5).T[np.zeros(10**5, int), :],
        lambda: ms.coo_array((10**9, 10**9)).reshape(1, -1),
    ],
)
def test_an_impossible_size_is_refused(call):
    with pytest.raises(OverflowError, match=str(2**31 - 1)):
        call()


@pytest.mark.parametrize("format", FORMATS)
def test_the_functions_for_one_format(format, rng):
    a, densify = example(format)
    dense, x = densify(a.data), exact_array(rng, (2, 4, 4))
    expected = {
        "matvec": ([x[0, 0]], dense @ x[0, 0]),
        "matmul": ([x], dense @ x),
        "batched_matvec": ([x], x @ dense.T),
        "batched_matmul": ([x], dense @ x),
        "row_sums": ([], dense.sum(1)),
        "col_sums": ([], dense.sum(0)),
        "column_sums": ([], dense.sum(0)),
        "row_norms": ([], mx.linalg.norm(dense, axis=1)),
        "col_norms": ([], mx.linalg.norm(dense, axis=0)),
        "column_norms": ([], mx.linalg.norm(dense, axis=0)),
        "diagonal": ([], mx.diagonal(dense)),
        "trace": ([], mx.trace(dense)),
    }
    other = a.asformat(FORMATS[FORMATS.index(format) - 1])
    for name, (arguments, result) in expected.items():
        assert_close(getattr(ms, f"{format}_{name}")(a, *arguments), result)
        with pytest.raises(TypeError, match=type(a).__name__):
            getattr(ms, f"{format}_{name}")(other, *arguments)
    assert_close(
        getattr(ms, f"{format}_matmat")(a, a.T.asformat(format)).todense(), dense @ dense.T
    )
    assert_close(ms.csc_matvec_transpose(a.tocsc(), dense[:, 0]), dense.T @ dense[:, 0])
    with pytest.raises(ValueError, match="rank"):
        getattr(ms, f"{format}_matvec")(a, x)


def test_devices():
    before = mx.default_device()
    assert ms.use_device("CPU") == ms.use_cpu() == mx.default_device() == mx.cpu
    mx.set_default_device(before)
    with pytest.raises(RuntimeError, match="not available"):
        ms.use_gpu(99)
    with pytest.raises(ValueError, match="tpu"):
        ms.use_device("tpu")
