"""Random problems for each primitive, with a dense twin built from plain NumPy indices."""

from dataclasses import dataclass, replace

import mlx.core as mx
import numpy as np
from hypothesis import strategies as st
from twins import exact_array

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, Relation

FORMATS = ["coo", "csr", "csc"]


def one_hot(indices, size, like):
    return mx.array(np.eye(size + 1, dtype=np.float32)[indices, :size]).astype(like.dtype)


@dataclass
class Entries:
    """Unsorted positions with repeats, and the pattern that stores them."""

    row: np.ndarray
    col: np.ndarray
    pattern: Pattern

    def gather_rows(self, a):
        return one_hot(self.row, self.pattern.shape[0], a) @ a

    def gather_columns(self, x):
        return one_hot(self.col, self.pattern.shape[1], x) @ x

    def sum_into_rows(self, terms):
        return one_hot(self.row, self.pattern.shape[0], terms).T @ terms


def make_entries(row, col, shape, format, index_dtype=np.int32):
    row, col = np.asarray(row, index_dtype), np.asarray(col, index_dtype)
    if format == "coo":
        return Entries(row, col, Pattern.coo(row, col, shape))
    axis = FORMATS.index(format) - 1
    order = np.argsort((row, col)[axis], kind="stable")
    row, col = row[order], col[order]
    indptr = np.searchsorted((row, col)[axis], np.arange(shape[axis] + 1)).astype(index_dtype)
    return Entries(row, col, getattr(Pattern, format)((col, row)[axis], indptr, shape))


def random_entries(rng, shape, nnz, format="csr", index_dtype=np.int32):
    nnz = nnz if min(shape) else 0
    row, col = (rng.integers(0, max(size, 1), nnz) for size in shape)
    return make_entries(row, col, shape, format, index_dtype)


@dataclass
class Sizes:
    width: int = 3
    out_width: int = 2
    taps: int = 3
    batches: tuple = ((), (), ())


def _operands(rng, dtype, sizes, *cores):
    return [
        exact_array(rng, b + core, dtype) for b, core in zip(sizes.batches, cores, strict=False)
    ]


def spmm(rng, e, sizes, dtype):
    return (
        lambda values, x: kernels.spmm(e.pattern, values, x),
        lambda values, x: e.sum_into_rows(values[..., None] * e.gather_columns(x)),
        _operands(rng, dtype, sizes, (e.pattern.nnz,), (e.pattern.shape[1], sizes.width)),
    )


def spmm_transposed(rng, e, sizes, dtype):
    _, dense, arrays = spmm(rng, Entries(e.col, e.row, e.pattern.T), sizes, dtype)
    return lambda values, x: kernels.spmm(e.pattern, values, x, transpose=True), dense, arrays


def spmm_of_ones(rng, e, sizes, dtype):
    return (
        lambda x: kernels.spmm(e.pattern, None, x),
        lambda x: e.sum_into_rows(e.gather_columns(x)),
        _operands(rng, dtype, sizes, (e.pattern.shape[1], sizes.width)),
    )


def sddmm(rng, e, sizes, dtype):
    return (
        lambda a, b: kernels.sddmm(e.pattern, a, b),
        lambda a, b: (e.gather_rows(a) * e.gather_columns(b)).sum(-1),
        _operands(rng, dtype, sizes, *[(size, sizes.width) for size in e.pattern.shape]),
    )


def _relation(rng, e, sizes):
    """A relation, and a (taps, pairs, 1) mask of which pairs have which tap."""
    taps = rng.integers(0, sizes.taps, e.pattern.nnz)
    return Relation(e.pattern, taps, sizes.taps), lambda like: one_hot(taps, sizes.taps, like).T[
        ..., None
    ]


def _blocks(a, groups):
    size = a.shape[-1] // groups
    return [a[..., group * size : (group + 1) * size] for group in range(groups)]


def relation_matmul(rng, e, sizes, dtype, groups=1):
    relation, mask = _relation(rng, e, sizes)

    def dense(x, weights, bias):
        rows = e.gather_columns(x)[..., None, :, :]
        blocks = zip(_blocks(rows, groups), _blocks(weights, groups), strict=True)
        by_tap = mask(x) * mx.concatenate([a @ w for a, w in blocks], -1)
        return e.sum_into_rows(by_tap.sum(-3)) + bias[..., None, :]

    c_in, c_out = groups * sizes.width, groups * sizes.out_width
    cores = (e.pattern.shape[1], c_in), (sizes.taps, sizes.width, c_out)
    return (
        lambda x, weights, bias: kernels.relation_matmul(relation, x, weights, bias, groups=groups),
        dense,
        _operands(rng, dtype, sizes, *cores, (c_out,)),
    )


def relation_outer(rng, e, sizes, dtype, groups=1):
    relation, mask = _relation(rng, e, sizes)

    def dense(a, b):
        by_tap = mask(a) * e.gather_columns(a)[..., None, :, :]
        rows = e.gather_rows(b)[..., None, :, :]
        blocks = zip(_blocks(by_tap, groups), _blocks(rows, groups), strict=True)
        return mx.concatenate([left.swapaxes(-1, -2) @ right for left, right in blocks], -1)

    outputs, inputs = e.pattern.shape
    return (
        lambda a, b: kernels.relation_outer(relation, a, b, groups=groups),
        dense,
        _operands(
            rng, dtype, sizes, (inputs, groups * sizes.width), (outputs, groups * sizes.out_width)
        ),
    )


def grouped_matmul(rng, e, sizes, dtype):
    return relation_matmul(rng, e, sizes, dtype, groups=2)


def grouped_outer(rng, e, sizes, dtype):
    return relation_outer(rng, e, sizes, dtype, groups=2)


def depthwise_matmul(rng, e, sizes, dtype):
    return relation_matmul(rng, e, replace(sizes, width=1, out_width=1), dtype, sizes.width + 1)


def depthwise_outer(rng, e, sizes, dtype):
    return relation_outer(rng, e, replace(sizes, width=1, out_width=1), dtype, sizes.width + 1)


PROBLEMS = [spmm, spmm_transposed, spmm_of_ones, sddmm, relation_matmul, relation_outer]
PROBLEMS += [grouped_matmul, grouped_outer, depthwise_matmul, depthwise_outer]

BATCHES = [((), (), ()), ((2,), (), ()), ((), (3,), (1,)), ((2, 1), (3,), (2, 3)), ((), (), (2,))]


@st.composite
def situations(draw, smallest=1):
    """A generator, entries and sizes."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    extents = st.integers(smallest, 9)
    entries = random_entries(
        rng,
        (draw(extents), draw(extents)),
        draw(st.integers(smallest, 40)),
        draw(st.sampled_from(FORMATS)),
        draw(st.sampled_from([np.int32, np.int64])),
    )
    widths = st.sampled_from([w for w in (3, 1, 0, 2, 8, 19) if w >= smallest])
    taps, batches = st.integers(1, 4), st.sampled_from(BATCHES)
    return rng, entries, Sizes(draw(widths), draw(widths), draw(taps), draw(batches))
