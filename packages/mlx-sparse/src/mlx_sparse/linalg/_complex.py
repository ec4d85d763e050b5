"""Complex solves in double precision, on real and imaginary parts."""

from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import require_choice

from .._base.dtypes import as_floating
from .._base.plans import apply_plan, join_values
from .._base.stored import SparseArray, require_sparse
from .._ops.scipy import is_scipy, wrap_scipy
from ._arguments import as_columns, require_square

_NAME = "spsolve_complex"


def _as_part(part: Any, name: str) -> SparseArray:
    a = (
        wrap_scipy(part, None, _NAME, double=True)
        if is_scipy(part)
        else require_sparse(part, _NAME)
    )
    return a.with_data(as_floating(a.data, _NAME, name, mx.float64))


def _on_one_pattern(a: SparseArray, b: SparseArray) -> tuple[kernels.Pattern, mx.array, mx.array]:
    if a.shape != b.shape:
        raise ValueError(
            f"[{_NAME}] the parts must have one shape but have {a.shape} and {b.shape}."
        )
    if a.pattern == b.pattern:
        return a.pattern, a.data, b.data
    for part in (a, b):
        part.pattern.require_readable(_NAME)
    union, plan = kernels.union_pattern([a.pattern, b.pattern])
    first = join_values([a.data, mx.zeros(b.nnz, b.dtype)], _NAME)
    second = join_values([mx.zeros(a.nnz, a.dtype), b.data], _NAME)
    return union, apply_plan(plan, first), apply_plan(plan, second)


def spsolve_complex(
    a_real: Any, a_imag: Any, b_real: Any, b_imag: Any, *, method: str = "auto"
) -> tuple[mx.array, mx.array]:
    """Solve a complex system A x = b in double precision, which MLX's complex64 cannot hold.

    A is factored as a complex matrix, on the CPU. Batches, derivatives, transforms and failures are
    as for `spsolve`. Every part becomes float64.

    Args:
        a_real: The real part of A: a sparse array of shape ``(n, n)``, whose values may be a batch.
        a_imag: Its imaginary part, on the same pattern or another.
        b_real: The real part of b, of shape ``(n,)`` or ``(..., n, k)``.
        b_imag: Its imaginary part, of the same shape but for batch axes.
        method: "auto", "lu" or "klu", as for `spsolve`.

    Returns:
        The real and the imaginary part of x, each of shape ``(..., n)`` or ``(..., n, k)``.

    Example:
        >>> G, C = ms.diags([1.0, 2.0]), ms.diags([1.0, 0.0])
        >>> real, imag = ms.linalg.spsolve_complex(G, C, [2.0, 2.0], [0.0, 0.0])
        >>> real.tolist(), imag.tolist()
        ([1.0, 1.0], [-1.0, 0.0])
    """
    require_choice(method, ("auto", "klu", "lu"), _NAME, "method")
    with mx.stream(mx.cpu):
        pattern, *values = _on_one_pattern(_as_part(a_real, "a_real"), _as_part(a_imag, "a_imag"))
        n = require_square(pattern.shape, _NAME)
        real = as_floating(b_real, _NAME, "b_real", mx.float64)
        imag = as_floating(b_imag, _NAME, "b_imag", mx.float64)
        if real.shape[-2:] != imag.shape[-2:]:
            raise ValueError(
                f"[{_NAME}] the parts of b must have one shape but have {real.shape} and "
                f"{imag.shape}."
            )
        (real, restore), (imag, _) = (as_columns(b, n, b.dtype, _NAME) for b in (real, imag))
        factors = kernels.factor(pattern, values[0], method, imag=values[1])
        x = factors.solve(mx.concatenate(list(mx.broadcast_arrays(real, imag)), axis=-2))
        factors.check(_NAME)
        return restore(x[..., :n, :]), restore(x[..., n:, :])
