"""Derivatives of values and vectors, against finite differences of LAPACK's in float64."""

import mlx.core as mx
import numpy as np
import pytest
from solver_cases import matrix, pencil, pencil_eigh, sparse
from systems import as_mlx, grid, random_dense
from twins import assert_close, name_of, random_array, to_numpy

import mlx_sparse as ms
from mlx_sparse import linalg

# Thousands of small products.
pytestmark = pytest.mark.large

dtypes = pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)


def dense_of(A, data):
    dense = np.zeros(A.shape, complex)
    np.add.at(dense, (np.array(A.pattern.row), np.array(A.pattern.col)), data)
    return dense


def check(rng, function, twin, arrays):
    """Each gives a list of results. The twin takes NumPy's arrays."""
    dtype = arrays[0].dtype
    directions = [random_array(rng, a.shape, a.dtype) for a in arrays]

    def moved(step):
        pairs = zip(arrays, directions, strict=True)
        return twin(
            *(to_numpy(a).astype(complex) + step * to_numpy(d).astype(complex) for a, d in pairs)
        )

    slopes = [(up - down) / 2e-6 for up, down in zip(moved(1e-6), moved(-1e-6), strict=True)]
    tolerance = 1e-6 if dtype == mx.float64 else 2e-3
    outputs, tangents = mx.jvp(function, arrays, directions)
    for i, (tangent, slope) in enumerate(zip(tangents, slopes, strict=True)):
        np.testing.assert_allclose(tangent, slope, rtol=0, atol=tolerance * abs(slope).max())
        weights = random_array(rng, slope.shape, outputs[i].dtype)
        parts = mx.vjp(lambda *a, i=i: function(*a)[i], arrays, [weights])[1]
        found = sum(np.vdot(*map(to_numpy, pair)) for pair in zip(parts, directions, strict=True))
        expected = np.vdot(to_numpy(weights), slope).real
        assert found.real == pytest.approx(expected, abs=tolerance * np.linalg.norm(slope))


def aligned(vectors):
    """The phases that the solvers choose."""
    overlaps = np.random.default_rng(5).random(len(vectors)) @ vectors
    return abs(overlaps) / overlaps


@dtypes
@pytest.mark.parametrize(
    "how", ["plain", "operator", "interior", "mass", "mass-shifted", "lobpcg", "lobpcg-constrained"]
)
def test_eigenpairs(rng, dtype, how):
    (A, M), _ = pencil(rng, 24, dtype)
    start, has_mass = random_dense(rng, (24, 3), dtype), how.startswith(("mass", "lobpcg"))

    def function(a, m, Y):
        H, W = ((B + B.H) / 2 for B in (A.with_data(a), M.with_data(m)))
        if how.startswith("lobpcg"):
            Y = Y if "constrained" in how else None
            return list(linalg.lobpcg(H, start, W, Y=Y, tol=0, largest=False))
        given = linalg.LinearOperator(H.shape, lambda x: H @ x) if how == "operator" else H
        options = (
            {"sigma": 0.3} if "shifted" in how else {"which": "SM" if how == "interior" else "SA"}
        )
        return list(linalg.eigsh(given, 3, W if has_mass else None, **options))

    def twin(a, m, Y):
        H, W = ((B + B.conj().T) / 2 for B in (dense_of(A, a), dense_of(M, m)))
        Z = np.linalg.svd(W @ Y)[0][:, 2:] if "constrained" in how else np.eye(24)
        values, V = pencil_eigh(Z.conj().T @ H @ Z, Z.conj().T @ W @ Z if has_mass else Z)
        center = {"interior": 0, "mass-shifted": 0.3}.get(how, -100)
        chosen = np.sort(np.argsort(abs(values - center))[:3])
        V = Z @ V[:, chosen]
        return [values[chosen], V * aligned(V)]

    check(rng, function, twin, [A.data, M.data, random_array(rng, (24, 2), dtype)])


@dtypes
@pytest.mark.parametrize("shape", [(30, 14), (14, 30)])
@pytest.mark.parametrize("how", ["LM", "SM", "operator", "algebra"])
def test_singular_triplets(rng, dtype, shape, how):
    A, _ = matrix(rng, shape, dtype)

    def function(data):
        B = A.with_data(data)
        given = linalg.LinearOperator(shape, lambda x: B @ x) if how == "operator" else B
        if how == "algebra":
            given = linalg.aslinearoperator(B.todense()) * 2 - B
        return list(linalg.svds(given, 3, which="SM" if how == "SM" else "LM"))

    def twin(data):
        U, s, Vh = np.linalg.svd(dense_of(A, data), full_matrices=False)
        chosen = [-1, -2, -3] if how == "SM" else [0, 1, 2]
        U, V = U[:, chosen], Vh[chosen].conj().T
        factors = aligned(min(U, V, key=len))
        return [U * factors, s[chosen], (V * factors).conj().T]

    check(rng, function, twin, [A.data])


def test_the_gradient_in_a_symmetric_matrix_is_symmetric(rng):
    A, _ = matrix(rng, (20, 20), mx.float64, hermitian=True)
    gradient = mx.grad(lambda A: linalg.eigsh(A, 2)[1][0].sum())(A).todense()
    assert_close(gradient, gradient.T)


SOLVERS = {
    "eigsh": lambda A, k: linalg.eigsh(A, k, which="SA"),
    "shifted": lambda A, k: linalg.eigsh(A, k, 2 * ms.eye(36), sigma=0),
    "operator": lambda A, k: linalg.eigsh(linalg.LinearOperator(A.shape, A.dot), k, which="SA"),
    "lobpcg": lambda A, k: linalg.lobpcg(
        A, np.random.default_rng(0).normal(size=(36, k)), largest=False
    ),
    "svds": lambda A, k: linalg.svds(A, k, which="SM")[1::-1],
}


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
@pytest.mark.parametrize("name", SOLVERS)
def test_a_repeated_value_raises_unless_the_loss_treats_its_copies_alike(rng, dtype, name):
    # The second and third values of a square are equal.
    A = ms.from_pattern(*grid(6)).astype(dtype)
    dense, weights = to_numpy(A.todense()).astype(float), rng.normal(size=(36, 36))
    change, zero = rng.normal(size=36), mx.zeros((), dtype)
    scale = 0.5 if name == "shifted" else 1

    def pairs(t, k):
        return SOLVERS[name](A + ms.diags(as_mlx(change, dtype) * t), k)

    for k, loss in [
        (3, lambda values, _: values[1]),
        (3, lambda _, V: V[0, 2]),
        (2, lambda values, _: values.sum()),
        (2, lambda _, V: V[0, 1]),
    ]:
        for transform in (mx.grad, lambda f: lambda t: mx.jvp(f, [t], [t + 1])):
            with pytest.raises(ValueError, match=r"at index \d is repeated"):
                transform(lambda t, k=k, loss=loss: loss(*pairs(t, k)))(zero)

    def invariant(values, V, weights):
        return (values**2).sum() + ((V @ V.T) * weights).sum()

    for k, used in [(3, 3), (2, 1)]:

        def loss(t, k=k, used=used):
            return invariant(*(a[..., :used] for a in pairs(t, k)), as_mlx(weights, dtype))

        def exact(t, used=used):
            values, V = np.linalg.eigh(dense + np.diag(change * t))
            return invariant(values[:used] * scale, V[:, :used] * scale**0.5, weights)

        slope = (exact(1e-6) - exact(-1e-6)) / 2e-6
        tolerance = 1e-6 if dtype == mx.float64 else 1e-3
        assert mx.grad(loss)(zero).item() == pytest.approx(slope, rel=tolerance)


def test_a_direction_that_keeps_copies_equal_has_a_derivative():
    A, one = ms.from_pattern(*grid(6)), mx.array(1.0, mx.float64)
    values, tangents = mx.jvp(lambda t: linalg.eigsh(A * t, 3, sigma=0)[0], [one], [one])
    assert_close(tangents[0], values[0])


def test_close_values_that_differ_have_derivatives():
    values = mx.array([1.0, 2, 3, 3 + 1e-9, 3 + 2e-9], mx.float64)
    gradient = mx.grad(lambda d: linalg.eigsh(ms.diags(d), 2)[0][0])(values)
    np.testing.assert_allclose(gradient, [0, 0, 0, 1, 0], atol=1e-9)


def test_a_zero_singular_value_has_no_derivative():
    A = sparse(np.diag([0.0, 1, 2, 3, 4]) + np.eye(5, k=1), mx.float64)
    for loss in (lambda U, s, Vh: s[0], lambda U, s, Vh: U[0, 0]):
        with pytest.raises(ValueError, match="zero but for rounding"):
            mx.grad(lambda A, loss=loss: loss(*linalg.svds(A, 2, which="SM")))(A)
    value, gradient = mx.value_and_grad(lambda A: linalg.svds(A, 2, which="SM")[1][1])(A)
    assert_close((gradient.data * A.data).sum(), value)


def test_jacobians_by_vmap_are_given_for_values_and_refused_for_vectors():
    d = mx.array([1.0, 2, 3, 4])

    def jacobian(part, rows):
        return mx.vmap(
            lambda w: mx.vjp(lambda d: linalg.eigsh(ms.diags(d), 2)[part], [d], [w])[1][0]
        )(rows)

    assert_close(jacobian(0, mx.eye(2)), np.eye(4)[2:])
    with pytest.raises(ValueError, match="on the host"):
        jacobian(1, mx.ones((3, 4, 2)))


def test_an_operator_that_changed_since_the_call_raises():
    A = ms.from_pattern(*grid(3))

    def loss(d):
        total = 0
        for scale in (1, 2):
            free = linalg.LinearOperator(A.shape, lambda x: scale * (A @ x) + d * x)  # noqa: B023
            total += linalg.eigsh(free, 1)[1][0, 0]
        return total

    with pytest.raises(ValueError, match="has changed"):
        mx.grad(loss)(mx.arange(9.0))
