import copy
import pickle

import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS, example
from twins import DTYPES, exact_array, name_of

import mlx_sparse as ms


def test_transposing_swaps_csr_and_csc_without_copying():
    a, _ = example("csr")
    assert (type(a.T), a.T.shape, type(a.T.T)) == (ms.CSCArray, (4, 5), ms.CSRArray)
    assert a.T.indices is a.indices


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


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "derive",
    [
        lambda a: a + 0,
        lambda a: sum([a]),
        lambda a: +a,
        lambda a: a**1,
        lambda a: a.T,
        lambda a: a.real,
        lambda a: a.conj(),
        lambda a: a.tocoo(),
        lambda a: a.tocsr(),
        lambda a: a.tocsc(),
        lambda a: a.astype(a.dtype),
        lambda a: a.reshape(a.shape),
        lambda a: a.sum_duplicates(),
        lambda a: a.with_data(a.data),
        lambda a: ms.from_pattern(a.pattern, a.data),
        lambda a: ms.coo_array((a.data, a.tocoo().coords)),
        lambda a: ms.vstack([a]),
        lambda a: ms.nn.SparseParameter(a)(),
        lambda a: ms.distributed.from_local_rows(a),
    ],
)
def test_an_edit_in_place_changes_one_array_alone(format, derive):
    for edited in (0, 1):
        a = ms.diags([1, 2, 3], format=format)
        pair = a, derive(a)
        pair[edited].data[:] = 0
        assert (pair[edited].data.tolist(), pair[1 - edited].data.tolist()) == ([0] * 3, [1, 2, 3])


def test_a_copy_has_memory_of_its_own():
    a = ms.eye(2)
    for clone in (a.copy(), copy.deepcopy(a), a.tocoo(copy=True), ms.csr_array(a, copy=True)):
        np.asarray(clone.data)[:] = 5
        assert (a.data.tolist(), clone.data.tolist()) == ([1, 1], [5, 5])


@pytest.mark.parametrize(
    "use",
    [
        lambda a: sum(1 for row in a),
        lambda a: list(zip(a, "abcde", strict=False)),
        lambda a: list(a),
        lambda a: [*a],
        lambda a: next(iter(a)),
        lambda a: reversed(a),
        lambda a: sum(a),
        lambda a: a[0][0],
        lambda a: a[-1],
        lambda a: 1 in a,
        lambda a: bool(a),
        lambda a: a.count(1),
    ],
)
def test_use_as_a_tuple_raises_and_says_how_to_take_a_row(use):
    for format in FORMATS:
        with pytest.raises((TypeError, IndexError), match=r"A\[(i|0|-1), :\]"):
            use(ms.eye(5, format=format))


def test_printing():
    a = ms.coo_array(([1.5, 2.0], ([0, 3], [1, 2])), (4, 5))
    assert repr(a) == "COOArray(shape=(4, 5), nnz=2, dtype=float32)"
    assert str(a).splitlines()[1:] == ["  (0, 1)  1.5", "  (3, 2)  2.0"]
    assert "%s" % a == f"{a}" == str(a)  # noqa: UP031
    assert "batch_shape=(3,)" in str(a.with_data(mx.ones((3, 2))))
    assert str(ms.eye(100)).endswith("...")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.coo_array(([1], ([0], [0])), (10**9, 10**9)).todense(), OverflowError, "dense"),
        (lambda: np.asarray(example("csr")[0]), TypeError, "todense"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
