"""The checked operands of an eigenvalue problem, A v = value M v."""

import functools
import math
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_integer
from mlx_sparse_kernels.tracing import all_of, in_transform, is_traced

from ..._base.dtypes import as_operand
from ..._base.stored import require_single
from .._arguments import epsilon, is_known_false, real_type, working_type
from .._iterative.implicit_diff import ConvergenceError, without_derivative
from .._linear_map import LinearMap
from .._operator import LinearOperator, leaves_of, operator_beside, operator_map, values_of
from .host import Host, HostOperator, norms, on_host, random_vector, to_mlx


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


def as_single_operator(A: Any, operation: str, other: mx.Dtype | None = None) -> LinearOperator:
    operator = operator_beside(A, other, operation)
    for leaf in leaves_of(operator):
        if leaf._matrix is not None:
            require_single(leaf._matrix, operation)
    return operator


def probe(operator: LinearOperator) -> mx.array:
    """A product, whose type and dependencies are those of all others."""
    ones = mx.ones((operator.shape[1], 1), working_type(operator.dtype or mx.float32))
    return operator_map(operator)(ones)


def scrambled(vectors: Host) -> Host:
    """The vectors with random signs: the pattern of their rounding errors."""
    signs = np.random.default_rng(3).integers(0, 2, (len(vectors), 1)) * 2.0 - 1
    return vectors * signs


class Problem:
    """A, and M if there is one, as operators and on the host.

    Attributes:
        sources: Arrays that depend on all that the operators depend on.
        is_opaque: Whether a product calls the user's functions.
    """

    def __init__(
        self, name: str, A: Any, M: Any = None, mass_name: str = "M", least: mx.Dtype = mx.float32
    ) -> None:
        given = [a.dtype for a in (A, M) if isinstance(getattr(a, "dtype", None), mx.Dtype)]
        widest = working_type(least, *given)
        self.name, self.operator = name, as_single_operator(A, name, widest)
        self.shape: tuple[int, int] = self.operator.shape
        self.mass = None if M is None else as_single_operator(M, name, widest)
        if self.mass is not None and self.mass.shape != self.shape:
            raise ValueError(
                f"[{name}] {mass_name} must have shape {self.shape} but has {self.mass.shape}."
            )
        leaves = [leaf for a in (self.operator, self.mass) if a for leaf in leaves_of(a)]
        self.is_opaque = any(values_of(leaf) is None for leaf in leaves)
        self.sources: list[mx.array] = []
        for leaf in leaves:
            values = values_of(leaf)
            self.sources += [probe(leaf)] if values is None else values
        patterns = [leaf._matrix.pattern for leaf in leaves if leaf._matrix is not None]
        self.require_readable(
            any(pattern.traced for pattern in patterns) or is_traced(*self.sources)
        )
        self.dtype = working_type(
            least, *(a.dtype for a in self.sources), *(a.dtype or least for a in leaves)
        )
        self.real_dtype, self.precision = real_type(self.dtype), epsilon(self.dtype)
        self.is_complex = self.dtype == mx.complex64
        self.A: HostOperator = on_host(self.operator, self.dtype)
        self.M = None if self.mass is None else on_host(self.mass, self.dtype)

    def require_readable(self, traced: bool) -> None:
        if traced:
            raise ValueError(
                f"[{self.name}] tests convergence on the host, so it cannot run on the traced "
                "inputs of mx.compile or mx.vmap. Call it outside; lanczos works inside."
            )

    @functools.cached_property
    def size(self) -> float:
        """A rough norm of A."""
        return self.A.size(self.shape[1])

    def maps(self) -> tuple[LinearMap, LinearMap | None]:
        return operator_map(self.operator), None if self.mass is None else operator_map(self.mass)

    def weighted(self, vectors: Host) -> Host:
        return vectors if self.M is None else self.M(vectors)

    def residual_noise(self, vectors: Host) -> Host:
        """The norms of the residuals that come from rounding the vectors to the type of A."""
        return 2 * self.precision * norms(self.A(scrambled(vectors)))

    def value_noise(self, vectors: Host) -> Host:
        """The same for M-orthonormal vectors, in the units of the eigenvalues."""
        return self.residual_noise(vectors) * norms(vectors)

    def allowed_error(self, tol: float) -> float:
        """The relative residual above which a result is wrong, whatever its iteration says."""
        return max(10 * tol, math.sqrt(self.precision))

    def failure(self, message: str, values: Host, vectors: Host) -> ConvergenceError:
        error = ConvergenceError(f"[{self.name}] {message}")
        error.values, error.vectors = (
            to_mlx(part, mx.complex64 if np.iscomplexobj(part) else self.real_dtype)
            for part in (values, vectors)
        )
        return error

    def constant(self, host: Host, dtype: mx.Dtype, message: str) -> mx.array:
        """A result that raises if it is differentiated."""
        result = to_mlx(host, dtype)
        for source in self.sources if in_transform() else ():
            result = without_derivative(result, source, f"[{self.name}] {message}")
        return result
