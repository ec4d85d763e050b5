"""Preconditioners that scale each row."""

import math
from collections.abc import Sequence
from typing import Any, Self

import mlx.core as mx

from mlx_sparse_kernels.arguments import require_choice

from ..._array import SparseArray
from ..._base.dtypes import as_operand
from .._arguments import as_number, is_known_false, read, working_type
from .._linear_map import LinearMap, diagonal_map
from .base import Preconditioner, size_of, square_matrix


class IdentityPreconditioner(Preconditioner):
    """A preconditioner that changes nothing, as `identity` returns it.

    Example:
        >>> ms.linalg.preconditioners.identity(3)
        IdentityPreconditioner(shape=(3, 3), nnz=0)
    """

    kind = "identity"
    is_symmetric = is_positive_definite = True


class DiagonalPreconditioner(Preconditioner):
    """A preconditioner that scales each row, as `diagonal` returns it.

    Attributes:
        inverse_diagonal: What it multiplies by, of shape ``(..., n)``.

    Example:
        >>> ms.linalg.preconditioners.diagonal([2.0, 4.0]).inverse_diagonal.tolist()
        [0.5, 0.25]
    """

    kind = "diagonal"
    is_symmetric = True
    inverse_diagonal: mx.array

    @classmethod
    def _from_inverse(cls, inverse: mx.array, **details: Any) -> Self:
        if is_known_false(mx.isfinite(mx.abs(inverse))):
            raise ValueError(f"[{cls.kind}] the diagonal must be finite but holds NaN or inf.")
        action = diagonal_map(inverse)
        size, details["inverse_diagonal"] = inverse.shape[-1], inverse
        positive = read(mx.all(_is_positive(inverse))) is True
        return cls(action, size, inverse.dtype, size, is_positive_definite=positive, **details)

    def _is_indefinite(self) -> bool:
        return is_known_false(_is_positive(self.inverse_diagonal))


class JacobiPreconditioner(DiagonalPreconditioner):
    """A preconditioner that divides by a matrix's diagonal, as `jacobi` returns it.

    It keeps the arguments of `jacobi` as attributes, with `check` as `checked`.

    Attributes:
        positive_diagonal: Whether every divisor is known to be positive.

    Example:
        >>> ms.linalg.preconditioners.jacobi(ms.diags([2.0, -4.0])).positive_diagonal
        False
    """

    kind = "jacobi"
    omega: float
    shift: float
    zero_policy: str
    zero_atol: float
    checked: bool
    positive_diagonal: bool


def _is_positive(values: mx.array) -> mx.array:
    # A Hermitian product leaves rounding errors in the imaginary part of its diagonal.
    return mx.real(values) > 1e4 * mx.abs(mx.imag(values))


def identity(A_or_shape: Any, *, dtype: mx.Dtype | None = None) -> IdentityPreconditioner:
    """Build a preconditioner that changes nothing.

    Args:
        A_or_shape: A square matrix, its shape ``(n, n)``, or n.
        dtype: The type that it reports; float32 by default.

    Returns:
        An `IdentityPreconditioner`.

    Example:
        >>> ms.linalg.preconditioners.identity(2)([3.0, 4.0]).tolist()
        [3.0, 4.0]
    """
    action = LinearMap(lambda _, x: x, lambda _, x: x)
    return IdentityPreconditioner(action, size_of(A_or_shape, "identity"), dtype or mx.float32, 0)


def _reciprocal(values: mx.array, zero_atol: Any, operation: str, unit: bool = False) -> mx.array:
    zero = mx.abs(values) <= as_number(zero_atol, operation, "zero_atol", 0)
    if not unit and is_known_false(~zero):
        row = int(mx.argmax(zero)) % values.shape[-1]
        raise ValueError(f"[{operation}] the diagonal must have no zero, but has one in row {row}.")
    return 1 / mx.where(zero, 1 if unit else math.nan, values)


def diagonal(
    inv_diag_or_diag: Any,
    *,
    inverse: bool = False,
    shape: Sequence[int] | None = None,
    dtype: mx.Dtype | None = None,
    zero_atol: float = 0.0,
) -> DiagonalPreconditioner:
    """Build a preconditioner that divides by a given diagonal.

    Args:
        inv_diag_or_diag: The diagonal, of shape ``(..., n)``.
        inverse: The values are already inverted, so multiply by them.
        shape: ``(n, n)``, to check the length against.
        dtype: The narrowest type to keep the values in; float32 by default.
        zero_atol: A divisor of at most this magnitude raises `ValueError`.

    Returns:
        A `DiagonalPreconditioner`.

    Example:
        >>> ms.linalg.preconditioners.diagonal([2.0, 4.0])(mx.ones(2)).tolist()
        [0.5, 0.25]
    """
    values = as_operand(inv_diag_or_diag, dtype or mx.float32, "diagonal", "the diagonal")
    if values.ndim == 0 or (shape is not None and size_of(shape, "diagonal") != values.shape[-1]):
        raise ValueError(
            f"[diagonal] needs one value for each row of {shape or 'A'} "
            f"but got shape {values.shape}."
        )
    values = values.astype(working_type(values.dtype, dtype or mx.float32))
    values = values if inverse else _reciprocal(values, zero_atol, "diagonal")
    return DiagonalPreconditioner._from_inverse(values)


def jacobi(
    A: SparseArray,
    *,
    omega: float = 1.0,
    shift: float = 0.0,
    zero_policy: str = "raise",
    zero_atol: float = 0.0,
    check: bool = False,
) -> JacobiPreconditioner:
    """Build a preconditioner that divides by the diagonal of A.

    Args:
        A: A sparse array of shape ``(n, n)``.
        omega: A positive weight. The preconditioner multiplies by omega / (diagonal + shift).
        shift: Added to the diagonal.
        zero_policy: For a divisor that is zero, "raise" raises `ValueError` and "unit" takes one.
        zero_atol: The magnitude up to which a divisor counts as zero.
        check: Raise `ValueError` unless every divisor is positive, as `cg` and `minres` need.

    Returns:
        A `JacobiPreconditioner`.

    Example:
        >>> M = ms.linalg.preconditioners.jacobi(ms.csr_array([[2.0, 1.0], [1.0, 4.0]]))
        >>> M(mx.ones(2)).tolist()
        [0.5, 0.25]
    """
    require_choice(zero_policy, ("raise", "unit"), "jacobi", "zero_policy")
    if as_number(omega, "jacobi", "omega") <= 0:
        raise ValueError(f"[jacobi] omega must be positive but is {omega}.")
    divisors = square_matrix(A, "jacobi").diagonal() + as_number(shift, "jacobi", "shift")
    inverse = omega * _reciprocal(divisors, zero_atol, "jacobi", zero_policy == "unit")
    if check and is_known_false(_is_positive(inverse)):
        raise ValueError("[jacobi] check=True needs a positive diagonal, but this one is not.")
    M = JacobiPreconditioner._from_inverse(inverse, omega=omega, shift=shift, checked=check)
    M.zero_atol, M.zero_policy, M.positive_diagonal = zero_atol, zero_policy, M.is_positive_definite
    return M
