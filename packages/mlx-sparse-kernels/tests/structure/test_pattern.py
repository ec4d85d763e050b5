import gc
import pickle
import weakref

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from problems import FORMATS, make_entries, random_entries, situations
from twins import SINGLES, assert_close, check_twins, name_of, random_array

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, Relation


def example():
    return mx.array([0, 2, 1, 3]), mx.array([0, 2, 2, 4]), (3, 4)


@given(situations(smallest=0))
def test_positions_in_any_format_and_transposed(situation):
    e = situation[1]
    for pattern, row, col in ((e.pattern, e.row, e.col), (e.pattern.T, e.col, e.row)):
        for copy in (pattern, pickle.loads(pickle.dumps(pattern))):
            np.testing.assert_array_equal(copy.row, row, strict=True)
            np.testing.assert_array_equal(copy.col, col, strict=True)
        pairs = list(zip(*((col, row) if pattern.format == "csc" else (row, col)), strict=True))
        assert pattern.sorted_indices == (pairs == sorted(pairs))
        assert pattern.canonical == (pairs == sorted(set(pairs)))


def check_compressed(e, format):
    pattern, order = e.pattern.compress(format)
    major, minor = (e.row, e.col) if format == "csr" else (e.col, e.row)
    expected = np.lexsort((minor, major))
    assert (pattern.format, pattern.shape) == (format, e.pattern.shape)
    assert pattern.index_dtype == e.pattern.index_dtype
    np.testing.assert_array_equal(order, expected)
    np.testing.assert_array_equal(pattern.indices, minor[expected])
    counts = np.bincount(major, minlength=pattern.indptr.size - 1)
    np.testing.assert_array_equal(np.diff(pattern.indptr), counts)
    assert e.pattern.compress(format)[0] == pattern
    return pattern.indptr, pattern.indices, order


@pytest.mark.parametrize("format", ["csr", "csc"])
@given(situations(smallest=0))
def test_compress(format, situation):
    check_compressed(situation[1], format)


@pytest.mark.parametrize("source", FORMATS)
def test_compress_on_any_threads(source, assert_same_bits_on_any_threads):
    def compute():
        e = random_entries(np.random.default_rng(0), (5000, 300), 250_000, source)
        return [*check_compressed(e, "csr"), *check_compressed(e, "csc"), e.pattern.row]

    assert_same_bits_on_any_threads(compute)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2**31 - 1), (3, 70_000), (2**22, 2**31 - 1)])
@pytest.mark.parametrize("size", [47, 48, 3000, 70_000])
def test_compress_with_skewed_rows_and_wide_columns(shape, size, rng):
    row, col = (rng.random(size) ** 8 * shape[0]).astype(int), rng.integers(0, shape[1], size)
    pattern, order = Pattern.coo(row, col, shape).compress("csr")
    expected = np.lexsort((col, row))
    np.testing.assert_array_equal(order, expected)
    np.testing.assert_array_equal((pattern.row, pattern.col), (row[expected], col[expected]))


def test_the_same_arrays_find_the_same_pattern():
    indices, indptr, shape = example()
    pattern = Pattern.csr(indices, indptr, shape)
    assert Pattern.csr(indices, indptr, shape) is pattern
    assert Pattern.csr(pattern.indices, pattern.indptr, shape) is pattern
    assert Pattern.csc(indices, indptr, (4, 3)) is pattern.T
    assert pattern.T.T is pattern
    assert Pattern.csr(indices, indptr, (3, 5)) != pattern
    assert Pattern.csr(*example()) != pattern

    derived, _ = pattern.compress("csc")
    assert Pattern.csc(derived.indices, derived.indptr, shape) is derived
    coo = Pattern.coo(pattern.row, pattern.col, shape)
    assert Pattern.coo(coo.col, coo.row, (4, 3)) is coo.T


def test_a_transpose_keeps_its_hash_and_differs_from_its_source():
    pattern = Pattern.csr(*example())
    first = hash(pattern.T)
    assert hash(pattern.T) == first != hash(pattern)


def test_edits_in_place_leave_a_pattern_as_it_was():
    indices, indptr, shape = example()
    pattern = Pattern.csr(indices, indptr, shape)
    indices[0] = 1
    handle = pattern.indices
    handle += 100
    assert pattern.indices.tolist() == [0, 2, 1, 3]
    assert Pattern.csr(indices, indptr, shape).indices.tolist() == [1, 2, 1, 3]


def test_writing_through_a_numpy_view_cannot_reach_the_kernels():
    pattern = Pattern.csr(*example())
    for each in (pattern, pattern.compress("csc")[0]):
        np.array(each.indices, copy=False)[:] = 2**30
        assert kernels.spmm(each, None, mx.arange(4.0)).tolist() == [2, 0, 4]


def test_a_pattern_and_all_it_derived_are_freed_without_the_collector():
    gc.collect()
    gc.disable()
    try:
        pattern, other = Pattern.csr(*example()), Pattern.csr(*example())
        relation = Relation(pattern, [0, 0, 0, 0], 1)
        paired = other.derived("key", kernels.Structure, pattern)
        by_column = pattern.compress("csc")[0].T
        references = [weakref.ref(s) for s in (pattern, relation.T, by_column, paired)]
        mx.eval(kernels.spmm(pattern.T, None, mx.ones((3, 2))))
        del pattern, relation, paired, by_column
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", [mx.uint8, mx.int16, mx.uint32, mx.uint64])
def test_any_integer_type_and_strided_indices(dtype):
    edges = mx.array([[0, 2], [1, 0]], dtype)
    pattern = Pattern.coo(edges[:, 0], edges[:, 1], (2, 3))
    assert pattern.index_dtype == (mx.int64 if dtype == mx.uint64 else mx.int32)
    assert kernels.spmm(pattern, None, mx.array([1.0, 2.0, 3.0])).tolist() == [3, 1]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (
            lambda: Pattern.csr([0, 2**30], [0, 1, 2], (2, 2)),
            ValueError,
            r"indices\[1\] is 1073741824",
        ),
        (lambda: Pattern.csr([0, 2**32 + 1], [0, 1, 2], (2, 2)), ValueError, "4294967297"),
        (
            lambda: Pattern.coo([0], np.array([2**64 - 1], np.uint64), (2, 2)),
            ValueError,
            "18446744073709551615",
        ),
        (lambda: Pattern.coo([0], [2**70], (2, 2)), ValueError, "beyond int64"),
        (lambda: Pattern.coo([-1], [0], (2, 2)), ValueError, r"row\[0\] is -1"),
        (lambda: Pattern.csr([0, 1], [1, 1, 2], (2, 2)), ValueError, r"indptr\[0\] is 1"),
        (
            lambda: Pattern.csr([0, 1], [0, 2, 1, 2], (3, 2)),
            ValueError,
            r"indptr\[2\] is 1 after 2",
        ),
        (lambda: Pattern.csr([0, 1], [0, 1, 1], (2, 2)), ValueError, r"indptr\[2\] is 1"),
        (lambda: Pattern.csr([0, 1], [0, 2**32 + 1, 2], (2, 2)), ValueError, r"indptr\[1\]"),
        (lambda: Pattern.csc([0, 1], [0, 1, 2], (2, 3)), ValueError, r"shape \(4,\)"),
        (lambda: Pattern.csr([0], [0], (0, 2)), ValueError, "indptr"),
        (lambda: Pattern.csr([0], [0, 1], (1, 0)), ValueError, "length 0"),
        (lambda: Pattern.coo([0, 1], [0], (2, 2)), ValueError, r"col must have shape \(2,\)"),
        (lambda: Pattern.coo([[0]], [[0]], (2, 2)), ValueError, "one axis"),
        (lambda: Pattern.coo([0.0], [0], (2, 2)), TypeError, "integers"),
        (lambda: Pattern.coo(mx.array([True]), [0], (2, 2)), TypeError, "integers"),
        (lambda: Pattern.coo([0], [0], (2, -1)), ValueError, "at least 0"),
        (lambda: Pattern.coo([0], [0], (2, 2, 2)), ValueError, "two axes"),
        (lambda: Pattern.coo([0], [0], (2.0, 2)), TypeError, "integer"),
        (lambda: Pattern.coo([0], [0], (2**31, 2)), OverflowError, "at most"),
        (lambda: Pattern.coo([0], [0], (1, 1)).compress("coo"), ValueError, "format"),
        (lambda: Relation(Pattern.coo([0], [0], (1, 1)), [3], 3), ValueError, r"taps\[0\] is 3"),
        (lambda: Relation(Pattern.coo([0], [0], (1, 1)), [0, 0], 3), ValueError, "shape"),
        (Pattern, TypeError, "Pattern.coo"),
    ],
)
def test_bad_structure(build, error, message):
    with pytest.raises(error, match=message):
        build()


def traced_product(indices, indptr, values, x):
    return kernels.spmm(Pattern.csr(indices, indptr, (5, 4)).T, values, x)


@pytest.mark.parametrize("stack", [(), *SINGLES], ids=name_of)
@pytest.mark.parametrize("width", [1, 3])
def test_one_trace_serves_any_indices(stack, width, rng):
    entries = [random_entries(rng, (5, 4), 9) for _ in range(3)]
    indices, indptr = (
        mx.stack([getattr(e.pattern, n) for e in entries]) for n in ("indices", "indptr")
    )
    compiled = mx.compile(traced_product)

    def looped(product):
        return lambda *arrays: mx.stack([product(indices[i], indptr[i], *arrays) for i in range(3)])

    def mapped(*arrays):
        return mx.vmap(traced_product, (0, 0, None, None))(indices, indptr, *arrays)

    arrays = random_array(rng, (9,), mx.float64), random_array(rng, (5, width), mx.float64)
    for sparse in (looped(compiled), mapped):
        check_twins(sparse, looped(traced_product), arrays, stack)


def test_gradients_inside_a_trace_of_the_indices(rng):
    gradient = mx.grad(lambda *args: traced_product(*args).square().sum(), argnums=(2, 3))
    compiled = mx.compile(gradient)
    for _ in range(2):
        pattern = random_entries(rng, (5, 4), 9).pattern
        args = pattern.indices, pattern.indptr, random_array(rng, (9,)), random_array(rng, (5, 3))
        for actual, expected in zip(compiled(*args), gradient(*args), strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [
        ([0, 2**30], [0, 1, 2, 2, 2, 2]),
        ([-1, 0], [0, 1, 2, 2, 2, 2]),
        ([0, 1], [0, 2**30, -5, 2, 2, 2]),
    ],
)
def test_bad_traced_indices_give_nan(indices, indptr):
    arrays = mx.array(indices), mx.array(indptr), mx.ones(2), mx.ones((5, 3))
    assert mx.isnan(mx.compile(traced_product)(*arrays)).all()
    good = mx.array([0, 1]), mx.array([0, 1, 2, 2, 2, 2])
    stacks = [mx.stack(pair) for pair in zip(arrays, good, strict=False)]
    both = mx.vmap(traced_product, (0, 0, None, None))(*stacks, *arrays[2:])
    assert mx.isnan(both).all(axis=(1, 2)).tolist() == [True, False]


def test_random_garbage_as_traced_structure_never_crashes(rng):
    @mx.compile
    def everything(indices, indptr, taps):
        pattern = Pattern.csr(indices, indptr, (5, 4))
        x, weights = mx.ones((4, 3)), mx.ones((2, 3, 3))
        y = kernels.relation_matmul(Relation(pattern, taps, 2), x, weights)
        return y, kernels.segment_max(pattern.compress("csc")[0], None, x), x[pattern.col]

    for _ in range(100):
        arrays = [mx.array(rng.choice([-(2**31), -1, 0, 1, 3, 7, 2**31 - 1], n)) for n in (7, 6, 7)]
        y, largest, gathered = everything(*arrays)
        assert mx.isnan(y).all() and mx.isnan(largest).all() and (gathered == 1).all()  # noqa: PT018


def test_shapeless_compile_refuses_structure_of_another_size():
    compiled = mx.compile(
        lambda i: kernels.spmm(Pattern.coo(i, i, (3, 3)), None, mx.ones((3, 2))), shapeless=True
    )
    assert compiled(mx.array([0, 2]))[:, 0].tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match="shapeless"):
        compiled(mx.array([0, 1, 2]))


def test_indices_that_depend_on_a_differentiated_input():
    def loss(x):
        pattern = Pattern.coo([0, 1], mx.argsort(x)[:2], (2, 3))
        return (kernels.spmm(pattern, None, x) * mx.array([1.0, 10.0])).sum()

    x = mx.array([3.0, 1.0, 2.0])
    assert mx.grad(loss)(x).tolist() == mx.compile(mx.grad(loss))(x).tolist() == [0, 1, 10]
    assert mx.jvp(loss, [x], [mx.ones(3)])[1][0].item() == 11


def test_a_huge_coo_pattern_costs_only_its_entries():
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    pattern = make_entries([0, 10**9 - 1], [5, 0], (10**9, 10**9), "coo").pattern
    assert pattern.canonical
    assert not pattern.T.canonical
    assert mx.get_peak_memory() - before < 10_000


def test_numpy_arrays_in_any_memory_layout():
    backwards, swapped = np.arange(3)[::-1], np.arange(3).astype(">i4")
    for count in (1, 3):
        pattern = Pattern.coo(backwards[:count], swapped[:count], (3, 3))
        assert (pattern.row.tolist(), pattern.col.tolist()) == (
            [2, 1, 0][:count],
            [0, 1, 2][:count],
        )
