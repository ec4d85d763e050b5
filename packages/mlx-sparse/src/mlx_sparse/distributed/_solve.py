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
    """`linalg.cg` for a distributed matrix. All ranks must call it with the same settings.

    `b`, `x0` and the solution are this rank's rows. Tolerances and the status are those of the
    whole system. `M` acts on this rank's rows alone; build it from `A.diagonal_block()`.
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
