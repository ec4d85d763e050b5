"""channel_affine and channel_sums against plain MLX."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from twins import STACKS, assert_close, check_twins, exact_array, name_of, random_array

import mlx_sparse_kernels as kernels

REALS = [mx.float32, mx.float64, mx.float16, mx.bfloat16]
OPTIONS = ("scale", "shift", "center", "residual")


def masked(x, active):
    return x if active is None else mx.where(mx.arange(len(x))[:, None] < active, x, 0)


def affine(rng, shape, dtype, names=OPTIONS, relu=True, active=None):
    rows = None if active is None else mx.array([active])

    def sparse(x, *rest):
        given = dict(zip(names, rest, strict=True))
        return kernels.channel_affine(x, relu=relu, active_rows=rows, **given)

    def dense(x, *rest):
        given = dict(zip(names, rest, strict=True))
        y = (x - given.get("center", 0)) * given.get("scale", 1) + given.get("shift", 0)
        y = y + given.get("residual", 0)
        return masked(y * mx.stop_gradient(y > 0) if relu else y, active)

    shapes = [shape, *(shape if name == "residual" else shape[1:] for name in names)]
    return sparse, dense, [exact_array(rng, each, dtype) for each in shapes]


def sums(rng, shape, dtype, weighted=True, active=None):
    rows = None if active is None else mx.array([active])

    def dense(x, centre, *weights):
        w = masked(weights[0] if weighted else x - centre, active)
        return mx.stack([w.sum(0), (w * (x - centre)).sum(0)])

    return (
        lambda x, centre, *w: kernels.channel_sums(x, *w, centre=centre, active_rows=rows),
        dense,
        [exact_array(rng, each, dtype) for each in [shape, shape[1:], shape][: 2 + weighted]],
    )


@pytest.mark.parametrize("stack", [*STACKS, ("jvp", "grad", "grad")], ids=name_of)
@pytest.mark.parametrize("flag", [False, True])
def test_transforms(stack, flag, rng):
    check_twins(*affine(rng, (7, 3), mx.float64, relu=flag, active=5), stack)
    check_twins(*sums(rng, (7, 3), mx.float64, weighted=flag, active=5), stack)


@pytest.mark.parametrize("stack", [(), ("grad",), ("jvp",)], ids=name_of)
def test_any_operand_may_be_left_out(stack, rng):
    for count, relu in itertools.product(range(4), (False, True)):
        for names in itertools.combinations(OPTIONS, count):
            check_twins(*affine(rng, (5, 3), mx.float32, names, relu), stack)


@pytest.mark.parametrize("problem", [affine, sums])
def test_each_operand_has_a_tangent_of_its_own(problem, rng):
    sparse, dense, arrays = problem(rng, (6, 3), mx.float32, active=4)
    for i, array in enumerate(arrays):

        def alone(f, i=i):
            return lambda a: f(*arrays[:i], a, *arrays[i + 1 :])

        check_twins(alone(sparse), alone(dense), [array], ("jvp",))


@pytest.mark.parametrize("dtype", REALS, ids=name_of)
def test_every_width_on_every_instruction_set(dtype, instruction_set, rng):
    for width in [*range(20), 31, 32, 33, 100]:
        for problem in (affine, sums):
            sparse, dense, arrays = problem(rng, (width * 7 % 40, width), dtype)
            check_twins(sparse, dense, arrays)
            check_twins(sparse, dense, [mx.contiguous(a.T).T for a in arrays])


def test_nan_passes_the_relu_and_padding_is_never_read():
    x, active = mx.array([[-1.0, mx.nan], [2.0, 3.0], [mx.nan, mx.inf]]), mx.array([2])
    result = kernels.channel_affine(x, relu=True, active_rows=active)
    np.testing.assert_array_equal(result, [[0, np.nan], [2, 3], [0, 0]])
    gradient = mx.grad(lambda x: kernels.channel_sums(x, active_rows=active).sum())(x[:, :1])
    assert gradient.tolist() == [[-1], [5], [0]]
    assert kernels.channel_sums(x[:2, :1], active_rows=mx.array([99])).tolist() == [[1], [5]]


def test_long_sums(rng, assert_same_bits_on_any_threads):
    x = random_array(rng, (20_000, 21), mx.float16) + 1
    assert_same_bits_on_any_threads(lambda: [kernels.channel_sums(x)])
    wide = np.array(x, np.float64)
    assert_close(kernels.channel_sums(x), np.stack([wide.sum(0), (wide**2).sum(0)]))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": mx.ones(3)}, ValueError, "two axes"),
        ({"scale": mx.ones(2)}, ValueError, r"scale must have shape \(3,\)"),
        ({"residual": mx.ones((1, 3))}, ValueError, "residual"),
        ({"x": mx.ones((2, 3), mx.int32)}, TypeError, "int32"),
        ({"shift": mx.ones(3, mx.complex64)}, TypeError, "complex64"),
        ({"active_rows": mx.ones(1)}, TypeError, "active_rows"),
        ({"x": None}, TypeError, "mx.array"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        kernels.channel_affine(**{"x": mx.ones((2, 3)), **arguments})


@pytest.mark.parametrize("operation", [kernels.channel_affine, kernels.channel_sums])
def test_centre_is_an_alias_of_center(operation):
    x, center = mx.array([[5.0, 7.0]]), mx.array([2.0, 3.0])
    for spelling in ("center", "centre"):
        assert operation(x, **{spelling: center})[0].tolist() == [3, 4]
    with pytest.raises(TypeError, match="both were given"):
        operation(x, center=center, centre=center)


def test_groups_must_divide_the_channels():
    relation = kernels.Relation(kernels.Pattern.coo([0], [0], (1, 1)), [0], 1)
    x = mx.ones((1, 4))
    for weights, groups in [((1, 2, 4), 0), ((1, 1, 3), 3), ((1, 2, 3), 2), ((1, 4, 4), 2)]:
        with pytest.raises(ValueError, match=r"groups|input channels"):
            kernels.relation_matmul(relation, x, mx.ones(weights), groups=groups)
    with pytest.raises(ValueError, match="groups"):
        kernels.relation_outer(relation, x, mx.ones((1, 3)), groups=2)


@pytest.mark.parametrize("stack", STACKS, ids=name_of)
def test_join_channels(stack, rng):
    arrays = [exact_array(rng, (5, 3)), exact_array(rng, (4, 5)).T, exact_array(rng, (5, 9))[:, :1]]
    check_twins(lambda *a: kernels.join_channels(a), lambda *a: mx.concatenate(a, 1), arrays, stack)


def test_join_channels_of_vectors_at_once_lazily_and_under_a_transform():
    long, short = mx.arange(200_000.0), mx.array([-1.0, -2.0])
    strided = long[::2]
    mx.eval(long, strided)
    for other in long, long + 1, strided, long[:0], mx.array([7]):
        joined = kernels.join_channels([short, other, short])
        np.testing.assert_array_equal(joined, np.concatenate([short, other, short]))
    gradient = mx.grad(lambda x: kernels.join_channels([x, long, x]).sum())(short)
    assert gradient.tolist() == [2, 2]


def test_join_channels_of_any_type_and_size():
    parts = [mx.ones((2, 0)), mx.array([[1], [2]]), mx.full((2, 2), 0.5, mx.float16)]
    assert kernels.join_channels(parts).tolist() == [[1, 0.5, 0.5], [2, 0.5, 0.5]]
    with pytest.raises(ValueError, match="equal rows"):
        kernels.join_channels([mx.ones((2, 1)), mx.ones((3, 1))])


def test_map_neighbors():
    relation = kernels.map_neighbors([[2, -1], [-1, -1], [0, 2]], 3)
    pattern = relation.pattern
    assert [a.tolist() for a in (pattern.row, pattern.col, relation.taps)] == [
        [0, 2, 2],
        [2, 0, 2],
        [0, 0, 1],
    ]
    with pytest.raises(ValueError, match="is 3"):
        kernels.map_neighbors([[3]], 3)

    @mx.compile
    def gather(rows, x):
        return kernels.spmm(kernels.map_neighbors(rows, len(x)).pattern, None, x)

    assert gather(mx.array([[1], [-1]]), mx.array([mx.nan, 5])).tolist() == [5, 0]
    for size in (0, 2):
        assert mx.isnan(gather(mx.array([[2]]), mx.ones(size))).all()
