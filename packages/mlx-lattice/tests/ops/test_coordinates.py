import pytest
from hypothesis import given
from lattice_reference import along_x, as_coords, cells_of, clouds, downsampled, joined, pair

from mlx_lattice import core, ops


@given(clouds(0), clouds(0))
def test_coordinate_sets(first, second):
    a, b = dict.fromkeys(first.cells), dict.fromkeys(second.cells)
    listed = [*first.cells[:3], *first.cells]
    lhs, rhs = as_coords(listed), as_coords(second.cells)
    assert cells_of(ops.union_coords(lhs, rhs)) == joined(a, b, "outer")
    assert cells_of(ops.intersection_coords(lhs, rhs)) == joined(a, b, "inner")
    assert cells_of(ops.downsample_coords(lhs, (2, 3, 1))) == downsampled(listed, (2, 3, 1))
    assert ops.lookup_coords(lhs, rhs).tolist() == [listed.index(c) if c in a else -1 for c in b]
    assert ops.contains_coords(lhs, rhs).tolist() == [c in a for c in b]


def test_sets_and_tensors_as_queries():
    coords = along_x([1, 0])
    assert ops.lookup_coords(coords, pair().pad_to(3)).tolist() == [1, 0, -1]
    assert ops.contains_coords(coords, ops.downsample_coords(coords)).tolist() == [True]


def test_inverse_map_takes_both_sets_of_names():
    first, second = along_x([4, 5]), along_x([5, 6])
    assert ops.inverse_map(source=first, target=second).tolist() == [1, -1]
    assert ops.inverse_map(coords=first, queries=second).tolist() == [1, -1]
    assert ops.inverse_map(first, queries=second).tolist() == [1, -1]
    with pytest.raises(TypeError, match="one source"):
        ops.inverse_map(first, second, coords=first)


@pytest.mark.parametrize(
    ("join", "xs", "lhs_rows", "rhs_rows"),
    [
        ("inner", [5], [1], [1]),
        ("left", [4, 5], [0, 1], [-1, 1]),
        ("right", [6, 5], [-1, 1], [0, 1]),
        ("outer", [4, 5, 6], [0, 1, -1], [-1, 1, 0]),
    ],
)
def test_alignment_of_plain_coordinates(join, xs, lhs_rows, rhs_rows):
    found = core.build_sparse_alignment(along_x([4, 5, 6]), [2], along_x([6, 5]), None, join=join)
    count = found.active_count.item()
    assert found.capacity == len(found.coords)
    columns = found.coords[:, 1], found.lhs_rows, found.rhs_rows
    assert [column[:count].tolist() for column in columns] == [xs, lhs_rows, rhs_rows]


def test_sizes_of_records_and_triples():
    points = [[0.5, 0, 0], [0.7, 0, 0], [3, 0, 0]]
    cells = ops.sparse_quantize(points)
    assert (cells.capacity, cells.active_count.tolist()) == (2, [2])
    assert core.build_point_voxel_map(points, cells.coords).point_count == 3
    assert core.triple([1, 0, -2], name="shift") == (1, 0, -2)
    with pytest.raises(ValueError, match="shift must"):
        core.triple((1, 2), name="shift")
