"""Warnings of lost precision on real matrices, and SciPy's matrices as operands of solvers."""

import warnings

import mlx.core as mx
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import scipy.sparse.linalg

import mlx_sparse as ms
from mlx_sparse import linalg

SQUARE = [
    "add20",
    "adder_dcop_05",
    "bayer10",
    "bcsstk13",
    "qc324_converted",
    "sherman5",
    "west0479",
    "young1c",
]


@pytest.mark.parametrize("name", SQUARE)
def test_a_wrong_answer_comes_with_a_warning(name, data_folder):
    path = data_folder / "matrices" / f"{name}.mtx.gz"
    host = sp.csc_array(scipy.io.mmread(path))
    b = np.ones(host.shape[0])
    wanted = scipy.sparse.linalg.spsolve(host, b)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        x = linalg.spsolve(ms.mmread(path), b)
    error = np.abs(np.array(x) - wanted).max() / np.abs(wanted).max()
    assert [w.category for w in caught] == [ms.PrecisionWarning] * (name == "adder_dcop_05")
    assert (error > 0.01) == (name == "adder_dcop_05")


@pytest.fixture(params=[mx.float32, mx.float64], ids=str)
def tolerance(request):
    ms.set_default_dtype(request.param)
    yield 1e-4 if request.param == mx.float32 else 1e-11
    ms.set_default_dtype(mx.float32)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix, sp.dia_array, sp.lil_array])
def test_solvers_take_scipy_matrices(kind, tolerance, tmp_path):
    dense = 2.1 * np.eye(9) - np.eye(9, k=1) - np.eye(9, k=-1)
    A, b = kind(dense), np.linspace(1, 2, 9)
    settings = {"rtol": tolerance / 10, "M": linalg.preconditioners.ilu0(A)}
    sp.save_npz(tmp_path / "A.npz", sp.csr_array(A))
    solutions = [
        linalg.spsolve(A, b),
        linalg.spsolve(A, sp.csc_array(b[:, None])),
        linalg.spsolve([A, A], b)[1],
        linalg.spsolve(ms.load_npz(tmp_path / "A.npz"), b),
        linalg.spsolve(A, sp.eye_array(9)) @ b,
        linalg.spsolve_complex(A, 0 * A, b, 0 * b)[0],
        *(factor(A).solve(b) for factor in (linalg.factorized, linalg.splu, linalg.cholesky)),
        *(
            solve(A, b, 0 * b, **settings)[0]
            for solve in (linalg.cg, linalg.gmres, linalg.minres, linalg.bicgstab)
        ),
    ]
    for x in solutions:
        np.testing.assert_allclose(np.array(x), np.linalg.solve(dense, b), rtol=tolerance)
    for found, wanted in [
        (linalg.spsolve_triangular(A, b), np.linalg.solve(np.tril(dense), b)),
        (linalg.slogdet(A)[1], np.linalg.slogdet(dense)[1]),
        (linalg.condest(A), np.linalg.cond(dense, 1)),
    ]:
        np.testing.assert_allclose(np.array(found), wanted, rtol=tolerance)


@pytest.mark.parametrize("name", ["qc324_converted", "young1c"])
def test_complex_backward_error_in_double_precision(name, data_folder, rng):
    A = sp.csr_array(scipy.io.mmread(data_folder / "matrices" / f"{name}.mtx.gz"))
    b = rng.standard_normal(A.shape[0]) + 1j * rng.standard_normal(A.shape[0])
    real, imag = linalg.spsolve_complex(A.real, A.imag, b.real, b.imag)
    x = np.array(real) + 1j * np.array(imag)
    assert np.abs(A @ x - b).max() < 1e-14 * (abs(A) @ np.abs(x) + np.abs(b)).max()
