"""The plain Lanczos process, in MLX."""

from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.tracing import is_traced

from .._arguments import epsilon, is_known_false, require_square, working_type
from .._iterative.method import safe_ratio
from .._operator import Operator, operator_map
from .host import to_mlx
from .problem import as_single_operator, probe, require_k, start_vector


def lanczos(
    A: Operator, k: int, *, v0: Any = None, reorthogonalize: bool = True, return_basis: bool = True
) -> tuple[mx.array, ...]:
    """Run k steps of the Lanczos process on a Hermitian matrix.

    Every transform of MLX works through it. After a zero beta, it continues from a random vector.

    Args:
        A: A sparse array or a `LinearOperator` of shape ``(n, n)``.
        k: The number of steps.
        v0: The first vector, of shape ``(n,)``; by default a fixed random one.
        reorthogonalize: Orthogonalize each vector against all earlier ones, and not only the last
            two.
        return_basis: If False, leave out Q.

    Returns:
        alphas ``(k,)``, betas ``(k,)`` and the basis Q ``(n, k)``. Qᴴ A Q is tridiagonal, with
        alphas on its diagonal and `betas[:-1]` beside it. The last beta is Q's distance from an
        invariant subspace. Times the last entry of an eigenvector of the tridiagonal matrix, it is
        the residual of that Ritz pair.

    Example:
        >>> A = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(5, 5))
        >>> alphas, betas, Q = ms.linalg.lanczos(A, 2, v0=mx.eye(5)[0])
        >>> alphas.tolist(), betas.tolist(), Q.shape
        ([2.0, 2.0], [1.0, 1.0], (5, 2))
    """
    operator = as_single_operator(A, "lanczos")
    action = operator_map(operator)
    n = require_square(operator.shape, "lanczos")
    require_k(k, n, "lanczos")
    start = start_vector(v0, n, working_type(probe(operator).dtype), "lanczos")[:, None]
    inner, rng = kernels.column_inner, np.random.default_rng(1)

    def orthogonalized(w: mx.array, against: list[mx.array]) -> mx.array:
        for q in against:
            overlap = inner(q, w)
            w = kernels.column_combine(mx.ones_like(overlap), w, -overlap, q)
        return w

    def normalized(w: mx.array) -> tuple[mx.array, mx.array]:
        """The direction and the length, with no square that leaves the range of the type."""
        largest = mx.stop_gradient(mx.max(mx.abs(w)))
        scaled = w * safe_ratio(1.0, largest)
        length = mx.sqrt(mx.real(inner(scaled, scaled)))
        return scaled * safe_ratio(1.0, length), largest * length

    basis, alphas, betas = [normalized(start)[0]], [], []
    for step in range(k):
        product = action(basis[-1])
        alphas.append(mx.real(inner(basis[-1], product)))
        w = orthogonalized(product, basis[-2:] + basis * reorthogonalize)
        breakdown = mx.stop_gradient(
            normalized(w)[1] <= 10 * epsilon(w.dtype) * normalized(product)[1]
        )
        if is_known_false(~breakdown) or is_traced(breakdown):
            drawn = to_mlx(rng.standard_normal((n, 1)), w.dtype)
            w = mx.where(breakdown, drawn if step + 1 == k else orthogonalized(drawn, basis * 2), w)
        direction, length = normalized(w)
        betas.append(mx.where(breakdown, 0, length))
        basis.append(direction)
    diagonals = mx.concatenate(alphas).flatten(), mx.concatenate(betas).flatten()
    return (*diagonals, mx.concatenate(basis[:-1], axis=1)) if return_basis else diagonals
