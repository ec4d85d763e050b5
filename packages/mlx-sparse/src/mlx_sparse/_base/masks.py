"""Masks: arrays of booleans, which comparisons give. Operations on numbers take them as 0 and 1."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern

from .precision import get_default_dtype
from .stored import CLASSES, SparseArray, SparseBase

_F = TypeVar("_F", bound=Callable[..., Any])


def is_mask(x: object) -> bool:
    return isinstance(x, SparseBase) and x.data.dtype == mx.bool_


def mask_on(pattern: Pattern, values: mx.array) -> SparseArray:
    """The mask that is true where the values are not zero. The pattern has no duplicates."""
    return kernels.pack(CLASSES[pattern.format], values.astype(mx.bool_), pattern)


def as_numbers(x: Any, beside: object = None) -> Any:
    """A mask as zeros and ones, in the floating type of `beside` if it has one. Others pass."""
    if not is_mask(x):
        return x
    dtype = getattr(beside, "dtype", None)
    if not (isinstance(dtype, mx.Dtype) and mx.issubdtype(dtype, mx.inexact)):
        dtype = get_default_dtype()
    return x.with_data(x.data.astype(dtype))


def _as_booleans(result: Any) -> Any:
    if isinstance(result, SparseBase):
        return mask_on(result.pattern, result.data)
    return result.astype(mx.bool_)


def on_numbers(function: _F, *, keep: bool = False) -> _F:
    """Let a function of one array take a mask. With `keep`, it then gives booleans."""

    @functools.wraps(function)
    def wrapper(a: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_mask(a):
            return function(a, *args, **kwargs)
        result = function(as_numbers(a), *args, **kwargs)
        return _as_booleans(result) if keep else result

    return cast(_F, wrapper)


def keeping_masks(function: _F) -> _F:
    return on_numbers(function, keep=True)


def on_two(function: _F, *, keep: bool = False) -> _F:
    """Let a function of two arrays take masks. With `keep`, two masks give a mask, as in NumPy."""
    names = function.__code__.co_varnames[:2]

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if len(args) < 2:
            if not set(named := names[len(args) :]) <= kwargs.keys():
                return function(*args, **kwargs)  # raises
            args = (*args, *map(kwargs.pop, named))
        a, b = args[:2]
        if not (is_mask(a) or is_mask(b)):
            return function(*args, **kwargs)
        result = function(as_numbers(a, b), as_numbers(b, a), *args[2:], **kwargs)
        return _as_booleans(result) if keep and is_mask(a) and is_mask(b) else result

    return cast(_F, wrapper)


def combining_masks(function: _F) -> _F:
    return on_two(function, keep=True)
