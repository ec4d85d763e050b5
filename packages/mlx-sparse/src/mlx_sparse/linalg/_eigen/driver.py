"""Runs the Arnoldi process on a user's operator, checks the result and gives it derivatives."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Complex
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_integer, as_values
from mlx_sparse_kernels.tracing import all_of, detach, evaluate, in_transform, is_traced

from ..._base.dtypes import as_operand, to_numpy
from ..._base.stored import require_single
from ..._creation.diagonals import eye
from .._arguments import as_number, epsilon, is_known_false, real_type, require_square, working_type
from .._iterative.implicit_diff import ConvergenceError, without_derivative
from .._linear_map import Arrays, LinearMap
from .._operator import aslinearoperator, operator_map
from .arnoldi import Arnoldi, Host, Pairs, random_vector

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

# Eigenvalues of A^H A below this fraction of the largest lose too many digits to rounding.
_DEFLATION_RATIO = 1e-3


def to_mlx(host: Host, dtype: mx.Dtype) -> mx.array:
    if dtype == mx.float64:
        return as_values(host, "linalg", "a result", double=True).astype(dtype)
    return mx.array(host.astype(np.complex64 if dtype == mx.complex64 else np.float32))


def start_vector(v0: Any, size: int, dtype: mx.Dtype, operation: str) -> mx.array:
    if v0 is None:
        # Random, because a vector of ones is orthogonal to half of the modes of a symmetric shape.
        return to_mlx(random_vector(np.random.default_rng(0), size, dtype == mx.complex64), dtype)
    start = as_operand(v0, dtype, operation, "v0")
    if start.shape != (size,):
        raise ValueError(f"[{operation}] v0 must have shape ({size},) but has shape {start.shape}.")
    if is_known_false(all_of(~mx.all(start == 0), mx.isfinite(mx.abs(start)))):
        raise ValueError(f"[{operation}] v0 must be finite and not zero.")
    return start.astype(working_type(start.dtype, dtype))


def require_k(k: Any, most: int, operation: str) -> None:
    if not 0 < as_integer(k, operation, "k") <= most:
        raise ValueError(f"[{operation}] k must be from 1 to {most} but is {k}.")


def prepare(A: Any, operation: str) -> tuple[Any, LinearMap, mx.array]:
    """The operator, its map, and a product whose type and dependencies are those of all others."""
    operator = aslinearoperator(A)
    if operator._matrix is not None:
        require_single(operator._matrix, operation)
    action = operator_map(operator)
    ones = mx.ones((operator.shape[1], 1), working_type(operator.dtype or mx.float32))
    return operator, action, action(ones)


@dataclass
class EigenProblem:
    """The checked arguments of one call of `eigs`, `eigsh` or `svds`."""

    name: str
    A: Any
    k: int
    v0: Any
    ncv: int | None
    maxiter: int | None
    tol: float

    def __post_init__(self) -> None:
        self.operator, self.map, self.probe = prepare(self.A, self.name)
        self.shape: tuple[int, int] = self.operator.shape
        require_k(self.k, min(self.shape) - 1, self.name)
        if is_traced(self.probe):
            raise ValueError(
                f"[{self.name}] tests convergence on the host, so it cannot run on the traced "
                "inputs of mx.compile or mx.vmap. Call it outside; lanczos works inside."
            )
        evaluate(self.probe)
        self.dtype = working_type(self.probe.dtype)
        self.real_dtype = real_type(self.dtype)
        self.precision = epsilon(self.dtype)
        self.tol = max(as_number(self.tol, self.name, "tol", 0), self.precision)

    @contextlib.contextmanager
    def high_precision(self) -> Iterator[tuple[LinearMap, mx.Dtype]]:
        """The map without derivatives, in double precision if it is that of a real sparse array."""
        widen = self.operator._matrix is not None and self.dtype != mx.complex64
        with mx.stream(mx.cpu) if widen else contextlib.nullcontext():
            params = [
                mx.stop_gradient(a.astype(mx.float64) if widen else a) for a in self.map.params
            ]
            detach(*params)
            yield self.map.with_params(params), mx.float64 if widen else self.dtype

    def on_host(self, action: Callable[[mx.array], mx.array], dtype: mx.Dtype) -> Any:
        def apply(x: Host) -> Host:
            if np.iscomplexobj(x) and dtype != mx.complex64:
                return apply(x.real) + 1j * apply(x.imag)
            product = action(to_mlx(x.reshape(len(x), -1), dtype))
            evaluate(product)
            y = to_numpy(product)
            if not np.isfinite(y).all():
                raise ValueError(f"[{self.name}] a product with A holds NaN or infinity.")
            wide: Host = y.astype(np.result_type(y, np.float64))
            return wide.reshape(-1, *x.shape[1:])

        return apply

    def run(
        self, action: Any, dtype: mx.Dtype, which: str, hermitian: bool, known: Host | None = None
    ) -> Pairs:
        """Find the wanted eigenpairs, after deflating the `known` eigenvectors."""
        n = min(self.shape)
        known = np.zeros((n, 0)) if known is None else known
        k = self.k - known.shape[1]
        ncv = max(2 * k + 1, 20) if self.ncv is None else self.ncv
        size = as_integer(ncv, self.name, "ncv", least=k + 1)
        cycles = min(max(10 * n, 300), 10_000) if self.maxiter is None else self.maxiter
        start = start_vector(self.v0, n, dtype, self.name)
        if start.dtype == mx.complex64 != dtype:
            raise TypeError(f"[{self.name}] v0 must be real, as A is, but is complex.")
        host = to_numpy(start).astype(complex if dtype == mx.complex64 else float)
        score = SCORES[which]
        if which in ("LI", "SI") and dtype != mx.complex64:
            score = lambda values: SCORES[which](1j * np.abs(values.imag))  # noqa: E731
        # Room for a conjugate, for the candidate after the wanted ones, and for a step.
        size = min(n - known.shape[1], max(size, k + 6))
        process = Arnoldi(self.on_host(action, dtype), host, size, hermitian, known)
        return process.find(k, score, self.tol, as_integer(cycles, self.name, "maxiter", least=1))

    def largest_of_gram(self, gram: LinearMap, dtype: mx.Dtype) -> Pairs:
        """Find the largest eigenvalues of A^H A. Deflate and rerun for small singular values."""
        pairs, kept = self.run(gram, dtype, "LA", hermitian=True), 0
        noise = epsilon(dtype) ** 2 * pairs.values[0]
        while pairs.complete and pairs.values[kept] > noise:
            kept += int(np.sum(pairs.values[kept:] >= _DEFLATION_RATIO * pairs.values[kept]))
            if kept == self.k:
                break
            rest = self.run(gram, dtype, "LA", hermitian=True, known=pairs.vectors[:, :kept])
            values, vectors, converged = (
                np.concatenate([old[..., :kept], new], axis=-1)
                for old, new in zip(pairs[:3], rest[:3], strict=True)
            )
            pairs = Pairs(values, vectors, converged, rest.complete)
        return pairs

    def require_resolved(self, U: Host, s: Host, V: Host, tall: LinearMap, dtype: mx.Dtype) -> None:
        """Checks each singular value on its own scale, which the residuals of A^H A do not."""
        forward, adjoint = self.on_host(tall, dtype), self.on_host(tall.H, dtype)
        trial = random_vector(np.random.default_rng(2), len(V), False)
        for _ in range(3):
            trial = adjoint(forward(trial / (np.linalg.norm(trial) or 1)))
        largest = max(s.max(), math.sqrt(np.linalg.norm(trial)))
        # The error of a value is of the second order in its residual.
        allowed = max(10 * self.tol, self.precision ** (1 / 3)) * s + 10 * epsilon(dtype) * largest
        good = np.linalg.norm(adjoint(U) - V * s, axis=0) <= allowed
        # The vector A v / s means nothing where s is zero but for rounding.
        good |= s <= epsilon(dtype) ** 0.75 * largest
        if not good.all():
            raise self._failure(
                f"{self.k - good.sum()} of {self.k} values are too small beside the largest, "
                f"{largest:.1e}, to be found in this precision.",
                s[good],
                V[:, good],
            )

    def _failure(self, message: str, values: Host, vectors: Host) -> ConvergenceError:
        error = ConvergenceError(f"[{self.name}] {message}")
        error.values, error.vectors = (
            to_mlx(part, mx.complex64 if np.iscomplexobj(part) else self.real_dtype)
            for part in (values, vectors)
        )
        return error

    def require_converged(self, pairs: Pairs, action: Any, advice: str, gram: bool = False) -> None:
        """Also checks true residuals, which detects a nonlinear or non-Hermitian operator."""
        values, vectors, converged, complete = pairs
        trial = random_vector(np.random.default_rng(2), len(vectors), False)
        scale = max(np.abs(values).max(), np.linalg.norm(action(trial)) / np.linalg.norm(trial))
        residuals = np.linalg.norm(action(vectors) - vectors * values, axis=0)
        good = converged & (residuals <= max(10 * self.tol, math.sqrt(self.precision)) * scale)
        if good.all() and complete:
            return
        if converged.all() and not good.all():
            advice = "Their true residuals are large: is A linear, and for eigsh Hermitian?"
        problem = f"{self.k - good.sum()} of {self.k} values did not converge to tol={self.tol:.1e}"
        if good.all():
            problem = "maxiter ended the search for repeated values, so some may be missing"
        found = np.sqrt(np.abs(values)) if gram else values
        raise self._failure(f"{problem}. {advice}", found[good], vectors[:, good])

    def eigenpairs(self, which: str, sigma: Any, hermitian: bool) -> Pairs:
        n = require_square(self.shape, self.name)
        with self.high_precision() as (action, dtype):
            if sigma is None:
                pairs = self.run(action, dtype, which, hermitian)
            else:
                factors = self._shifted_factors(sigma, n, dtype, hermitian)
                pairs = self.run(factors.solve, factors.dtype, which, hermitian)
                pairs = pairs._replace(values=sigma + 1 / pairs.values)
            advice = "Raise maxiter or ncv, or pass a sigma near the values that you want."
            self.require_converged(pairs, self.on_host(action, dtype), advice)
        return pairs

    def _shifted_factors(self, sigma: Any, n: int, dtype: mx.Dtype, real: bool) -> Any:
        matrix = self.operator._matrix
        if matrix is None:
            raise TypeError(f"[{self.name}] sigma needs a sparse array to factor, not an operator.")
        if real or not isinstance(sigma, Complex):
            sigma = as_number(sigma, self.name, "sigma")
        elif sigma.imag:
            dtype, self.precision = mx.complex64, epsilon(mx.complex64)
        else:
            sigma = as_number(sigma.real, self.name, "sigma")
        identity = eye(n, dtype=dtype)
        shift = identity.with_data(to_mlx(np.full(n, sigma), dtype))
        shifted = matrix.with_data(mx.stop_gradient(matrix.data)).astype(dtype) - shift
        factors = kernels.factor(shifted.pattern, shifted.data)
        try:
            factors.check(self.name)
        except kernels.SingularMatrixError:
            raise kernels.SingularMatrixError(
                f"[{self.name}] sigma={sigma} is an eigenvalue, so A - sigma I is singular. "
                "Move it a little."
            ) from None
        return factors

    def constant(self, host: Host, dtype: mx.Dtype, what: str) -> mx.array:
        message = f"[{self.name}] {what} have no derivative here. Use mx.stop_gradient on them."
        return without_derivative(to_mlx(host, dtype), self.probe, message)

    def differentiable(self, values: Host, left: Host, right: Host) -> mx.array:
        """Values that are u^H A v at a stationary point, so that they change by Re(u^H dA v)."""
        result = to_mlx(values, self.real_dtype)
        if not in_transform():
            return result

        # A second derivative would need the change of u and v.
        def vectors(product: mx.array) -> mx.array:
            message = f"[{self.name}] has first derivatives only."
            return without_derivative(to_mlx(left, self.dtype), product, message)

        def vjp(inputs: Arrays, cotangent: mx.array, _: mx.array) -> Arrays:
            return mx.zeros_like(inputs[0]), vectors(inputs[1]) * cotangent

        def jvp(inputs: Arrays, tangents: Arrays) -> mx.array:
            return mx.real(kernels.column_inner(vectors(inputs[1]), tangents[1])).squeeze(0)

        attach: Any = mx.custom_function(lambda result, _: result)
        attach.vjp(vjp)
        attach.jvp(jvp)
        attached: mx.array = attach(result, self.map(to_mlx(right, self.dtype)).astype(self.dtype))
        return attached
