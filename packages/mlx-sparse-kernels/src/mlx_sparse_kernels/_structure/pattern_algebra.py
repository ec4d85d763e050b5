"""The patterns of sums, products and stacks of sparse matrices."""

import itertools
from collections.abc import Sequence

import numpy as np

from .. import _ext
from .._arguments import INT32_MAX, StreamOrDevice, as_shape, require_choice, require_type
from .conversion import (
    FORMATS,
    as_coo,
    require_readable,
    sort_by_row,
    sort_entries,
    with_index_dtype,
)
from .pattern import CANONICAL, Format, Pattern, first_equal, same_entries, unchecked_pattern
from .plan import Plan, moving


def _widest(patterns: Sequence[Pattern]) -> Pattern:
    return max(patterns, key=lambda pattern: pattern.index_dtype.size)


def _require_one_shape(operation: str, patterns: Sequence[Pattern]) -> None:
    if len({pattern.shape for pattern in patterns}) != 1:
        shapes = ", ".join(str(pattern.shape) for pattern in patterns) or "none"
        raise ValueError(f"[{operation}] the patterns must have one shape but have {shapes}.")


def _total_size(operation: str, patterns: Sequence[Pattern]) -> int:
    if (size := sum(pattern.nnz for pattern in patterns)) >= INT32_MAX:
        raise OverflowError(f"[{operation}] {size} entries are more than an MLX axis holds.")
    return size


def union_pattern(
    patterns: Sequence[Pattern], format: Format = "csr", *, stream: StreamOrDevice = None
) -> tuple[Pattern, Pattern]:
    """Find the positions that any of these patterns stores, sorted and distinct.

    For a single pattern this merges its duplicates. The result is cached, and is one of the
    patterns if that has just its entries.

    Args:
        patterns: One or more, of the same shape.
        format: That of the result. As "coo" it needs no memory for empty rows.
        stream: The stream or device to run on.

    Returns:
        The pattern, and a plan: `spmm(plan, None, values)` maps the patterns' concatenated values
        to those of their sum.

    Example:
        >>> union, plan = kernels.union_pattern([kernels.Pattern.coo([0, 0], [1, 1], (1, 2))])
        >>> union.nnz, kernels.spmm(plan, None, mx.array([2.0, 3.0])).tolist()
        (1, [5.0])
    """
    require_type(patterns, Sequence, "union_pattern", "patterns")
    require_readable("union_pattern", patterns)
    _require_one_shape("union_pattern", patterns)
    if format == "csc":
        union, plan = union_pattern([pattern.T for pattern in patterns], stream=stream)
        return union.T, plan
    require_choice(format, FORMATS, "union_pattern", "format")

    def build() -> tuple[Pattern, Pattern]:
        _total_size("union_pattern", patterns)
        if len(patterns) == 1:
            union, plan = sort_entries(patterns[0], format, sum_duplicates=True)
        else:
            joined, _ = stack(patterns, [(0, 0)] * len(patterns), patterns[0].shape)
            union, plan = sort_by_row(joined, format, merge=True)
        return first_equal(union, patterns), plan._as_pattern()

    return patterns[0].derived(("union", format), build, *patterns[1:])


def align(
    first: Pattern, second: Pattern, format: Format = "csr", *, intersect: bool = False
) -> tuple[Pattern, Plan, Plan]:
    """Put two patterns on their union or intersection, by merging rows. The result is cached.

    Args:
        first: Without duplicates.
        second: Likewise, and of the same shape.
        format: That of the result. Memory grows with the rows, or with the columns for "csc".
        intersect: Keep the positions that both store, and not those that either does.

    Returns:
        A canonical pattern, and a plan for each operand's values, with 0 where it has no entry.

    Example:
        >>> first, second = (kernels.Pattern.coo([0], [j], (1, 2)) for j in (0, 1))
        >>> _, _, from_second = kernels.builders.align(first, second)
        >>> from_second.apply(mx.array([5.0])).tolist()
        [0.0, 5.0]
    """
    operands = first, second
    require_readable("align", operands)
    _require_one_shape("align", operands)
    require_choice(format, FORMATS, "align", "format")
    if format == "csc":
        result, *plans = align(first.T, second.T, intersect=intersect)
        return result.T, plans[0], plans[1]

    def build() -> tuple[Pattern, Plan, Plan]:
        (a, to_a), (b, to_b) = (sort_entries(p, "csr", sum_duplicates=True) for p in operands)
        if a.nnz < first.nnz or b.nnz < second.nnz:
            raise ValueError("[align] the patterns must have no duplicates.")
        result = a
        if not same_entries(a, b):
            indptr, indices, in_a, in_b = _ext.merge_patterns(
                "align", a._sparsity, to_a._sources, b._sparsity, to_b._sources, not intersect
            )
            # An operand with as many entries as the result has the same ones.
            count, widest = indices.size, _widest(operands)
            to_a = to_a if count == a.nnz else moving(count, a.nnz, in_a)
            to_b = to_b if count == b.nnz else moving(count, b.nnz, in_b)
            if count in (a.nnz, b.nnz):
                result = with_index_dtype(a if count == a.nnz else b, widest.index_dtype)
            else:
                result = unchecked_pattern(
                    "csr", indptr, indices, a.shape, like=widest, entry_order=CANONICAL
                )
        return first_equal(as_coo(result) if format == "coo" else result, operands), to_a, to_b

    return first.derived(("align", format, bool(intersect)), build, second)


def stack(
    patterns: Sequence[Pattern],
    corners: Sequence[tuple[int, int]],
    shape: Sequence[int],
    format: Format = "coo",
) -> tuple[Pattern, Plan]:
    """Place patterns as blocks of a larger one.

    Args:
        patterns: The blocks, which may overlap. For "csr" or "csc", all must have that format.
        corners: The row and column at which each block starts.
        shape: That of the result, which must hold every block.
        format: "coo" lists one block after another. "csr" does so within each row, and "csc"
            within each column.

    Returns:
        The pattern, and the plan for the blocks' concatenated values.

    Example:
        >>> block = kernels.Pattern.coo([0], [0], (1, 1))
        >>> kernels.builders.stack([block, block], [(0, 0), (1, 2)], (2, 3))[0].col.tolist()
        [0, 2]
    """
    require_type(patterns, Sequence, "stack", "patterns")
    require_type(corners, Sequence, "stack", "corners")
    require_readable("stack", patterns)
    require_choice(format, FORMATS, "stack", "format")
    (rows, columns), size = as_shape(shape, "stack"), _total_size("stack", patterns)
    if not patterns or len(corners) != len(patterns):
        raise ValueError(f"[stack] there are {len(corners)} corners for {len(patterns)} patterns.")
    corners = [as_shape(corner, "stack") for corner in corners]
    for p, (top, left) in zip(patterns, corners, strict=True):
        if top + p.shape[0] > rows or left + p.shape[1] > columns:
            raise ValueError(f"[stack] {p} at {top, left} does not fit in shape {rows, columns}.")
        if format not in ("coo", p.format):
            raise ValueError(f'[stack] "{format}" needs blocks in that format but got {p}.')
    if format == "csc":
        flipped = [(left, top) for top, left in corners]
        result, plan = stack([p.T for p in patterns], flipped, (columns, rows), "csr")
        return result.T, plan

    views = [pattern._sparsity for pattern in patterns]
    outer, inner, *sources = _ext.stack_patterns("stack", views, corners, rows, format == "coo")
    result = unchecked_pattern(format, outer, inner, (rows, columns), like=_widest(patterns))
    if format == "csr" and _stays_canonical(patterns, corners):
        result._entry_order = CANONICAL
    return result, moving(inner.size, size, *sources)


def _stays_canonical(patterns: Sequence[Pattern], corners: Sequence[tuple[int, int]]) -> bool:
    """Whether the blocks are known to be, and each lies below the one before or beside it."""
    return all(p._entry_order == CANONICAL for p in patterns) and all(
        next_top >= top + p.shape[0]
        or ((next_top, q.shape[0]) == (top, p.shape[0]) and next_left >= left + p.shape[1])
        for (p, (top, left)), (q, (next_top, next_left)) in itertools.pairwise(
            zip(patterns, corners, strict=True)
        )
    )


def product_pattern(left: Pattern, right: Pattern, *, stream: StreamOrDevice = None) -> Pattern:
    """Find the positions that the product of two sparse matrices stores.

    Args:
        left: Of shape (m, k).
        right: Of shape (k, n).
        stream: The stream or device to run on.

    Returns:
        A canonical CSR pattern of shape (m, n). It is cached as in `union_pattern`.

    Example:
        >>> shift = kernels.Pattern.coo([0, 1], [1, 2], (3, 3))
        >>> kernels.product_pattern(shift, shift).col.tolist()
        [2]
    """
    require_readable("product_pattern", [left, right])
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
