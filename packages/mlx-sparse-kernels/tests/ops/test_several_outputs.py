"""Equal calls of a primitive with several outputs, which mx.compile must not merge."""

import random
from functools import partial

import mlx.core as mx

from mlx_sparse_kernels import _ext


def some_outputs(seed, row, col):
    def sort(row):
        return _ext.PatternView(row, col, False, 3, 3).sorted_by_row(None)

    rng, kept = random.Random(seed), []
    for _ in range(rng.randint(2, 4)):
        parts = sort(row)
        if rng.random() < 0.5:
            parts = sort(parts[rng.choice([1, 2])] % 3)
        chosen = rng.sample(range(3), rng.randint(1, 3))
        kept += [parts[i] if rng.random() < 0.5 else parts[i] + 1 for i in chosen]
    rng.shuffle(kept)
    return kept


def test_any_choice_of_outputs_compiles():
    indices = mx.array([2, 0, 1, 1]), mx.array([1, 2, 0, 1])
    # About one graph in twenty loses an output if the calls are merged.
    for seed in range(200):
        compiled = mx.compile(partial(some_outputs, seed))(*indices)
        assert [a.tolist() for a in compiled] == [a.tolist() for a in some_outputs(seed, *indices)]
