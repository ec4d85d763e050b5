"""The plain Lanczos process, in MLX."""

from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_integer
from mlx_sparse_kernels.tracing import is_traced

from .._arguments import epsilon, is_known_false, require_square, working_type
from .._iterative.method import safe_ratio
from .._operator import Operator
from .driver import prepare, start_vector, to_mlx


def lanczos(
    A: Operator, k: int, *, v0: Any = None, reorthogonalize: bool = True, return_basis: bool = True
) -> tuple[mx.array, ...]:
    """k steps of the Lanczos process on a Hermitian matrix. Every transform works through it.

    Returns:
        alphas (k,), betas (k,) and the basis Q (n, k), or the first two. Q^H A Q is tridiagonal,
        with alphas on its diagonal and betas[:-1] beside it. The last beta is what Q lacks of an
        invariant subspace: times the last entry of an eigenvector of the tridiagonal matrix, it is
        the residual of that Ritz pair. After a zero beta, the process goes on in a new direction.
    """
    operator, action, probe = prepare(A, "lanczos")
    n = require_square(operator.shape, "lanczos")
    if not 0 < as_integer(k, "lanczos", "k") <= n:
        raise ValueError(f"[lanczos] k must be from 1 to {n} but is {k}.")
    start = start_vector(v0, n, working_type(probe.dtype), "lanczos")[:, None]
    inner, rng = kernels.column_inner, np.random.default_rng(1)

    def orthogonalized(w: mx.array, against: list[mx.array]) -> mx.array:
        for q in against:
            overlap = inner(q, w)
            w = kernels.column_combine(mx.ones_like(overlap), w, -overlap, q)
        return w

    def normalized(w: mx.array) -> tuple[mx.array, mx.array]:
        """The direction and the length, with no square that leaves the range of the type."""
        largest = mx.stop_gradient(mx.max(mx.abs(w)))
        shares = w * safe_ratio(1.0, largest)
        length = mx.sqrt(mx.real(inner(shares, shares)))
        return shares * safe_ratio(1.0, length), largest * length

    basis, alphas, betas = [normalized(start)[0]], [], []
    for step in range(k):
        product = action(basis[-1])
        alphas.append(mx.real(inner(basis[-1], product)))
        w = orthogonalized(product, basis[-2:] + basis * reorthogonalize)
        ended = mx.stop_gradient(normalized(w)[1] <= 10 * epsilon(w.dtype) * normalized(product)[1])
        if is_known_false(~ended) or is_traced(ended):
            drawn = to_mlx(rng.standard_normal((n, 1)), w.dtype)
            w = mx.where(ended, drawn if step + 1 == k else orthogonalized(drawn, basis * 2), w)
        direction, length = normalized(w)
        betas.append(mx.where(ended, 0, length))
        basis.append(direction)
    diagonals = mx.concatenate(alphas).flatten(), mx.concatenate(betas).flatten()
    return (*diagonals, mx.concatenate(basis[:-1], axis=1)) if return_basis else diagonals
