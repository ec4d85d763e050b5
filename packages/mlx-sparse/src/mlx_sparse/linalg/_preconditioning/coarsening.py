"""Transfers between multigrid levels: their patterns are chosen once, and their values follow A."""

from collections.abc import Callable
from dataclasses import dataclass

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, masked_spgemm, multigrid, product_pattern, spmm
from mlx_sparse_kernels.builders import Plan, sort_entries, spread_rows
from mlx_sparse_kernels.tracing import evaluate, is_traced

from .._arguments import random_probes, read
from .cycle import Level, make_level

# Gives the values of the interpolation for a level.
Weights = Callable[[Level], mx.array]
# Gives the values of a product from those of its factors.
Product = Callable[[mx.array, mx.array], mx.array]


@dataclass(frozen=True)
class Transfer:
    """An interpolation P, and the patterns on the way to the coarse matrix P^T A P."""

    method: str
    interpolation: Pattern
    weights: Weights
    interpolate: Product  # A times P
    restriction: Pattern  # of P^T, as CSR
    transposing: Plan  # from the values of P to those of P^T
    restrict: Product  # P^T times A P
    coarse: Pattern
    # What each row adds to the magnitudes of the coarse level, where that is not P.
    shares: tuple[Pattern, mx.array] | None

    def apply(self, level: Level, balanced: bool) -> tuple[mx.array, mx.array, Level]:
        """The values of P and of P^T, and the coarse level."""
        p = self.weights(level)
        r = self.transposing.apply(p)
        values = self.restrict(r, self.interpolate(level.values, p))
        shares = self.shares or (self.restriction, r)
        magnitudes = spmm(*shares, level.magnitudes[..., None]).squeeze(-1)
        if not is_traced(values):
            # MLX allocates for a whole evaluation at once. So the next level reuses A P's memory.
            evaluate(values)
        return p, r, make_level(self.coarse, values, balanced, magnitudes)


def _transfer(
    method: str,
    level: Level,
    interpolation: Pattern,
    weights: Weights,
    most_entries: float,
    shares: tuple[Pattern, mx.array] | None = None,
) -> Transfer | None:
    """None if the coarse level would be empty or have too many entries."""
    product, interpolate = multigrid.repeated_product(level.pattern, interpolation)
    if interpolation.shape[1] == 0 or product.nnz > 1.25 * most_entries:
        return None
    restriction, plan = sort_entries(interpolation.T, "csr")
    coarse, restrict = multigrid.repeated_product(restriction, product)
    if coarse.nnz > most_entries:
        return None
    return Transfer(
        method, interpolation, weights, interpolate, restriction, plan, restrict, coarse, shares
    )


def classical(level: Level, most_entries: float) -> Transfer | None:
    """Interpolation from a subset of the unknowns. None if smoothing alone solves the level.

    Where that would cause too much fill, it is plain aggregation instead.
    """
    sources, interpolation = multigrid.split_points(level.pattern, level.values)

    def weights(level: Level) -> mx.array:
        return multigrid.interpolation_weights(level.pattern, level.values, sources)

    if interpolation.shape[1] == 0:
        return None
    shrinks = interpolation.shape[1] <= 0.8 * level.size
    found = shrinks and _transfer("classical", level, interpolation, weights, most_entries)
    return found or aggregation(level, constant_modes(level.size, 1), 1, None, most_entries)[0]


def constant_modes(size: int, block_size: int) -> mx.array:
    """For each unknown of a node, a column that is one for that unknown of every node."""
    return mx.array(np.tile(np.eye(block_size), (size // block_size, 1)), dtype=mx.float64)


def _orthonormalize(members: Pattern, modes: mx.array) -> tuple[mx.array, mx.array]:
    """Q and R of the rows of the modes in each aggregate, by modified Gram-Schmidt.

    `members` is (rows, aggregates). Q is (rows, m), with zeros for a column that depends on the
    others, and R is (aggregates * m, m).
    """

    def totals(x: mx.array) -> mx.array:
        return spmm(members.T, None, x)

    rest = modes / mx.maximum(mx.max(mx.abs(modes), axis=0), np.finfo(float).tiny)
    lengths, columns, factors = mx.sqrt(totals(mx.square(rest))), [], []
    for j in range(modes.shape[1]):
        length = mx.sqrt(totals(mx.square(rest[:, j : j + 1])))
        length = mx.where(length > 1e-10 * lengths[:, j : j + 1], length, np.inf)
        columns.append(rest[:, j : j + 1] * spmm(members, None, 1 / length))
        factors.append(totals(columns[-1] * rest))
        rest = rest - columns[-1] * spmm(members, None, factors[-1])
    return mx.concatenate(columns, axis=1), mx.stack(factors, axis=1).flatten(0, 1)


def _tentative(
    level: Level, modes: mx.array, block_size: int
) -> tuple[Pattern, mx.array, mx.array]:
    """An interpolation that is exact for the modes within each aggregate, and the coarse modes."""
    labels, count = multigrid.aggregate_nodes(level.pattern, level.values, block_size)
    of_row, width = np.repeat(np.asarray(labels), block_size), modes.shape[1]
    rows = np.flatnonzero(of_row >= 0).astype(np.int32)
    offsets = np.r_[0, np.cumsum(of_row >= 0)]
    members = Pattern.csr(of_row[rows], offsets.astype(np.int32), (level.size, count))
    columns = width * of_row[rows, None] + np.arange(width, dtype=np.int32)
    pattern = Pattern.csr(columns.ravel(), width * offsets, (level.size, count * width))
    with mx.stream(mx.cpu):
        basis, coarse_modes = _orthonormalize(members, modes)
        values = basis[mx.array(rows)].flatten().astype(level.values.dtype)
    return pattern, values, coarse_modes


def spectral_radius(level: Level, steps: int = 10) -> float:
    """An estimate from below of the largest eigenvalue of A over its norms, by Lanczos steps."""
    inverse = level.inverse_norms()[:, None]
    root, sign = mx.sqrt(mx.abs(inverse)), mx.sign(inverse)
    v = random_probes(level.size, 1, root.dtype)
    v, before, beta = v * mx.rsqrt(kernels.column_inner(v, v)), 0 * v, mx.zeros((1, 1))
    alphas, betas = [], []
    for _ in range(steps):
        w = sign * root * spmm(level.pattern, level.values, root * v) - beta * before
        alphas.append(kernels.column_inner(v, w))
        w = w - alphas[-1] * v
        betas.append(beta := mx.sqrt(kernels.column_inner(w, w)))
        v, before = w / mx.where(beta > 1e-4, beta, np.inf), v
    found = mx.concatenate(alphas + betas).reshape(2, steps)
    evaluate(found)
    diagonal, below = np.array(found)
    largest = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(below[:-1], -1))[-1]
    return float(np.clip(largest, 0.25, 1))


def _row_lengths(pattern: Pattern) -> mx.array:
    return spmm(pattern, None, mx.ones((pattern.shape[1], 1)))


def aggregation(
    level: Level, modes: mx.array, block_size: int, radius: float | None, most_entries: float
) -> tuple[Transfer | None, mx.array]:
    """Interpolation from aggregates, and the coarse modes. None if there are no aggregates.

    Given the `spectral_radius`, it is smoothed by one Jacobi step, unless that fills in too much.
    """
    tentative, t, coarse_modes = _tentative(level, modes, block_size)
    shares = tentative.T, mx.square(t)
    if radius is not None and (smoothed := _smoothed_pattern(level, tentative, modes.shape[1])):
        steps = np.arange(level.size + 1, dtype=np.int32)
        unit = Pattern.csr(steps[:-1], steps, level.pattern.shape)
        start = masked_spgemm(smoothed, unit, mx.ones(level.size, t.dtype), tentative, t)

        def weights(level: Level) -> mx.array:
            factors = spread_rows(smoothed).apply(level.inverse_norms(4 / 3 / radius))
            return start - factors * masked_spgemm(
                smoothed, level.pattern, level.values, tentative, t
            )

        found = _transfer("smoothed aggregation", level, smoothed, weights, most_entries, shares)
        if found:
            return found, coarse_modes
    return _transfer("aggregation", level, tentative, lambda _: t, np.inf, shares), coarse_modes


def _smoothed_pattern(level: Level, tentative: Pattern, width: int) -> Pattern | None:
    """That of A T, unless the next product would take far more than linear work, as at a hub."""
    pattern = product_pattern(level.pattern, tentative)
    work = kernels.column_inner(_row_lengths(level.pattern), _row_lengths(pattern))
    return pattern if read(work.squeeze()) <= 30 * width * level.pattern.nnz else None
