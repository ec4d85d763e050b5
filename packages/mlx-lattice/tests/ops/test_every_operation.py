"""What holds for every operation: flat memory, and features of its own."""

import mlx.core as mx
import numpy as np
import pytest
from lattice_memory import assert_bounded_memory, building_nothing
from lattice_operations import OPERATIONS, operation_on_a_cloud, values_of
from lattice_tables import JOINS, LAYERS, STRIDE

from mlx_lattice import SparseTensor, ops

pytestmark = pytest.mark.filterwarnings("ignore:.*an odd kernel is centered")
each_operation = pytest.mark.parametrize("name", OPERATIONS)

BOX = np.argwhere(np.ones((3, 5, 3, 3))) - (0, 2, 1, 1)


def back_to_the_stride(y):
    down, up = (
        np.maximum(STRIDE // np.array(y.stride), 1),
        np.maximum(np.array(y.stride) // STRIDE, 1),
    )
    y = ops.sum_pool3d(y, kernel_size=down, stride=down)
    return ops.pool_transpose3d(y, kernel_size=up, stride=up)


@pytest.mark.large
@each_operation
def test_repeating_200_times_on_the_last_result(name):
    operation, first, parameters = operation_on_a_cloud(name)
    box, x = SparseTensor(BOX, mx.ones((len(BOX), 1)), STRIDE), first

    def step(_):
        nonlocal x
        y = operation(x, *parameters)
        mx.eval(y)
        if isinstance(y, SparseTensor) and not y.same_coords(x):
            # Joins keep the rows few. They are cached too, so the chain stays unbroken.
            y = ops.cat([first, ops.cat([back_to_the_stride(y), box])], join="outer")
            x = y.replace(feats=mx.ones((y.capacity, first.channels)))

    assert_bounded_memory(step)
    if name in [*LAYERS, *(f"{join} join" for join in JOINS), "pad_to", "trim"]:
        with building_nothing():
            step(200)


@each_operation
def test_editing_a_result_in_place_leaves_the_operands_and_later_results(name):
    operation, x, parameters = operation_on_a_cloud(name)
    operands = [x.feats, *parameters]
    before, result = [a.tolist() for a in operands], values_of(operation(x, *parameters))
    expected = result.tolist()
    result += 1
    assert [a.tolist() for a in operands] == before
    assert values_of(operation(x, *parameters)).tolist() == expected
