"""Float32 sums of millions of equal terms, which drift by percents if added one by one."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, Relation

pytestmark = pytest.mark.large

TERMS = 3_000_000
TENTH = np.float32(0.1)


def tenths(*shape):
    return mx.full(shape, TENTH)


def ones(*shape):
    return mx.ones(shape)


def column(format, terms=TERMS):
    """One full column."""
    zeros, rows = np.zeros(terms, np.int32), np.arange(terms + 1, dtype=np.int32)
    if format == "csr":
        return Pattern.csr(zeros, rows, (terms, 1))
    return Pattern.coo(rows[:-1], zeros, (terms, 1))


def row(format, terms=TERMS):
    zeros, columns = np.zeros(terms, np.int32), np.arange(terms, dtype=np.int32)
    if format == "csr":
        return Pattern.csr(columns, [0, terms], (1, terms))
    return Pattern.coo(zeros, columns, (1, terms))


def one_tap(pattern):
    return Relation(pattern, np.zeros(pattern.nnz, np.int32), 1)


def gradient(f, at):
    return mx.vjp(f, [at], [mx.full(f(at).shape, TENTH)])[1][0]


def on_patterns(format):
    one = row(format, 1)
    return {
        "spmm": lambda: kernels.spmm(row(format), tenths(TERMS), ones(TERMS)),
        "spmm of ones": lambda: kernels.spmm(row(format), None, tenths(TERMS, 2)),
        "spmm transposed": lambda: kernels.spmm(
            column(format), tenths(TERMS), ones(TERMS), transpose=True
        ),
        "spmm transposed, two columns": lambda: kernels.spmm(
            column(format), tenths(TERMS), ones(TERMS, 2), transpose=True
        ),
        "sddmm": lambda: kernels.sddmm(one, tenths(1, TERMS), ones(1, TERMS)),
        "masked_spgemm": lambda: kernels.masked_spgemm(
            one, row(format), tenths(TERMS), column(format), ones(TERMS)
        ),
        "masked_spgemm, for a": lambda: gradient(
            lambda a: kernels.masked_spgemm(row(format), one, a, row(format), ones(TERMS)), ones(1)
        ),
        "masked_spgemm, for b": lambda: gradient(
            lambda b: kernels.masked_spgemm(column(format), column(format), ones(TERMS), one, b),
            ones(1),
        ),
        "relation_matmul": lambda: kernels.relation_matmul(
            one_tap(row(format)), tenths(TERMS, 1), ones(1, 1, 1)
        ),
        "relation_matmul, in tiles": lambda: kernels.relation_matmul(
            one_tap(row(format)), tenths(TERMS, 1), ones(1, 1, 16)
        ),
        "relation_outer": lambda: kernels.relation_outer(
            one_tap(column(format)), ones(1, 1), tenths(TERMS, 1)
        ),
        "relation_outer, in tiles": lambda: kernels.relation_outer(
            one_tap(column(format)), ones(1, 1), tenths(TERMS, 8)
        ),
        "a bias's gradient": lambda: gradient(
            lambda bias: kernels.relation_matmul(
                one_tap(column(format)), ones(1, 1), ones(1, 1, 2), bias=bias
            ),
            ones(2),
        ),
    }


SUMS = {
    **{f"{name} ({f})": sum for f in ("csr", "coo") for name, sum in on_patterns(f).items()},
    "channel_sums": lambda: kernels.channel_sums(ones(TERMS, 2), weights=tenths(TERMS, 2)),
    "a shift's gradient": lambda: gradient(
        lambda shift: kernels.channel_affine(ones(TERMS, 2), shift=shift), ones(2)
    ),
    "column_inner": lambda: kernels.column_inner(tenths(TERMS, 1), ones(TERMS, 1)),
    "a gradient over the batch": lambda: gradient(
        lambda values: kernels.spmm(row("csr", 1), values, ones(TERMS // 10, 1, 10)), ones(1)
    ),
}


@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_is_within_a_thousandth(name, assert_same_bits_on_any_threads):
    np.testing.assert_allclose(np.array(SUMS[name]()), TERMS * float(TENTH), rtol=1e-3)
    assert_same_bits_on_any_threads(lambda: [SUMS[name]()])
