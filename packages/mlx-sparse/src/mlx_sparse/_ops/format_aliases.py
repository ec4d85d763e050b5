"""Functions that accept only one format. Each is an alias of a method or an operator."""

import functools
import inspect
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


def _alias_doc(text: str, name: str, format: str, call: str, output: str) -> str:
    """A method's docstring, with the array as an argument and with an example."""
    head, _, result = text.partition("\n\nReturns:")
    summary, _, arguments = head.partition("\n\nArgs:")
    return f"""{summary}

Args:
    a: A `{format.upper()}Array` of shape ``(m, n)``. Another format raises `TypeError`.{arguments}

Returns:{result}

Example:
    >>> A = ms.{format}_array([[3.0, 4.0], [0.0, 3.0]])
    >>> ms.{name}{call}.tolist()
    {output}
"""


def _only(
    format: str, function: Callable[Concatenate[SparseArray, _P], _R], call: str, output: str
) -> Callable[..., _R]:
    """The function for one format. `call` and `output` make the example in its docstring."""
    name = f"{format}_{function.__name__.lstrip('_')}"

    @functools.wraps(function, assigned=())
    def alias(a: SparseArray, *args: Any, **kwargs: Any) -> _R:
        _require_format(format, a, name)
        return function(as_numbers(a), *args, **kwargs)

    alias.__name__ = alias.__qualname__ = name
    alias.__doc__ = _alias_doc(inspect.getdoc(function) or "", name, format, call, output)
    return alias


def _per_format(
    function: Callable[Concatenate[SparseArray, _P], _R], call: str, output: str
) -> list[Callable[..., _R]]:
    return [_only(format, function, call, output) for format in FORMATS]


def _dense(a: SparseArray, x: Any, operation: str, rank: int, exact: bool = False) -> mx.array:
    dense = as_operand(x, a.dtype, operation, "the dense operand")
    if dense.ndim < rank or (exact and dense.ndim > rank):
        wanted = rank if exact else f"at least {rank}"
        raise ValueError(
            f"[{operation}] the dense operand must have rank {wanted} but has shape {dense.shape}."
        )
    return dense


def _matvec(a: SparseArray, x: Any) -> Any:
    """Multiply by a dense vector, as `a @ x` does.

    Args:
        x: Of shape ``(n,)``.

    Returns:
        A dense array of shape ``(..., m)``.
    """
    return a @ _dense(a, x, "matvec", 1, exact=True)


def _matvec_transpose(a: SparseArray, x: Any) -> Any:
    """Multiply the transpose by a dense vector, as `a.T @ x` does.

    Args:
        x: Of shape ``(m,)``.

    Returns:
        A dense array of shape ``(..., n)``.
    """
    return _matvec(a.T, x)


def _matmul(a: SparseArray, rhs: Any) -> Any:
    """Multiply by a dense matrix, as `a @ rhs` does.

    Args:
        rhs: Of shape ``(..., n, k)``.

    Returns:
        A dense array of shape ``(..., m, k)``.
    """
    return a @ _dense(a, rhs, "matmul", 2)


def _batched_matvec(a: SparseArray, rhs: Any) -> Any:
    """Multiply by each of a batch of dense vectors.

    Args:
        rhs: Of shape ``(..., n)``, with at least two axes.

    Returns:
        A dense array of shape ``(..., m)``.
    """
    return (a @ _dense(a, rhs, "batched_matvec", 2)[..., None]).squeeze(-1)


def _batched_matmul(a: SparseArray, rhs: Any) -> Any:
    """Multiply by each of a batch of dense matrices, as `a @ rhs` does.

    Args:
        rhs: Of shape ``(..., n, k)``, with at least three axes.

    Returns:
        A dense array of shape ``(..., m, k)``.
    """
    return a @ _dense(a, rhs, "batched_matmul", 3)


def _matmat(a: SparseArray, rhs: SparseArray) -> Any:
    """Multiply by another sparse array, as `a @ rhs` does.

    Args:
        rhs: Of shape ``(n, k)``, in the same format.

    Returns:
        A sparse array of shape ``(m, k)`` in that format, sorted and without duplicates.
    """
    _require_format(a.format, rhs, f"{a.format}_matmat")
    return a @ rhs


coo_matvec, csr_matvec, csc_matvec = _per_format(_matvec, "(A, mx.ones(2))", "[7.0, 3.0]")
coo_matmul, csr_matmul, csc_matmul = _per_format(_matmul, "(A, mx.ones((2, 1)))", "[[7.0], [3.0]]")
coo_batched_matvec, csr_batched_matvec, csc_batched_matvec = _per_format(
    _batched_matvec, "(A, [[1.0, 1.0], [1.0, 0.0]])", "[[7.0, 3.0], [3.0, 0.0]]"
)
coo_batched_matmul, csr_batched_matmul, csc_batched_matmul = _per_format(
    _batched_matmul, "(A, mx.ones((1, 2, 1)))", "[[[7.0], [3.0]]]"
)
coo_matmat, csr_matmat, csc_matmat = _per_format(
    _matmat, "(A, A).todense()", "[[9.0, 24.0], [0.0, 9.0]]"
)
coo_row_sums, csr_row_sums, csc_row_sums = _per_format(reduce.row_sums, "(A)", "[7.0, 3.0]")
coo_col_sums, csr_col_sums, csc_col_sums = _per_format(reduce.col_sums, "(A)", "[3.0, 7.0]")
coo_row_norms, csr_row_norms, csc_row_norms = _per_format(reduce.row_norms, "(A)", "[5.0, 3.0]")
coo_col_norms, csr_col_norms, csc_col_norms = _per_format(reduce.col_norms, "(A)", "[3.0, 5.0]")
coo_diagonal, csr_diagonal, csc_diagonal = _per_format(reduce.diagonal, "(A)", "[3.0, 3.0]")
coo_trace, csr_trace, csc_trace = _per_format(reduce.trace, "(A)", "6.0")
coo_column_sums, csr_column_sums, csc_column_sums = coo_col_sums, csr_col_sums, csc_col_sums
coo_column_norms, csr_column_norms, csc_column_norms = coo_col_norms, csr_col_norms, csc_col_norms
csc_matvec_transpose = _only("csc", _matvec_transpose, "(A, mx.ones(2))", "[3.0, 7.0]")
