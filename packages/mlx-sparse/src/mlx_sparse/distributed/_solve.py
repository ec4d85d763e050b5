"""Conjugate gradients over ranks: the ordinary solver, with inner products summed over them."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from ..linalg import LinearOperator
from ..linalg._arguments import require_square
from ..linalg._iterative.cg import CG
from ..linalg._iterative.problem import prepare
from ..linalg._linear_map import on_matrices
from ._array import DistributedArray
from ._exchange import evaluated


def cg(
    A: DistributedArray,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[mx.array], object] | None = None,
    return_info: bool = False,
) -> tuple[mx.array, Any]:
    """Solve a distributed Hermitian positive definite system by conjugate gradients.

    All ranks must call it with the same settings, outside `mx.compile` and `mx.vmap`.

    Args:
        A: A `DistributedArray` of shape ``(n, n)``.
        b: This rank's rows of the right-hand side, of shape ``(rows,)`` or ``(rows, k)``.
        x0: This rank's rows of the initial guess; zero by default.
        rtol, atol, maxiter: As in `linalg.cg`, for the whole system.
        M: A preconditioner for this rank's rows alone. Build it from `A.diagonal_block()`.
        callback: Called with this rank's rows of x after each iteration.
        return_info: Give a `linalg.SolverInfo` in place of the status.

    Returns:
        This rank's rows of x, and the status of the whole system, as from `linalg.cg`.

    Example:
        >>> A = ms.distributed.shard(ms.diags([1.0, 2.0, 4.0]))
        >>> M = ms.linalg.preconditioners.jacobi(A.diagonal_block())
        >>> x, status = ms.distributed.cg(A, mx.ones(3)[A.rows], M=M)
        >>> [round(value, 4) for value in ms.distributed.gather(x).tolist()], status
        ([1.0, 0.5, 0.25], 0)
    """
    if not isinstance(A, DistributedArray):
        raise TypeError(f"[cg] A must be a DistributedArray but is {type(A).__name__}.")
    size = require_square(A.shape, "cg")

    def product(values: mx.array, x: mx.array) -> mx.array:
        return A.with_data(values) @ x

    def adjoint(values: tuple[mx.array, ...], y: mx.array) -> mx.array:
        return on_matrices((A.with_data(mx.conj(values[0])).T).__matmul__, y)

    def reduce(sums: mx.array) -> mx.array:
        return evaluated(mx.distributed.all_sum(sums, group=A.group))

    own = A.rows.stop - A.rows.start
    operator = LinearOperator((own, own), product, matmat=product, dtype=A.dtype, params=A.data)
    # A is its own adjoint, but a change in one entry is not, and second derivatives see that.
    problem = prepare(
        CG, operator, b, x0, M, rtol, atol, maxiter, reduce=reduce, adjoint=adjoint, size=size
    )
    return problem.solve(callback, return_info)
