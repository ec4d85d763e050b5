"""A plain float32 loop over a million terms of 0.1 is 1% off. Ours must stay within 0.1%."""

import functools
import operator

import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS, stored
from twins import check_twins, name_of, random_array

import mlx_sparse as ms

pytestmark = pytest.mark.large

N = 1_000_000
ONE, ONES = mx.array(1.0), mx.ones(N)


@functools.lru_cache(maxsize=1)
def arrays(format, transposed):
    """A column of N entries, and one element that is stored N times. All values are 0.1."""
    zeros, data = np.zeros(N), mx.full(N, 0.1)
    places, shape = (np.arange(N), zeros), (N, 1)
    if transposed:
        column = stored(*places[::-1], shape[::-1], format, data)[0].T
    else:
        column = stored(*places, shape, format, data)[0]
    return column, stored(zeros, zeros, (1, 1), format, data)[0]


def slope(f, at=ONE):
    return mx.grad(lambda x: f(x).sum())(at)


# Each gives 0.1 N.
SUMS = {
    "A.T @ x": lambda A, D: A.T @ ONES,
    "A.T @ X": lambda A, D: A.T @ mx.ones((N, 3)),
    "X @ A": lambda A, D: ms.matmul(ONES, A),
    "A.T @ A": lambda A, D: 10 * (A.T @ A).data,
    "reduce=mean": lambda A, D: N * ms.matmul(A.T, ONES, reduce="mean"),
    "sum": lambda A, D: A.sum(),
    "column sum": lambda A, D: A.sum(0),
    "row sum": lambda A, D: A.T.sum(1),
    "mean": lambda A, D: N * A.mean(),
    "column mean": lambda A, D: N * A.mean(0),
    "norm": lambda A, D: 10 * A.col_norms() ** 2,
    "vdot": lambda A, D: 10 * A.vdot(A),
    "sum_duplicates": lambda A, D: D.sum_duplicates().data,
    "todense": lambda A, D: D.todense(),
    "trace": lambda A, D: D.trace(),
    "element": lambda A, D: D[0, 0],
    "sampled": lambda A, D: ms.sampled_matmul(ms.eye(1), A.data[None], ONES[:, None]).data,
    "gradient in x": lambda A, D: slope(lambda x: A @ x, mx.ones(1)),
    "gradient in A": lambda A, D: slope(lambda a: a @ A.data[None], ms.eye(1)).data,
    "gradient in a sparse factor": lambda A, D: slope(lambda a: A @ a, ms.eye(1)).data,
    "gradient in a scalar": lambda A, D: slope(lambda s: A * s),
    "gradient in a divisor": lambda A, D: -slope(lambda s: A / s),
    "gradient in an exponent": lambda A, D: slope(lambda s: A**s) / float(np.log(0.1)),
    "gradient in a row": lambda A, D: slope(lambda row: ms.hstack([A, A]) * row, mx.ones(2)),
    "gradient in kron": lambda A, D: slope(lambda a: ms.kron(a, A), ms.eye(1)).data,
}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_and_direction(format, transposed):
    errors = {
        name: np.abs(np.array(compute(*arrays(format, transposed))) / (0.1 * N) - 1).max()
        for name, compute in SUMS.items()
    }
    assert {name: error for name, error in errors.items() if not error < 1e-3} == {}


@pytest.mark.parametrize("format", FORMATS)
def test_the_bits_do_not_depend_on_the_threads(format, rng, assert_same_bits_on_any_threads):
    count = 200_000
    data, x = (mx.array(rng.standard_normal(count), mx.float32) for _ in range(2))
    A = stored(np.arange(count), rng.integers(0, 2, count), (count, 2), format, data)[0]
    D = stored(*rng.integers(0, 2, (2, count)), (2, 2), format, data)[0]
    assert_same_bits_on_any_threads(
        lambda: [
            *(A.T @ x, A.sum(), A.mean(0), (A.T @ A).data, D.todense(), D.sum_duplicates().data),
            *(slope(lambda x: A @ x, mx.ones(2)), slope(lambda s: A * s)),
        ]
    )


@pytest.mark.parametrize("stack", [("grad",), ("jvp", "grad"), ("vmap", "grad")], ids=name_of)
@pytest.mark.parametrize("dtype", [mx.float64, mx.complex64], ids=name_of)
def test_scaling_a_long_array_has_the_derivatives_of_the_plain_product(rng, stack, dtype):
    A = ms.eye(20_000)
    arrays = [random_array(rng, (A.nnz,), dtype), random_array(rng, (2, 1, 1), dtype) + 4]
    for combine in (operator.mul, operator.truediv):
        check_twins(
            lambda v, s, f=combine: f(A.with_data(v), s).data,
            lambda v, s, f=combine: f(v, s.squeeze(-1)),
            arrays,
            stack,
        )


def test_the_gradient_in_a_scalar_that_fills_a_diagonal():
    found = slope(lambda s: 0.1 * ms.diags(s, shape=(N, N)))
    assert found.item() == pytest.approx(0.1 * N, rel=1e-3)


def test_the_gradients_in_a_shift_and_in_damping():
    A, b = ms.eye(N), mx.full(N, 0.1)
    # x = b / (1 - shift), and x = b / (1 + damp²).
    in_shift = slope(lambda shift: ms.linalg.minres(A, b, shift=shift)[0], 0 * ONE)
    in_damp = slope(lambda damp: ms.linalg.lsmr(A, b, damp=damp)[0])
    np.testing.assert_allclose([in_shift.item(), in_damp.item()], [0.1 * N, -0.05 * N], rtol=1e-3)
