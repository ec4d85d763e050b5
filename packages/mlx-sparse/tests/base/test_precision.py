import io
import warnings

import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse as ms
from mlx_sparse import linalg

THIRD = 1 / 3
DENSE = np.array([[THIRD, 0], [0, THIRD]])


def market(field, value):
    return io.StringIO(f"%%MatrixMarket matrix coordinate {field} general\n1 1 1\n1 1 {value}\n")


@pytest.fixture
def double():
    ms.set_default_dtype(np.float64)
    yield
    ms.set_default_dtype(mx.float32)


THIRDS = {
    "dense": lambda: ms.csr_array(DENSE),
    "lists": lambda: ms.coo_array(([THIRD], ([0], [0]))),
    "buffers": lambda: ms.csc_array((DENSE[0, :1], [0], [0, 1])),
    "asarray": lambda: ms.asarray(DENSE),
    "diags": lambda: ms.diags([THIRD, THIRD]),
    "eye": lambda: ms.eye(2) / 3,
    "identity": lambda: ms.identity(2) * THIRD,
    "integers": lambda: ms.csr_array([[1]]) / 3,
    "booleans": lambda: ms.csr_array([[True]]) / 3,
    "empty": lambda: ms.csr_array((2, 2)) + DENSE,
    "kron": lambda: ms.kron(DENSE, np.eye(2)),
    "block_diag": lambda: ms.block_diag([DENSE, [[1]]]),
    "with_data": lambda: ms.eye(2, dtype=mx.float32).with_data(DENSE.diagonal()),
    "mmread": lambda: ms.mmread(market("real", repr(THIRD))),
    "matmul": lambda: ms.eye(2, dtype=mx.float32) @ DENSE,
    "multiply": lambda: ms.eye(2, dtype=mx.float32) * DENSE,
    "spsolve": lambda: linalg.spsolve(ms.eye(2), DENSE),
    "cg": lambda: linalg.cg(ms.eye(2), DENSE[:, :1], DENSE[:, 1:], rtol=1e-15)[0],
}


def first(result):
    return np.array(result.todense() if ms.issparse(result) else result).ravel()[0]


@pytest.mark.parametrize("name", THIRDS)
def test_the_default_is_single(name):
    if name != "cg":
        assert first(THIRDS[name]()) == np.float32(THIRD)
    assert THIRDS[name]().dtype == ms.get_default_dtype() == mx.float32


@pytest.mark.parametrize("name", THIRDS)
def test_one_line_keeps_double(name, double):
    assert first(THIRDS[name]()) == pytest.approx(THIRD, rel=1e-15)
    assert THIRDS[name]().dtype == ms.get_default_dtype() == mx.float64


def test_a_type_that_is_given_beats_the_default(double):
    assert ms.random_array((4, 4), density=0.5).dtype == mx.float64
    assert ms.csr_array(DENSE.astype(np.float32)).dtype == mx.float32
    assert ms.csr_array(DENSE, dtype=mx.float16).dtype == mx.float16
    assert ms.diags(mx.ones(2)).dtype == mx.float32
    assert ms.nn.SparseLinear(4, 4, density=0.5)(mx.ones(4)).dtype == mx.float32


@pytest.mark.parametrize("dtype", [mx.float16, mx.complex64, int, None, "no type"])
def test_other_defaults_are_refused(dtype):
    with pytest.raises(TypeError, match="must be float32 or float64"):
        ms.set_default_dtype(dtype)
    assert ms.get_default_dtype() == mx.float32


def assert_warns_here(build, advice):
    with pytest.warns(ms.PrecisionWarning, match=advice) as caught:
        result = build()
    assert [warning.filename for warning in caught] == [__file__]
    return result


@pytest.mark.parametrize(
    "build",
    [
        lambda: ms.csr_array(DENSE, dtype=np.complex128),
        lambda: ms.diags([1, 2], [0, 1], (2, 2), dtype=complex),
        lambda: ms.eye(2).astype("complex128"),
        lambda: ms.csc_array(ms.eye(2), dtype=np.complex128),
        lambda: ms.random_array((2, 2), density=1, dtype=np.complex128),
    ],
)
def test_asking_for_complex128_warns(build):
    assert assert_warns_here(build, "spsolve_complex").dtype == mx.complex64


@pytest.mark.parametrize(
    "build",
    [
        lambda: ms.csr_array(DENSE * 1j),
        lambda: ms.eye(2) * 1j,
        lambda: ms.eye(2) @ (DENSE * 1j),
        lambda: ms.mmread(market("complex", "1 2")),
    ],
)
def test_complex_values_warn_only_under_a_double_default(build, request):
    assert build().dtype == mx.complex64
    request.getfixturevalue("double")
    assert_warns_here(build, "spsolve_complex")


@pytest.mark.parametrize(
    "build",
    [
        lambda n: ms.csr_array([[n]]),
        lambda n: ms.coo_array((np.array([-n]), ([0], [0])), dtype=mx.float32),
        lambda n: ms.diags(mx.array([n])),
        lambda n: ms.eye(1).with_data(np.array([n], np.uint64)),
        lambda n: ms.mmread(market("integer", n)),
    ],
)
def test_an_integer_that_is_rounded_warns(build):
    assert abs(first(assert_warns_here(lambda: build(2**24 + 1), "set_default_dtype"))) == 2**24
    assert abs(first(build(2**24 + 2))) == 2**24 + 2


def test_double_holds_large_integers(double):
    assert first(ms.csr_array([[2**24 + 1]])) == 2**24 + 1


def test_a_loop_warns_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for n in (1, 3, 5):
            ms.csr_array([[2**24 + n]])
    assert len(caught) == 1


def test_complex_eigenvalues_warn_under_a_double_default(double):
    A = ms.diags(np.arange(1.0, 9.0))
    values, _ = assert_warns_here(lambda: linalg.eigs(A, 1), "complex64")
    assert values.item() == pytest.approx(8)
