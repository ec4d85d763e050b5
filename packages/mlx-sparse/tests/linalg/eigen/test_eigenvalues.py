import mlx.core as mx
import numpy as np
import pytest
from solver_cases import dtypes, matrix, pencil, pencil_eigh, sparse
from systems import grid
from twins import assert_close, name_of, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large

SCORES = {
    "LM": lambda v: -abs(v),
    "SM": abs,
    "LA": lambda v: -v.real,
    "SA": lambda v: v.real,
    "LI": lambda v: -v.imag,
}


def best(values, which, k):
    return values[np.argsort(SCORES[which](values), kind="stable")[:k]]


def test_an_unfinished_search_for_repeated_values_raises():
    A = sparse(np.diag(np.r_[[9] * 5, 7, 6, 5, 4, np.linspace(0, 1, 60)]))
    with pytest.raises(linalg.ConvergenceError, match="repeated values"):
        linalg.eigsh(A, 3, ncv=16, maxiter=1)
    assert_close(linalg.eigsh(A, 3, maxiter=10)[0], [9, 9, 9])


@pytest.mark.parametrize("seed", [35, 82, 169, 367])
def test_restarts_lose_no_value_from_the_rim_of_a_random_spectrum(seed):
    rng = np.random.default_rng(seed)
    n, k, which = (
        rng.choice(choices).item()
        for choices in ([100, 200, 300], [1, 3, 6, 8, 10, 15], ["LM", "LM", "LR"])
    )
    dense = (rng.normal(size=(n, n)) * (rng.random((n, n)) < 0.05)).astype(np.float32)
    found = np.array(linalg.eigs(ms.csr_array(dense), k, which=which)[0])
    size = np.abs if which == "LM" else np.real
    wanted = np.sort(size(np.linalg.eigvals(dense.astype(float))))[-k:]
    np.testing.assert_allclose(np.sort(size(found)), wanted, rtol=1e-5)


def test_a_symmetric_shape_hides_no_mode():
    path = ms.diags([[-1] * 9, [1] + [2] * 8 + [1], [-1] * 9], [-1, 0, 1])
    for v0 in (None, mx.ones(10)):
        values = linalg.eigsh(path, 2, v0=v0, ncv=5, return_eigenvectors=False)
        np.testing.assert_allclose(values, [3.6180, 3.9021], atol=1e-4)


@dtypes
@pytest.mark.parametrize("which", ["LM", "SM", "LA", "SA"])
def test_eigsh_matches_lapack(rng, dtype, which):
    A, dense = matrix(rng, (60, 60), dtype, hermitian=True)
    spectrum = np.linalg.eigvalsh(dense)
    for given in (A, linalg.LinearOperator(A.shape, lambda x: A @ x)):
        values, vectors = linalg.eigsh(given, 4, which=which)
        assert vectors.dtype == dtype
        # Errors are in proportion to the largest eigenvalue.
        assert_close(values + 10, np.sort(best(spectrum, which, 4)) + 10)
        assert_close(A @ vectors + 10 * vectors, vectors * (values + 10))
        assert_close(mx.conj(vectors.T) @ vectors, np.eye(4))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
def test_every_copy_of_a_repeated_eigenvalue_is_found(libraries, dtype):
    A = ms.from_pattern(*grid(20)).astype(dtype)
    line = 2 - 2 * np.cos(np.arange(1, 21) * np.pi / 21)
    spectrum = np.sort((line[:, None] + line).ravel())
    assert_close(linalg.eigsh(A, 6)[0], spectrum[-6:])
    assert_close(linalg.eigsh(A, 6, sigma=0)[0], spectrum[:6])
    assert_close(linalg.eigsh(A, 5, sigma=2.5)[0], np.sort(best(spectrum - 2.5, "SM", 5)) + 2.5)
    assert_close(linalg.eigsh(ms.block_diag([A] * 3), 3)[0], [spectrum[-1]] * 3)
    assert_close(linalg.eigsh(ms.eye(50, dtype=dtype), 3)[0], [1] * 3)
    assert linalg.eigsh(0 * A, 2)[0].tolist() == [0, 0]


@dtypes
@pytest.mark.parametrize(
    ("which", "sigma"), [("LM", None), ("LA", None), ("LM", 0.3), ("LM", 1 + 1j)]
)
def test_eigs_matches_lapack(rng, dtype, which, sigma):
    A, dense = matrix(rng, (70, 70), dtype)
    spectrum = np.linalg.eigvals(dense)
    values, vectors = linalg.eigs(A, 5, which=which, sigma=sigma)
    seen = (lambda v: v) if sigma is None else (lambda v: 1 / (v - sigma))
    assert_close(
        SCORES[which](seen(to_numpy(values))),
        SCORES[which](best(seen(spectrum), which, 5)),
        mx.float32,
    )
    assert_close(dense @ to_numpy(vectors), vectors * values, mx.complex64)
    assert_close(np.linalg.norm(to_numpy(vectors), axis=0), [1] * 5, mx.float32)


@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
@pytest.mark.parametrize("name", ["eigsh", "shifted", "operator", "svds", "svds-operator"])
def test_values_have_the_derivatives_of_finite_differences(rng, name, dtype):
    A, _ = matrix(rng, (30, 40) if "svds" in name else (30, 30), dtype)
    direction, weights = random_array(rng, A.data.shape, dtype), mx.array([1.0, -2, 3])

    def loss(data):
        B = A.with_data(data)
        if "svds" in name:
            operator = linalg.LinearOperator(B.shape, lambda x: B @ x)
            return (linalg.svds(operator if name == "svds-operator" else B, 3)[1] * weights).sum()
        H = B + B.H
        given = linalg.LinearOperator(H.shape, lambda x: H @ x) if name == "operator" else H
        return (
            linalg.eigsh(given, 3, sigma=50.0 if name == "shifted" else None)[0] * weights
        ).sum()

    def exact(step):
        base, change = (
            to_numpy(A.with_data(d).todense()).astype(complex) for d in (A.data, direction)
        )
        B = base + step * change
        if "svds" in name:
            return np.linalg.svd(B, compute_uv=False)[:3] @ np.array(weights)
        spectrum = np.linalg.eigvalsh(B + B.conj().T)
        return np.sort(best(spectrum, "LA" if name == "shifted" else "LM", 3)) @ np.array(weights)

    slope = pytest.approx(
        (exact(1e-6) - exact(-1e-6)) / 2e-6, rel=1e-7 if dtype == mx.float64 else 1e-4
    )
    assert np.vdot(to_numpy(mx.grad(loss)(A.data)), to_numpy(direction)).real == slope
    assert mx.jvp(loss, [A.data], [direction])[1][0].item() == slope


def test_derivatives_that_are_not_offered_raise():
    A, one = ms.from_pattern(*grid(4)), mx.array(1.0)
    with pytest.raises(ValueError, match="first derivatives only"):
        mx.grad(mx.grad(lambda t: linalg.eigsh(A * t, 1)[1][0, 0]))(one)
    with pytest.raises(ValueError, match="eigenvalues have no derivative"):
        mx.grad(lambda t: mx.real(linalg.eigs(A * t, 1)[0][0]))(one)
    with pytest.raises(ValueError, match="first derivatives only"):
        mx.grad(mx.grad(lambda t: linalg.eigsh(A * t, 1)[0][0]))(one)
    with pytest.raises(ValueError, match="Call it outside"):
        mx.compile(lambda t: linalg.eigsh(A * t, 1)[0])(one)


def test_failure_is_reported_with_what_did_converge(rng):
    A = ms.diags(mx.concatenate([mx.linspace(0, 1, 500), mx.array([100.0])]))
    for find in (linalg.eigsh, linalg.eigs, linalg.svds):
        with pytest.raises(linalg.ConvergenceError, match="2 of 3 values") as caught:
            find(A, 3, maxiter=1)
        assert_close(caught.value.values, [100])
    with pytest.raises(linalg.ConvergenceError, match="Hermitian"):
        linalg.eigsh(matrix(rng, (15, 15), mx.float32)[0], 2)
    with pytest.raises(linalg.SingularMatrixError, match="sigma=100"):
        linalg.eigsh(A, 2, sigma=100)
    with pytest.raises(ValueError, match="NaN"):
        linalg.eigsh(A * np.nan, 2)
    for options in ({"k": 0}, {"k": 501}, {"which": "XX"}, {"v0": mx.zeros(501)}, {"ncv": 2}):
        with pytest.raises(ValueError, match=rf"\] {next(iter(options))} must"):
            linalg.eigsh(A, **options)


def forest_laplacian(rng, sizes, normalized):
    starts = np.cumsum([0, *sizes])
    W = np.zeros((starts[-1],) * 2)
    for start, size in zip(starts, sizes, strict=False):
        for node in range(1, size):
            W[start + node, start + rng.integers(node)] = 1 if normalized else rng.uniform(0.5, 2)
    W += W.T
    L, degrees = np.diag(W.sum(0)) - W, W.sum(0)
    return L / np.sqrt(np.outer(degrees, degrees)) if normalized else L


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
@pytest.mark.parametrize("how", ["normalized", "weighted", "operator", "shifted", "beyond"])
def test_many_zero_eigenvalues(rng, dtype, how):
    sizes = [300, *rng.integers(2, 6, 7 if how == "beyond" else 25)]
    dense, k = forest_laplacian(rng, sizes, how != "weighted"), 10 if how == "beyond" else 4
    L = sparse(dense, dtype)
    given = linalg.LinearOperator(L.shape, lambda x: L @ x) if how == "operator" else L
    options = {"sigma": -1e-3} if how == "shifted" else {"which": "SA", "maxiter": 1000}
    values, vectors = linalg.eigsh(given, k, **options)
    assert_close(values + 1, np.linalg.eigvalsh(dense)[:k] + 1)
    assert_close(L @ vectors + vectors, vectors * (values + 1))
    assert_close(vectors.T @ vectors, np.eye(k))


@pytest.mark.parametrize("seed", range(12))
def test_copies_are_found_wherever_they_lie(seed):
    rng = np.random.default_rng(seed)
    spectrum = np.repeat(rng.standard_normal(120), rng.choice([1, 1, 1, 2, 4], 120))
    dtype, which = [mx.float32, mx.float64][seed % 2], ["LM", "LA", "SA"][seed % 3]
    v0 = rng.standard_normal(spectrum.size) if seed > 8 else None
    values = linalg.eigsh(sparse(np.diag(spectrum), dtype), 7, which=which, v0=v0)[0]
    assert_close(values, np.sort(best(spectrum, which, 7)))


@dtypes
@pytest.mark.parametrize(
    ("which", "sigma"), [("LA", None), ("SA", None), ("LM", 0.0), ("LM", 2.0), ("SA", 2.0)]
)
def test_a_mass_matrix(rng, dtype, which, sigma):
    (A, M), dense = pencil(rng, 50, dtype)
    spectrum = pencil_eigh(*dense)[0]
    seen = spectrum if sigma is None else 1 / (spectrum - sigma)
    values, V = linalg.eigsh(A, 4, M, which=which, sigma=sigma)
    assert_close(values, np.sort(spectrum[np.argsort(SCORES[which](seen))[:4]]))
    assert_close(A @ V + V, M @ V * values + V)
    assert_close(mx.conj(V.T) @ (M @ V), np.eye(4))


@pytest.mark.parametrize("step", [2, 40])
def test_unknowns_without_mass(step):
    n, masses = 400, np.zeros(400)
    masses[::step] = 1e-9
    K = 1e9 * (2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1))
    A, M = sparse(K, mx.float64), sparse(np.diag(masses), mx.float64)
    values, V = map(to_numpy, linalg.eigsh(A, 6, M=M, sigma=0))
    expected = 1 / pencil_eigh(np.diag(masses), K)[0][:-7:-1]
    np.testing.assert_allclose(values, expected, rtol=1e-10)
    assert np.abs(K @ V - masses[:, None] * V * values).max() < 1e-10 * np.abs(K @ V).max()
    if step == 40:
        with pytest.raises(ValueError, match="infinite"):
            linalg.eigsh(A, 11, M=M, sigma=0)


def test_a_shift_beside_a_rigid_mode_keeps_the_digits_of_the_others():
    K = np.diag([1.0] + [2] * 98 + [1]) - np.eye(100, k=1) - np.eye(100, k=-1)
    A, M = sparse(K, mx.float64), 2 * ms.eye(100, dtype=mx.float64)
    values = to_numpy(linalg.eigsh(A, 5, M=M, sigma=-1e-13)[0])
    np.testing.assert_allclose(values, 1 - np.cos(np.arange(5) * np.pi / 100), 1e-10, 1e-15)


def test_unfit_mass_matrices_are_refused():
    A, free = ms.diags(mx.arange(1.0, 31)), linalg.LinearOperator((30, 30), lambda x: x)
    with pytest.raises(ValueError, match=r"M must have shape \(30, 30\)"):
        linalg.eigsh(A, 2, M=ms.eye(3))
    with pytest.raises(TypeError, match="lobpcg"):
        linalg.eigsh(A, 2, M=free)
    for sigma in (None, 0):
        with pytest.raises(linalg.NotPositiveDefiniteError, match="M must be"):
            linalg.eigsh(A, 2, M=ms.diags([1.0, -1] * 15), sigma=sigma)


def test_a_slow_search_enlarges_the_default_basis(rng):
    spectrum = np.r_[0, 0, 0, np.geomspace(1e-6, 1, 120)]
    A, M = sparse(np.diag(spectrum), mx.float64), 2 * ms.eye(123, dtype=mx.float64)
    for mass, expected in [(None, spectrum), (M, spectrum / 2)]:
        values = linalg.eigsh(A, 5, mass, which="SA", maxiter=400)[0]
        np.testing.assert_allclose(to_numpy(values), expected[:5], atol=1e-14)
    with pytest.raises(linalg.ConvergenceError):
        linalg.eigsh(A, 5, which="SA", ncv=20, maxiter=400)


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e160])
def test_the_scale_of_the_matrix_does_not_matter(rng, scale):
    dense = matrix(rng, (60, 60), mx.float64, hermitian=True)[1]
    spectrum, root = np.linalg.eigvalsh(dense), scale**0.5
    A = sparse(dense * scale, mx.float64)
    for which, sigma in [("LM", None), ("SM", 0)]:
        values = to_numpy(linalg.eigsh(A, 14, sigma=sigma)[0]) / scale
        np.testing.assert_allclose(values, np.sort(best(spectrum, which, 14)), 1e-10)
    s = to_numpy(linalg.svds(sparse(dense * root, mx.float64), 3)[1]) / root
    np.testing.assert_allclose(s, abs(best(spectrum, "LM", 3)), 1e-10)
