"""The Arnoldi process with thick restarts, which for a Hermitian operator is Lanczos'.

Each restart is decided on the host, so the basis is kept there too, in double precision.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Host = NDArray[Any]

_EPSILON = float(np.finfo(np.float64).eps)

# The search for a missed eigenvalue ends when the next Ritz value's error is this part of the gap.
_GAP_FRACTION = 0.01


class Pairs(NamedTuple):
    """Approximate eigenpairs, the most wanted first."""

    values: Host
    vectors: Host
    converged: Host
    # Whether the search for missed values finished.
    complete: bool


def random_vector(rng: np.random.Generator, size: int, is_complex: bool) -> Host:
    real = rng.standard_normal(size)
    return real + 1j * rng.standard_normal(size) if is_complex else real


class Arnoldi:
    """Keeps A V[:m].T = V.T H, where the rows of V are orthonormal.

    It works in the space orthogonal to the columns of `known`, which are orthonormal eigenvectors.
    """

    def __init__(
        self, apply: Callable[[Host], Host], start: Host, size: int, hermitian: bool, known: Host
    ) -> None:
        self._apply, self._hermitian, self._size = apply, hermitian, size
        self._known, self._dimension = known, start.size - known.shape[1]
        self._rng = np.random.default_rng(1)
        self._V = np.zeros((size + 1, start.size), start.dtype)
        self._H = np.zeros((size + 1, size), start.dtype)
        self._V[0] = start / np.abs(start).max()
        self._V[0] /= np.linalg.norm(self._V[0])
        self._filled = 0
        if known.size:
            self._random_restart(0)

    def _orthogonalize(self, w: Host, count: int) -> tuple[Host, Host]:
        basis = self._V[:count]
        projections = np.zeros(count, w.dtype)
        for _ in range(2):
            if self._known.size:
                w = w - self._known @ (w.conj() @ self._known).conj()
            more = (basis @ w.conj()).conj()
            w, projections = w - more @ basis, projections + more
        return w, projections

    def _random_restart(self, row: int) -> None:
        """Continue from a random vector, after a breakdown or locking."""
        drawn = random_vector(self._rng, self._V.shape[1], np.iscomplexobj(self._V))
        w = self._orthogonalize(drawn, row)[0]
        self._V[row] = w / np.linalg.norm(w) if row < self._dimension else 0

    def _expand(self) -> None:
        for j in range(self._filled, self._size):
            w, projections = self._orthogonalize(self._apply(self._V[j]), j + 1)
            rest = np.linalg.norm(w)
            self._H[: j + 1, j] = projections
            if rest > 10 * _EPSILON * np.linalg.norm(projections) and j + 1 < self._dimension:
                self._H[j + 1, j], self._V[j + 1] = rest, w / rest
            else:
                self._random_restart(j + 1)

    def _restart(self, values: Host, coordinates: Host, lock: bool) -> None:
        """Shrink to the span of these Ritz vectors. Locking treats them as exact."""
        Q, m = coordinates, self._size
        if not self._hermitian:
            if np.isrealobj(self._H):
                Q = np.hstack([Q.real[:, values.imag >= 0], Q.imag[:, values.imag > 0]])
            Q = np.linalg.qr(Q)[0]
        kept = self._filled = Q.shape[1]
        block = np.diag(values) if self._hermitian else Q.conj().T @ self._H[:m] @ Q
        coupling = self._H[m] @ Q
        self._V[:kept], self._V[kept] = Q.T @ self._V[:m], self._V[m]
        self._H[:] = 0
        self._H[:kept, :kept] = block
        if lock:
            self._random_restart(kept)
        else:
            self._H[kept, :kept] = coupling

    def find(self, k: int, score: Callable[[Host], Host], tol: float, cycles: int) -> Pairs:
        """The k pairs of the lowest score, which must be the same for real conjugates.

        A Krylov space holds one copy of a repeated eigenvalue, or none if its start misses it.
        So converged pairs are locked and a new space begun, until that finds nothing better.
        """
        m, real = self._size, np.isrealobj(self._H)
        locked: Host | None = None
        complete = m == self._dimension
        for cycle in range(cycles):
            self._expand()
            values, S = (np.linalg.eigh if self._hermitian else np.linalg.eig)(self._H[:m])
            order = np.argsort(score(values), kind="stable")
            values, S = values[order], S[:, order]
            scores, errors = score(values), np.abs(self._H[m] @ S)
            bounds = np.maximum(tol * np.abs(values), _EPSILON * np.abs(values).max())
            converged = errors <= bounds
            if complete:
                break

            # A real basis cannot hold one of two conjugates, and LAPACK lists the upper one first.
            wanted, kept = (c + (real and values[c - 1].imag > 0) for c in (k, (k + m - 1) // 2))
            lock = False
            if converged[:wanted].all():
                lock = locked is None or bool(np.any(scores[:k] < locked - 10 * bounds[:k]))
                gap = scores[wanted] - scores[k - 1]
                complete = not lock and errors[wanted] <= max(bounds[wanted], _GAP_FRACTION * gap)
            if complete or cycle + 1 == cycles:
                break
            if lock:
                locked, kept = scores[:k], wanted
            self._restart(values[:kept], S[:, :kept], lock)
        return Pairs(values[:k], self._V[:m].T @ S[:, :k], converged[:k], complete)
