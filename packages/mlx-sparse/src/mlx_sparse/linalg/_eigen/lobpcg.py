"""The locally optimal block preconditioned conjugate gradient method."""

import math
import warnings
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_integer
from mlx_sparse_kernels.tracing import in_transform, is_traced

from ..._base.dtypes import as_operand
from .._arguments import as_number, require_square, working_type
from .._operator import Operator
from .._preconditioning.convert import aspreconditioner
from .derivatives import differentiable_pairs, phases
from .host import (
    EPSILON,
    Host,
    Product,
    constant_map,
    inner,
    norms,
    require_finite,
    through_mlx,
    to_host,
    to_mlx,
)
from .problem import Problem

_NAME = "lobpcg"

# A X and B X follow X by recurrence, and are multiplied anew this often, since they drift.
_REFRESH_PERIOD = 16


class Block(NamedTuple):
    """Columns, and B times them."""

    X: Host
    BX: Host

    def times(self, weights: Host) -> "Block":
        X = self.X @ weights
        return Block(X, X if self.BX is self.X else self.BX @ weights)


def _join(first: Block, second: Block) -> Block:
    X = np.hstack([first.X, second.X])
    return Block(X, X if first.BX is first.X else np.hstack([first.BX, second.BX]))


def _orthonormalize(problem: Problem, W: Host, others: list[Block]) -> Block:
    """A B-orthonormal basis for what W adds to the others, without its dependent directions."""
    others = [other for other in others if other.X.size]
    for attempt in range(3):
        lengths = norms(W)
        for other in others:
            W = W - other.X @ (other.BX.conj().T @ W)
        remaining = norms(W)
        block = Block(W, problem.weighted(W))
        gram = W.conj().T @ block.BX
        require_finite(gram, _NAME)
        squares = gram.diagonal().real
        # What shrinks again was made of rounding errors.
        least = 1e-4 if attempt else 1e-13
        present = remaining > least * lengths
        scale = present / np.sqrt(np.where(present & (squares > 0), squares, 1))
        sizes, Q = np.linalg.eigh(gram * scale * scale[:, None])
        if (squares[present] <= 0).any() or sizes.min(initial=0) < -1e-3:
            raise kernels.NotPositiveDefiniteError("[lobpcg] B must be positive definite.")
        kept = sizes > least
        block = block.times(scale[:, None] * Q[:, kept] / np.sqrt(sizes[kept]))
        # Rounding errors have grown by these factors.
        growth = (lengths * present / (remaining + ~present)).max(initial=0)
        if not kept.any() or growth / sizes[kept].min() < 1e3:
            break
        W = block.X
    return block


class Outcome(NamedTuple):
    values: Host
    vectors: Host
    converged: Host
    value_history: list[Host]
    residual_history: list[Host]


def _iterate(
    problem: Problem,
    start: Block,
    Y: Block,
    precondition: Product | None,
    tol: float | None,
    maxiter: int,
    largest: bool,
) -> Outcome:
    """Each step takes the best vectors among the last ones, their last change and the residuals.

    All three blocks are kept B-orthonormal, so the small problem stays well conditioned to the end.
    """
    k, S, AS = start.X.shape[1], start, problem.A(start.X)
    active = np.ones(k, bool)
    history: tuple[list[Host], list[Host]] = [], []
    for step in range(maxiter + 1):
        projected = S.X.conj().T @ AS
        require_finite(projected, _NAME)
        # Nearly the identity. It keeps the loss of orthogonality from adding up.
        inverse = np.linalg.inv(np.linalg.cholesky(S.X.conj().T @ S.BX))
        projected = inverse @ projected @ inverse.conj().T
        values, C = np.linalg.eigh((projected + projected.conj().T) / 2)
        values, C = (values[::-1], C[:, ::-1]) if largest else (values, C)
        # The span of the new and the old vectors, beside the new ones.
        change = np.linalg.qr(C[:k, k:][active].conj().T)[0]
        weights = inverse.conj().T @ np.hstack([C[:, :k], C[:, k:] @ change])
        S, AS, values = S.times(weights), AS @ weights, values[:k]

        refresh = step % _REFRESH_PERIOD == 0 or step == maxiter
        for is_fresh in (True,) if refresh else (False, True):
            if is_fresh:
                S, AS = Block(S.X, problem.weighted(S.X)), problem.A(S.X)
                values = inner(S.X[:, :k], AS[:, :k]) / inner(S.X[:, :k], S.BX[:, :k])
                noise = 4 * problem.residual_noise(S.X[:, :k])
                noise += 100 * EPSILON * np.abs(values).max() * norms(S.BX[:, :k])
            R = AS[:, :k] - S.BX[:, :k] * values
            if Y.X.size:
                R -= Y.BX @ (Y.X.conj().T @ R)
            relative = min(math.sqrt(problem.precision), 1e-5) * np.maximum(
                np.abs(values), 1e-3 * np.abs(values).max()
            )
            bounds = np.maximum(relative * norms(S.BX[:, :k]) if tol is None else tol, noise)
            residuals = norms(R)
            active = residuals > bounds
            if active.any():
                break
        history[0].append(values)
        history[1].append(residuals)
        if not active.any() or step == maxiter:
            break
        W = R[:, active] / residuals[active]
        W = W if precondition is None else precondition(W)
        new = _orthonormalize(problem, W, [Y, S])
        if not new.X.size:
            break
        S, AS = _join(S, new), np.hstack([AS, problem.A(new.X)])
    return Outcome(values, S.X[:, :k], ~active, *history)


def _as_block(problem: Problem, block: Any, name: str) -> mx.array:
    array, n = as_operand(block, problem.dtype, _NAME, name), problem.shape[0]
    if array.ndim != 2 or array.shape[0] != n:
        raise ValueError(f"[lobpcg] {name} must have shape ({n}, k) but has shape {array.shape}.")
    problem.require_readable(is_traced(array))
    if not np.isfinite(to_host(array)).all():
        raise ValueError(f"[lobpcg] {name} must be finite but holds NaN or infinity.")
    return array


def _independent(problem: Problem, block: mx.array, others: list[Block], fault: str) -> Block:
    host = to_host(block).astype(complex if problem.is_complex else float)
    found = _orthonormalize(problem, host, others) if host.size else Block(host, host)
    if found.X.shape != block.shape:
        raise ValueError(f"[lobpcg] the columns of {fault} must be linearly independent.")
    return found


def lobpcg(
    A: Operator,
    X: Any,
    B: Operator | None = None,
    M: Any = None,
    Y: Any = None,
    tol: float | None = None,
    maxiter: int | None = None,
    largest: bool = True,
    *,
    retLambdaHistory: bool = False,
    retResidualNormsHistory: bool = False,
) -> tuple[Any, ...]:
    """Find extreme eigenpairs of a Hermitian problem A v = value B v, with a preconditioner.

    It factors nothing, and a good X makes it finish sooner. Derivatives are those of `eigsh`, and
    reach Y too. If `maxiter` ends it, it gives a `UserWarning` and its best pairs, as SciPy does;
    differentiating those raises.

    Args:
        A: A sparse array or a `LinearOperator` of shape ``(n, n)``.
        X: The first vectors, of shape ``(n, k)``. Random ones will do.
        B: A Hermitian positive definite matrix or operator. By default the identity.
        M: An approximate inverse of A, in any form that `cg` takes. It speeds the smallest values.
        Y: Of shape ``(n, c)``. The vectors are kept B-orthogonal to its columns.
        tol: The norm to reach for each residual A v - value B v. By default 1.5e-8 of the norm of
            value B v in float64, and 1e-5 of it in float32. Rounding to A's type sets a floor.
        maxiter: The most iterations; by default n, from 1,000 to 10,000.
        largest: Whether to find the largest values or the smallest.
        retLambdaHistory: Also give a list of the values at each iteration.
        retResidualNormsHistory: Also give a list of the norms of the residuals.

    Returns:
        The values ``(k,)``, the most extreme first, and vectors ``(n, k)`` with V^H B V = I.

    Example:
        >>> A, X = ms.diags(mx.arange(1.0, 101.0)), mx.random.normal((100, 2))
        >>> M = ms.linalg.preconditioners.jacobi(A)
        >>> values, vectors = ms.linalg.lobpcg(A, X, M=M, largest=False)
        >>> values.tolist()
        [1.0, 2.0]
    """
    # MLX's float64 is kept and NumPy's follows A, as in the linear solvers.
    given = [a.dtype for a in (X, Y) if isinstance(a, mx.array)]
    given += [mx.complex64 for a in (X, Y) if isinstance(a, np.ndarray) and a.dtype.kind == "c"]
    problem = Problem(_NAME, A, B, "B", working_type(*given))
    n = require_square(problem.shape, _NAME)
    X, Y = _as_block(problem, X, "X"), None if Y is None else _as_block(problem, Y, "Y")
    if X.shape[1] == 0:
        raise ValueError("[lobpcg] X must have at least one column.")
    tol = None if tol is None else as_number(tol, _NAME, "tol", 0)
    steps = min(max(n, 1000), 10_000) if maxiter is None else maxiter
    steps = as_integer(steps, _NAME, "maxiter", least=0)
    precondition = None
    if M is not None:
        M = aspreconditioner(M, (n, n))
        if M.dtype == mx.complex64 and not problem.is_complex:
            raise TypeError("[lobpcg] M must be real, as A and X are, but is complex.")
        problem.require_readable(is_traced(*M._map.params))
        precondition = through_mlx(constant_map(M._map), working_type(problem.dtype, M.dtype))

    constraints = _independent(problem, mx.zeros((n, 0)) if Y is None else Y, [], "Y")
    start = _independent(problem, X, [constraints], "X" if Y is None else "X and Y")
    found = _iterate(problem, start, constraints, precondition, tol, steps, bool(largest))
    order = np.argsort(-found.values if largest else found.values, kind="stable")
    values, vectors = found.values[order], (found.vectors * phases(found.vectors))[:, order]
    if Y is not None:
        problem.sources.append(Y)
    if not found.converged.all():
        fault = f"{np.sum(~found.converged)} of {len(values)} values did not converge"
        warnings.warn(
            f"[lobpcg] {fault} in {len(found.value_history) - 1} iterations: the largest residual "
            f"is {found.residual_history[-1].max():.1e}. Raise maxiter, or use a better M.",
            stacklevel=2,
        )
        fault += ", so the results have no derivative."
        pair = (
            problem.constant(values, problem.real_dtype, fault),
            problem.constant(vectors, problem.dtype, fault),
        )
    elif in_transform():
        edges, accuracy = np.array([len(values) - 1]), problem.precision ** (2 / 3)
        Y = Y if constraints.X.size else None
        pair = differentiable_pairs(problem, values, vectors, edges, accuracy, precondition, Y)
    else:
        pair = to_mlx(values, problem.real_dtype), to_mlx(vectors, problem.dtype)
    wanted = [found.value_history] * bool(retLambdaHistory)
    wanted += [found.residual_history] * bool(retResidualNormsHistory)
    return *pair, *([to_mlx(row, problem.real_dtype) for row in rows] for rows in wanted)
