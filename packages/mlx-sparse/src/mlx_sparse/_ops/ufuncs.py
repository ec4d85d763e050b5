"""Functions of each element that map 0 to 0, and NumPy's ufuncs on sparse arrays."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_integer, widen

from .._base.masks import as_numbers
from .._base.stored import SparseArray, issparse
from . import complex_math
from .compare import combine, compare, mask_where
from .elementwise import map_elements

_Map = Callable[[mx.array], mx.array]


def _cube_root(values: mx.array) -> mx.array:
    wide = widen(values)
    signs = mx.where(wide < 0, -1, 1).astype(wide.dtype)
    root = signs * (signs * wide) ** (1 / 3)
    # One Newton step, as a constant, corrects for the rounding of 1 / 3.
    step = (wide / (root * root) - root) / 3
    return (root + mx.stop_gradient(mx.where(mx.isfinite(step), step, 0))).astype(values.dtype)


def _scaling(factor: float) -> _Map:
    return lambda values: (widen(values) * factor).astype(values.dtype)


def _rounded(values: mx.array, decimals: int = 0) -> mx.array:
    """`mx.round` would scale by a float32 factor, even in float64."""
    wide, scale = widen(values), 10.0**decimals
    return (mx.round(wide * scale) / scale if decimals else mx.round(wide)).astype(values.dtype)


def _sign(values: mx.array) -> mx.array:
    """MLX's sign of NaN is 0."""
    return mx.where(mx.isnan(values), values, complex_math.sign(values))


_MAPS: dict[str, _Map] = {
    **{name: getattr(mx, name) for name in ("sin", "tan", "arcsin", "arctan", "sqrt", "log1p")},
    **{name: getattr(mx, name) for name in ("sinh", "tanh", "arcsinh", "arctanh")},
    "absolute": complex_math.magnitude,
    "sign": _sign,
    "expm1": complex_math.expm1,
    "square": lambda values: values * values,
    "rint": _rounded,
}
_REAL_MAPS: dict[str, _Map] = {
    "floor": mx.floor,
    "ceil": mx.ceil,
    "trunc": lambda values: mx.where(values < 0, mx.ceil(values), mx.floor(values)),
    "fabs": mx.abs,
    "cbrt": _cube_root,
    **dict.fromkeys(("deg2rad", "radians"), _scaling(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), _scaling(180 / math.pi)),
}


def apply(a: SparseArray, name: str) -> SparseArray:
    """Apply the function that NumPy calls by this name."""
    if name in _REAL_MAPS and a.dtype == mx.complex64:
        raise TypeError(f"[{name}] the values must be real but are complex64.")
    return map_elements(as_numbers(a), _MAPS.get(name) or _REAL_MAPS[name])


def round_to(a: SparseArray, ndigits: int | None = None) -> SparseArray:
    decimals = 0 if ndigits is None else as_integer(ndigits, "round", "ndigits")
    return map_elements(as_numbers(a), functools.partial(_rounded, decimals=decimals))


def _is_infinite(values: mx.array) -> mx.array:
    if values.dtype != mx.complex64:
        return mx.isinf(values)
    return mx.logical_or(mx.isinf(values.real), mx.isinf(values.imag))


def _sign_bit(a: SparseArray) -> SparseArray:
    if a.dtype == mx.complex64:
        raise TypeError("[signbit] the values must be real but are complex64.")
    signed = {2: mx.int16, 4: mx.int32, 8: mx.int64}
    return mask_where(a, lambda values: values.view(signed[values.itemsize]) < 0)


_UNARY: dict[str, Callable[[Any], Any]] = {
    **{name: functools.partial(apply, name=name) for name in (*_MAPS, *_REAL_MAPS)},
    "negative": operator.neg,
    "positive": operator.pos,
    "conjugate": operator.methodcaller("conj"),
    "invert": operator.invert,
    "logical_not": operator.invert,
    "isnan": functools.partial(mask_where, test=mx.isnan),
    "isinf": functools.partial(mask_where, test=_is_infinite),
    "signbit": _sign_bit,
}

# What stands for a binary ufunc if the sparse operand is the first, and if it is the second.
_METHODS = {
    "add": ("__add__", "__radd__"),
    "subtract": ("__sub__", "__rsub__"),
    "multiply": ("__mul__", "__rmul__"),
    "matmul": ("__matmul__", "__rmatmul__"),
    "maximum": ("maximum", "maximum"),
    "minimum": ("minimum", "minimum"),
    "divide": ("__truediv__", None),
    "power": ("power", None),
    "less": ("__lt__", "__gt__"),
    "less_equal": ("__le__", "__ge__"),
    "greater": ("__gt__", "__lt__"),
    "greater_equal": ("__ge__", "__le__"),
    "equal": ("__eq__", "__eq__"),
    "not_equal": ("__ne__", "__ne__"),
}
_LOGIC = {
    f"{kind}_{name}": functools.partial(function, symbol=symbol)
    for kind, function in (("logical", compare), ("bitwise", combine))
    for name, symbol in (("and", "&"), ("or", "|"), ("xor", "^"))
}


def _refusal(ufunc: np.ufunc) -> TypeError:
    name, fills = ufunc.__name__, False
    if ufunc.nin == ufunc.nout == 1 and any(types[0] == "d" for types in ufunc.types):
        with np.errstate(all="ignore"):
            fills = bool(ufunc(0.0) != 0)
    reason = "does not map 0 to 0, so the result would be dense" if fills else "is not supported"
    return TypeError(
        f"[{name}] on a sparse array, this {reason}. Apply it to A.todense(), or to the stored "
        "entries with A.with_data(f(A.data))."
    )


def array_ufunc(_: SparseArray, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """NumPy's hook, which also serves an operator whose left operand is a NumPy array."""
    name = ufunc.__name__
    if method != "__call__":
        raise TypeError(f"[{name}] a sparse array has no {name}.{method}. Use its own methods.")
    if options:
        raise TypeError(
            f"[{name}] on a sparse array, a ufunc takes no options but got {', '.join(options)}. "
            "For `x += A`, write x = x + A."
        )
    if name in _UNARY:
        return _UNARY[name](*inputs)
    reflected = not issparse(inputs[0])
    operands = inputs[::-1] if reflected else inputs
    if name in _LOGIC:
        return _LOGIC[name](*operands)
    if name in _METHODS and (found := _METHODS[name][reflected]):
        return getattr(operands[0], found)(operands[1])
    raise _refusal(ufunc)
