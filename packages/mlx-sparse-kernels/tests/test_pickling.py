"""stored/objects.pickle was written by version 0.1.0. Never write it again."""

import operator
import pickle
from pathlib import Path

import pytest
from pickles import our_names_in

import mlx_sparse_kernels as kernels

STORED = Path(__file__).with_name("stored") / "objects.pickle"


@pytest.fixture(params=["stored", "stored again"])
def objects(request):
    loaded = pickle.loads(STORED.read_bytes())
    return loaded if request.param == "stored" else pickle.loads(pickle.dumps(loaded))


def entries(pattern):
    return pattern.format, pattern.shape, pattern.row.tolist(), pattern.col.tolist()


def test_structures(objects):
    csr = "csr", (2, 3), [0, 1, 1], [1, 0, 2]
    assert entries(objects["csr"]) == entries(objects["relation"].pattern) == csr
    assert entries(objects["csc"]) == ("csc", (3, 2), [1, 0, 2], [0, 1, 1])
    assert entries(objects["coo"]) == ("coo", (2, 3), [1, 0], [2, 2])
    assert objects["relation"].taps.tolist() == [0, 1, 1]
    build, arrays, constants = objects["parts"]
    assert entries(build(*arrays, *constants)) == csr
    assert objects["frozen"].array.tolist() == [0, 1, 2]


def test_errors(objects):
    singular, indefinite = kernels.SingularMatrixError, kernels.NotPositiveDefiniteError
    kinds = [[], [singular], [indefinite], [singular, indefinite], [MemoryError]]
    for error, bases in zip(objects["errors"], kinds, strict=True):
        assert all(isinstance(error, base) for base in [kernels.FactorizationError, *bases])
        assert str(error) == "message"


def test_functions_and_classes(objects):
    assert len(objects["names"]) > 50
    for path, value in objects["names"].items():
        assert value is operator.attrgetter(path)(kernels)


def test_a_pickle_loads_before_the_package_is_imported(run_python):
    finished = run_python(f"import pickle; print(pickle.load(open({str(STORED)!r}, 'rb'))['csr'])")
    assert finished.stdout == "Pattern(csr, shape=(2, 3), nnz=3)\n", finished.stderr


def test_new_pickles_name_no_private_module(objects):
    # The errors that join two public classes have no public name.
    names = our_names_in(pickle.dumps(objects | {"errors": objects["errors"][:3]}))
    assert [name for name in names if "._" in name] == []
