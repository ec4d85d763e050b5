"""Approximate inverses, and the functions that build them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

import mlx_sparse_kernels as kernels

from .._array import SparseArray
from .._assemble import tril, triu
from .._core import issparse, require_sparse
from .._interop import is_scipy
from .._values import as_operand
from ._arguments import (
    as_columns,
    as_count,
    as_number,
    is_known_false,
    read,
    require_choice,
    require_square,
    working_type,
)
from ._direct import FactorizedSolve, factorized, solve_columns
from ._map import Arrays, Map, sparse_map
from ._operator import LinearOperator, aslinearoperator, operator_map


class Preconditioner:
    """An approximate inverse. Build one with a function of this module. Calling it is `solve`.

    Attributes:
        kind: A short name, such as "jacobi".
        shape: (n, n).
        dtype: The type of the values that it stores.
        nnz: Their number, or -1 if that is unknown.
        is_symmetric: Whether it is known to be symmetric, so False may mean unknown.
        is_positive_definite: Likewise.
    """

    kind: str
    is_symmetric = False
    is_positive_definite = False

    def __init__(self, action: Map, size: int, dtype: mx.Dtype, nnz: int, **details: Any) -> None:
        self._map = action
        self.shape = size, size
        self.dtype = dtype
        self.nnz = nnz
        vars(self).update(details)

    def solve(self, x: Any) -> mx.array:
        """The approximate inverse times (n,) or (..., n, k)."""
        columns, restore = as_columns(x, self.shape[0], self.dtype, self.kind, "x")
        if is_known_false(mx.isfinite(mx.abs(columns))):
            raise ValueError(f"[{self.kind}] x must be finite but holds NaN or infinity.")
        return restore(self._map(columns.astype(working_type(columns.dtype, self.dtype))))

    __call__ = solve

    def _is_indefinite(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, nnz={self.nnz})"


class IdentityPreconditioner(Preconditioner):
    """The result of `identity`."""

    kind = "identity"
    is_symmetric = is_positive_definite = True


class DiagonalPreconditioner(Preconditioner):
    """The result of `diagonal`. It multiplies by its `inverse_diagonal`."""

    kind = "diagonal"
    is_symmetric = True
    inverse_diagonal: mx.array

    def _is_indefinite(self) -> bool:
        return is_known_false(_is_positive(self.inverse_diagonal))


class JacobiPreconditioner(DiagonalPreconditioner):
    """The result of `jacobi`, with its arguments and whether it has a `positive_diagonal`."""

    kind = "jacobi"
    omega: float
    shift: float
    zero_policy: str
    zero_atol: float
    checked: bool
    positive_diagonal: bool


class ILU0Preconditioner(Preconditioner):
    """The result of `ilu0`. `L` and `U` are CSR, and `L` stores its diagonal of ones."""

    kind = "ilu0"
    L: SparseArray
    U: SparseArray
    nnz_L: int
    nnz_U: int
    shift: float


class IC0Preconditioner(Preconditioner):
    """The result of `ichol0`. `L` is lower triangular CSR, and `L @ L.H` approximates A."""

    kind = "ichol0"
    is_symmetric = is_positive_definite = True
    L: SparseArray
    nnz_L: int
    shift: float


class ChebyshevPreconditioner(Preconditioner):
    """The result of `chebyshev`, with the bounds that it was given or estimated."""

    kind = "chebyshev"
    is_symmetric = is_positive_definite = True
    A: SparseArray
    degree: int
    lambda_min: Any
    lambda_max: Any


class ExactFactorPreconditioner(Preconditioner):
    """The result of `exact` or `from_factorized`. `solver` holds the factors."""

    kind = "exact"
    solver: FactorizedSolve
    method: str


class CallablePreconditioner(Preconditioner):
    """What `aspreconditioner` makes of a function or an operator, which it holds as `apply`."""

    kind = "callable"
    apply: Callable[[mx.array], mx.array]


def _size_of(A_or_shape: Any, operation: str) -> int:
    shape = getattr(A_or_shape, "shape", A_or_shape)
    if not isinstance(shape, Sequence):
        return as_count(shape, operation, "the size")
    if len(shape) != 2:
        raise ValueError(f"[{operation}] the shape must be two integers but is {shape!r}.")
    return as_count(require_square((shape[0], shape[1]), operation), operation, "the size")


def _is_positive(values: mx.array) -> mx.array:
    # A Hermitian product leaves rounding errors in the imaginary part of its diagonal.
    return mx.real(values) > 1e4 * mx.abs(mx.imag(values))


def _square(A: Any, operation: str) -> SparseArray:
    require_square(require_sparse(A, operation).shape, operation)
    matrix: SparseArray = A.astype(working_type(A.dtype))
    return matrix


def identity(A_or_shape: Any, *, dtype: mx.Dtype | None = None) -> IdentityPreconditioner:
    """No preconditioning."""
    action = Map(lambda _, x: x, lambda _, x: x)
    return IdentityPreconditioner(action, _size_of(A_or_shape, "identity"), dtype or mx.float32, 0)


def _scaling(inverse: mx.array, operation: str) -> dict[str, Any]:
    if is_known_false(mx.isfinite(mx.abs(inverse))):
        raise ValueError(f"[{operation}] the diagonal must be finite but holds NaN or infinity.")
    action = Map(
        lambda params, x: (params[0][..., None] * x).astype(x.dtype),
        lambda params, x: (mx.conj(params[0])[..., None] * x).astype(x.dtype),
        (inverse,),
    )
    size, positive = inverse.shape[-1], _is_positive(inverse)
    return {
        "action": action,
        "size": size,
        "dtype": inverse.dtype,
        "nnz": size,
        "inverse_diagonal": inverse,
        "is_positive_definite": read(mx.all(positive)) is True,
    }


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
    """Divides by a diagonal of shape (..., n), or multiplies by it if it is the `inverse`."""
    values = as_operand(inv_diag_or_diag, dtype or mx.float32, "diagonal", "the diagonal")
    if values.ndim == 0 or (shape is not None and _size_of(shape, "diagonal") != values.shape[-1]):
        raise ValueError(
            f"[diagonal] needs one value for each row of {shape or 'A'} "
            f"but got shape {values.shape}."
        )
    values = values.astype(working_type(values.dtype, dtype or mx.float32))
    values = values if inverse else _reciprocal(values, zero_atol, "diagonal")
    return DiagonalPreconditioner(**_scaling(values, "diagonal"))


def jacobi(
    A: SparseArray,
    *,
    omega: float = 1.0,
    shift: float = 0.0,
    zero_policy: str = "raise",
    zero_atol: float = 0.0,
    check: bool = False,
) -> JacobiPreconditioner:
    """Multiplies by omega / (diagonal + shift).

    `zero_policy="unit"` takes a divisor within `zero_atol` of zero to be one, where "raise" refuses
    it. `check` demands positive divisors.
    """
    require_choice(zero_policy, ("raise", "unit"), "jacobi", "zero_policy")
    if as_number(omega, "jacobi", "omega") <= 0:
        raise ValueError(f"[jacobi] omega must be positive but is {omega}.")
    divisors = _square(A, "jacobi").diagonal() + as_number(shift, "jacobi", "shift")
    inverse = omega * _reciprocal(divisors, zero_atol, "jacobi", zero_policy == "unit")
    if check and is_known_false(_is_positive(inverse)):
        raise ValueError("[jacobi] check=True needs a positive diagonal, but this one is not.")
    scaling = _scaling(inverse, "jacobi")
    return JacobiPreconditioner(
        **scaling,
        omega=omega,
        shift=shift,
        zero_policy=zero_policy,
        zero_atol=zero_atol,
        checked=check,
        positive_diagonal=scaling["is_positive_definite"],
    )


def _inverse_map(factors: kernels.Factorization) -> Map:
    def action(trans: str) -> Callable[[Arrays, mx.array], mx.array]:
        return lambda parts, x: solve_columns(factors.with_arrays(parts), x, trans).astype(x.dtype)

    return Map(action("N"), action("H"), factors.arrays)


def _on_diagonal(A: SparseArray) -> mx.array:
    return mx.equal(A.pattern.row, A.pattern.col)


def _incomplete(A: SparseArray, shift: Any, operation: str) -> SparseArray:
    rows = A.tocsr(canonical=True)
    shifted = rows.data + as_number(shift, operation, "shift") * _on_diagonal(rows).astype(A.dtype)
    values = kernels.incomplete_lu(rows.pattern, shifted)
    if is_known_false(mx.isfinite(mx.abs(values))) or rows.nnz < rows.shape[0]:
        raise kernels.FactorizationError(
            f"[{operation}] a pivot is missing, zero or not finite. Every diagonal entry must be "
            "stored; a positive shift may help."
        )
    return rows.with_data(values)


def ilu0(
    A: SparseArray, *, shift: float = 0.0, check: bool = True, reuse_analysis: bool = False
) -> ILU0Preconditioner:
    """Incomplete LU on the pattern of A, with `shift` added to its diagonal.

    Pivots are always checked and analyses always reused, whatever the last two arguments say.
    """
    both = _incomplete(_square(A, "ilu0"), shift, "ilu0")
    L, U = tril(both, format="csr"), triu(both, format="csr")
    L = L.with_data(mx.where(_on_diagonal(L), 1, L.data))
    lower = _inverse_map(kernels.factor(L.pattern, L.data, "lower"))
    action = _inverse_map(kernels.factor(U.pattern, U.data, "upper")).after(lower)
    return ILU0Preconditioner(
        action, A.shape[0], L.dtype, L.nnz + U.nnz, L=L, U=U, nnz_L=L.nnz, nnz_U=U.nnz, shift=shift
    )


def ichol0(A: SparseArray, *, shift: float = 0.0, check: bool = True) -> IC0Preconditioner:
    """Incomplete Cholesky on the pattern of A, which may store both triangles or either one.

    `shift` is added to the diagonal. `check` demands that two stored triangles mirror each other.
    """
    matrix = _square(A, "ichol0")
    below, above = tril(matrix, -1, format="csr"), triu(matrix, 1, format="csr")
    if check and below.nnz and above.nnz:
        gaps, size = mx.abs((below - above.H).data), mx.max(mx.abs(matrix.data))
        if is_known_false(~(gaps > 1e-4 * size)):
            raise ValueError("[ichol0] A must be Hermitian, but its two triangles differ.")
    whole = tril(matrix, format="csr") + below.H if below.nnz else matrix + above.H
    # For a Hermitian matrix U = D L^H, so the factor is L sqrt(D).
    both = _incomplete(whole, shift, "ichol0")
    pivots = mx.real(both.diagonal())
    if is_known_false(pivots > 0):
        raise kernels.NotPositiveDefiniteError(
            "[ichol0] a pivot is not positive. If A is positive definite, a positive shift helps."
        )
    L = tril(both, format="csr")
    roots = mx.take(mx.sqrt(pivots), L.pattern.col, axis=-1)
    L = L.with_data(mx.where(_on_diagonal(L), 1, L.data) * roots)
    lower = _inverse_map(kernels.factor(L.pattern, L.data, "lower"))
    return IC0Preconditioner(
        lower.H.after(lower), A.shape[0], L.dtype, L.nnz, L=L, nnz_L=L.nnz, shift=shift
    )


def chebyshev(
    A: SparseArray,
    *,
    degree: int = 2,
    lambda_min: float | None = None,
    lambda_max: float | None = None,
    estimate: bool = True,
) -> ChebyshevPreconditioner:
    """`degree` steps of Chebyshev iteration for a positive definite A. It needs only products.

    It works best on eigenvalues between the two bounds, and stays positive definite if none is
    above `lambda_max`. With `estimate`, that is by default the largest sum of magnitudes in a row,
    and `lambda_min` is a thirtieth of it.
    """
    matrix = _square(A, "chebyshev")
    steps = as_count(degree, "chebyshev", "degree", 1)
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
        centre, radius = (high + low) / 2, (high - low) / 2
        rho, dtype = radius / centre, r.dtype
        x = d = r / centre
        for _ in range(steps - 1):
            r = r - product.forward(params[2:], d)
            previous, rho = rho, 1 / (2 * centre / radius - rho)
            d = rho * previous * d + 2 * rho / radius * r
            x = x + d
        return x.astype(dtype)

    shown = [bound if bound.ndim else read(bound) for bound in (low, high)]
    return ChebyshevPreconditioner(
        Map(action, action, (low, high, *product.params)),
        A.shape[0],
        matrix.dtype,
        A.nnz,
        A=matrix,
        degree=steps,
        lambda_min=shown[0],
        lambda_max=shown[1],
    )


def from_factorized(solver: FactorizedSolve) -> ExactFactorPreconditioner:
    """Solves with the result of `factorized`, `splu` or `cholesky`, often of a nearby matrix."""
    if not isinstance(solver, FactorizedSolve):
        raise TypeError(f"[from_factorized] needs a factorization but got {type(solver).__name__}.")
    factors, definite = solver._factors, solver.method == "cholesky"
    return ExactFactorPreconditioner(
        _inverse_map(factors),
        require_square(solver.shape, "from_factorized"),
        solver.dtype,
        -1 if factors.traced else solver.nnz,
        solver=solver,
        method=solver.method,
        is_symmetric=definite,
        is_positive_definite=definite,
    )


def exact(A: SparseArray, *, method: str = "auto") -> ExactFactorPreconditioner:
    """Solves with a complete factorization of A."""
    return from_factorized(factorized(A, method=method))


def _wrap(operator: LinearOperator, apply: Any) -> CallablePreconditioner:
    action = operator_map(operator)
    has_adjoint = True

    def backward(params: Arrays, y: mx.array) -> mx.array:
        # A function that leaves MLX has no adjoint to derive. It stands in for one, since any
        # preconditioner leads to the same solution.
        nonlocal has_adjoint
        if has_adjoint:
            try:
                return action.backward(params, y)
            except NotImplementedError:
                has_adjoint = False
        return action.forward(params, y)

    return CallablePreconditioner(
        Map(action.forward, backward, action.params, action.opaque),
        require_square(operator.shape, "aspreconditioner"),
        operator.dtype or mx.float32,
        -1,
        apply=apply,
    )


def aspreconditioner(M: Any, A: Any = None, *, assume_inverse: bool = True) -> Preconditioner:
    """A preconditioner from whatever applies an approximate inverse.

    Args:
        M: None, a preconditioner, a factorization, a sparse array or `LinearOperator` to multiply
            by, an object with `solve`, or a function of a vector.
        A: The matrix or its shape. Needed if M has no shape, and otherwise checked against it.
        assume_inverse: If False, a sparse M approximates A itself, and is factored.
    """
    result: Preconditioner
    if isinstance(M, Preconditioner):
        result = M
    elif isinstance(M, FactorizedSolve):
        result = from_factorized(M)
    elif not assume_inverse and M is not None:
        result = exact(require_sparse(M, "aspreconditioner"))
    elif issparse(M) or is_scipy(M) or isinstance(M, LinearOperator):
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
        size = _size_of(M if hasattr(M, "shape") else A, "aspreconditioner")
        result = (
            identity(size) if M is None else _wrap(LinearOperator((size, size), function), function)
        )
    if A is not None and (size := _size_of(A, "aspreconditioner")) != result.shape[0]:
        raise ValueError(
            f"[aspreconditioner] M must have shape {size, size} but has shape {result.shape}."
        )
    return result
