"""The primitives on values.

Each is lazy, promotes its operands to one type, and broadcasts their leading axes as a batch.
"""

from typing import TypeVar

import mlx.core as mx

from .. import _ext
from .._arguments import StreamOrDevice, as_size, widen
from .._structure.base import require_kind
from .._structure.pattern import Pattern
from .._structure.relation import Relation

_Sparse = TypeVar("_Sparse", Pattern, Relation)


def _sparsity(
    operation: str, kind: type[_Sparse], structure: _Sparse, **operands: object
) -> _ext.Sparsity:
    require_kind(structure, kind, operation)
    for name, operand in operands.items():
        if not (isinstance(operand, mx.array) or (operand is None and name in ("values", "bias"))):
            raise TypeError(
                f"[{operation}] {name} must be an mx.array but is {type(operand).__name__}."
            )
    return structure._sparsity


def spmm(
    pattern: Pattern,
    values: mx.array | None,
    x: mx.array,
    *,
    transpose: bool = False,
    stream: StreamOrDevice = None,
) -> mx.array:
    """The sparse matrix times a dense one: y[i] = sum of values[p] * x[j] over entries p at (i, j).

    Args:
        pattern: Of shape (m, n).
        values: (..., nnz), or None for ones, which makes this a gather or a segment sum.
        x: (..., n, k), or a vector (n,).
        transpose: Multiply by the transpose, without conjugating. The same as `pattern.T`.

    Returns:
        (..., m, k), or (..., m) for a vector.
    """
    sparsity = _sparsity("spmm", Pattern, pattern, values=values, x=x)
    return pattern.guard(
        _ext.spmm(sparsity.transpose() if transpose else sparsity, values, x, stream)
    )


def sddmm(pattern: Pattern, a: mx.array, b: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """The entries of `a @ b.T` at the stored positions, without conjugating.

    Args:
        pattern: Of shape (m, n).
        a: (..., m, k).
        b: (..., n, k).

    Returns:
        (..., nnz).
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
    """The entries of a product of two sparse matrices at the positions of `mask`.

    Args:
        mask: Of shape (m, n). `product_pattern` gives the one that holds the whole product.
        left: Of shape (m, k), with values `a` of shape (..., left.nnz).
        right: Of shape (k, n), with values `b` of shape (..., right.nnz).

    Returns:
        (..., mask.nnz).
    """
    mask_, left_, right_ = (
        _sparsity("masked_spgemm", Pattern, p, a=a, b=b) for p in (mask, left, right)
    )
    values = _ext.masked_spgemm(mask_, left_, a, right_, b, stream)
    return mask.guard(left.guard(right.guard(values)))


def segment_argmax(
    pattern: Pattern, values: mx.array | None, x: mx.array, *, stream: StreamOrDevice = None
) -> mx.array:
    """For each row and channel, the entry whose term of `spmm` is the largest.

    NaN beats every number. Ties go to the lowest row of `x`, and then to the first entry. Complex
    numbers compare by real and then imaginary part.

    Args:
        pattern: Of shape (m, n).
        values: (..., nnz), or None for ones.
        x: (..., n, k).

    Returns:
        int32 (..., m, k): positions among the stored entries, or -1 for an empty row.
    """
    sparsity = _sparsity("segment_argmax", Pattern, pattern, values=values, x=x)
    entries = _ext.segment_argmax(sparsity, values, x, False, stream)
    return entries if pattern._valid is None else mx.where(pattern._valid, entries, -1)


def segment_max(
    pattern: Pattern, values: mx.array | None, x: mx.array, *, stream: StreamOrDevice = None
) -> mx.array:
    """The terms that `segment_argmax` picks, or 0 for an empty row.

    Only the winner has a derivative, in both forward and reverse mode.
    """
    sparsity = _sparsity("segment_max", Pattern, pattern, values=values, x=x)
    rows = _ext.segment_argmax(sparsity, values, x, True, stream)
    result = _pick(x, rows, stream)
    if values is not None:
        entries = _ext.segment_argmax(sparsity, values, x, False, stream)
        result = mx.multiply(result, _pick(values[..., None], entries, stream), stream=stream)
    return pattern.guard(result)


def _pick(source: mx.array, rows: mx.array, stream: StreamOrDevice) -> mx.array:
    """source[..., rows[..., i, c], c], or 0 where the row is -1."""
    while source.ndim < rows.ndim:
        source = source[None]
    if source.shape[-2] == 0 or rows.size == 0:
        nothing = mx.sum(source[..., :0, :], axis=-2, keepdims=True, stream=stream)
        return mx.broadcast_to(nothing, rows.shape, stream=stream)
    if source.dtype.size == 8:
        stream = mx.cpu  # the gradient scatters, which the GPU cannot do for these types
    # The gradient adds up in the gathered type, and sums of halves stall.
    wide = widen(source, stream=stream)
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
    """A sparse convolution: y[o] = bias + sum of x[i] @ weights[t] over pairs (o, i) with tap t.

    Args:
        relation: Of shape (outputs, inputs). Pass `relation.T` to go the other way.
        x: (..., inputs, c_in).
        weights: (..., taps, c_in / groups, c_out).
        bias: (..., c_out).
        groups: Splits the channels into equal blocks; output block g reads input block g alone.

    Returns:
        (..., outputs, c_out).
    """
    sparsity = _sparsity("relation_matmul", Relation, relation, x=x, weights=weights, bias=bias)
    groups = as_size(groups, "relation_matmul", "groups", least=1)
    return relation.guard(_ext.relation_matmul(sparsity, x, weights, bias, groups, stream))


def relation_outer(
    relation: Relation, a: mx.array, b: mx.array, *, groups: int = 1, stream: StreamOrDevice = None
) -> mx.array:
    """For each tap, the sum of outer(a[i], b[o]) over its pairs (o, i), without conjugating.

    Args:
        relation: Of shape (outputs, inputs).
        a: (..., inputs, c_in).
        b: (..., outputs, c_out).
        groups: Keeps only the products within each of this many equal blocks of channels.

    Returns:
        (..., taps, c_in / groups, c_out).
    """
    sparsity = _sparsity("relation_outer", Relation, relation, a=a, b=b)
    groups = as_size(groups, "relation_outer", "groups", least=1)
    return relation.guard(_ext.relation_outer(sparsity, a, b, groups, stream))
