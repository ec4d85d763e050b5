"""An orthonormal basis on the host, in the inner product of a mass matrix if there is one."""

import math

import numpy as np

import mlx_sparse_kernels as kernels

from .host import EPSILON, Host, HostOperator, has_safe_square, inner, norms, require_finite

# A square length below this fraction of M's size is more negative than float32's rounding explains.
_NEGATIVE = -1e-6


class Basis:
    """Vectors as `rows`, and M times each of them as `duals`. Real ones use the native kernels.

    Components below `negligible`, relative to a new vector, may be left in it.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, int],
        is_complex: bool,
        M: HostOperator | None,
        negligible: float,
    ) -> None:
        self._name, self._M, self.is_complex = name, M, is_complex
        self.rows = np.zeros(shape, complex if is_complex else float)
        self.duals = self.rows if M is None else np.zeros_like(self.rows)
        self._negligible = negligible if M is None else 0.0
        self._mass_size = 1.0 if M is None else M.size(shape[1])

    def grow(self, more: int) -> None:
        self.rows = np.pad(self.rows, ((0, more), (0, 0)))
        self.duals = self.rows if self._M is None else np.pad(self.duals, ((0, more), (0, 0)))

    def assign(self, begin: int, vectors: Host) -> None:
        """Set rows to these columns, which are orthonormal already."""
        end = begin + vectors.shape[1]
        self.rows[begin:end] = vectors.T
        if self._M is not None and vectors.size:
            self.duals[begin:end] = self._M(vectors).T

    def orthonormalize(self, w: Host, count: int, row: int, first: int = 0) -> tuple[Host, float]:
        """Set a row to the direction of w without its components along the first `count`.

        Gives those components and the length of what remained, and overwrites w. The components
        before `first` are expected to be small.
        """
        rows, duals, unit = self.rows[:count], self.duals[:count], self.rows[row]
        if self.is_complex:
            components, length = np.zeros(count, complex), math.inf
            # A pass that shortens the vector much leaves rounding errors that need another.
            for _ in range(4):
                more = (duals @ w.conj()).conj()
                w, components = w - more @ rows, components + more
                before, length = length, float(norms(w))
                if not length < before / 2:
                    break
            unit[:] = w / (length or 1)
        else:
            w, dual = np.ascontiguousarray(w), None if self._M is None else duals
            found = kernels.host.orthogonalize(
                rows, w, unit, dual=dual, first=first, negligible=self._negligible
            )
            if not has_safe_square(found[-1]) and 0 < (scale := np.abs(w).max()) < math.inf:
                found[-1] = 0
                found += scale * kernels.host.orthogonalize(rows, w / scale, unit, dual=dual)
            components, length = found[:-1], float(found[-1])
        if not math.isfinite(length):
            require_finite(length, self._name)
        return components, length if self._M is None else length * self._weigh(self._M, row)

    def _weigh(self, M: HostOperator, row: int) -> float:
        """Scale a unit vector to length one in M's norm, and give its length before."""
        weighted = M(self.rows[row])
        square = float(inner(self.rows[row], weighted))
        require_finite(square, self._name)
        if square < _NEGATIVE * self._mass_size:
            raise kernels.NotPositiveDefiniteError(
                f"[{self._name}] M must be positive semidefinite, but x^H M x < 0 for some x."
            )
        length = math.sqrt(square) if square > 4 * EPSILON * self._mass_size else 0.0
        scale = 1 / length if length else 0.0
        self.rows[row] *= scale
        np.multiply(weighted, scale, out=self.duals[row])
        return length

    def combine(self, weights: Host, begin: int) -> None:
        """From `begin` on, replace rows by the combinations that the columns of `weights` give."""
        count, kept = weights.shape
        for array in (self.rows,) if self._M is None else (self.rows, self.duals):
            if self.is_complex:
                array[begin : begin + kept] = weights.T @ array[begin : begin + count]
            else:
                kernels.host.combine_rows(weights.T.copy(), array[begin : begin + count])

    def combinations(self, weights: Host, begin: int) -> Host:
        """Those combinations as new columns."""
        rows = self.rows[begin : begin + len(weights)]
        if self.is_complex or np.iscomplexobj(weights):
            columns: Host = (weights.T @ rows).T
            return columns
        # Not by BLAS, whose threads would go on spinning through the next steps.
        rows = rows.copy()
        kernels.host.combine_rows(weights.T.copy(), rows)
        return rows[: weights.shape[1]].T

    def move(self, source: int, target: int) -> None:
        self.rows[target] = self.rows[source]
        if self._M is not None:
            self.duals[target] = self.duals[source]

    def clear(self, row: int) -> None:
        self.rows[row] = self.duals[row] = 0
