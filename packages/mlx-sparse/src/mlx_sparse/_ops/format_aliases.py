"""Functions that accept only one format. Each is an alias of a method or an operator."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import mlx.core as mx

from .._base.dtypes import FORMATS, as_operand
from .._base.masks import as_numbers
from .._base.stored import SparseArray, issparse
from . import reduce

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _require_format(format: str, a: object, operation: str) -> None:
    if not issparse(a) or a.format != format:
        raise TypeError(f"[{operation}] needs a {format.upper()}Array but got {type(a).__name__}.")


def _only(format: str, function: Callable[Concatenate[SparseArray, _P], _R]) -> Callable[..., _R]:
    name = f"{format}_{function.__name__.lstrip('_')}"

    @functools.wraps(function, assigned=())
    def alias(a: SparseArray, *args: Any, **kwargs: Any) -> _R:
        _require_format(format, a, name)
        return function(as_numbers(a), *args, **kwargs)

    alias.__name__ = alias.__qualname__ = name
    summary = str(function.__doc__).partition("\n")[0]
    alias.__doc__ = f"{summary} It takes only {format.upper()} arrays."
    return alias


def _per_format(function: Callable[Concatenate[SparseArray, _P], _R]) -> list[Callable[..., _R]]:
    return [_only(format, function) for format in FORMATS]


def _dense(a: SparseArray, x: Any, operation: str, rank: int, exact: bool = False) -> mx.array:
    dense = as_operand(x, a.dtype, operation, "the dense operand")
    if dense.ndim < rank or (exact and dense.ndim > rank):
        wanted = rank if exact else f"at least {rank}"
        raise ValueError(
            f"[{operation}] the dense operand must have rank {wanted} but has shape {dense.shape}."
        )
    return dense


def _matvec(a: SparseArray, x: Any) -> Any:
    """`a @ x` for a vector."""
    return a @ _dense(a, x, "matvec", 1, exact=True)


def _matvec_transpose(a: SparseArray, x: Any) -> Any:
    """`a.T @ x` for a vector."""
    return _matvec(a.T, x)


def _matmul(a: SparseArray, rhs: Any) -> Any:
    """`a @ rhs` for (..., n, k)."""
    return a @ _dense(a, rhs, "matmul", 2)


def _batched_matvec(a: SparseArray, rhs: Any) -> Any:
    """`a @ x` for each vector of (..., n)."""
    return (a @ _dense(a, rhs, "batched_matvec", 2)[..., None]).squeeze(-1)


def _batched_matmul(a: SparseArray, rhs: Any) -> Any:
    """`a @ rhs` for a batch (..., n, k)."""
    return a @ _dense(a, rhs, "batched_matmul", 3)


def _matmat(a: SparseArray, rhs: SparseArray) -> Any:
    """`a @ rhs` for two sparse arrays in one format."""
    _require_format(a.format, rhs, f"{a.format}_matmat")
    return a @ rhs


coo_matvec, csr_matvec, csc_matvec = _per_format(_matvec)
coo_matmul, csr_matmul, csc_matmul = _per_format(_matmul)
coo_batched_matvec, csr_batched_matvec, csc_batched_matvec = _per_format(_batched_matvec)
coo_batched_matmul, csr_batched_matmul, csc_batched_matmul = _per_format(_batched_matmul)
coo_matmat, csr_matmat, csc_matmat = _per_format(_matmat)
coo_row_sums, csr_row_sums, csc_row_sums = _per_format(reduce.row_sums)
coo_col_sums, csr_col_sums, csc_col_sums = _per_format(reduce.col_sums)
coo_row_norms, csr_row_norms, csc_row_norms = _per_format(reduce.row_norms)
coo_col_norms, csr_col_norms, csc_col_norms = _per_format(reduce.col_norms)
coo_diagonal, csr_diagonal, csc_diagonal = _per_format(reduce.diagonal)
coo_trace, csr_trace, csc_trace = _per_format(reduce.trace)
coo_column_sums, csr_column_sums, csc_column_sums = coo_col_sums, csr_col_sums, csc_col_sums
coo_column_norms, csr_column_norms, csc_column_norms = coo_col_norms, csr_col_norms, csc_col_norms
csc_matvec_transpose = _only("csc", _matvec_transpose)
