import copy

import mlx.core as mx
import numpy as np
import pytest
from lattice_reference import along_x, cells_of, column, pair

from mlx_lattice import SparseTensor, ops


def test_an_edit_in_place_leaves_the_tensor_as_it_was():
    coords = mx.array(along_x([0, 1]))
    x = SparseTensor(coords, mx.ones((2, 1)))
    coords += 1
    assert x.coords.tolist() == along_x([0, 1])
    assert SparseTensor(coords, x.feats).coords.tolist() == coords.tolist()


def test_editing_a_result_in_place_leaves_the_operand():
    def in_place(feats):
        feats += 1
        return feats

    x = pair()
    in_place(ops.reindex_sparse(x, x).feats)
    ops.map_features(x, in_place)
    assert x.feats.tolist() == [[1], [2]]


def test_augmented_assignment_to_feats_changes_that_tensor_alone():
    feats = mx.array([[1.0], [2.0]])
    x = SparseTensor(along_x([0, 1]), feats)
    others = [x.replace(feats=x.feats), SparseTensor(x.coords, x.feats), copy.copy(x)]
    x.feats += 1
    x.feats *= 2
    x.feats[0] = 7
    assert ops.global_sum_pool(x).item() == 7 + 6
    assert [feats.tolist(), *(y.feats.tolist() for y in others)] == [[[1], [2]]] * 4


def test_an_edit_has_a_gradient():
    def total(scale):
        x = pair()
        x.feats *= scale
        return ops.global_sum_pool(x).sum()

    assert mx.grad(total)(mx.array(5.0)).item() == 3


@pytest.mark.parametrize(
    "statement",
    ["x.feats = x.feats + 1", "x.coords += 1", "x.active_rows -= 1", "x.batch_indices += 1"],
)
def test_a_refused_assignment_changes_nothing(statement):
    x = pair()
    with pytest.raises(AttributeError):
        exec(statement, {"x": x})
    assert (cells_of(x), column(x)) == ([(0, 0, 0, 0), (0, 1, 0, 0)], [1, 2])
    assert x.batch_indices.tolist() == [0, 0]


def records(x):
    points = mx.array([[0.5, 0, 0], [1.5, 0, 0]])
    return [
        x.export_components(),
        ops.align_sparse(x, x),
        ops.union_coords(x, x),
        ops.downsample_coords(x),
        ops.kernel_relation(x).edges,
        ops.sparse_quantize(points),
        ops.build_point_voxel_map(points, x.coords),
    ]


def arrays_in(record):
    fields = record._asdict() if isinstance(record, tuple) else vars(record)
    return {name: a.tolist() for name, a in fields.items() if isinstance(a, mx.array)}


def test_an_edit_of_a_record_changes_that_field_alone():
    x = pair()
    expected = list(map(arrays_in, records(x)))
    for record, before in zip(records(x), expected, strict=True):
        for name in before:
            exec(f"record.{name} += 1", {"record": record})
        assert arrays_in(record) == {name: np.add(a, 1).tolist() for name, a in before.items()}
    assert list(map(arrays_in, records(x))) == expected


@pytest.mark.parametrize("name", ["out_coords", "out_count", "neighbors", "row_offsets"])
def test_an_edit_of_a_relations_view_leaves_the_relation(name):
    relation = ops.kernel_relation(pair())
    view = getattr(relation, name)
    before = view.tolist()
    view += 1
    assert getattr(relation, name).tolist() == before


def test_an_edit_of_a_tensors_coordinates_leaves_its_quantization():
    quantization = ops.sparse_quantize([[0.5, 0, 0]])
    x = ops.voxelize_with_quantization(quantization, [[1.0]])
    for array in x.coords, x.active_rows:
        array += 1
    assert cells_of(quantization) == cells_of(x) == [(0, 0, 0, 0)]
