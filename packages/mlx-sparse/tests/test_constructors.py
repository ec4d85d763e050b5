import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS
from twins import DTYPES, name_of, to_numpy

import mlx_sparse as ms

DENSE = [[0, 2, 0], [1, 0, 3]]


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


def test_diags():
    assert (ms.diags([-1, 2, -1], [-1, 0, 1], shape=(4, 4)) @ mx.ones(4)).tolist() == [1, 0, 0, 1]
    assert ms.diags([1, 2], 1).todense().tolist() == [[0, 1, 0], [0, 0, 2], [0, 0, 0]]
    assert ms.diags([[1, 0]], [0], shape=(3, 4)).data.tolist() == [1, 0]
    assert ms.diags(mx.array([[1, 2], [3, 4]]), [1, -1]).todense().tolist() == [
        [0, 1, 0],
        [3, 0, 2],
        [0, 4, 0],
    ]
    assert ms.diags_array(5.0, offsets=-1, shape=(3, 2), format="csc").data.tolist() == [5, 5]
    assert ms.diags([mx.array(1.0), 2.0]).diagonal().tolist() == [1, 2]


@pytest.mark.parametrize("k", [-9, -1, 0, 2, 4])
def test_eye(k):
    for a in (ms.eye(3, 4, k=k), ms.eye_array(3, 4, k=k, format="coo")):
        np.testing.assert_array_equal(a.todense(), np.eye(3, 4, k))
        assert a.has_canonical_format
    assert ms.identity(0).shape == (0, 0)


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("format", FORMATS)
def test_random(dtype, format):
    a = ms.random(60, 50, 0.5, format, dtype, rng=1)
    assert (a.format, a.dtype, a.nnz, a.has_canonical_format) == (format, dtype, 1500, True)
    values = to_numpy(a.data)
    for part in (values.real, values.imag) if dtype == mx.complex64 else (values,):
        assert 0 <= part.min() < part.max() < 1
        assert abs(part.mean() - 0.5) < 0.03


def test_random_sources():
    def draw(**source):
        return ms.random.random_array((9, 9), density=0.3, **source).todense().tolist()

    assert draw(rng=4) == draw(random_state=4) == draw(rng=mx.random.key(4)) != draw(rng=5)
    assert draw(rng=np.random.default_rng(0)) == draw(rng=np.random.default_rng(0))
    mx.random.seed(0)
    first, second = draw(), draw()
    mx.random.seed(0)
    assert draw() == first != second
    assert ms.random.random(2, 2, 1, data_rvs=lambda size: mx.arange(size)).data.tolist() == [
        0,
        1,
        2,
        3,
    ]
    assert ms.random.rand(10**9, 10**9, 1e-17).nnz == 10


def test_a_dense_mlx_block_keeps_the_gradient_of_its_zeros():
    gradient = mx.grad(lambda x: ms.kron(x, ms.eye(3)).sum())(mx.eye(2))
    assert gradient.tolist() == [[3, 3], [3, 3]]
    assert ms.kron(np.eye(2), ms.eye(3)).nnz == 6


EYE = ms.eye(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.csr_array([1, 2]), ValueError, "two axes"),
        (lambda: ms.csr_array([[1], [1, 2]]), ValueError, "regular"),
        (lambda: ms.csr_array((1, 2, 3, 4)), TypeError, "tuple must be"),
        (lambda: ms.coo_array(([], ([], []))), ValueError, "shape must be given"),
        (lambda: ms.csr_array(DENSE, dtype=mx.int32), TypeError, "dtype"),
        (lambda: (1j * EYE).astype(mx.float32), TypeError, "complex"),
        (lambda: ms.fromdense(DENSE, threshold=-1), ValueError, "threshold"),
        (lambda: ms.diags([[1], [2]], [0]), ValueError, "2 diagonals for 1"),
        (lambda: ms.diags([1, 2], [1, 1]), ValueError, "differ"),
        (lambda: ms.diags([1, 2, 3], shape=(2, 2)), ValueError, "does not fit"),
        (lambda: ms.eye(-1), ValueError, "at least 0"),
        (lambda: ms.identity(2, format="dia"), NotImplementedError, "format"),
        (lambda: ms.random(2, 2, format="dia"), ValueError, "format"),
        (lambda: ms.random(2, 2, 1.5), ValueError, "density"),
        (lambda: ms.random(2, 2, rng=1, random_state=1), TypeError, "not both"),
        (lambda: ms.random(2, 2, rng="seed"), TypeError, "rng"),
        (lambda: ms.vstack([EYE, ms.eye(3)]), ValueError, "must have 2 columns"),
        (lambda: ms.hstack([EYE, None]), TypeError, "NoneType"),
        (lambda: ms.hstack(EYE), TypeError, "list of blocks"),
        (lambda: ms.bmat([EYE, EYE]), TypeError, "list of blocks"),
        (lambda: ms.bmat([[EYE], [EYE, EYE]]), ValueError, "same length"),
        (lambda: ms.bmat([[None]]), ValueError, "not None"),
        (lambda: ms.block_diag([]), ValueError, "at least one"),
        (lambda: ms.kronsum(EYE, DENSE), ValueError, "square"),
        (lambda: EYE.reshape(4), ValueError, "two axes"),
        (lambda: EYE.reshape(3, -1), ValueError, "4 elements"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
