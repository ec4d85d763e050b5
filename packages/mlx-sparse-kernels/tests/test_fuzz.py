"""Each public function, on spoiled arguments, gives the right answer or an error of ours."""

import re

import mlx.core as mx
import numpy as np
import pytest
from fuzz_cases import CASES, some_structure
from fuzzing import generators, on_host, pick, restride, spoil
from twins import TOLERANCE, assert_close

import mlx_sparse_kernels as kernels

pytestmark = pytest.mark.large

NOT_FUZZED_HERE = {
    # They only hold what they are given.
    *("FactorizationError", "NotPositiveDefiniteError", "SingularMatrixError", "Parts"),
    "tracing",  # asks about arrays, and reads none
    "multigrid",  # fuzzed in ops/test_multigrid.py
    "builders",  # fuzzed in structure/test_builders.py
    "recurrences",  # given bad operands in recurrence/test_recurrences.py
    "files",  # fuzzed through the readers, in tests-integration
    "host",  # takes NumPy arrays; see ops/test_host.py
    "neighbors",  # fuzzed in ops/test_neighbors.py
}
METHODS = ["coo", "csr", "csc", "compress", "lookup", "solve"]
# The cases of these transform a product.
TRANSFORMS = {"grad", "value_and_grad", "jvp", "vjp", "vmap", "compile"}
REFUSALS = TypeError, ValueError, OverflowError, kernels.FactorizationError


def test_the_cases_cover_the_public_names():
    covered = {name for names in CASES for name in names}
    assert covered | NOT_FUZZED_HERE == set(kernels.__all__)


def assert_same(actual, expected):
    if isinstance(actual, tuple | list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(actual, mx.array) and actual.dtype in TOLERANCE:
        assert_close(actual, expected)
    else:
        actual = on_host(actual) if isinstance(actual, mx.array) else actual
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_array_equal(np.asarray(actual).astype(np.int64), expected)


def is_answered(rng, names):
    arguments, call, reference = CASES[names](rng)
    called = [*names, *METHODS, *(["spmm"] if TRANSFORMS & set(names) else [])]
    for name, value in arguments.items():
        if isinstance(value, mx.array) and rng.random() < 0.5:
            arguments[name] = restride(rng, value)
    spoiled = {pick(rng, list(arguments)): None for _ in range(pick(rng, [0, 1, 1, 1, 2]))}
    for name in spoiled:
        swap = isinstance(arguments[name], kernels.Structure) and rng.random() < 0.7
        arguments[name] = some_structure(rng) if swap else spoil(rng, arguments[name])
    try:
        actual = call(**arguments)
    except REFUSALS as error:
        if spoiled and re.match(rf"\[({'|'.join(called)})\] ", str(error)):
            return False
        raise
    assert_same(actual, reference(**arguments))
    return True


@pytest.mark.parametrize("names", CASES, ids=lambda names: names[0])
def test_the_right_answer_or_a_clear_error(names, instruction_set):
    outcomes = set()
    for number, rng in generators(names[0] + instruction_set, 50):
        try:
            outcomes.add(is_answered(rng, names))
        except Exception as error:
            error.add_note(f"in round {number}")
            raise
    assert outcomes == {False, True}
