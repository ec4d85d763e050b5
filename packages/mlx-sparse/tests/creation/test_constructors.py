import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS, example

import mlx_sparse as ms

DENSE = [[0, 2, 0], [1, 0, 3]]
EYE = ms.eye(2)


@pytest.mark.parametrize("validate", ["metadata", "full", True, False])
@pytest.mark.parametrize("index", [2**30, 2**32 + 1, -1])
def test_bad_indices_are_named_whatever_is_promised(validate, index):
    with pytest.raises(ValueError, match=rf"indices\[1\] is {index}"):
        ms.csr_array(([1, 1], [0, index], [0, 1, 2]), (2, 2), validate=validate, canonical=True)


def test_a_false_promise_of_canonical_order_is_harmless():
    a = ms.csr_array(([1, 2, 3], [1, 0, 1], [0, 3]), (1, 2), canonical=True)
    assert not a.has_canonical_format
    assert a.todense().tolist() == [[2, 4]]


@pytest.mark.parametrize("format", FORMATS)
def test_every_way_to_give_a_matrix(format):
    build = getattr(ms, f"{format}_array")
    listed = ([1, 2, 1, 2], ([1, 0, 1, 1], [0, 1, 2, 2]))
    others = [getattr(ms, f"{other}_array")(DENSE) for other in FORMATS]
    for source in (
        DENSE,
        np.array(DENSE),
        mx.array(DENSE),
        listed,
        (listed[0], np.array(listed[1])),
        *others,
    ):
        a = build(source)
        assert (a.format, a.dtype, a.todense().tolist()) == (format, mx.float32, DENSE)
        assert a.has_canonical_format or format == "coo"
    assert build(a, a.shape) is a
    empty = build((2, 3), dtype=np.float64)
    assert (empty.nnz, empty.shape, empty.dtype) == (0, (2, 3), mx.float64)


def test_float64_is_kept_only_when_asked_for():
    fine = np.array([[1 + 2.0**-40]])
    assert ms.csr_array(fine).dtype == mx.float32
    a = ms.csr_array(fine, dtype=mx.float64)
    assert (
        a.data.item()
        == (a @ fine).item() ** 0.5
        == (ms.eye(1, dtype=float) * fine).data.item()
        == fine.item()
    )
    for b in (a.with_data(fine[0]), ms.kron(ms.eye(1, dtype="d"), fine), ms.vstack([a, fine[0]])):
        assert b.data[-1].item() == fine.item()


def test_int64_indices_win():
    wide = ms.eye(2, index_dtype=mx.int64)
    results = [
        wide + ms.eye(2),
        ms.eye(2) @ wide,
        ms.kron(ms.eye(2), wide),
        ms.vstack([ms.eye(2), wide]),
        wide[:1, :],
        ms.tril(wide),
        wide.tocoo(),
        wide.tocsc(),
    ]
    assert {result.index_dtype for result in results} == {mx.int64}
    assert (ms.eye(2) + ms.eye(2, k=1)).indices.dtype == ms.eye(3)[1:, :].indices.dtype == mx.int32


def test_fromdense_keeps_what_exceeds_the_threshold_and_nan():
    a = ms.fromdense([[0.5, -2, np.nan], [0, 1, np.inf]], threshold=1)
    assert (a.indices.tolist(), a.indptr.tolist()) == ([1, 2, 2], [0, 2, 3])
    assert ms.asarray(a) is a
    assert ms.asarray(a.tocoo(), dtype=mx.float16).format == "csr"


@pytest.mark.parametrize(
    "build",
    [
        lambda s: ms.csr_array(([s, 2 * s], [0, 1], [0, 1, 2])),
        lambda s: ms.csr_array([[s, 0], [1.5, 2 * s]], dtype=mx.float64),
        lambda s: ms.eye(2).with_data([s, 2 * s]),
        lambda s: ms.eye(2) @ [s, 2 * s],
        lambda s: ms.eye(2) * (s, 2 * s),
        lambda s: ms.diags([[s, s], [s]], [0, 1]),
        lambda s: ms.kron([[s - 2]], ms.eye(3)),
    ],
)
def test_mlx_scalars_inside_lists_keep_their_gradient(build):
    with mx.stream(mx.cpu):
        assert mx.grad(lambda s: build(s).sum())(mx.array(2.0)).item() == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.coo_array(([1, 2], ([0], [0])), (1, 1)), ValueError, r"\(\.\.\., 1\)"),
        (lambda: ms.coo_array((["a"], ([0], [0])), (1, 1)), TypeError, "numbers"),
        (lambda: ms.csr_array(([1], [0], [0, 1]), (1, 1), validate="all"), ValueError, "validate"),
        (lambda: ms.csr_array(example("csr")[0], (1, 1)), ValueError, "shape"),
        (lambda: ms.from_scipy(np.eye(2)), TypeError, "SciPy"),
        (lambda: ms.csr_array([1, 2]), ValueError, "two axes"),
        (lambda: ms.csr_array([[1], [1, 2]]), ValueError, "regular"),
        (lambda: ms.csr_array((1, 2, 3, 4)), TypeError, "tuple must be"),
        (lambda: ms.coo_array(([], ([], []))), ValueError, "shape must be given"),
        (lambda: ms.csr_array(DENSE, dtype=mx.int32), TypeError, "dtype"),
        (lambda: (1j * EYE).astype(mx.float32), TypeError, "complex"),
        (lambda: ms.fromdense(DENSE, threshold=-1), ValueError, "threshold"),
        (lambda: EYE.reshape(4), ValueError, "two axes"),
        (lambda: EYE.reshape(3, -1), ValueError, "4 elements"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("format", FORMATS)
def test_too_many_values_are_refused_in_the_constructors_name(format):
    with pytest.raises(ValueError, match=rf"\[{format}_array\] data must have shape"):
        getattr(ms, f"{format}_array")(([1.0, 2.0, 3.0], ([0, 1], [0, 1])))
