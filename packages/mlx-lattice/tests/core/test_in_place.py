import mlx.core as mx
from lattice_reference import along_x, pair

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
