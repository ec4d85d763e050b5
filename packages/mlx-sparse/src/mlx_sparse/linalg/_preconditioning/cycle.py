"""A multigrid V-cycle: its smoother, its coarsest solve and its recursion."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern
from mlx_sparse_kernels.multigrid import relax, row_norms

from .._linear_map import Arrays, LinearMap

# A level of at most this many unknowns is solved directly.
COARSEST = 200


def _noise(dtype: mx.Dtype) -> float:
    """What rounding may leave of a zero, relative to the magnitudes that were summed."""
    return 2.0**-44 if dtype == mx.float64 else 2.0**-21


class Level(NamedTuple):
    """One matrix of the hierarchy. Its vectors are (..., n)."""

    pattern: Pattern
    values: mx.array
    diagonal: mx.array
    # Dividing the rows by these leaves no eigenvalue above one.
    norms: mx.array
    # The norms of the finest level, summed onto this one. They tell a small value from rounding.
    magnitudes: mx.array
    is_finest: bool

    @property
    def size(self) -> int:
        return self.pattern.shape[0]

    def inverse_norms(self, weight: float = 1.0) -> mx.array:
        if self.is_finest:
            return weight / mx.where(self.norms == 0, 1, self.norms)
        # A singular component of the matrix ends as a row of rounding errors, which is left out.
        is_noise = mx.abs(self.norms) <= _noise(self.values.dtype) * self.magnitudes
        return weight / mx.where(is_noise, math.inf, self.norms)


def make_level(
    pattern: Pattern, values: mx.array, balanced: bool, magnitudes: mx.array | None = None
) -> Level:
    """The finest level is the one without `magnitudes`."""
    diagonal, norms = row_norms(pattern, values, balanced=balanced)
    sums = mx.abs(norms) if magnitudes is None else magnitudes
    return Level(pattern, values, diagonal, norms, sums, magnitudes is None)


def dense_inverse(level: Level) -> mx.array:
    """The inverse of a small level, except on its null space, which is barely amplified.

    With S a diagonal shift just above the rounding errors and G the inverse of A + S, this is
    (I - G S) G (I - S G). For eigenvalues a of A and s of S that is a^2 / (a + s)^3, which is 1 / a
    unless a is as small as s. A multiple of G keeps it definite.
    """
    pattern, size, noise = level.pattern, level.size, _noise(level.values.dtype)

    def with_diagonal() -> Pattern:
        row, col = (np.r_[np.array(i), np.arange(size)] for i in (pattern.row, pattern.col))
        return Pattern.coo(row, col, pattern.shape)

    with mx.stream(mx.cpu):
        magnitudes = mx.abs(level.magnitudes).astype(mx.float64)
        shift = noise * mx.where(magnitudes == 0, 1, magnitudes)
        shift = mx.where(mx.sum(mx.sign(level.diagonal), -1, keepdims=True) < 0, -shift, shift)
        values = mx.concatenate([level.values.astype(mx.float64), shift], axis=-1)
        solve = kernels.factor(pattern.derived("with diagonal", with_diagonal), values).solve
        identity, shift = mx.eye(size, dtype=mx.float64), shift[..., None]
        inverse = solve(identity)
        filtered = solve(identity - shift * inverse)
        return (filtered - solve(shift * filtered) + noise * inverse).astype(level.values.dtype)


def smoother_weights(radius: float, symmetric: bool) -> tuple[float, ...]:
    """The weights of the Jacobi steps before, and after, a coarse correction."""
    if not symmetric:
        # A larger weight would amplify the complex eigenvalues of convection.
        return 1.3, 1.3
    # The inverse roots of a Chebyshev polynomial. It is below one up to low + high, so the cycle is
    # definite even if the radius is underestimated.
    low = 0.25 * radius
    high = max(min(1.1 * radius, 1), 1.05 - low)
    return tuple(2 / (high + low + sign * (high - low) / math.sqrt(2)) for sign in (1, -1))


class Stage(NamedTuple):
    """What the cycle needs of a level besides values. The last has no transfers."""

    pattern: Pattern
    weights: tuple[float, ...]  # none if it is solved directly
    interpolation: Pattern | None = None
    restriction: Pattern | None = None


def _cycle(stages: Sequence[Stage], transpose: bool, params: Arrays, b: mx.array) -> mx.array:
    pattern, weights, interpolation, restriction = stages[0]
    if not weights:
        return (params[0].swapaxes(-1, -2) if transpose else params[0]) @ b
    values, scale = params[:2]  # the scale includes the first weight
    matrix = pattern.T if transpose else pattern

    def smooth(x: mx.array, steps: Sequence[float]) -> mx.array:
        for weight in steps:
            x = relax(matrix, values, x, b, scale=scale, weight=weight / weights[0], base=x)
        return x

    x = smooth(scale[..., None] * b, weights[1:])
    if interpolation is not None and restriction is not None:
        residual = kernels.spmm(restriction, params[3], relax(matrix, values, x, b))
        correction = _cycle(stages[1:], transpose, params[4:], residual)
        x = relax(interpolation, params[2], correction, weight=-1, base=x)
    return smooth(x, weights)


def cycle_map(stages: Sequence[Stage], params: Arrays) -> LinearMap:
    """One V-cycle from zero. A level has values, a scale, and the values of its two transfers."""

    def apply(transpose: bool, params: Arrays, b: mx.array) -> mx.array:
        if b.dtype == mx.complex64:
            parts = (apply(transpose, params, part) for part in (mx.real(b), mx.imag(b)))
            return next(parts).astype(b.dtype) + 1j * next(parts).astype(b.dtype)
        if params[0].dtype == mx.float64 and mx.default_device() != mx.cpu:
            with mx.stream(mx.cpu):
                return apply(transpose, params, b)
        return _cycle(stages, transpose, params, b.astype(params[0].dtype)).astype(b.dtype)

    return LinearMap(functools.partial(apply, False), functools.partial(apply, True), params)
