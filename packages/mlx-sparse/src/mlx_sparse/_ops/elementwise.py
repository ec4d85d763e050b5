"""Sums, elementwise products, scaling and functions of each element."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, builders
from mlx_sparse_kernels.arguments import widen

from .._base.dtypes import Format, as_operand, require_count_fits
from .._base.masks import combining_masks, keeping_masks, on_numbers, on_two
from .._base.plans import (
    apply_plan,
    as_one_row,
    broadcast_rows,
    broadcast_values,
    coo_pattern,
    flatten_matrix,
    gather_plan,
    host_coords,
    is_hypersparse,
    join_values,
    matches,
    multiply_values,
    require_batches_broadcast,
    sum_rows,
    widest_index,
)
from .._base.precision import get_default_dtype, warn_of_complex64
from .._base.stored import (
    SparseArray,
    from_pattern,
    issparse,
    require_sparse,
    result_of,
    shallow_copy,
)
from .convert import canonical, deduplicate, has_duplicates, todense
from .scipy import sparse_or_none

_Shape = tuple[int, ...]


def _require_same_shape(a: Pattern, b: Pattern, operation: str) -> None:
    if a.shape != b.shape:
        raise ValueError(f"[{operation}] the shapes must match but are {a.shape} and {b.shape}.")


def _format_of_sum(a: Pattern, b: Pattern) -> Format:
    if a.format == b.format == "csc":
        return "csc"
    hypersparse = is_hypersparse(a.shape[0], a.nnz + b.nnz)
    return "coo" if hypersparse and "csr" not in (a.format, b.format) else "csr"


def _can_merge(p: Pattern, q: Pattern, format: Format) -> bool:
    """Whether `builders.align` serves, which is faster than sorting both together."""
    if p.traced or q.traced or (format == "coo" and is_hypersparse(p.shape[0], p.nnz + q.nnz)):
        return False
    by: Format = "csc" if format == "csc" else "csr"
    return not (has_duplicates(p, by) or has_duplicates(q, by))


def _sparse_sum(a: SparseArray, b: SparseArray, operation: str) -> SparseArray:
    p, q = a.pattern, b.pattern
    _require_same_shape(p, q, operation)
    format = _format_of_sum(p, q)
    if p == q:
        total = a.with_data(a.data + b.data)
        # Sorting a traced pattern again would remove nothing, and would lose its identity.
        done = p.format == format and (p.traced or p.canonical)
        return total if done else canonical(total, format)
    if _can_merge(p, q, format):
        require_batches_broadcast([a.data, b.data], operation)
        union, from_a, from_b = builders.align(p, q, format)
        return result_of(union, from_a.apply(a.data) + from_b.apply(b.data), a, b)
    values = join_values([p.guard(a.data), q.guard(b.data)], operation)
    if p.traced or q.traced:
        row, col = mx.concatenate([p.row, q.row]), mx.concatenate([p.col, q.col])
        return canonical(from_pattern(Pattern.coo(row, col, p.shape), values), format)
    union, plan = kernels.union_pattern([p, q], format)
    return result_of(union, apply_plan(plan, values), a, b)


def on_union(a: SparseArray, b: SparseArray, operation: str) -> tuple[Pattern, mx.array, mx.array]:
    """The pattern of `a + b`, and each operand's elements on it."""
    p, q = a.pattern, b.pattern
    _require_same_shape(p, q, operation)
    if _can_merge(p, q, format := _format_of_sum(p, q)):
        require_batches_broadcast([a.data, b.data], operation)
        union, from_a, from_b = builders.align(p, q, format)
        first = result_of(union, from_a.apply(a.data), a, b)
        return first.pattern, first.data, from_b.apply(b.data)
    first = _sparse_sum(a, b.with_data(mx.zeros_like(b.data)), operation)
    second = _sparse_sum(a.with_data(mx.zeros_like(a.data)), b, operation)
    return first.pattern, first.data, second.data


def _sparse_first(a: Any, b: Any, operation: str) -> tuple[SparseArray, Any]:
    """Order the operands so that the first is sparse. SciPy's arrays count as sparse."""
    if not issparse(a):
        a, b = require_sparse(b, operation), a
    other = sparse_or_none(b, a.dtype)
    return a, b if other is None else other


@combining_masks
def add(A: Any, B: Any) -> Any:
    """Add two arrays, of which one or both are sparse.

    This is `A + B`, and also takes an MLX array on the left, which the operator cannot.

    Args:
        A, B: Two sparse arrays of shape ``(m, n)``, or one and a dense array that broadcasts with
            it. The only number allowed is 0, since any other would fill the array.

    Returns:
        A dense array if either operand is dense. Otherwise a sparse one, sorted and without
        duplicates, in which entries that cancel stay as stored zeros. It is CSC if both operands
        are, and otherwise CSR, or COO if neither is CSR and nearly all rows are empty.

    Example:
        >>> ms.add(ms.eye(2), ms.eye(2, k=1)).todense().tolist()
        [[1.0, 1.0], [0.0, 1.0]]
    """
    a, b = _sparse_first(A, B, "add")
    if issparse(b):
        return _sparse_sum(a, b, "add")
    if isinstance(b, int | float | complex | np.number) and b == 0:
        return shallow_copy(a)
    dense = as_operand(b, a.dtype, "add", "the other operand")
    if dense.ndim == 0:
        raise NotImplementedError(
            "[add] a nonzero scalar would fill the array. Write A.todense() + s for that, or "
            "A.with_data(A.data + s) for the stored entries alone."
        )
    _broadcast_shape(a.shape, dense.shape[-2:], "add")
    return todense(a) + dense


@on_two
def subtract(A: Any, B: Any) -> Any:
    """Subtract B from A, where one or both are sparse.

    Args:
        A, B: As in `add`.

    Returns:
        A dense array if either operand is dense, and otherwise a sparse one as from `add`.

    Example:
        >>> ms.subtract(mx.ones((2, 2)), ms.eye(2)).tolist()
        [[0.0, 1.0], [1.0, 0.0]]
    """
    if not (isinstance(B, Number) or hasattr(B, "tocsr")):
        # Promoted first, as unsigned integers would wrap.
        dtype = require_sparse(A, "subtract").dtype
        dense = as_operand(B, dtype, "subtract", "the other operand")
        B = dense.astype(mx.result_type(dense.dtype, dtype))
    return add(A, B if isinstance(B, Number) else -B)


def _broadcast_shape(first: _Shape, second: _Shape, operation: str) -> _Shape:
    second = (1,) * (2 - len(second)) + second
    if any(p != q and 1 not in (p, q) for p, q in zip(first, second, strict=True)):
        raise ValueError(f"[{operation}] the shapes {first} and {second} do not broadcast.")
    return tuple(q if p == 1 else p for p, q in zip(first, second, strict=True))


def _broadcast(a: SparseArray, shape: _Shape, operation: str) -> SparseArray:
    """Repeats a single row or column to fill the shape."""
    if a.shape[0] != shape[0]:
        copies, pattern = shape[0], a.pattern
        require_count_fits(copies * a.nnz, operation)
        row = mx.repeat(mx.arange(copies), a.nnz)
        tall = coo_pattern(row, mx.tile(pattern.col, copies), (copies, a.shape[1]), a.index_dtype)
        plan = gather_plan(np.tile(np.arange(a.nnz, dtype=np.int32), copies), a.nnz)
        a = from_pattern(tall, apply_plan(plan, pattern.guard(a.data))).asformat(a.format)
    return a if a.shape[1] == shape[1] else _broadcast(a.T, shape[::-1], operation).T


def _sample(pattern: Pattern, dense: mx.array, operation: str) -> mx.array:
    """The elements at the stored positions of a dense array that broadcasts to the pattern."""
    rows, columns = dense.shape[-2:]
    require_count_fits(rows * columns, operation, "dense elements")
    if rows == columns == 1:
        return dense.reshape(1) if dense.ndim == 2 else dense.squeeze(-1)
    if 1 in (rows, columns):
        return broadcast_rows(pattern if columns == 1 else pattern.T, flatten_matrix(dense))

    def build() -> Pattern:
        return gather_plan(pattern.row * columns + pattern.col, rows * columns)

    return apply_plan(pattern.derived("sample", build), flatten_matrix(dense))


def _scale(
    a: SparseArray, other: Any, combine: Callable[[Any, Any], mx.array], operation: str
) -> SparseArray:
    """Multiplies or divides by a number or a dense array."""
    if isinstance(other, bool | np.bool_):
        raise TypeError(f"[{operation}] a sparse array cannot be scaled by a bool.")
    if isinstance(other, np.number):
        other = other.item()
    if isinstance(other, int):
        return a.with_data(combine(widen(a.data), float(other)).astype(a.dtype))
    if isinstance(other, complex) and a.dtype == get_default_dtype() == mx.float64:
        warn_of_complex64(operation)
    if isinstance(other, float | complex):
        return a.with_data(combine(widen(a.data), other))
    dense = as_operand(other, a.dtype, operation, "the other operand")
    dense = dense.astype(mx.result_type(dense.dtype, a.dtype))
    dense = dense.reshape(1, dense.size) if dense.ndim < 2 else dense
    a = _broadcast(a, _broadcast_shape(a.shape, dense.shape[-2:], operation), operation)
    sample = a.pattern.guard(_sample(a.pattern, dense, operation))
    if combine is mx.multiply:
        return a.with_data(multiply_values(a.data, sample))
    return a.with_data(a.data / broadcast_values(sample, a.nnz))


def _intersection(first: Pattern, second: Pattern) -> tuple[Pattern, Pattern, Pattern]:
    """The intersection of two broadcast patterns without duplicates, and a plan from each."""
    shape = _broadcast_shape(first.shape, second.shape, "multiply")
    shared = [p == q for p, q in zip(first.shape, second.shape, strict=True)]
    coords = [host_coords(pattern, "multiply") for pattern in (first, second)]
    keys, others = (row * shape[1] * shared[0] + col * shared[1] for row, col in coords)
    i, j = matches(keys, others, "multiply")
    # Along an axis of length 1 every index is 0, so the larger is the broadcast one.
    row, col = (np.maximum(coords[0][axis][i], coords[1][axis][j]) for axis in (0, 1))
    pattern = coo_pattern(row, col, shape, widest_index([first, second]))
    return pattern, gather_plan(i, first.nnz), gather_plan(j, second.nnz)


def _sparse_product(a: SparseArray, b: SparseArray) -> SparseArray:
    left, right = deduplicate(a), deduplicate(b)
    if left.pattern == right.pattern:
        return left.to_array(left.values * right.values)
    if a.shape == b.shape and _can_merge(left.pattern, right.pattern, a.pattern.format):
        shared, first, second = builders.align(
            left.pattern, right.pattern, a.pattern.format, intersect=True
        )
        return result_of(shared, first.apply(left.values) * second.apply(right.values), a, b)
    pattern, from_left, from_right = left.pattern.derived(
        "intersection", lambda: _intersection(left.pattern, right.pattern), right.pattern
    )
    values = apply_plan(from_left, left.values) * apply_plan(from_right, right.values)
    return canonical(result_of(pattern, values, a, b), a.pattern.format)


@combining_masks
def multiply(a: Any, b: Any) -> SparseArray:
    """Multiply a sparse array elementwise by an array or a number.

    This is `a * b`, and also takes an MLX array on the left, which the operator cannot. Positions
    that are not stored stay zero, even against an infinity or NaN.

    Args:
        a, b: A sparse array of shape ``(m, n)``, and a number or a dense or sparse array that
            broadcasts with it, in either order. An integer keeps the type of the values, and a
            Python float turns a half type into float32.

    Returns:
        A sparse array in the format of the first sparse operand. Of two sparse operands, it stores
        the positions that both do.

    Example:
        >>> A = ms.csr_array([[1.0, 2.0], [0.0, 3.0]])
        >>> ms.multiply(mx.array([[10.0], [-1.0]]), A).todense().tolist()  # scales the rows
        [[10.0, 20.0], [0.0, -3.0]]
    """
    a, b = _sparse_first(a, b, "multiply")
    return _sparse_product(a, b) if issparse(b) else _scale(a, b, mx.multiply, "multiply")


@on_two
def divide(a: SparseArray, b: Any) -> SparseArray:
    """Divides the stored entries by a number or a dense array."""
    if issparse(b) or hasattr(b, "tocsr"):
        raise TypeError(
            "[divide] dividing by a sparse array would fill the result with NaN. For its stored "
            "entries alone, write A.multiply(B.power(-1))."
        )
    return _scale(a, b, mx.divide, "divide")


@on_two
def vdot(a: SparseArray, other: SparseArray) -> mx.array:
    """Compute the inner product, the sum of conj(A) times `other` over all elements.

    Args:
        other: A sparse array of the same shape.

    Returns:
        A dense array of shape ``(...)``. Half types give float32.
    """
    _require_same_shape(a.pattern, require_sparse(other, "vdot").pattern, "vdot")
    product = _sparse_product(
        a.with_data(mx.conj(widen(a.data))), other.with_data(widen(other.data))
    )
    return sum_rows(as_one_row(product.pattern), product.data).squeeze(-1)


def _extremum(a: SparseArray, other: Any, larger: bool, operation: str) -> SparseArray:
    def select(x: mx.array, y: Any) -> mx.array:
        loses = mx.logical_or(y > x if larger else y < x, mx.isnan(y))
        return mx.where(loses, y, x)

    a, other = _sparse_first(a, other.item() if isinstance(other, np.number) else other, operation)
    if issparse(other):
        union, first, second = on_union(a, other, operation)
        return from_pattern(union, select(first, second))
    if not isinstance(other, int | float) or not (other <= 0 if larger else other >= 0):
        raise NotImplementedError(
            f"[{operation}] the result would be dense. Write mx.{operation}(A.todense(), other)."
        )
    return map_elements(a, lambda values: select(values, other))


@combining_masks
def maximum(a: SparseArray, other: Any) -> SparseArray:
    """Take the larger of each element and another.

    NaN propagates. At a tie, the derivative goes to this array.

    Args:
        other: A sparse array of the same shape, or a number that is at most 0. Anything else
            raises, as the result would be dense.

    Returns:
        A sparse array that stores the positions of both operands.

    Example:
        >>> ms.csr_array([[-1.0, 2.0]]).maximum(0).todense().tolist()
        [[0.0, 2.0]]
    """
    return _extremum(a, other, True, "maximum")


@combining_masks
def minimum(a: SparseArray, other: Any) -> SparseArray:
    """Take the smaller of each element and another.

    NaN propagates. At a tie, the derivative goes to this array.

    Args:
        other: A sparse array of the same shape, or a number that is at least 0. Anything else
            raises, as the result would be dense.

    Returns:
        A sparse array that stores the positions of both operands.
    """
    return _extremum(a, other, False, "minimum")


def map_elements(a: SparseArray, function: Callable[[mx.array], mx.array]) -> SparseArray:
    """Applies a function to the stored elements, after summing duplicates."""
    elements = deduplicate(a)
    function = kernels.log1p if function is mx.log1p else function
    return elements.to_array(function(elements.values))


@on_numbers
def power(a: SparseArray, n: Any, dtype: Any = None) -> SparseArray:
    """Raise each stored element to a power, as `**` does.

    `linalg.matrix_power` is the repeated matrix product.

    Args:
        n: A scalar other than 0. With a negative one, the zeros that are not stored stay zero.
        dtype: A type to convert the values to first.

    Returns:
        A sparse array on the same positions, after duplicates are summed.

    Example:
        >>> ms.diags([2.0, 4.0]).power(-1).todense().tolist()
        [[0.5, 0.0], [0.0, 0.25]]
    """
    a = a if dtype is None else a.astype(dtype)
    exponent = n.item() if isinstance(n, np.number) else n
    if not (isinstance(exponent, int | float | complex | mx.array) and np.shape(exponent) == ()):
        raise TypeError(f"[power] the exponent must be a scalar but is {type(n).__name__}.")
    if not isinstance(exponent, mx.array) and exponent == 0:
        raise NotImplementedError("[power] the power 0 would fill the array with ones.")
    if isinstance(exponent, int) and exponent in (1, 2):
        # The general rule's second derivative is 0 * inf at a stored zero.
        return map_elements(a, lambda values: values if exponent == 1 else values * values)
    if isinstance(exponent, mx.array):
        return map_elements(a, lambda v: v ** broadcast_values(exponent[None], v.shape[-1]))
    return map_elements(a, lambda values: values**exponent)


@keeping_masks
def conj(a: SparseArray, copy: bool = True) -> SparseArray:
    """Take the complex conjugate of each element.

    Args:
        copy: Ignored, as the result is always a new array.

    Returns:
        An array on the same pattern.
    """
    return a.with_data(mx.conj(a.data))
