"""Solves with A - value M in the space beside the eigenvectors that were found."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .host import Host, Product, inner, norms, random_vector


@dataclass
class Complement:
    """The space that is M-orthogonal to the columns of `vectors`, which are M-orthonormal.

    A - value M is Hermitian and invertible there, unless a copy of the value was left out. It is
    definite too, or the preconditioner makes it so, for all but interior values without a shift.
    """

    A: Product
    M: Product | None
    vectors: Host
    weighted: Host  # M times the vectors
    preconditioner: Product | None

    def _as_residual(self, b: Host) -> Host:
        projected: Host = b - self.weighted @ (self.vectors.conj().T @ b)
        return projected

    def _precondition(self, r: Host) -> Host:
        z = r if self.preconditioner is None else self.preconditioner(r)
        for _ in range(0 if self.preconditioner is self.M is None else 2):
            z = z - self.vectors @ (self.weighted.conj().T @ z)
        return z

    def _mass(self, y: Host) -> Host:
        return y if self.M is None else self.M(y)

    def solve(
        self,
        values: Host,
        b: Host,
        targets: Host,
        stop: Callable[[Host, Host], bool] | None = None,
    ) -> tuple[Host, Host]:
        """Run conjugate gradients on each column, with its own value, down to a residual norm.

        Gives the solutions and whether each converged. `stop` sees solutions and residuals.
        """
        r = self._as_residual(self._as_residual(b))
        solutions, converged = np.zeros_like(r), np.zeros(len(values), bool)
        columns, y, p = np.arange(len(values)), np.zeros_like(r), np.zeros_like(r)
        weight = np.ones(len(values))
        for _ in range(min(20 * len(b), 100_000) + 100):
            lengths = norms(r)
            going = np.isfinite(lengths) & (lengths > targets[columns])
            if not going.all():
                solutions[:, columns], converged[columns] = y, lengths <= targets[columns]
                columns, weight = columns[going], weight[going]
                r, y, p = r[:, going], y[:, going], p[:, going]
            if not columns.size:
                break
            z = self._precondition(r)
            previous, weight = weight, inner(r, z)
            with np.errstate(all="ignore"):
                p = z + p * (weight / previous)
                q = self.A(p) - self._mass(p) * values[columns]
                step = weight / inner(p, q)
                y, r = y + p * step, self._as_residual(r - q * step)
                if stop is not None and stop(y, r):
                    break
        return solutions, converged

    def may_hold(self, value: float, margin: float) -> bool:
        """Whether it has an eigenvalue within the margin of this one, or that cannot be ruled out.

        This is a step of inverse iteration from a random vector. If there is such an eigenvalue,
        the solve fails or its solution is close to the eigenvector.
        """
        rng, is_complex = np.random.default_rng(4), np.iscomplexobj(self.vectors)
        drawn = self._mass(random_vector(rng, (len(self.vectors), 1), is_complex))
        b, close = self._as_residual(drawn), [False]

        def stop(y: Host, r: Host) -> bool:
            close.append(bool(abs(inner(y, b - r)) <= margin * inner(y, self._mass(y))))
            # Once may be chance, where A - value M is indefinite.
            return all(close[-2:])

        targets = 1e-4 * norms(drawn) / np.sqrt(len(b))
        return not self.solve(np.array([value]), b, targets, stop)[1][0] or close[-1]
