"""The Chebyshev polynomial preconditioner."""

from typing import Any

import mlx.core as mx

from mlx_sparse_kernels.arguments import as_integer

from ..._array import SparseArray
from .._arguments import as_number, is_known_false, read
from .._linear_map import Arrays, LinearMap, sparse_map
from .base import Preconditioner, square_matrix


class ChebyshevPreconditioner(Preconditioner):
    """A polynomial in a matrix as its preconditioner, as `chebyshev` returns it.

    Attributes:
        A: The matrix.
        degree: The number of steps.
        lambda_min: The lower bound of the eigenvalues, given or estimated.
        lambda_max: The upper bound.

    Example:
        >>> M = ms.linalg.preconditioners.chebyshev(ms.diags([1.0, 30.0]))
        >>> M.lambda_min, M.lambda_max
        (1.0, 30.0)
    """

    kind = "chebyshev"
    is_symmetric = is_positive_definite = True
    A: SparseArray
    degree: int
    lambda_min: Any
    lambda_max: Any


def chebyshev(
    A: SparseArray,
    *,
    degree: int = 2,
    lambda_min: float | None = None,
    lambda_max: float | None = None,
    estimate: bool = True,
) -> ChebyshevPreconditioner:
    """Build a preconditioner from a few steps of Chebyshev iteration.

    It needs only products, and so suits a GPU. It works best on eigenvalues between the two bounds,
    and stays positive definite if none is above `lambda_max`.

    Args:
        A: A Hermitian positive definite sparse array of shape ``(n, n)``.
        degree: The number of steps. Each after the first costs one product.
        lambda_min: By default a thirtieth of `lambda_max`.
        lambda_max: By default the largest sum of magnitudes in a row.
        estimate: If False, both bounds must be given.

    Returns:
        A `ChebyshevPreconditioner`.

    Example:
        >>> A, b = ms.diags([-1.0, 2.1, -1.0], [-1, 0, 1], shape=(200, 200)), mx.ones(200)
        >>> M = ms.linalg.preconditioners.chebyshev(A, degree=4)
        >>> [ms.linalg.cg(A, b, maxiter=20, M=m, return_info=True)[1].converged for m in (None, M)]
        [False, True]
    """
    matrix = square_matrix(A, "chebyshev")
    steps = as_integer(degree, "chebyshev", "degree", least=1)
    if not estimate and None in (lambda_min, lambda_max):
        raise ValueError("[chebyshev] estimate=False needs both lambda_min and lambda_max.")
    sums = matrix.with_data(mx.abs(matrix.data)) @ mx.ones(A.shape[0])
    if lambda_max is None:
        high = mx.max(sums, axis=-1) if A.shape[0] else mx.array(1.0)
    else:
        high = mx.array(as_number(lambda_max, "chebyshev", "lambda_max"), dtype=sums.dtype)
    low = high / 30
    if lambda_min is not None:
        low = mx.array(as_number(lambda_min, "chebyshev", "lambda_min"), dtype=sums.dtype)
    if is_known_false((low > 0) & (low < high)):
        raise ValueError(
            f"[chebyshev] needs 0 < lambda_min < lambda_max but has {low.tolist()} and "
            f"{high.tolist()}."
        )
    product = sparse_map(matrix)

    def action(params: Arrays, r: mx.array) -> mx.array:
        low, high = (bound[..., None][..., None] for bound in params[:2])
        center, radius = (high + low) / 2, (high - low) / 2
        rho, dtype = radius / center, r.dtype
        x = d = r / center
        for _ in range(steps - 1):
            r = r - product.forward(params[2:], d)
            previous, rho = rho, 1 / (2 * center / radius - rho)
            d = rho * previous * d + 2 * rho / radius * r
            x = x + d
        return x.astype(dtype)

    polynomial = LinearMap(action, action, (low, high, *product.params))
    M = ChebyshevPreconditioner(polynomial, A.shape[0], matrix.dtype, A.nnz, A=matrix, degree=steps)
    M.lambda_min, M.lambda_max = (bound if bound.ndim else read(bound) for bound in (low, high))
    return M
