import numpy as np
import pytest
from lattice_reference import along_x, column

from mlx_lattice import ops


def test_collation():
    coords = [[[0, 0, 0], [0, 0, 0], [1, 0, 0]], np.zeros((0, 3), int), [[0, 0, 0]]]
    feats = [[[1.0], [2.0], [4.0]], np.zeros((0, 1)), [[8.0]]]
    x = ops.sparse_collate(coords, feats, stride=2, duplicate_reduction="sum")
    assert (column(x), x.batch_counts, x.stride) == ([3, 4, 8], (2, 0, 1), (2, 2, 2))


def test_duplicates_merge_on_request():
    coords, feats = along_x([0, 0, 1]), [[1.0], [3.0], [5.0]]
    x = ops.sparse_from_coordinates(coords, feats, duplicate_reduction="mean")
    assert (x.coords.tolist(), column(x)) == (along_x([0, 1]), [2, 5])
    with pytest.raises(ValueError, match=r"duplicates.*duplicate_reduction"):
        ops.sparse_from_coordinates(coords, feats)
