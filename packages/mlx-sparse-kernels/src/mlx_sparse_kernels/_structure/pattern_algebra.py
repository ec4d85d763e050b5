"""The patterns of sums and products of sparse matrices."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from .. import _ext
from .._arguments import INT32_MAX, StreamOrDevice, require_choice, require_type
from .pattern import Format, Pattern, first_equal, unchecked_pattern


def _require_readable(operation: str, patterns: Sequence[Pattern]) -> None:
    for pattern in patterns:
        require_type(pattern, Pattern, operation, "each pattern")
        pattern.require_usable()
        pattern.require_readable(operation)


def _widest(patterns: Sequence[Pattern]) -> Pattern:
    return max(patterns, key=lambda pattern: pattern.index_dtype.size)


def _leading(array: mx.array, count: int) -> mx.array:
    return array if count == array.size else mx.contiguous(array[:count], stream=mx.cpu)


def union_pattern(
    patterns: Sequence[Pattern], format: Format = "csr", *, stream: StreamOrDevice = None
) -> tuple[Pattern, Pattern]:
    """The positions that any of these patterns stores, sorted and distinct, and a plan for values.

    `spmm(plan, None, values)` maps the patterns' concatenated values to those of their sum.
    For a single pattern this sums its duplicates. The result is cached, and is one of the
    patterns if that has just its entries. As "coo" it needs no memory for empty rows.
    """
    require_type(patterns, Sequence, "union_pattern", "patterns")
    _require_readable("union_pattern", patterns)
    if len({pattern.shape for pattern in patterns}) != 1:
        shapes = ", ".join(str(pattern.shape) for pattern in patterns) or "none"
        raise ValueError(f"[union_pattern] the patterns must have one shape but have {shapes}.")
    if format == "csc":
        union, plan = union_pattern([pattern.T for pattern in patterns], stream=stream)
        return union.T, plan
    require_choice(format, ("coo", "csr", "csc"), "union_pattern", "format")
    return patterns[0].derived(
        ("union", format), lambda: _union(patterns, format, stream), *patterns[1:]
    )


def _union(
    patterns: Sequence[Pattern], format: Format, stream: StreamOrDevice
) -> tuple[Pattern, Pattern]:
    shape, size = patterns[0].shape, sum(pattern.nnz for pattern in patterns)
    if size >= INT32_MAX:
        raise OverflowError(f"[union_pattern] {size} entries are more than an MLX axis holds.")
    joined, labels = patterns[0], None
    # Sorting counts the entries of each row, so empty rows are dropped first if most are.
    renumber = format == "coo" and shape[0] > 16 * size
    if renumber or len(patterns) > 1:
        row = np.concatenate([pattern.row for pattern in patterns])
        if renumber:
            labels, row = np.unique(row, return_inverse=True)
        rows = shape[0] if labels is None else len(labels)
        joined = Pattern.coo(row, np.concatenate([p.col for p in patterns]), (rows, shape[1]))

    sorted_indptr, sorted_indices, order = joined._sparsity.sorted_by_row(stream)
    by_row = _ext.PatternView(sorted_indptr, sorted_indices, True, *joined.shape)
    indptr, indices, runs = by_row.merge_repeats(stream)
    _ext.settle([order, indptr, indices, runs])
    count = int(np.asarray(indptr)[-1])
    plan = unchecked_pattern("csr", _leading(runs, count + 1), order, (count, size))
    union = unchecked_pattern(
        "csr", indptr, _leading(indices, count), joined.shape, like=_widest(patterns)
    )
    if format == "coo":
        outer = union._sparsity.expand_rows()
        if labels is not None:
            outer = mx.array(labels[np.asarray(outer)].astype(np.int32))
        union = unchecked_pattern("coo", outer, union._inner, shape, like=union)
    return first_equal(union, patterns), plan


def product_pattern(left: Pattern, right: Pattern, *, stream: StreamOrDevice = None) -> Pattern:
    """The pattern of `left @ right`, as canonical CSR. It is cached as in `union_pattern`."""
    _require_readable("product_pattern", [left, right])
    if left.shape[1] != right.shape[0]:
        raise ValueError(
            f"[product_pattern] the inner dimensions must match, but the shapes are {left.shape} "
            f"and {right.shape}."
        )

    def build() -> Pattern:
        indptr = _ext.count_product(left._sparsity, right._sparsity, stream)
        _ext.settle([indptr])
        count = int(np.asarray(indptr)[-1])
        if count < 0:
            raise OverflowError(
                f"[product_pattern] the product has more than {INT32_MAX} entries, the most that "
                "an MLX axis holds."
            )
        indices = _ext.list_product(left._sparsity, right._sparsity, indptr, count, stream)
        shape = left.shape[0], right.shape[1]
        product = unchecked_pattern("csr", indptr, indices, shape, like=_widest([left, right]))
        return first_equal(product, [left, right])

    return left.derived("product", build, right)
