"""The same program on SciPy's arrays and on ours."""

import mlx.core as mx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from twins import assert_close

import mlx_sparse as ms

FORMATS = ["coo", "csr", "csc"]


def messy(rng, shape, complex_values):
    """Small integers, so that both sides are exact, with repeats, disorder and stored zeros."""
    count = rng.integers(0, 2 * shape[0] * shape[1] // 3 + 1)
    row, col = (rng.integers(0, max(size, 1), count) for size in shape)
    data = rng.integers(-2, 3, count) + (1j * rng.integers(-1, 2, count) if complex_values else 0.0)
    format = rng.choice(FORMATS)
    if format == "coo":
        buffers = data, (row, col)
    else:
        major, minor, size = (row, col, shape[0]) if format == "csr" else (col, row, shape[1])
        order = np.argsort(major, kind="stable")
        buffers = data[order], minor[order], np.searchsorted(major[order], np.arange(size + 1))
    return lambda lib: getattr(lib, f"{format}_array")(
        buffers, shape=shape, dtype=data.dtype, copy=True
    )


def random_step(rng, shape, complex_values):
    """A function of (library, array) that both libraries can run."""
    m, n = shape
    size, k, format = int(rng.integers(0, 5)), int(rng.integers(-3, 4)), str(rng.choice(FORMATS))
    same, right, beside, small = (
        messy(rng, s, complex_values) for s in (shape, (n, size), (m, size), (2, size % 3))
    )
    rows, columns = (rng.integers(0, max(s, 1), size if s else 0) for s in shape)
    dense, mask = rng.integers(-2, 3, shape), rng.random(m) < 0.6

    def indexable(lib, a):
        return a.tocsr() if lib is sp else a

    steps = [
        lambda lib, a: a + same(lib),
        lambda lib, a: same(lib) - a,
        lambda lib, a: a @ right(lib),
        lambda lib, a: a * same(lib),
        lambda lib, a: a.multiply(dense) if m * n else a,
        lambda lib, a: -a.T * 2,
        lambda lib, a: a.conj() / 2,
        lambda lib, a: abs(a.real),
        lambda lib, a: a.asformat(format),
        lambda lib, a: a.reshape((n, m), order="CF"[k % 2]) if m * n else a,
        lambda lib, a: indexable(lib, a)[rows, :],
        lambda lib, a: indexable(lib, a)[:, columns],
        lambda lib, a: indexable(lib, a)[mask, :][:, k :: k or 1],
        lambda lib, a: lib.tril(a, k, format),
        lambda lib, a: lib.triu(a, k),
        lambda lib, a: lib.hstack([a, beside(lib)], format=format),
        lambda lib, a: lib.block_diag([a, small(lib)]),
        lambda lib, a: lib.kron(small(lib), a, format) if m * n < 50 else a,
        lambda lib, a: a.real.maximum(same(lib).real),
        lambda lib, a: lib.csc_array(a.toarray(), dtype=a.dtype),
    ]
    return steps[rng.integers(len(steps))]


@pytest.mark.parametrize("seed", range(300))
@pytest.mark.filterwarnings("ignore:.*MLX has no complex128")
def test_random_chains(seed):
    rng = np.random.default_rng(seed)
    complex_values = seed % 3 == 0
    start = messy(
        rng, tuple(rng.integers(0 if seed % 5 == 0 else 1, 7, 2).tolist()), complex_values
    )
    theirs, ours = start(sp), start(ms)
    for _ in range(6):
        step = random_step(rng, theirs.shape, complex_values)
        theirs, ours = step(sp, theirs), step(ms, ours)
        dense = theirs.toarray()
        assert_close(ours.toarray(), dense)
        np.testing.assert_array_equal(ours.to_scipy().toarray(), ours.toarray())
        for axis in (None, 0, 1):
            assert_close(ours.sum(axis), theirs.sum(axis))
            if dense.size:
                assert_close(ours.real.max(axis), dense.real.max(axis))
                assert_close(ours.real.min(axis), dense.real.min(axis))
        assert_close(ours.diagonal(1), theirs.diagonal(1))
        assert_close(ours.power(2).toarray(), dense**2)
        assert_close(ours.col_norms(), np.linalg.norm(dense, axis=0))
        np.testing.assert_array_equal(ours.nonzero(), np.nonzero(dense))


def assert_same_matrix(ours, theirs):
    difference = abs(ours.to_scipy() - theirs)
    assert difference.max() <= (1e-5 if ours.dtype == mx.complex64 else 1e-13) * abs(theirs).max()


@pytest.mark.large
def test_every_real_matrix(data_folder, rng):
    paths = sorted((data_folder / "matrices").glob("*.mtx.gz"))
    assert paths
    for path in paths:
        theirs = sp.coo_array(scipy.io.mmread(path))
        dtype = mx.complex64 if theirs.dtype.kind == "c" else mx.float64
        listed = ms.coo_array(theirs, dtype=dtype)
        x, y = (rng.standard_normal((size, 5)) for size in theirs.shape[::-1])
        gram, shuffled = theirs.T @ theirs, theirs.tocsr()[rng.permutation(theirs.shape[0])]
        for format in FORMATS:
            ours, expected = listed.asformat(format), theirs.asformat(format)
            if format != "coo":
                np.testing.assert_array_equal(ours.indptr, expected.indptr)
                np.testing.assert_array_equal(ours.indices, expected.indices)
            assert_same_matrix(ours, expected)
            assert_close(ours @ x, theirs @ x)
            assert_close(ours @ x[:, 0], np.ravel(theirs @ x[:, :1]))
            assert_close(ours.T @ y, theirs.T @ y)
            assert_close(abs(ours).sum(0), abs(theirs).sum(0))
            assert_same_matrix(ours.T @ ours, gram)
            assert_same_matrix(ours + shuffled, theirs + shuffled)
