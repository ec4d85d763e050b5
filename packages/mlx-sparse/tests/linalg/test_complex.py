import mlx.core as mx
import numpy as np
import pytest
from systems import as_mlx, dense_solve, densify, dominant, random_dense, stored
from twins import STACKS, check_twins

import mlx_sparse as ms
from mlx_sparse import linalg


def parts(dense):
    return [ms.csr_array(part, dtype=mx.float64) for part in (dense.real, dense.imag)]


def joined(x):
    assert [part.dtype for part in x] == [mx.float64] * 2
    return np.array(x[0]) + 1j * np.array(x[1])


@pytest.mark.parametrize("kind", ["general", "definite", "indefinite", "symmetric"])
@pytest.mark.parametrize("shape", [(12,), (12, 11), (2, 12, 1)], ids=str)
def test_against_numpy(rng, libraries, kind, shape):
    dense = dominant(rng, (12, 12), mx.complex64, kind.replace("symmetric", "general"))
    dense = dense + dense.T if kind == "symmetric" else dense
    b = random_dense(rng, shape, mx.complex64)
    for method in ("auto", "lu", *(["klu"] if libraries else [])):
        x = linalg.spsolve_complex(*parts(dense), b.real, b.imag, method=method)
        np.testing.assert_allclose(joined(x), np.linalg.solve(dense, b), rtol=1e-11)


@pytest.mark.parametrize("count", [3, 9])
def test_a_sweep_through_a_sharp_resonance(count):
    n = 60
    stiffness = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)
    tuning = np.linalg.eigvalsh(stiffness)[7] * (1 + 1e-7 * np.arange(count))
    dense = stiffness - (tuning[:, None, None] + 1e-8j) * np.eye(n)
    b = np.linspace(0, 1, n)
    real, imag = ms.fromdense(dense.real, dtype=mx.float64), ms.eye(n, dtype=mx.float64) * -1e-8
    x = joined(linalg.spsolve_complex(real, imag, b, 0 * b))
    wanted = np.array([np.linalg.solve(member, b) for member in dense])
    assert np.abs(x - wanted).max() < 1e-6 * np.abs(wanted).max()


@pytest.mark.parametrize("stack", STACKS, ids="-".join)
def test_transforms_against_the_dense_real_form(rng, stack):
    dense = dominant(rng, (4, 4), mx.complex64)
    dense[0, 1], dense[2, 3] = 0.5, 0.5j
    (first, real), (second, imag) = (stored(p, mx.float64) for p in (dense.real, dense.imag))

    def sparse(real, imag, *b):
        a = ms.from_pattern(first, real), ms.from_pattern(second, imag)
        return mx.concatenate(linalg.spsolve_complex(*a, *b))

    def twin(real, imag, *b):
        real, imag = densify(first, real), densify(second, imag)
        rows = [mx.concatenate(row, axis=1) for row in ([real, -imag], [imag, real])]
        return dense_solve(mx.concatenate(rows), mx.concatenate(b))

    b = [as_mlx(rng.standard_normal((4, 2)), mx.float64) for _ in range(2)]
    check_twins(sparse, twin, [real, imag, *b], stack)


def test_failures_are_those_of_spsolve():
    eye = ms.eye(2)
    real, imag = eye.with_data(mx.array([[1.0, 1.0], [1.0, 0.0]])), 0 * eye
    with pytest.raises(linalg.SingularMatrixError, match=r"\[spsolve_complex\] batch member 1"):
        linalg.spsolve_complex(real, imag, [1, 1], [0, 0])
    x = mx.vmap(lambda real: linalg.spsolve_complex(real, imag, [1, 1], [2, 2]))(real)
    np.testing.assert_array_equal(joined(x), [[1 + 2j] * 2, [complex(np.nan, np.nan)] * 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ms.eye(2), ms.eye(3), [1, 1], [1, 1]), "the parts must have one shape"),
        ((ms.eye(2, 3), ms.eye(2, 3), [1, 1], [1, 1]), "must be square"),
        ((ms.eye(2), ms.eye(2), [1, 1], [[1], [1]]), "the parts of b must have one shape"),
        ((ms.eye(2), ms.eye(2), [1], [1]), r"b must have shape \(2,\)"),
        ((ms.eye(2) * 1j, ms.eye(2), [1, 1], [1, 1]), "a_real is complex"),
        ((ms.eye(2), ms.eye(2), [1, 1], [1, 1j]), "b_imag is complex"),
        ((ms.eye(2), np.eye(2), [1, 1], [1, 1]), "needs a sparse array"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((TypeError, ValueError), match=rf"\[spsolve_complex\].*{message}"):
        linalg.spsolve_complex(*arguments)
