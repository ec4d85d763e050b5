"""Runs the Arnoldi process on a problem, and checks the result."""

import math
from collections.abc import Callable
from numbers import Complex
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_integer
from mlx_sparse_kernels.tracing import is_traced

from ..._array import SparseArray
from ..._creation.constructors import fromdense
from ..._creation.diagonals import eye
from .._arguments import as_number, require_square
from .._operator import DenseOperator, LinearOperator
from .arnoldi import Arnoldi, Iteration, Pairs
from .host import EPSILON, Host, Product, factored, norms, to_host
from .problem import Problem, require_k, start_vector

# The default basis grows only while it has fewer elements than this.
_MOST_GROWN = 1 << 23


class Search:
    """The checked options of one call of `eigs`, `eigsh` or `svds`.

    Attributes:
        solve: Applies the inverse of A - sigma M, or else of M, once that has been factored.
    """

    def __init__(self, problem: Problem, k: Any, v0: Any, ncv: Any, maxiter: Any, tol: Any) -> None:
        name, n = problem.name, min(problem.shape)
        require_k(k, n - 1, name)
        self.problem, self.k = problem, int(k)
        self.tol = max(as_number(tol, name, "tol", 0), problem.precision)
        self.ncv = None if ncv is None else as_integer(ncv, name, "ncv", least=k + 1)
        cycles = min(max(10 * n, 300), 10_000) if maxiter is None else maxiter
        self.cycles = as_integer(cycles, name, "maxiter", least=1)
        self.solve: Product | None = None
        self.start = None
        if v0 is not None:
            with mx.stream(mx.cpu):
                start = start_vector(v0, n, mx.float64, name)
                problem.require_readable(is_traced(start))
                self.start = to_host(start)

    def run(self, iteration: Iteration, which: str, known: Host | None = None) -> Pairs:
        """Find the wanted eigenpairs, after deflating the `known` eigenvectors."""
        name, n, start = self.problem.name, min(self.problem.shape), self.start
        known = np.zeros((n, 0)) if known is None else known
        k = self.k - known.shape[1]
        if start is not None and np.iscomplexobj(start) and not iteration.is_complex:
            raise TypeError(f"[{name}] v0 must be real, as A is, but is complex.")
        # Room for a conjugate, for the candidate after the wanted ones, and for a step.
        dimension = n - known.shape[1]
        size = min(dimension, max(self.ncv or max(2 * k + 1, 20), k + 6))
        most = size if self.ncv else max(size, min(dimension, 8 * size, _MOST_GROWN // n))
        arnoldi = Arnoldi(name, iteration, start, size, most, self.tol, known)
        return arnoldi.find(k, which, self.cycles)

    def largest(self, iteration: Iteration, which: str, rounding: float) -> Pairs:
        """Find values of large magnitude. Deflate and rerun for those that rounding would spoil."""
        ratio = 1e-6 if rounding == EPSILON else 1e-3
        pairs, kept = self.run(iteration, which), 0
        noise = rounding**2 * abs(pairs.values[0])
        while pairs.complete and (sizes := np.abs(pairs.values))[kept] > noise:
            kept += int(np.sum(sizes[kept:] >= ratio * sizes[kept]))
            if kept == self.k:
                break
            rest = self.run(iteration, which, known=pairs.vectors[:, :kept])
            values, vectors, converged = (
                np.concatenate([old[..., :kept], new], axis=-1)
                for old, new in zip(pairs[:3], rest[:3], strict=True)
            )
            pairs = Pairs(values, vectors, converged, rest.complete)
        return pairs

    def require_converged(self, pairs: Pairs, is_accurate: Host, advice: str) -> None:
        """`is_accurate` judges true residuals, which show a nonlinear or non-Hermitian operator."""
        values, vectors, converged, complete = pairs
        good = converged & is_accurate
        if good.all() and complete:
            return
        if converged.all() and not good.all():
            advice = "Their true residuals are large: is A linear, and for eigsh Hermitian?"
        fault = f"{self.k - good.sum()} of {self.k} values did not converge to tol={self.tol:.1e}"
        if good.all():
            fault = "maxiter ended the search for repeated values, so some may be missing"
        raise self.problem.failure(f"{fault}. {advice}", values[good], vectors[:, good])

    def eigenpairs(self, which: str, sigma: Any, hermitian: bool) -> Pairs:
        problem = self.problem
        require_square(problem.shape, problem.name)
        if sigma is None:
            pairs = self._plain(which, hermitian)
        else:
            pairs = self._shift_invert(which, self._as_shift(sigma, hermitian), hermitian)
        values, vectors = pairs.values, pairs.vectors
        weighted = problem.weighted(vectors)
        scale = np.maximum(np.abs(values).max() * norms(weighted), problem.size * norms(vectors))
        residuals = norms(problem.A(vectors) - weighted * values)
        advice = "Raise maxiter or ncv, or pass a sigma near the values that you want."
        self.require_converged(pairs, residuals <= problem.allowed_error(self.tol) * scale, advice)
        return pairs

    def _plain(self, which: str, hermitian: bool) -> Pairs:
        problem, A = self.problem, self.problem.A.forward
        apply: Callable[[Host, Host], Host] = lambda v, _: A(v)  # noqa: E731
        if problem.mass is not None:
            try:
                solve = self.solve = factored(self._matrix(problem.mass, "M"), "eigsh", "cholesky")
            except (kernels.NotPositiveDefiniteError, kernels.SingularMatrixError):
                raise kernels.NotPositiveDefiniteError(
                    "[eigsh] M must be Hermitian and positive definite. With sigma, it may be "
                    "semidefinite."
                ) from None
            apply = lambda v, _: solve(A(v))  # noqa: E731

        def noise(_: Host, vectors: Host, _known: Host) -> Host:
            return problem.value_noise(vectors)

        return self.run(Iteration(apply, hermitian, problem.is_complex, noise, problem.M), which)

    def _as_shift(self, sigma: Any, real: bool) -> complex:
        if isinstance(sigma, mx.array) and sigma.ndim == 0 and not is_traced(sigma):
            sigma = to_host(sigma).item()
        if real or not isinstance(sigma, Complex):
            return as_number(sigma, self.problem.name, "sigma")
        parts = [as_number(part, self.problem.name, "sigma") for part in (sigma.real, sigma.imag)]
        return complex(*parts) if parts[1] else parts[0]

    def _matrix(self, operator: LinearOperator, option: str) -> SparseArray:
        if isinstance(operator, DenseOperator):
            return fromdense(mx.stop_gradient(operator.array))
        if operator._matrix is None:
            raise TypeError(
                f"[{self.problem.name}] {option} needs a sparse array to factor, not an operator. "
                "lobpcg needs only products."
            )
        return operator._matrix

    def _shift_invert(self, which: str, sigma: complex, hermitian: bool) -> Pairs:
        """Iterate on (A - sigma M)^-1 M, whose eigenvalues are 1 / (value - sigma)."""
        problem, mass = self.problem, self.problem.mass
        A = self._matrix(problem.operator, "sigma")
        M = eye(A.shape[0], dtype=mx.float32) if mass is None else self._matrix(mass, "sigma")
        try:
            solve = self.solve = factored(A, problem.name, shift=sigma, M=M)
        except kernels.SingularMatrixError:
            raise kernels.SingularMatrixError(
                f"[{problem.name}] sigma={sigma} is an eigenvalue, so A - sigma "
                f"{'I' if mass is None else 'M'} is singular. Move it a little."
            ) from None

        def noise(inverses: Host, vectors: Host, _known: Host) -> Host:
            # Beside sigma, the derivative of 1 / (value - sigma) would allow any error.
            sizes = np.abs(inverses)
            errors: Host = sizes * np.minimum(
                sizes * problem.value_noise(vectors), math.sqrt(problem.precision)
            )
            return errors

        is_complex = problem.is_complex or isinstance(sigma, complex)
        iteration = Iteration(lambda _, Mv: solve(Mv), hermitian, is_complex, noise, problem.M)
        if hermitian and which == "LM":
            pairs = self.largest(iteration, which, EPSILON)
        else:
            pairs = self.run(iteration, which)
        sizes = np.abs(pairs.values)
        if mass is not None and sizes.min() <= EPSILON**1.5 * sizes.max():
            raise ValueError(f"[eigsh] M is singular, and {self.k} values include infinite ones.")
        if hermitian and which != "SM" and pairs.converged.all():
            pairs = pairs._replace(vectors=self._purified(pairs, solve, problem.weighted))
        return pairs._replace(values=sigma + 1 / pairs.values)

    @staticmethod
    def _purified(pairs: Pairs, solve: Product, M: Product) -> Host:
        """One more step removes the errors that A magnifies, and any in the null space of M."""
        vectors = solve(M(pairs.vectors)) / pairs.values
        lower = np.linalg.cholesky(vectors.conj().T @ M(vectors))
        orthonormal: Host = vectors @ np.linalg.inv(lower).conj().T
        return orthonormal
