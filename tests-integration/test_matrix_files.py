"""Matrix Market, .npz and spy, held against SciPy."""

import io
import zipfile
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from matplotlib.figure import Figure

import mlx_sparse as ms


def assert_same(ours, theirs):
    assert ms.issparse(ours) == scipy.sparse.issparse(theirs)
    if ms.issparse(ours):
        assert ours.nnz == theirs.nnz
        ours = ours.to_scipy()
    else:
        ours = np.array(ours)
    assert ours.shape == theirs.shape
    assert (ours != theirs.astype(ours.dtype)).sum() == 0


def test_every_real_file_reads_as_in_scipy_and_writes_back(data_folder, tmp_path):
    paths = [*data_folder.glob("formats/*.mtx"), *data_folder.glob("matrices/*.mtx.gz")]
    assert len(paths) > 20
    for path in paths:
        theirs = scipy.io.mmread(path)
        ours = ms.mmread(path, dtype=None if theirs.dtype.kind == "c" else mx.float64)
        assert_same(ours, theirs)
        if path.stat().st_size < 100_000:
            *_, field, symmetry = scipy.io.mminfo(path)
            copy = tmp_path / f"{path.name}.gz"
            ms.mmwrite(copy, ours, field=field, symmetry=symmetry)
            assert scipy.io.mminfo(copy) == scipy.io.mminfo(path)
            assert_same(ours, scipy.io.mmread(copy))


def sample(format, dtype=np.float32):
    matrix = scipy.sparse.random_array((6, 8), density=0.3, dtype=dtype, random_state=0)
    return matrix.asformat(format)


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64, mx.bfloat16, mx.float16, mx.complex64])
@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
def test_written_files_give_the_same_values_back(tmp_path, format, dtype):
    source = sample(format, np.complex64 if dtype == mx.complex64 else np.float64)
    A = ms.from_scipy(source, format=format, dtype=dtype)
    ms.mmwrite(tmp_path / "a.mtx", A, comment="two\nlines")
    assert mx.array_equal(ms.mmread(tmp_path / "a.mtx", dtype=dtype).todense(), A.todense())
    ms.mmwrite(tmp_path / "dense.mtx.bz2", A.todense())
    assert mx.array_equal(ms.mmread(tmp_path / "dense.mtx.bz2", dtype=dtype), A.todense())
    ms.save_npz(tmp_path / "a", A)
    theirs = scipy.sparse.load_npz(tmp_path / "a.npz")
    assert theirs.format == format
    assert_same(A, theirs)
    assert mx.array_equal(ms.load_npz(tmp_path / "a.npz", dtype=dtype).data, A.data)


@pytest.mark.parametrize("format", ["coo", "csr", "csc", "bsr", "dia"])
def test_scipys_npz_files(format):
    stream = io.BytesIO()
    scipy.sparse.save_npz(stream, sample(format))
    stream.seek(0)
    A = ms.load_npz(stream)
    assert A.format == {"bsr": "csr", "dia": "csr"}.get(format, format)
    np.testing.assert_array_equal(A.todense(), sample(format).toarray())


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"symmetry": "symmetric"}, "not symmetric"), ({"field": "integer"}, "not integer")],
)
def test_mmwrite_refuses_to_change_the_matrix(tmp_path, options, cause):
    (tmp_path / "a.mtx").write_text("old")
    with pytest.raises(ValueError, match=cause):
        ms.mmwrite(tmp_path / "a.mtx", ms.coo_array(([0.5], ([0], [1])), (2, 2)), **options)
    assert (tmp_path / "a.mtx").read_text() == "old"


def test_bad_npz_files_are_named(tmp_path):
    path = tmp_path / "bad.npz"

    def refused(cause):
        with pytest.raises(ValueError, match=rf"bad\.npz: .*{cause}"):
            ms.load_npz(path)

    good = {"format": b"csr", "shape": (1, 2), "data": [1.0], "indices": [1], "indptr": [0, 1]}
    np.savez(path, **good)
    path.write_bytes(path.read_bytes()[:-30])
    refused("not a complete")
    np.savez(path, weights=[1])
    refused("no sparse matrix")
    np.savez(path, **good | {"indices": [2**30]})
    refused("1073741824")
    np.savez(path, **good | {"data": np.array([{}])})
    refused("pickled")
    np.savez(path, format=b"dia", shape=(2**49, 2), data=[[1.0]], offsets=[0])
    refused("must fit in int32")
    np.savez(path, format=b"csr")
    refused("not a complete")
    with zipfile.ZipFile(path, "a") as archive, archive.open("data.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**14,)}
        np.lib.format.write_array_header_1_0(member, header)
    refused("promises 800000000000000 bytes")


def test_spy_marks_the_stored_entries():
    A = ms.coo_array(([1.0, 0.0, -3.0], ([0, 1, 1], [2, 0, 1])), (2, 3))
    for precision, expected in [(None, [[0, 0, 1], [1, 1, 0]]), (1, [[0, 0, 0], [0, 1, 0]])]:
        ax = ms.spy(A, ax=Figure().subplots(), precision=precision)
        assert ax.images[0].get_array().filled(0).tolist() == expected
        assert ax.yaxis_inverted()


@pytest.mark.parametrize("count", [0, 2])
def test_spy_never_densifies(count):
    n = 2_000_000_000
    A = ms.coo_array((np.ones(count), ([n - 1] * count, [0] * count)), (n, n))
    ax = ms.spy(A, ax=Figure().subplots())
    blocks = ax.images[0].get_array().filled(0)
    assert blocks[-1, 0] == blocks.sum() == count
    ax.figure.savefig(io.BytesIO())


def test_a_file_open_for_text_is_named(tmp_path):
    with (tmp_path / "a.mtx").open("w") as file, pytest.raises(TypeError, match=r'a\.mtx .*"wb"'):
        ms.mmwrite(file, mx.ones(2))


def test_a_float64_vector_keeps_every_digit(tmp_path):
    ms.mmwrite(tmp_path / "a.mtx", mx.array(np.array([0.1, 1e50]), dtype=mx.float64))
    assert np.array(ms.mmread(tmp_path / "a.mtx", dtype=mx.float64)).tolist() == [[0.1], [1e50]]


def test_an_npz_file_of_the_first_release_loads():
    a = ms.load_npz(Path(__file__).with_name("stored") / "matrix.npz")
    assert (a.format, a.todense().tolist()) == ("csc", [[0, 1.5, -2], [0.25, 0, 0]])


def test_a_list_is_written_with_every_digit(tmp_path):
    ms.mmwrite(tmp_path / "a.mtx", [[1 / 3, 1e300]])
    assert scipy.io.mmread(tmp_path / "a.mtx").tolist() == [[1 / 3, 1e300]]


@pytest.mark.parametrize("comment", ["a\rb", "a\r\nb\n", "a\x0bb\u2028c", "20°"])
def test_any_comment_reads_back(tmp_path, comment):
    ms.mmwrite(tmp_path / "a.mtx", ms.eye(2), comment=comment)
    assert ms.mmread(tmp_path / "a.mtx").todense().tolist() == [[1, 0], [0, 1]]


def test_a_real_hermitian_matrix_is_called_symmetric(tmp_path):
    ms.mmwrite(tmp_path / "a.mtx", ms.eye(2), field="real", symmetry="hermitian")
    assert scipy.io.mminfo(tmp_path / "a.mtx")[4:] == ("real", "symmetric")


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0)])
@pytest.mark.parametrize("dtype", [mx.float32, mx.complex64])
def test_an_empty_dense_matrix(tmp_path, shape, dtype):
    ms.mmwrite(tmp_path / "a.mtx", mx.zeros(shape, dtype))
    back = ms.mmread(tmp_path / "a.mtx")
    assert (back.shape, back.dtype) == (shape, dtype)


def test_a_fault_far_into_a_file_is_named_by_its_line(tmp_path):
    rows = "1 1 0.25\n" * 99_999 + "1 1 x\n"
    (tmp_path / "a.mtx").write_text(
        f"%%MatrixMarket matrix coordinate real general\n1 1 100000\n{rows}"
    )
    with pytest.raises(ValueError, match="line 100002 holds 'x'"):
        ms.mmread(tmp_path / "a.mtx")


@pytest.mark.parametrize(
    ("dtype", "value", "field"),
    [
        (np.float16, 0.5, "real"),
        (np.longdouble, 0.5, "real"),
        (np.clongdouble, 0.5j, "complex"),
        (np.uint32, 7, "integer"),
    ],
)
def test_every_numpy_type_has_a_standard_field(tmp_path, dtype, value, field):
    ms.mmwrite(path := tmp_path / "a.mtx", np.full((1, 2), value, dtype))
    assert path.read_text().split()[3] == field
    assert ms.mmread(path).tolist() == [[value, value]]


def test_unsigned_values_do_not_wrap_into_symmetry(tmp_path):
    with pytest.raises(ValueError, match="not skew-symmetric"):
        ms.mmwrite(tmp_path / "a.mtx", np.uint8([[0, 1], [255, 0]]), symmetry="skew-symmetric")
