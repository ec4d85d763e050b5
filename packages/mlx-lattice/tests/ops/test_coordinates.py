from hypothesis import given
from lattice_reference import along_x, as_coords, cells_of, clouds, downsampled, joined, pair

from mlx_lattice import ops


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
