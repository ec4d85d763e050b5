"""Files of the first release, which every later one must read. Never write them again."""

import pickle
import pkgutil
from pathlib import Path

import mlx.core as mx
import pytest
from mlx.utils import tree_flatten
from pickles import our_names_in

import mlx_sparse as ms
from mlx_sparse.nn import SparseLinear, SparseParameter

STORED = Path(__file__).with_name("stored")
DENSE = [[0, 1.5, -2], [0.25, 0, 0]]


def test_pickles():
    coo, csr, csc = pickle.loads((STORED / "arrays.pickle").read_bytes())
    assert (type(coo), coo.dtype, coo.index_dtype) == (ms.COOArray, mx.bfloat16, mx.int64)
    assert coo.todense().tolist() == DENSE
    assert (type(csr), csr.dtype, csr.index_dtype) == (ms.CSRArray, mx.float64, mx.int32)
    assert csr.todense().tolist() == [[value / 3 for value in row] for row in DENSE]
    assert (type(csc), csc.dtype) == (ms.CSCArray, mx.complex64)
    assert csc.todense().tolist() == [DENSE, [[value * 1j for value in row] for row in DENSE]]


def test_npz_files():
    pytest.importorskip("scipy")
    coo, csc = (ms.load_npz(STORED / f"{format}.npz") for format in ("coo", "csc"))
    csr = ms.load_npz(STORED / "csr.npz", dtype=mx.float64)
    assert [a.format for a in (coo, csr, csc)] == ["coo", "csr", "csc"]
    # Unsorted, with a duplicate and a stored zero.
    assert (coo.row.tolist(), coo.col.tolist()) == ([1, 0, 0, 0, 1], [0, 2, 1, 1, 2])
    assert coo.data.tolist() == [0.25, -2, 1, 0.5, 0]
    assert csr.todense().tolist() == [[value / 3 for value in row] for row in DENSE]
    assert csc.todense().tolist() == [[value * 1j for value in row] for row in DENSE]


def test_a_new_pickle_needs_no_other_names():
    stored = (STORED / "arrays.pickle").read_bytes()
    assert our_names_in(pickle.dumps(pickle.loads(stored))) == our_names_in(stored)


def test_pickled_operators_results_errors_and_layers():
    stored = pickle.loads((STORED / "objects.pickle").read_bytes())
    for objects in stored, pickle.loads(pickle.dumps(stored)):
        assert (objects["operator"] @ mx.ones(3)).tolist() == [5, 6, 5]
        assert objects["layer"](mx.ones(3)).tolist() == [6, 7, 6]
        assert objects["method"]().format == "csc"
        info, error = objects["info"], objects["error"]
        assert (type(info), info.converged, info.iterations) == (ms.linalg.SolverInfo, True, 2)
        assert (type(error), error.values.tolist()) == (ms.linalg.ConvergenceError, [1, 2])


def test_pickled_functions_and_classes():
    """A pickled operator or `functools.partial` holds a function by the name of its module."""
    stored = pickle.loads((STORED / "functions.pickle").read_bytes())
    assert len(stored) > 150
    assert [name for name in stored if stored[name] is not pkgutil.resolve_name(name)] == []


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
def test_weights(format):
    weights = mx.load(str(STORED / "layers.safetensors"))
    layer = SparseLinear.from_array(ms.fromdense(DENSE).asformat(format) * 0)
    own = [(name.partition(".")[2], w) for name, w in weights.items() if name.startswith(format)]
    assert layer.load_weights(own)(mx.array([1.0, 2.0, 4.0])).tolist() == [5, 20.25]
    assert dict(tree_flatten(layer.parameters())).keys() == dict(own).keys()
    array = SparseParameter.from_weights(weights, f"{format}.weight")()
    assert (array.format, array.todense().tolist()) == (format, DENSE)
