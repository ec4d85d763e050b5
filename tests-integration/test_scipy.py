import pkgutil
import re

import mlx.core as mx
import numpy as np
import pytest
import scipy
import scipy.sparse as sp
from manual import ROOT
from test_examples import run_example
from twins import assert_close

import mlx_sparse as ms


@pytest.mark.parametrize("source", ["coo", "csr", "csc", "lil", "dia", "bsr"])
@pytest.mark.parametrize("format", ["coo", "CSR", "csc"])
def test_from_scipy(source, format, rng):
    matrix = sp.random_array((9, 7), density=0.3, random_state=rng).asformat(source)
    a = ms.from_scipy(matrix, format=format)
    assert (a.format, a.dtype, a.index_dtype) == (format.lower(), mx.float32, mx.int32)
    assert a.has_canonical_format
    assert_close(a.todense(), matrix.toarray())
    x = rng.standard_normal((7, 3))
    assert_close(a @ x, matrix @ x)


def test_types_and_duplicates():
    matrix = sp.coo_matrix(([1 + 2.0**-40, 2.0], ([0, 0], [1, 1])), (1, 2))
    kept = ms.from_scipy(
        matrix, format="coo", dtype=mx.float64, index_dtype=mx.int64, canonical=False
    )
    assert (kept.data.tolist(), kept.index_dtype) == ([1 + 2.0**-40, 2], mx.int64)
    assert ms.from_scipy(matrix).nnz == 1
    assert matrix.nnz == 2
    assert ms.from_scipy(matrix * 1j).dtype == mx.complex64
    with pytest.raises(TypeError, match="complex"):
        ms.from_scipy(matrix * 1j, dtype=mx.float32)


@pytest.mark.parametrize("field", ["indices", "indptr"])
@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
def test_a_corrupt_scipy_matrix_is_refused(field, format):
    matrix = sp.csr_array(np.eye(3))
    setattr(matrix, field, getattr(matrix, field).astype(np.int64))
    getattr(matrix, field)[1] = 2**32 + 1
    with pytest.raises(ValueError, match="4294967297"):
        ms.from_scipy(matrix, format=format)


def test_an_iterative_solve_keeps_a_scipy_matrix_in_float64_beside_a_float64_right_side():
    matrix, b = np.array([[1 / 3, 0.1], [0.1, 1 / 7]]), np.array([1.0, 2.0])
    A, side = sp.csr_array(matrix), mx.array(b, dtype=mx.float64)
    x, status = ms.linalg.cg(A, side, rtol=1e-13)
    assert status == 0
    np.testing.assert_allclose(np.array(x), np.linalg.solve(matrix, b), rtol=1e-12)


@pytest.mark.skipif(not scipy.__version__.startswith("1.17"), reason="the manual lists SciPy 1.17")
@pytest.mark.parametrize(
    "title", ["scipy.sparse", "csr_array", "scipy.sparse.linalg", "scipy.sparse.csgraph"]
)
def test_each_of_scipys_names_exists_or_the_manual_says_what_to_write(title):
    if title == "csr_array":
        names, ours = [name for name in dir(sp.csr_array((2, 2))) if name[0] != "_"], ms.CSRArray
    else:
        names = pkgutil.resolve_name(title).__all__
        ours = pkgutil.resolve_name(title.replace("scipy.sparse", "mlx_sparse"))
    section = (ROOT / "docs/from-scipy.md").read_text().split(f"### `{title}`")[1].split("###")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)))
    assert set(listed) == {name for name in names if not hasattr(ours, name)}


@pytest.mark.parametrize(
    ("program", "twin", "size", "tolerance"),
    [
        ("finite_elements.py", "finite_elements_scipy.py", "--side=30", 1e-8),
        ("single_cell.py", "single_cell_scipy.py", "--cells=400", 1e-4),
    ],
)
def test_a_ported_program_prints_what_its_twin_does(program, twin, size, tolerance):
    runs = [run_example(name, size) for name in (program, twin)]
    assert [run.stderr for run in runs] == ["", ""]
    ours, theirs = (list(map(float, re.findall(r"\d[\d.e+-]*", run.stdout))) for run in runs)
    assert len(theirs) >= 10
    np.testing.assert_allclose(ours, theirs, rtol=tolerance)
