"""The Arnoldi process with thick restarts, which for a Hermitian operator is Lanczos'.

Each restart is decided on the host, so the basis is kept there too, in double precision.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .basis import Basis
from .host import EPSILON, Host, HostOperator, eigh, random_vector

SCORES: dict[str, Callable[[Host], Host]] = {
    "LM": lambda values: -np.abs(values),
    "SM": np.abs,
    "LA": lambda values: -values.real,
    "SA": np.real,
    "LR": lambda values: -values.real,
    "SR": np.real,
    "LI": lambda values: -values.imag,
    "SI": np.imag,
}

# The ends of a real spectrum at which the wanted values lie.
_ENDS = {"LM": (1, -1), "LA": (1,), "SA": (-1,)}

# The search for a missed eigenvalue ends when the next Ritz value's error is this part of the gap.
_GAP_FRACTION = 0.01

# About the chance that `_excludes` overlooks a copy that is there. The margin is wider with M,
# where a random vector favors the heavy unknowns.
_MISS_CHANCE, _MISS_CHANCE_WITH_MASS = 1e-4, 1e-7

# From this cycle on, values that differ only by rounding to the type of A count as copies.
_PATIENCE = 8

# After each of these cycles the basis doubles, if it may. A small one stalls on a dense cluster.
_GROWTH_CYCLES = 50, 100, 200, 400


class Pairs(NamedTuple):
    """Approximate eigenpairs, the most wanted first."""

    values: Host
    vectors: Host
    converged: Host
    # Whether the search for missed values finished.
    complete: bool


class Iteration(NamedTuple):
    """The operator whose Krylov space is built."""

    # Takes a vector and M times it.
    apply: Callable[[Host, Host], Host]
    hermitian: bool
    is_complex: bool
    # For values, vectors and deflated vectors, the residuals caused by rounding to A's type.
    noise: Callable[[Host, Host, Host], Host]
    # The inner product in which it is Hermitian.
    M: HostOperator | None = None


def _floor(values: Host, noise: Host) -> Host:
    """The noise of each leading value that is that close to zero or to another, and else zero.

    Rounding splits a repeated value into a cluster, which is slow and pointless to resolve.
    """
    distances = np.abs(np.append(values, 0) - values[: len(noise), None])
    floor: Host = noise * (np.sum(distances <= noise[:, None], axis=1) > 1)
    return floor


class Arnoldi:
    """Keeps A V[:m].T = V.T H, where the rows of V are orthonormal.

    It works in the space orthogonal to the columns of `known`, which are orthonormal eigenvectors
    and are stored before V. Without `start`, it starts from a random vector. A slow search
    enlarges the basis from `size` up to `most` rows.
    """

    def __init__(
        self,
        name: str,
        iteration: Iteration,
        start: Host | None,
        size: int,
        most: int,
        tol: float,
        known: Host,
    ) -> None:
        n, self._offset = known.shape
        self._iteration, self._size, self._most, self._tol = iteration, size, most, tol
        self._dimension = n - self._offset
        self._rng = np.random.default_rng(self._offset)
        shape, negligible = (self._offset + size + 1, n), max(2 * EPSILON, min(1e-4 * tol, 1e-10))
        self._basis = Basis(name, shape, iteration.is_complex, iteration.M, negligible)
        self._basis.assign(0, known)
        self._H = np.zeros((size + 1, size), self._basis.rows.dtype)
        self._filled = self._steps = 0
        self._digits_left = 0.0
        self._is_random = start is None or self._offset > 0
        if start is None or self._offset:
            self._random_restart(0)
        else:
            self._basis.orthonormalize(start / np.abs(start).max(), 0, 0)

    def _random_restart(self, row: int) -> None:
        """Continue from a random vector, after a breakdown or locking."""
        basis, at = self._basis, self._offset + row
        if row < self._dimension:
            drawn = random_vector(self._rng, basis.rows.shape[1], basis.is_complex)
            basis.orthonormalize(drawn, at, at)
        else:
            basis.clear(at)

    def _step(self, source: int, count: int, target: int, first: int) -> tuple[Host, float]:
        """Multiply one row of V into another. The length is zero if only rounding errors remain."""
        basis, offset = self._basis, self._offset
        w = self._iteration.apply(basis.rows[offset + source], basis.duals[offset + source])
        components, rest = basis.orthonormalize(w, offset + count, offset + target, offset + first)
        self._steps += 1
        return components[offset:], rest if rest > 10 * EPSILON * np.abs(components).max() else 0.0

    def _expand(self) -> None:
        for j in range(self._filled, self._size):
            # The first step follows a restart, which couples its row to all the others.
            first = j - 1 if self._iteration.hermitian and j > self._filled else 0
            self._H[: j + 1, j], rest = self._step(j, j + 1, j + 1, first)
            if rest and j + 1 < self._dimension:
                self._H[j + 1, j] = rest
            else:
                self._random_restart(j + 1)

    def _restart(self, values: Host, coordinates: Host) -> None:
        """Shrink to the span of these Ritz vectors."""
        Q, m, hermitian = coordinates, self._size, self._iteration.hermitian
        if not hermitian:
            if np.isrealobj(self._H):
                Q = np.hstack([Q.real[:, values.imag >= 0], Q.imag[:, values.imag > 0]])
            Q = np.linalg.qr(Q)[0]
        kept = self._filled = Q.shape[1]
        block = np.diag(values) if hermitian else Q.conj().T @ self._H[:m] @ Q
        coupling = self._H[m] @ Q
        self._basis.combine(Q, self._offset)
        self._basis.move(self._offset + m, self._offset + kept)
        self._H[:] = 0
        self._H[:kept, :kept], self._H[kept, :kept] = block, coupling

    def _lock(self, count: int) -> None:
        """After a restart, treat the first rows as exact and begin a new space beside them."""
        self._H[count:] = self._H[:, count:] = 0
        self._filled = count
        self._random_restart(count)

    def _grow(self) -> None:
        """After a restart, make room for more rows."""
        more = min(self._size, self._most - self._size)
        self._basis.grow(more)
        self._H, self._size = np.pad(self._H, (0, more)), self._size + more

    def _excludes(self, point: float, ends: tuple[int, ...]) -> bool:
        """Whether the space beside the kept rows has no eigenvalue from `point` outward.

        Let p_j be the polynomials of the Lanczos process from a random unit vector, with no root
        beyond the point. An eigenvector out there has a component of at most 1 / |p(point)| in that
        vector, where 1 / sqrt(n) is expected. This needs no basis and no restart.
        """
        row, with_mass = self._filled, self._iteration.M is not None
        enough = self._dimension / (_MISS_CHANCE_WITH_MASS if with_mass else _MISS_CHANCE) ** 2
        self._random_restart(row)
        self._basis.clear(self._offset + row + 1)
        # For each end: the last two values of p, and the sum of all their squares.
        states, beta = dict.fromkeys(ends, (0.0, 1.0, 1.0)), 0.0
        for step in range(self._steps):
            source, target = row + step % 2, row + 1 - step % 2
            components, rest = self._step(source, row + 2, target, row)
            for end, (older, p, total) in list(states.items()):
                scaled = (point - end * float(components[source].real)) * p - beta * older
                if scaled <= 0:
                    return False
                newer = scaled / rest if rest else math.inf
                states[end] = p, newer, total + newer * newer
                if states[end][2] >= enough:
                    del states[end]
            if not states:
                return True
            beta = rest
        return False

    def _misses_nothing(
        self, k: int, which: str, values: Host, S: Host, errors: Host, margin: float
    ) -> bool:
        """Restart with the k converged pairs first, and try to rule out a better one cheaply."""
        heights, kept = -SCORES[which](values), k
        point = heights[k - 1] + margin
        better = heights[:k][heights[:k] > point]
        if self._is_random and better.size:
            # A random start can miss only copies of what it found. Deflating more Ritz vectors
            # widens the gap, and lowers such a copy by at most about the sum of these losses.
            slack = (better.min() - point) / 4
            further = slice(k, self._size - 2)
            losses = np.cumsum(
                errors[further] / (better.min() - heights[further]) * errors[further]
            )
            point, kept = better.min() - slack, k + int(np.sum(losses <= slack / 2))
        self._restart(values[:kept], S[:, :kept])
        return (self._is_random and not better.size) or self._excludes(point, _ENDS[which])

    def _vectors(self, coordinates: Host) -> Host:
        return self._basis.combinations(coordinates, self._offset)

    def _as_copies(
        self, k: int, values: Host, S: Host, bounds: Host, noise: Host
    ) -> tuple[Host, Host, Host] | None:
        """New coordinates, errors and bounds, if k pairs converge with clusters taken as copies.

        The residuals of Ritz vectors are parallel, so a rotation of a cluster puts all in its last.
        """
        S, bounds, begin = S.copy(), bounds.copy(), 0
        bounds[:k] = np.maximum(bounds[:k], _floor(values, noise))
        clustered = np.any(np.abs(np.diff(values[: k + 1])) <= bounds[:k])
        while begin < k and clustered and self._iteration.hermitian:
            near = np.abs(values[begin:] - values[begin]) <= bounds[begin]
            end = begin + int(np.append(near, False).argmin())
            if end > begin + 1:
                residuals = (self._H[-1] @ S[:, begin:end]).conj()[:, None]
                S[:, begin:end] = S[:, begin:end] @ np.linalg.qr(residuals, "complete")[0][:, ::-1]
                bounds[begin:end] = bounds[begin]
            begin = end
        errors = np.abs(self._H[-1] @ S)
        return (S, errors, bounds) if np.all(errors[:k] <= bounds[:k]) else None

    def _is_noise_due(self, cycle: int, k: int, values: Host) -> bool:
        """Whether to estimate it afresh: at powers of two, but later if no values are close."""
        if cycle.bit_count() != 1:
            return False
        likely_most = np.full(k, 100 * self._tol * np.abs(values).max())
        return cycle >= 4 * _PATIENCE or bool(_floor(values, likely_most).any())

    def _rows_to_keep(self, k: int, errors: Host, bounds: Host, may_shorten: bool) -> int:
        """A third of the spare rows, or more if at the last cycle's rate few steps remain."""
        m, before = self._size, self._digits_left
        if not self._iteration.hermitian:
            # Its Ritz values wander, so dropping more than half can purge a wanted eigenvector.
            return (k + m - 1) // 2
        reached, wanted = np.log10(np.maximum([errors[:k], bounds[:k]], np.finfo(float).tiny))
        self._digits_left = left = float(np.max(reached - wanted))
        steps = m
        if may_shorten and 0 < left < before:
            steps = 2 + math.ceil((m - self._filled) * left / (before - left))
        return max(k + (m - k) // 3, m - steps)

    def find(self, k: int, which: str, cycles: int) -> Pairs:
        """The k pairs that are most wanted.

        A Krylov space holds one copy of a repeated eigenvalue, or none if its start misses it.
        So converged pairs are locked and a new space begun, until that finds nothing better.
        """
        real, hermitian = np.isrealobj(self._H), self._iteration.hermitian

        def score(values: Host) -> Host:
            # A real basis holds both of two conjugates or neither.
            paired = real and which in ("LI", "SI")
            return SCORES[which](1j * np.abs(values.imag) if paired else values)

        locked: Host | None = None
        noise = np.zeros(k)
        for cycle in range(1, cycles + 1):
            m, complete = self._size, self._size == self._dimension
            self._expand()
            values, S = (eigh if hermitian else np.linalg.eig)(self._H[:m])
            order = np.argsort(score(values), kind="stable")
            values, S = values[order], S[:, order]
            scores, errors = score(values), np.abs(self._H[m] @ S)
            bounds = np.maximum(self._tol * np.abs(values), EPSILON * np.abs(values).max())
            if cycle >= _PATIENCE and not complete and np.any(errors[:k] > bounds[:k]):
                # The noise costs products, so the last estimate says whether it may decide.
                is_due = self._is_noise_due(cycle, k, values)
                if is_due or self._as_copies(k, values, S, bounds, 4 * noise):
                    known = self._basis.rows[: self._offset].T
                    noise = self._iteration.noise(values[:k], self._vectors(S[:, :k]), known)
                    if copies := self._as_copies(k, values, S, bounds, noise):
                        S, errors, bounds = copies
            elif noise.any():
                bounds[:k] = np.maximum(bounds[:k], _floor(values, noise))
            converged = errors <= bounds
            if complete:
                break

            kept = self._rows_to_keep(k, errors, bounds, cycle + 1 < cycles)
            # LAPACK lists the upper of two conjugates first.
            wanted, kept = (c + (real and values[c - 1].imag > 0) for c in (k, kept))
            lock = False
            if converged[:wanted].all():
                lock = locked is None or bool(np.any(scores[:k] < locked - 10 * bounds[:k]))
                gap = scores[wanted] - scores[k - 1]
                complete = not lock and errors[wanted] <= max(bounds[wanted], _GAP_FRACTION * gap)
            if lock and hermitian and which in _ENDS:
                complete = self._misses_nothing(k, which, values, S, errors, 10 * bounds[k - 1])
                if complete or cycle == cycles:
                    found = self._basis.rows[self._offset : self._offset + k].T.copy()
                    return Pairs(values[:k], found, converged[:k], complete)
            elif complete or cycle == cycles:
                break
            else:
                kept = wanted if lock else kept
                self._restart(values[:kept], S[:, :kept])
            if lock:
                locked = scores[:k]
                self._lock(wanted)
            if cycle in _GROWTH_CYCLES and m < self._most:
                self._grow()
        return Pairs(values[:k], self._vectors(S[:, :k]), converged[:k], complete)
