"""Every operation under shapeless compile, and under vmap with nothing mapped: right or raises."""

import mlx.core as mx
import pytest
from lattice_operations import OPERATIONS, operation_on_a_cloud, values_of
from lattice_reference import line
from lattice_tables import LAYERS, STRIDE
from twins import check_shapeless, check_unmapped, random_array

from mlx_lattice import SparseTensor, ops

each_operation = pytest.mark.parametrize("name", OPERATIONS)
each_padding = pytest.mark.parametrize("padding", [0, 2])

# These use the kernels' rules alone, and so must give a result. Some of MLX's own rules raise.
NEVER_UNMAPPED_ERRORS = {"forward", "submanifold", "transposed", "relu", "global sum", "cat"}
ANY_SIZE = {"sum forward", "avg dense", "pool onto", "trilinear", "crop"}


def on_arrays(name, padding):
    operation, x, parameters = operation_on_a_cloud(name, padding)
    arrays = [mx.nan_to_num(x.feats), *parameters]
    return lambda feats, *rest: values_of(operation(x.replace(feats=feats), *rest)), arrays


def gradient_of(f):
    return mx.grad(lambda *arrays: f(*arrays).square().sum())


@each_operation
@each_padding
def test_vmap_with_no_operand_mapped(name, padding):
    f, arrays = on_arrays(name, padding)
    answered = [check_unmapped(g, arrays) for g in (f, gradient_of(f))]
    assert all(answered) or name not in NEVER_UNMAPPED_ERRORS


@each_operation
@each_padding
def test_shapeless_compile_at_other_channels(name, padding):
    f, (feats, *parameters) = on_arrays(name, padding)
    calls = [[feats * 2, *parameters], [feats, *parameters]]
    if parameters and name in LAYERS:
        calls.append([feats, *(mx.concatenate([p, -p, p]) for p in parameters)])
    elif not parameters and not name.endswith((" join", "layer_norm")):
        calls += [[mx.tile(feats, (1, 3))], [feats[:, :1]]]
    answered = [check_shapeless(g, calls) for g in (f, gradient_of(f))]
    assert all(answered) or name not in ANY_SIZE


@each_operation
def test_shapeless_compile_of_vmap_at_other_batch_sizes(name):
    f, (feats, *parameters) = on_arrays(name, 0)
    calls = [[mx.stack([feats + i for i in range(size)])] for size in (2, 4, 1)]
    answered = check_shapeless(mx.vmap(lambda feats: f(feats, *parameters)), calls)
    assert answered or name not in ANY_SIZE


@each_operation
def test_shapeless_compile_at_other_numbers_of_traced_rows(name):
    operation, x, parameters = operation_on_a_cloud(name)

    def f(coords, feats):
        y = operation(SparseTensor(coords, feats, STRIDE, batch_size=3), *parameters)
        return ops.global_sum_pool(y, batch_size=3) if isinstance(y, SparseTensor) else y

    coords = mx.concatenate([x.coords, x.coords + mx.array([0, 0, 0, 2])])
    feats = mx.concatenate([x.feats, x.feats + 1])
    # A capacity is a Python number, which a trace cannot follow.
    assert not check_shapeless(f, [[coords[:n], feats[:n]] for n in (20, 28, 14)])


X, VECTOR = line([0, 1, 2], [1, 2, 4]), mx.array([1.0, 2.0, 3.0])

ON_PLAIN_ROWS = {
    "activation": lambda rows: ops.activation(rows, kind="relu"),
    "linear": lambda rows: ops.linear_features(rows, mx.eye(3), VECTOR),
    "batch_norm": lambda rows: ops.batch_norm_features(rows, VECTOR, None, VECTOR, VECTOR),
    "layer_norm": lambda rows: ops.layer_norm_features(rows, VECTOR, VECTOR),
    "rms_norm": lambda rows: ops.rms_norm_features(rows, VECTOR),
    "devoxelize": lambda rows: ops.devoxelize(rows, X, VECTOR),
    "voxelize": lambda rows: ops.global_sum_pool(ops.voxelize(rows, rows, batch_size=1)),
    "gather": lambda rows: ops.gather_aligned_features(X, mx.argmax(rows, 1)) * rows,
    "broadcast": lambda rows: ops.broadcast(X, rows).feats,
    "from_dense": lambda rows: SparseTensor.from_dense(rows[:, None, None, None]).to_dense(),
}


@pytest.mark.parametrize("name", ON_PLAIN_ROWS)
def test_shapeless_compile_at_other_numbers_of_plain_rows(name, rng):
    f, calls = ON_PLAIN_ROWS[name], [[random_array(rng, (n, 3))] for n in (4, 9, 1, 2)]
    answered = [check_shapeless(g, calls) for g in (f, gradient_of(f))]
    assert answered[0] or not name.endswith(("activation", "norm"))


def test_integer_features_at_other_channels():
    def pruned(feats):
        return ops.prune(X.replace(feats=feats), [2, 0]).feats.astype(mx.float32)

    calls = [[mx.arange(3 * width).reshape(3, width)] for width in (2, 4, 1)]
    assert not check_shapeless(pruned, calls)
