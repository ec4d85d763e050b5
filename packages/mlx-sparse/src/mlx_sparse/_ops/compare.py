"""Comparisons and logical operations, which give masks, and selection by a mask.

A mask lies on the pattern of its operands, with False stored, so that it needs no host read.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NoReturn

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import widen
from mlx_sparse_kernels.tracing import all_of, in_transform, is_traced

from .._base.dtypes import as_operand, to_numpy
from .._base.masks import as_numbers, is_mask, mask_on
from .._base.precision import get_default_dtype
from .._base.stored import SparseArray, from_pattern, issparse, require_single
from . import elementwise, filter, index
from .convert import deduplicate
from .scipy import sparse_or_none

# Under mx.vmap, MLX's not_equal and bitwise operators are wrong if only one operand is mapped.
_TESTS: dict[str, Callable[[Any, Any], mx.array]] = {
    "<": mx.less,
    "<=": mx.less_equal,
    ">": mx.greater,
    ">=": mx.greater_equal,
    "==": mx.equal,
    "!=": lambda x, y: mx.logical_not(mx.equal(x, y)) if in_transform() else mx.not_equal(x, y),
    "&": mx.logical_and,
    "|": mx.logical_or,
    "^": lambda x, y: mx.logical_not(mx.equal(x.astype(mx.bool_), y.astype(mx.bool_))),
}
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


def stream_for(*operands: Any) -> contextlib.AbstractContextManager[Any]:
    """The CPU stream for float64, in the calls that `run_float64_on_cpu` does not reach."""
    types = [get_default_dtype(), *(getattr(x, "dtype", None) for x in operands)]
    double = any(isinstance(dtype, mx.Dtype) and dtype == mx.float64 for dtype in types)
    return mx.stream(mx.Device(mx.cpu)) if double else contextlib.nullcontext()


def _would_be_dense(symbol: str, other: str) -> str:
    opposite = f"A {_OPPOSITES[symbol]} {other}, or " if symbol in _OPPOSITES else ""
    return (
        f"[compare] A {symbol} {other} is true where nothing is stored, so the result would be "
        f"dense. Write {opposite}A.todense() {symbol} {other}."
    )


def mask_where(a: SparseArray, test: Callable[[mx.array], mx.array]) -> SparseArray:
    """The mask of a test on each stored element, after summing duplicates."""
    elements = deduplicate(as_numbers(a))
    passed = test(mx.stop_gradient(elements.values))
    return mask_on(elements.pattern, all_of(passed, elements.first))


def _with_sparse(a: SparseArray, b: SparseArray, symbol: str) -> SparseArray:
    if symbol in ("==", "<=", ">="):
        raise TypeError(_would_be_dense(symbol, "B"))
    if a.pattern == b.pattern and a.pattern.canonical:
        pattern, x, y = a.pattern, a.data, b.data
    else:
        pattern, x, y = elementwise.on_union(as_numbers(a, b), as_numbers(b, a), "compare")
    return mask_on(pattern, _TESTS[symbol](mx.stop_gradient(x), mx.stop_gradient(y)))


def _require_false_at_zero(other: mx.array, symbol: str, name: str) -> None:
    if symbol == "&":
        return
    if is_traced(other):
        raise ValueError(
            f"[compare] whether A {symbol} {name} is sparse depends on {name}, which is traced. "
            "Pass a Python number, or compare A.data."
        )
    with mx.stream(mx.Device(mx.cpu)):
        if to_numpy(mx.any(_TESTS[symbol](mx.zeros((), other.dtype), other))):
            raise ValueError(_would_be_dense(symbol, name))


def _with_dense(a: SparseArray, dense: mx.array, symbol: str) -> SparseArray:
    if any(n not in (1, m) for n, m in zip(dense.shape[::-1], a.shape[::-1], strict=False)):
        raise ValueError(f"[compare] the shape {dense.shape} does not broadcast to {a.shape}.")
    _require_false_at_zero(dense, symbol, "X")
    elements = deduplicate(as_numbers(a))
    ones = from_pattern(elements.pattern, mx.ones(elements.pattern.nnz))
    others = elementwise.multiply(ones, widen(dense)).data
    passed = _TESTS[symbol](mx.stop_gradient(elements.values), others)
    return mask_on(elements.pattern, all_of(passed, elements.first))


def compare(a: SparseArray, other: Any, symbol: str) -> SparseArray:
    """The mask of `a symbol other`, for a number, or a dense or sparse array."""
    if (b := sparse_or_none(other, a.dtype)) is not None:
        return _with_sparse(a, b, symbol)
    if isinstance(other, np.generic | np.ndarray) and other.ndim == 0:
        other = other.item()
    if not isinstance(other, int | float | complex):
        dense = as_operand(other, a.dtype, "compare", "the other operand")
        return _with_dense(a, mx.stop_gradient(dense), symbol)
    # As in NumPy, a Python number is rounded to the type of the values.
    a = as_numbers(a)
    number = mx.array(other) if isinstance(other, complex) else mx.array(float(other), a.dtype)
    _require_false_at_zero(number, symbol, repr(other))
    return mask_where(a, lambda values: _TESTS[symbol](values, number))


def combine(a: SparseArray, other: Any, symbol: str) -> SparseArray:
    """`&`, `|` or `^` of a mask and other booleans."""
    for x in (a, other):
        dtype = x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype
        if str(dtype) not in ("bool", str(mx.bool_)):
            raise TypeError(f"[compare] {symbol} needs masks, such as A != 0, but got {dtype}.")
    return compare(a, other, symbol)


def equal(a: SparseArray, other: Any) -> SparseArray:
    with stream_for(a, other):
        return compare(a, other, "==")


def invert(a: SparseArray) -> NoReturn:
    raise TypeError(
        "[compare] ~mask is true where nothing is stored, so the result would be dense. To drop "
        "what a mask selects, write A.at[mask].set(0). For `a & ~b`, write a > b."
    )


def require_mask_of(a: SparseArray, mask: SparseArray, operation: str) -> None:
    if not is_mask(mask):
        raise IndexError(
            f"[{operation}] a sparse index must be a mask, such as B != 0, but is {mask!r}."
        )
    if mask.shape != a.shape:
        raise IndexError(f"[{operation}] a mask must have shape {a.shape} but has {mask.shape}.")


def getitem(a: SparseArray, key: Any) -> Any:
    """`A[key]`. A sparse mask gives a vector of the elements that it selects, row by row."""
    if not issparse(key):
        return index.getitem(a, key)
    require_mask_of(a, key, "indexing")
    require_single(key, "indexing")
    filter._require_readable(key.data, "indexing")
    if key.pattern == a.pattern and a.format != "csc" and a.has_canonical_format:
        return filter.keep_entries(a, mx.stop_gradient(key.data), "indexing").data
    return index.getitem(a, filter.nonzero(as_numbers(key)))
