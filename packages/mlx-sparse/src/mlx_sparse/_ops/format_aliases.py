"""Functions that insist on one format. Each is an alias of a method or an operator."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import mlx.core as mx

from .._base.dtypes import as_operand
from .._base.stored import issparse
from . import reduce

if TYPE_CHECKING:
    from .._array import SparseArray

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
        return function(a, *args, **kwargs)

    alias.__name__ = alias.__qualname__ = name
    summary = str(function.__doc__).partition("\n")[0]
    alias.__doc__ = f"{summary} It takes only {format.upper()} arrays."
    return alias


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


coo_matvec = _only("coo", _matvec)
coo_matmul = _only("coo", _matmul)
coo_batched_matvec = _only("coo", _batched_matvec)
coo_batched_matmul = _only("coo", _batched_matmul)
coo_matmat = _only("coo", _matmat)
coo_row_sums = _only("coo", reduce.row_sums)
coo_col_sums = _only("coo", reduce.col_sums)
coo_column_sums = coo_col_sums
coo_row_norms = _only("coo", reduce.row_norms)
coo_col_norms = _only("coo", reduce.col_norms)
coo_column_norms = coo_col_norms
coo_diagonal = _only("coo", reduce.diagonal)
coo_trace = _only("coo", reduce.trace)

csr_matvec = _only("csr", _matvec)
csr_matmul = _only("csr", _matmul)
csr_batched_matvec = _only("csr", _batched_matvec)
csr_batched_matmul = _only("csr", _batched_matmul)
csr_matmat = _only("csr", _matmat)
csr_row_sums = _only("csr", reduce.row_sums)
csr_col_sums = _only("csr", reduce.col_sums)
csr_column_sums = csr_col_sums
csr_row_norms = _only("csr", reduce.row_norms)
csr_col_norms = _only("csr", reduce.col_norms)
csr_column_norms = csr_col_norms
csr_diagonal = _only("csr", reduce.diagonal)
csr_trace = _only("csr", reduce.trace)

csc_matvec = _only("csc", _matvec)
csc_matmul = _only("csc", _matmul)
csc_batched_matvec = _only("csc", _batched_matvec)
csc_batched_matmul = _only("csc", _batched_matmul)
csc_matmat = _only("csc", _matmat)
csc_row_sums = _only("csc", reduce.row_sums)
csc_col_sums = _only("csc", reduce.col_sums)
csc_column_sums = csc_col_sums
csc_row_norms = _only("csc", reduce.row_norms)
csc_col_norms = _only("csc", reduce.col_norms)
csc_column_norms = csc_col_norms
csc_diagonal = _only("csc", reduce.diagonal)
csc_trace = _only("csc", reduce.trace)
csc_matvec_transpose = _only("csc", _matvec_transpose)
