"""What works batch by batch: selection, concatenation, operands and group normalization."""

import operator

import mlx.core as mx
import pytest
from lattice_reference import cells_of, tensor
from lattice_tables import CELLS, MEMBER, SHARES
from twins import assert_close, check_twins, name_of, random_array

from mlx_lattice import SparseTensor, nn, ops

each_stack = pytest.mark.parametrize(
    "stack", [(), ("grad",), ("vmap",), ("jvp", "grad")], ids=name_of
)


@pytest.mark.parametrize(
    ("batches", "chosen"),
    [(2, [2]), (-3, [0]), (slice(1, None), [1, 2]), ([2, 0, 2, 1], [2, 0, 2, 1]), ([], [])],
)
def test_selecting_batches(batches, chosen, rng):
    feats = random_array(rng, (14, 2))
    pairs = [(i, row) for i, b in enumerate(chosen) for row in range(14) if CELLS[row][0] == b]
    y = ops.select_batches(tensor(CELLS, feats, 2, padding=2), batches)
    assert cells_of(y) == [(i, *CELLS[row][1:]) for i, row in pairs]
    assert y.feats.tolist() == [feats[row].tolist() for _, row in pairs]
    assert (y.batch_size, y.stride) == (len(chosen), (2, 2, 2))

    def run(coords):
        z = ops.select_batches(SparseTensor(coords, feats, batch_size=3), batches)
        return z.coords[: len(pairs)], z.feats[: len(pairs)], z.active_rows

    traced = [part[0].tolist() for part in mx.vmap(run)(mx.array([CELLS]))]
    assert traced == [y.coords.tolist(), y.feats.tolist(), [len(pairs)]]


def test_concatenation_undoes_selection_and_passes_gradients(rng):
    x = tensor(CELLS, random_array(rng, (14, 2)), padding=1, batch_size=4)

    def rebuilt(x):
        return ops.cat_batches([ops.select_batches(x, b).pad_to(14) for b in (0, 1, slice(2, 4))])

    assert rebuilt(x).batch_counts == x.batch_counts
    assert not (rebuilt(x) - x).feats.any()
    gradient = mx.grad(lambda x: rebuilt(x).feats.square().sum())(x)
    assert_close(gradient.feats, mx.pad(2 * x.feats[:14], [(0, 1), (0, 0)]))
    a, b = (SparseTensor([[0, 0, 0, 0]], [[1.0]], spatial_shape=s) for s in ((1, 2, 3), 2))
    assert ops.select_batches(ops.cat_batches([a, b]), 1).spatial_shape == (2, 2, 3)


@each_stack
@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize("shape", [(3, 2), (3, 1), (1, 2), (14, 2), (14, 1)], ids=str)
def test_matrices_apply_to_batches_or_to_rows(op, shape, stack, rng):
    def sparse(feats, other):
        other = other * other + 1
        if shape[0] == 14:
            other = mx.pad(other, [(0, 2), (0, 0)])
        return op(tensor(CELLS, feats, padding=2), other).feats

    def dense(feats, other):
        other = other * other + 1
        return mx.pad(op(feats, MEMBER.T @ other if shape[0] == 3 else other), [(0, 2), (0, 0)])

    check_twins(sparse, dense, [random_array(rng, s, mx.float64) for s in ((14, 2), shape)], stack)


@each_stack
def test_group_norm(stack, rng):
    def dense(feats, weight, bias):
        def means(values):
            return MEMBER.T @ SHARES @ values @ mx.kron(mx.eye(2), mx.ones((3, 3))) / 3

        centered = feats - means(feats)
        out = centered / mx.sqrt(means(centered * centered) + 1e-5) * weight + bias
        return mx.pad(out, [(0, 2), (0, 0)])

    check_twins(
        lambda f, w, b: ops.group_norm(tensor(CELLS, f, padding=2), 2, weight=w, bias=b).feats,
        dense,
        [random_array(rng, shape, mx.float64) for shape in [(14, 6), (6,), (6,)]],
        stack,
    )


def test_the_group_norm_layer_treats_a_full_tensor_as_its_grid(rng):
    layer, grid = nn.GroupNorm(2, 4), random_array(rng, (2, 3, 2, 2, 4))
    layer.weight, layer.bias = random_array(rng, (2, 4))
    assert_close(layer(SparseTensor.from_dense(grid)).to_dense(), layer(grid))
    halves = SparseTensor.from_dense((grid * 1000).astype(mx.float16))
    assert_close(
        ops.group_norm(halves, 2).feats, ops.group_norm(halves.astype(mx.float32), 2).feats
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.select_batches(x, 3), "3 batches"),
        (lambda x: ops.select_batches(x, [True, False, True]), "integers"),
        (lambda x: ops.cat_batches([]), "at least one"),
        (lambda x: ops.cat_batches([x, ops.max_pool3d(x)]), "same stride"),
        (lambda x: ops.cat_batches([x, ops.cat([x, x])]), "equal channels"),
        (lambda x: x * mx.ones((4, 2)), r"\(3, 2\) for the batches"),
        (lambda x: ops.group_norm(x, 3), "num_groups must divide"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(tensor(CELLS, mx.ones((14, 2))))
