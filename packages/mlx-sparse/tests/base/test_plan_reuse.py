"""Loops run in flat memory, and return to patterns whose plans are cached."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS
from structures import repeat
from twins import assert_close

import mlx_sparse as ms

pytestmark = pytest.mark.large

LINE = ms.diags([-1, 2, -1], [-1, 0, 1], shape=(6, 6))
STEPS = {
    "shift": lambda A, B, eye: A + 1e-3 * eye,
    "widen": lambda A, B, eye: 1e-3 * B + A,
    "mask": lambda A, B, eye: A * B,
    "symmetrize": lambda A, B, eye: (A + A.T) / 2,
    "transpose": lambda A, B, eye: (A + B).T,
    "multiply": lambda A, B, eye: eye @ A @ eye,
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("format", FORMATS)
def test_time_stepping_builds_no_plan_after_its_first_steps(name, format):
    other = FORMATS[(FORMATS.index(format) + list(STEPS).index(name)) % 3]
    first, eye = ms.kronsum(LINE, LINE, format), ms.eye(36, format=other)
    B = ms.random(36, 36, 0.1, other, rng=0)
    assert repeat(lambda A: STEPS[name](A, B, eye), first, 60) == 0
    assert repeat(lambda A: STEPS[name](A, B, eye).asformat(format), first, 60) == 0
    A, dense = first, np.array(first.todense())
    for _ in range(5):
        A = STEPS[name](A, B, eye).asformat(format)
        dense = STEPS[name](dense, np.array(B.todense()), np.eye(36))
    assert_close(A.todense(), dense)


@pytest.mark.parametrize(
    "step",
    [
        lambda A: A.tocsc().tocoo().tocsr(),
        lambda A: A.reshape(18, 72).reshape(36, 36),
        lambda A: ms.tril(A) + ms.triu(A, 1),
    ],
)
def test_a_round_trip_returns_to_a_known_pattern(step):
    assert repeat(step, ms.kronsum(LINE, LINE, "csr"), 60) == 0


def test_a_result_with_its_operands_entries_shares_that_pattern():
    A = ms.kronsum(LINE, LINE, "csr")
    for result in (A + ms.eye(36), A * (A @ A), A @ ms.eye(36), A[:, :], A.tocsc().tocsr()):
        assert result.pattern is A.pattern


def test_a_pattern_that_changes_at_every_step_frees_the_earlier_ones():
    seeds = itertools.count()
    # Each of these keeps the number of entries, so that memory can be compared exactly.
    first = ms.coo_array((mx.ones(5), (mx.arange(5), mx.arange(5))), (300, 300))

    def step(A):
        order = np.random.default_rng(next(seeds)).permutation(300)
        return ms.eye(300)[order, :] @ A

    assert repeat(step, first) > 0
    shift = ms.eye(300, k=-1)
    assert repeat(lambda A: shift @ A, first) > 0


@pytest.mark.parametrize(
    "use",
    [
        lambda A, k: ms.tril(A, k),
        lambda A, k: ms.triu(A, k, "csc"),
        lambda A, k: A.diagonal(k),
        lambda A, k: A.trace(k),
    ],
)
def test_plans_for_many_arguments_do_not_pile_up(use):
    arguments = iter(range(200, 0, -1))

    def step(A):
        mx.eval(use(A, next(arguments)))
        return A

    # No diagonal is longer than two, and every result has a plan of its own.
    repeat(step, ms.csr_array(np.ones((2, 250)) * (np.arange(250) % 249 == 0)))
