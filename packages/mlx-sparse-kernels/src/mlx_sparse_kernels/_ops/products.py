"""The primitives on values.

Each is lazy, promotes its operands to one type, and broadcasts their leading axes as a batch.
"""

import math
from typing import Any, TypeVar

import mlx.core as mx
import numpy as np

from .. import _ext
from .._arguments import StreamOrDevice, as_size, reported_as, require_arrays, require_type
from .._structure.pattern import Pattern
from .._structure.relation import Relation

# The most float32 terms whose sum, taken in order, is certain to be within 0.1%.
_SHORT_SUM = 2**14

_Sparse = TypeVar("_Sparse", Pattern, Relation)


def _sparsity(operation: str, kind: type[_Sparse], structure: _Sparse, **operands: object) -> Any:
    require_type(structure, kind, operation, "the structure")
    structure.require_usable()
    require_arrays(operation, ("values", "bias"), **operands)
    return structure._sparsity


def spmm(
    pattern: Pattern,
    values: mx.array | None,
    x: mx.array,
    *,
    transpose: bool = False,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Multiply a sparse matrix by a dense one.

    Row i of the result is the sum of ``values[p] * x[j]`` over the entries p at (i, j).

    Outside transforms and without `stream`, the CPU multiplies an evaluated vector at once if CSR
    has from about 16,000 to a million entries. That takes less time than an evaluation would.

    Args:
        pattern: Of shape (m, n).
        values: (..., nnz), or None for ones, which makes this a gather or a segment sum.
        x: (..., n, k), or a vector (n,).
        transpose: Multiply by the transpose, without conjugating. The same as `pattern.T`.
        stream: The stream or device to run on.

    Returns:
        (..., m, k), or (..., m) for a vector.

    Example:
        >>> pattern = kernels.Pattern.coo([0, 0, 1], [0, 1, 1], (2, 2))
        >>> kernels.spmm(pattern, mx.array([1.0, 2.0, 3.0]), mx.array([10.0, 1.0])).tolist()
        [12.0, 3.0]
    """
    sparsity = _sparsity("spmm", Pattern, pattern, values=values, x=x)
    view = sparsity.transpose() if transpose else sparsity
    product = _ext.spmv_now(view, values, x) if stream is None and values is not None else None
    return pattern.guard(_ext.spmm(view, values, x, stream) if product is None else product)


def sddmm(pattern: Pattern, a: mx.array, b: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Compute the entries of `a @ b.T` at the stored positions, without conjugating.

    Args:
        pattern: Of shape (m, n).
        a: (..., m, k).
        b: (..., n, k).
        stream: The stream or device to run on.

    Returns:
        (..., nnz).

    Example:
        >>> pattern = kernels.Pattern.coo([0, 0, 1], [0, 1, 1], (2, 2))
        >>> a = mx.array([[1.0], [2.0]])
        >>> kernels.sddmm(pattern, a, a).tolist()
        [1.0, 2.0, 4.0]
    """
    sparsity = _sparsity("sddmm", Pattern, pattern, a=a, b=b)
    return pattern.guard(_ext.sddmm(sparsity, a, b, stream))


def masked_spgemm(
    mask: Pattern,
    left: Pattern,
    a: mx.array,
    right: Pattern,
    b: mx.array,
    *,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Compute the entries of a product of two sparse matrices at the positions of `mask`.

    Args:
        mask: Of shape (m, n). `product_pattern` gives the one that holds the whole product.
        left: Of shape (m, k).
        a: (..., left.nnz).
        right: Of shape (k, n).
        b: (..., right.nnz).
        stream: The stream or device to run on.

    Returns:
        (..., mask.nnz).

    Example:
        >>> pattern = kernels.Pattern.coo([0, 0, 1], [0, 1, 1], (2, 2))
        >>> ones = mx.ones(3)
        >>> kernels.masked_spgemm(pattern, pattern, ones, pattern, ones).tolist()
        [1.0, 2.0, 1.0]
    """
    mask_, left_, right_ = (
        _sparsity("masked_spgemm", Pattern, p, a=a, b=b) for p in (mask, left, right)
    )
    values = _ext.masked_spgemm(mask_, left_, a, right_, b, stream)
    return mask.guard(left.guard(right.guard(values)))


def segment_argmax(
    pattern: Pattern, values: mx.array | None, x: mx.array, *, stream: StreamOrDevice = None
) -> mx.array:
    """Find, for each row and channel, the entry whose term of `spmm` is the largest.

    NaN is larger than every number. Ties go to the lowest row of `x`, then to the first entry.
    Complex numbers compare by real and then imaginary part.

    Args:
        pattern: Of shape (m, n).
        values: (..., nnz), or None for ones.
        x: (..., n, k).
        stream: The stream or device to run on.

    Returns:
        int32 (..., m, k): positions among the stored entries, or -1 for an empty row.

    Example:
        >>> pattern = kernels.Pattern.coo([0, 0, 1], [0, 1, 1], (2, 2))
        >>> kernels.segment_argmax(pattern, None, mx.array([[7.0], [5.0]])).tolist()
        [[0], [2]]
    """
    sparsity = _sparsity("segment_argmax", Pattern, pattern, values=values, x=x)
    entries = _ext.segment_argmax(sparsity, values, x, False, stream)
    return entries if pattern._valid is None else mx.where(pattern._valid, entries, -1)


def segment_max(
    pattern: Pattern, values: mx.array | None, x: mx.array, *, stream: StreamOrDevice = None
) -> mx.array:
    """Take the largest term of `spmm` for each row and channel.

    Only the term that `segment_argmax` picks has a derivative, in both forward and reverse mode.

    Args:
        pattern: Of shape (m, n).
        values: (..., nnz), or None for ones.
        x: (..., n, k).
        stream: The stream or device to run on.

    Returns:
        (..., m, k), with 0 for an empty row.

    Example:
        >>> pattern = kernels.Pattern.coo([0, 0, 1], [0, 1, 1], (2, 2))
        >>> kernels.segment_max(pattern, None, mx.array([[7.0], [5.0]])).tolist()
        [[7.0], [5.0]]
    """
    sparsity = _sparsity("segment_max", Pattern, pattern, values=values, x=x)
    with reported_as("segment_max"):
        rows = _ext.segment_argmax(sparsity, values, x, True, stream)
    repeats = _column_bound(pattern) if _ext.in_transform() else 1
    if repeats > _SHORT_SUM and x.dtype.size < 8 and rows.size and _ext.stream_is_gpu(stream):
        result = _gather_through_copies(pattern, values, x, stream)
    else:
        result = _gather(x, rows, repeats, stream)
    if values is not None:
        entries = _ext.segment_argmax(sparsity, values, x, False, stream)
        result = mx.multiply(result, _gather(values[..., None], entries, 1, stream), stream=stream)
    return pattern.guard(result)


def _column_bound(pattern: Pattern) -> int:
    """An upper bound on the number of rows that share a column."""
    bound = pattern._max_degree or min(pattern.shape[0], pattern.nnz)
    if bound <= _SHORT_SUM or pattern.traced:
        return bound
    # The remainder keeps the counts of a very wide matrix small.
    return pattern.derived(
        "column bound", lambda: int(np.bincount(np.asarray(pattern.col) % pattern.nnz).max())
    )


def _gather_through_copies(
    pattern: Pattern, values: mx.array | None, x: mx.array, stream: StreamOrDevice
) -> mx.array:
    """The winning rows of x, with a gradient that needs no float64, which a GPU lacks.

    A row of x has a copy for each `_SHORT_SUM` entries that read it, so every sum is a short one.
    """

    def number_copies() -> tuple[mx.array, mx.array]:
        ranks = mx.argsort(mx.argsort(pattern.col)).astype(mx.int32)
        # In the order of the columns this rises with each column, and within a long one.
        copies = pattern.col + ranks // _SHORT_SUM
        originals = mx.zeros(pattern.shape[1] + pattern.nnz // _SHORT_SUM, mx.int32)
        return copies, originals.at[copies].maximum(pattern.col)

    entries = _ext.segment_argmax(pattern._sparsity, values, x, False, stream)
    with mx.stream(stream or mx.default_device()):
        copies, originals = pattern.derived("copies of columns", number_copies)
        originals = originals.reshape(*[1] * (x.ndim - 2), -1, 1)
        source = mx.take_along_axis(x.astype(mx.float32), originals, axis=-2)
        rows = mx.where(entries >= 0, mx.take(copies, entries), -1)
        return _gather(source, rows, _SHORT_SUM, stream).astype(x.dtype)


def _gather(source: mx.array, rows: mx.array, repeats: int, stream: StreamOrDevice) -> mx.array:
    """source[..., rows[..., i, c], c], or 0 for row -1. A row occurs at most `repeats` times."""
    while source.ndim < rows.ndim:
        source = source[None]
    if source.shape[-2] == 0 or rows.size == 0:
        nothing = mx.sum(source[..., :0, :], axis=-2, keepdims=True, stream=stream)
        return mx.broadcast_to(nothing, rows.shape, stream=stream)
    # The gradient is a scatter, which adds in order and in the gathered type.
    copies = rows.size // math.prod((*source.shape[:-2], rows.shape[-2], source.shape[-1]))
    if _ext.stream_is_gpu(stream):
        copies = 1  # their gradients meet in a sum, which a GPU takes as a tree
    dtype = mx.result_type(source, mx.float64 if repeats * copies > _SHORT_SUM else mx.float32)
    if dtype.size == 8:
        stream = mx.cpu  # the GPU cannot scatter these types
    wide = source.astype(dtype, stream=stream)
    if rows.ndim > 2 and _ext.in_transform():
        wide = _ext.broadcast_batch(wide, rows, stream)
    picked = mx.take_along_axis(wide, mx.maximum(rows, 0, stream=stream), axis=-2, stream=stream)
    present = mx.greater_equal(rows, 0, stream=stream)
    return mx.where(present, picked, 0, stream=stream).astype(source.dtype, stream=stream)


def relation_matmul(
    relation: Relation,
    x: mx.array,
    weights: mx.array,
    bias: mx.array | None = None,
    *,
    groups: int = 1,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Convolve rows over a relation.

    Row o of the result is the bias plus the sum of ``x[i] @ weights[t]`` over the pairs (o, i) with
    tap t.

    Args:
        relation: Of shape (outputs, inputs). Pass `relation.T` to go the other way.
        x: (..., inputs, c_in).
        weights: (..., taps, c_in / groups, c_out).
        bias: (..., c_out).
        groups: Splits the channels into equal blocks; output block g reads input block g alone.
        stream: The stream or device to run on.

    Returns:
        (..., outputs, c_out).

    Example:
        >>> relation = kernels.map_neighbors([[0, 1]], inputs=2)  # one output, two taps
        >>> weights = mx.array([10.0, 1.0]).reshape(2, 1, 1)
        >>> kernels.relation_matmul(relation, mx.array([[2.0], [3.0]]), weights).tolist()
        [[23.0]]
    """
    sparsity = _sparsity("relation_matmul", Relation, relation, x=x, weights=weights, bias=bias)
    groups = as_size(groups, "relation_matmul", "groups", least=1)
    return relation.guard(_ext.relation_matmul(sparsity, x, weights, bias, groups, stream))


def relation_outer(
    relation: Relation, a: mx.array, b: mx.array, *, groups: int = 1, stream: StreamOrDevice = None
) -> mx.array:
    """Sum outer(a[i], b[o]) over each tap's pairs (o, i), without conjugating.

    This is the gradient of `relation_matmul` with respect to its weights.

    Args:
        relation: Of shape (outputs, inputs).
        a: (..., inputs, c_in).
        b: (..., outputs, c_out).
        groups: Keeps only the products within each of this many equal blocks of channels.
        stream: The stream or device to run on.

    Returns:
        (..., taps, c_in / groups, c_out).

    Example:
        >>> relation = kernels.map_neighbors([[0, 1]], inputs=2)  # one output, two taps
        >>> kernels.relation_outer(relation, mx.array([[2.0], [3.0]]), mx.ones((1, 1))).tolist()
        [[[2.0]], [[3.0]]]
    """
    sparsity = _sparsity("relation_outer", Relation, relation, a=a, b=b)
    groups = as_size(groups, "relation_outer", "groups", least=1)
    return relation.guard(_ext.relation_outer(sparsity, a, b, groups, stream))
