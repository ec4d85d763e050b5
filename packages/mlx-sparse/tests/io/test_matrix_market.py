import bz2
import gzip
import io
import sys

import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse as ms

GENERAL = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = GENERAL + "% a comment\n2 3 3\n1 1 1.5\n2 3 -250\n1 2 0\n"


def read(tmp_path, contents, **options):
    path = tmp_path / "Matrix.MTX"
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return ms.mmread(path, **options)


@pytest.mark.parametrize(
    "contents",
    [
        CLEAN,
        CLEAN.upper(),
        CLEAN.strip(),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("%%", "%"),
        CLEAN.replace("-250", "-2.5D+02 % Fortran").replace("1.5", "+1.5"),
        "Exported on Monday\n" + CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
    ],
    ids=range(12),
)
def test_a_file_as_people_save_it(tmp_path, contents):
    A = read(tmp_path, contents)
    assert (A.format, A.nnz, A.dtype) == ("coo", 3, mx.float32)
    assert A.todense().tolist() == [[1.5, 0, 0], [0, 0, -250]]


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("coordinate real symmetric", "2 2 2\n1 1 1\n2 1 2", [[1, 2], [2, 0]]),
        ("coordinate real symmetric", "2 2 2\n1 1 1\n1 2 2", [[1, 2], [2, 0]]),
        ("coordinate integer skew-symmetric", "2 2 1\n2 1 2", [[0, -2], [2, 0]]),
        ("coordinate complex hermitian", "2 2 1\n2 1 1 2", [[0, 1 - 2j], [1 + 2j, 0]]),
        ("coordinate pattern general", "1 2 1\n1 2", [[0, 1]]),
        ("coordinate real general", "1 2 0", [[0, 0]]),
        ("array real general", "2 2\n1\n2\n3\n4", [[1, 3], [2, 4]]),
        ("array complex hermitian", "2 2\n1 0\n2 1\n3 0", [[1, 2 - 1j], [2 + 1j, 3]]),
        ("array real skew-symmetric", "3 3\n1\n2\n3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    ],
)
def test_every_form(kind, body, expected):
    result = ms.mmread(io.StringIO(f"%%MatrixMarket matrix {kind}\n{body}"))
    assert ms.issparse(result) == kind.startswith("coordinate")
    assert (result.todense() if ms.issparse(result) else result).tolist() == expected


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "not a Matrix Market file"),
        (b"\x00\x01\x02", "binary data"),
        (GENERAL, "must count the rows"),
        (CLEAN.replace("real", "rational"), "'rational' instead of"),
        (CLEAN.replace("general", "symmetric"), "must be square"),
        (CLEAN[:-6], "promises 3 rows but there are 2"),
        (CLEAN + "1 3 1\n", "promises 3 rows but there are 4"),
        (CLEAN.replace("1.5", "1,5"), "line 4 holds '1,5'"),
        (CLEAN.replace("1.5", "1.5 2"), "line 4 has 4 values"),
        (CLEAN.replace("1 1 1.5", "0 1 1.5"), r"entry 1 is at \(0, 1\)"),
        (CLEAN.replace("1 1 1.5", "1 1.5 1"), r"entry 1 is at \(1, 1.5\)"),
        (CLEAN.replace("2 3 -", "2 4294967297 -"), "entry 2 is at"),
        (CLEAN.replace("1.5", "1e50"), "dtype=mx.float64"),
        (GENERAL + "9 9 900000000000000\n1 1 1", "promises 900000000000000 rows"),
        (GENERAL + "9 4294967297 1\n1 1 1", "int32"),
        ("%%MatrixMarket matrix array real symmetric\n2000000000 2000000000\n1", "promises"),
        (GENERAL.replace("general", "symmetric") + "2 2 2\n1 2 1\n2 1 1", r"both \(2, 1\)"),
        (GENERAL.replace("general", "skew-symmetric") + "2 2 1\n2 2 5", r"\(2, 2\) is not 0"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated or damaged"),
    ],
    ids=range(19),
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, contents, cause):
    with pytest.raises(ValueError, match=rf"\[mmread\] .*Matrix.MTX: .*{cause}"):
        read(tmp_path, contents)


def test_double_precision_keeps_every_digit(tmp_path):
    A = read(tmp_path, CLEAN.replace("1.5", "1.0000000001e50"), dtype=mx.float64)
    assert np.array(A.data)[0] == 1.0000000001e50


@pytest.mark.parametrize(
    ("call", "package"),
    [
        (lambda A, path: ms.mmwrite(path, A), "scipy"),
        (lambda A, path: ms.save_npz(path, A), "scipy"),
        (lambda A, path: ms.load_npz(path), "scipy"),
        (lambda A, path: ms.spy(A), "matplotlib"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, call, package):
    for module in ("scipy.io", "scipy.sparse", "matplotlib.colors"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        call(read(tmp_path, CLEAN), tmp_path / "out")
