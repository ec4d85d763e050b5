"""batch_norm against plain MLX and NumPy."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from twins import STACKS, assert_close, check_shapeless, check_twins, name_of, random_array

import mlx_sparse_kernels as kernels

OPTIONS = ("weight", "bias", "residual")
EPS = 0.25


def problem(rng, shape, dtype, names=OPTIONS, relu=True, active=None):
    rows = None if active is None else mx.array([active])

    def sparse(x, *rest):
        given = dict(zip(names, rest, strict=True))
        return kernels.batch_norm(x, eps=EPS, relu=relu, active_rows=rows, **given)[0]

    def dense(x, *rest):
        given = dict(zip(names, rest, strict=True))
        count = len(x) if active is None else active
        mask = (mx.arange(len(x)) < count)[:, None].astype(x.dtype)
        centered = mask * (x - (mask * x).sum(0) / count)
        y = centered / mx.sqrt((centered * centered).sum(0) / count + EPS)
        y = y * given.get("weight", 1) + given.get("bias", 0) + given.get("residual", 0)
        return mask * (y * mx.stop_gradient(y > 0) if relu else y)

    shapes = [shape, *(shape if name == "residual" else shape[1:] for name in names)]
    return sparse, dense, [random_array(rng, each, dtype) for each in shapes]


@pytest.mark.parametrize("stack", [*STACKS, ("jvp", "grad", "grad")], ids=name_of)
@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
def test_transforms(stack, dtype, rng):
    check_twins(*problem(rng, (7, 3), dtype, active=5), stack)
    check_twins(*problem(rng, (7, 3), dtype, OPTIONS[:2], relu=False), stack)


@pytest.mark.parametrize("stack", [("grad",), ("jvp",), ("grad", "grad")], ids=name_of)
def test_any_operand_may_be_left_out(stack, rng):
    for count, relu in itertools.product(range(3), (False, True)):
        for names in itertools.combinations(OPTIONS, count):
            check_twins(*problem(rng, (5, 3), mx.float32, names, relu), stack)


@pytest.mark.parametrize("stack", [("grad",), ("jvp",), ("jvp", "grad")], ids=name_of)
def test_each_operand_has_derivatives_of_its_own(stack, rng):
    sparse, dense, arrays = problem(rng, (6, 3), mx.float32, active=4)
    for i, array in enumerate(arrays):

        def alone(f, i=i):
            return lambda a: f(*arrays[:i], a, *arrays[i + 1 :])

        check_twins(alone(sparse), alone(dense), [array], stack)


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16], ids=name_of)
def test_types_widths_and_strides(dtype, rng):
    for width in (1, 33, 130):
        sparse, dense, arrays = problem(rng, (9, width), dtype, relu=False)
        assert sparse(*arrays).dtype == dtype
        check_twins(sparse, dense, arrays)
        check_twins(sparse, dense, [mx.stack([a, a], -1)[..., 0] for a in arrays])


@pytest.mark.parametrize("active", [0, 1, 2, 6, 99])
def test_running_statistics(active, rng):
    x, mean, var = (random_array(rng, shape) for shape in [(6, 3), (3,), (3,)])
    _, *updated = kernels.batch_norm(
        x, running_mean=mean, running_var=var, momentum=0.3, active_rows=mx.array([active])
    )
    expected, rows = np.array([mean, var]), np.array(x)[:active]
    if active > 1:
        expected = 0.7 * expected + 0.3 * np.array([rows.mean(0), rows.var(0, ddof=1)])
    assert_close(mx.stack(updated), expected)


@pytest.mark.parametrize("stack", [("grad",), ("jvp",), ("jvp", "grad")], ids=name_of)
@pytest.mark.parametrize(("rows", "active"), [(6, None), (6, 2), (6, 1), (1, None), (1, 9)])
def test_running_statistics_have_derivatives_in_the_previous_ones(stack, rows, active, rng):
    x, count = random_array(rng, (rows, 3)), min(rows, active or rows)
    options = {"momentum": 0.3, "active_rows": None if active is None else mx.array([active])}

    def sparse(mean, var):
        return mx.stack(kernels.batch_norm(x, running_mean=mean, running_var=var, **options)[1:])

    def dense(mean, var):
        previous = mx.stack([mean, var])
        if count < 2:
            return previous
        return 0.7 * previous + 0.3 * mx.stack([x[:count].mean(0), x[:count].var(0, ddof=1)])

    check_twins(sparse, dense, [random_array(rng, (3,)) for _ in range(2)], stack)


def test_padding_is_never_read_and_nan_stays_in_its_channel():
    x, active = mx.array([[1.0, mx.nan], [5.0, 3.0], [mx.nan, mx.inf]]), mx.array([2])
    cotangent = mx.array([[1.0, 1.0], [1.0, 1.0], [mx.nan, mx.nan]])
    (y,), (gradient,) = mx.vjp(
        lambda x: kernels.batch_norm(x, eps=0, active_rows=active)[0], [x], [cotangent]
    )
    np.testing.assert_array_equal(y, [[-1, np.nan], [1, np.nan], [0, 0]])
    np.testing.assert_array_equal(gradient, [[0, np.nan], [0, np.nan], [0, 0]])


def test_gradient_where_the_mean_dwarfs_the_spread(rng):
    sparse, dense, (x,) = problem(rng, (3000, 2), mx.float32, (), relu=False)
    check_twins(sparse, dense, [x + 10_000], ("grad",))


def test_a_shapeless_gradient_follows_the_number_of_rows(rng):
    sparse, _, (_, *vectors) = problem(rng, (1, 3), mx.float32, OPTIONS[:2])
    calls = [[random_array(rng, (rows, 3)), *vectors] for rows in (5, 8, 3)]
    assert check_shapeless(sparse, calls)
    assert check_shapeless(lambda *a: mx.vjp(sparse, a, [a[0]])[1][0], calls)
    assert check_shapeless(lambda *a: mx.jvp(sparse, a, a)[1][0], calls)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": mx.ones(3)}, ValueError, "two axes"),
        ({"weight": mx.ones(2)}, ValueError, r"weight must have shape \(3,\)"),
        ({"running_var": mx.ones((1, 3))}, ValueError, r"running_var must have shape \(3,\)"),
        ({"residual": mx.ones((1, 3))}, ValueError, "residual"),
        ({"bias": mx.ones(3, mx.complex64)}, TypeError, "complex64"),
        ({"eps": None}, TypeError, "eps"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        kernels.batch_norm(**{"x": mx.ones((2, 3)), **arguments})


@pytest.mark.parametrize(
    "arguments",
    [
        {"x": mx.ones(3)},
        {"x": mx.ones((2, 3), mx.int32)},
        {"residual": mx.ones((1, 3))},
        {"active_rows": mx.ones(1)},
        {"active_rows": mx.array([1, 1])},
    ],
)
def test_errors_name_the_function_that_was_called(arguments):
    with pytest.raises((TypeError, ValueError), match=r"^\[batch_norm\] "):
        kernels.batch_norm(**{"x": mx.ones((2, 3)), **arguments})
