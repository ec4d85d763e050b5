"""Preconditioners from functions, operators and other objects."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mlx.core as mx
import numpy as np

from ..._base.dtypes import to_numpy
from ..._base.stored import issparse
from ..._ops.scipy import is_scipy
from .._arguments import as_matrix, require_square
from .._direct import FactorizedSolve
from .._linear_map import Arrays
from .._operator import LinearOperator, aslinearoperator, operator_map
from .base import Preconditioner, size_of
from .diagonal import identity
from .exact import exact, from_factorized


class CallablePreconditioner(Preconditioner):
    """A function or an operator as a preconditioner, as `aspreconditioner` returns it.

    Attributes:
        apply: The function, or the operator's `matvec`.

    Example:
        >>> ms.linalg.preconditioners.aspreconditioner(lambda x: x / 2, (3, 3))
        CallablePreconditioner(shape=(3, 3), nnz=-1)
    """

    kind = "callable"
    apply: Callable[[mx.array], mx.array]


def _wrap(operator: LinearOperator, apply: Any) -> CallablePreconditioner:
    action = operator_map(operator)
    has_adjoint = True

    def backward(params: Arrays, y: mx.array) -> mx.array:
        # A function that goes through NumPy has no adjoint to derive. It is used in its place,
        # since any preconditioner leads to the same solution.
        nonlocal has_adjoint
        if has_adjoint:
            try:
                return action.backward(params, y)
            except NotImplementedError:
                has_adjoint = False
        return action.forward(params, y)

    size, dtype = require_square(operator.shape, "aspreconditioner"), operator.dtype or mx.float32
    return CallablePreconditioner(replace(action, backward=backward), size, dtype, -1, apply=apply)


def _on_numpy(function: Callable[[Any], Any]) -> Callable[[mx.array], Any]:
    """For SciPy's factorizations, which take no other arrays."""
    return lambda x: function(to_numpy(x))


def aspreconditioner(M: Any, A: Any = None, *, assume_inverse: bool = True) -> Preconditioner:
    """Build a preconditioner from anything that applies an approximate inverse.

    The iterative solvers call this on their `M`.

    Args:
        M: None, a preconditioner, a factorization, a matrix or `LinearOperator` to multiply by, an
            object with `solve`, or a function of a vector ``(n,)``.
        A: The matrix or its shape. Needed if M has no shape, and otherwise checked against it.
        assume_inverse: If False, a sparse M approximates A itself, and is factored.

    Returns:
        A `Preconditioner` of shape ``(n, n)``, which is M itself if that is one.

    Example:
        >>> M = ms.linalg.preconditioners.aspreconditioner(lambda x: x / 2, (2, 2))
        >>> M(mx.ones(2)).tolist()
        [0.5, 0.5]
    """
    result: Preconditioner
    if isinstance(M, Preconditioner):
        result = M
    elif isinstance(M, FactorizedSolve):
        result = from_factorized(M)
    elif not assume_inverse and M is not None:
        result = exact(as_matrix(M, "aspreconditioner"))
    elif issparse(M) or is_scipy(M) or isinstance(M, LinearOperator | mx.array | np.ndarray):
        operator = aslinearoperator(M)
        result = _wrap(operator, operator.matvec)
    else:
        function = getattr(M, "solve", M)
        if M is not None and not callable(function):
            raise TypeError(
                "[aspreconditioner] M must be a preconditioner, a factorization, an operator or a "
                f"function, but is {type(M).__name__}."
            )
        if A is None and not hasattr(M, "shape"):
            raise ValueError("[aspreconditioner] M has no shape, so A must be given.")
        size = size_of(M if hasattr(M, "shape") else A, "aspreconditioner")
        shape = size, size
        if type(getattr(function, "__self__", None)).__name__ == "SuperLU":
            function = _on_numpy(function)
        result = identity(size) if M is None else _wrap(LinearOperator(shape, function), function)
    if A is not None and (size := size_of(A, "aspreconditioner")) != result.shape[0]:
        raise ValueError(
            f"[aspreconditioner] M must have shape {size, size} but has shape {result.shape}."
        )
    return result
