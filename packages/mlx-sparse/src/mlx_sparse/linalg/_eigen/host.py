"""Operators on NumPy's arrays, since the eigenvalue solvers decide each step on the host."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.arguments import as_values
from mlx_sparse_kernels.tracing import detach

from ..._array import SparseArray
from ..._base.dtypes import to_numpy
from .._arguments import epsilon
from .._linear_map import LinearMap
from .._operator import (
    CompositeOperator,
    DenseOperator,
    LinearOperator,
    ScalarOperator,
    operator_map,
)

Host = NDArray[Any]
# Takes a vector or a matrix of columns, and gives a new array in double precision.
Product = Callable[[Host], Host]

EPSILON = epsilon(mx.float64)

# BLAS leaves its threads spinning beside ours, which costs more than it saves on fewer elements.
_LEAST_BLAS_SIZE = 1 << 20
# The sizes at which NumPy's eigh wakes those threads for little gain. MLX's does not.
_THREADED_EIGH = range(26, 129)


def to_mlx(host: Host, dtype: mx.Dtype) -> mx.array:
    if dtype == mx.float64:
        return as_values(host, "linalg", "a result", double=True).astype(dtype, stream=mx.cpu)
    return mx.array(host.astype(np.complex64 if dtype == mx.complex64 else np.float32))


def to_host(array: mx.array) -> Host:
    host = to_numpy(array)
    return host.astype(np.result_type(host, np.float64), copy=False)


def random_vector(rng: np.random.Generator, size: Any, is_complex: bool) -> Host:
    real: Host = rng.standard_normal(size)
    return real + 1j * rng.standard_normal(size) if is_complex else real


def inner(a: Host, b: Host) -> Host:
    """The real part of the inner product of two vectors, or of each pair of columns."""
    sums: Host = np.einsum("i...,i...->...", a.conj(), b)
    return sums.real


def has_safe_square(length: Any) -> Any:
    """Whether the sum of squares that gave this length was far from underflow and overflow."""
    return (length > 1e-140) & (length < 1e140)


def norms(a: Host) -> Host:
    lengths: Host = np.sqrt(inner(a, a))
    if np.all(has_safe_square(lengths)):
        return lengths
    largest = np.abs(a).max(axis=0, initial=0)
    scale = np.where((largest > 0) & np.isfinite(largest), largest, 1)
    rescaled: Host = scale * np.sqrt(inner(a / scale, a / scale))
    return rescaled


def eigh(lower: Host) -> tuple[Host, Host]:
    """The eigenpairs of the finite Hermitian matrix with this lower triangle."""
    if np.iscomplexobj(lower) or len(lower) not in _THREADED_EIGH:
        return np.linalg.eigh(lower)
    values, vectors = mx.linalg.eigh(mx.array(lower, dtype=mx.float64), "L", stream=mx.cpu)
    return to_host(values), to_host(vectors)


def require_finite(values: Any, operation: str) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f"[{operation}] a product with the matrix holds NaN or infinity.")


@dataclass(frozen=True)
class HostOperator:
    forward: Product
    adjoint: Product
    # The relative rounding error of a product.
    rounding: float = EPSILON
    # A^H A and A A^H, if there is a faster way than one product after the other.
    grams: tuple[Product, Product] | None = None

    def __call__(self, x: Host) -> Host:
        return self.forward(x)

    @property
    def H(self) -> "HostOperator":
        grams = self.grams and (self.grams[1], self.grams[0])
        return HostOperator(self.adjoint, self.forward, self.rounding, grams)

    def gram(self) -> "HostOperator":
        product = self.grams[0] if self.grams else lambda x: self.adjoint(self.forward(x))
        return HostOperator(product, product, self.rounding)

    def size(self, columns: int) -> float:
        """How much it stretches a random vector."""
        trial = random_vector(np.random.default_rng(2), columns, False)
        return float(norms(self(trial)) / norms(trial))


def _by_parts(product: Product) -> Product:
    """Extend a real product to complex vectors."""
    return lambda x: product(x.real) + 1j * product(x.imag) if x.dtype.kind == "c" else product(x)


def through_mlx(action: Callable[[mx.array], mx.array], dtype: mx.Dtype) -> Product:
    def product(x: Host) -> Host:
        with mx.stream(mx.cpu if dtype == mx.float64 else mx.default_stream(mx.default_device())):
            y = to_host(action(to_mlx(x.reshape(len(x), -1), dtype)))
        return y.reshape(len(y), *x.shape[1:])

    return product if dtype == mx.complex64 else _by_parts(product)


def constant_map(action: LinearMap) -> LinearMap:
    """The map on evaluated copies of its parameters, so that no graph grows behind its products."""
    action = action.stop_gradient()
    detach(*action.params)
    return action


def _sparse(A: SparseArray) -> HostOperator:
    if A.dtype == mx.complex64:
        real, imag = (_sparse(A.with_data(part)) for part in (A.data.real, A.data.imag))
        return HostOperator(
            lambda x: real(x) + 1j * imag(x), lambda x: real.adjoint(x) - 1j * imag.adjoint(x)
        )
    matrix = kernels.host.HostMatrix(A.pattern, A.data)
    forward, adjoint, *grams = (
        _by_parts(functools.partial(product, transpose=transpose))
        for product in (matrix.multiply, matrix.gram)
        for transpose in (False, True)
    )
    return HostOperator(forward, adjoint, grams=(grams[0], grams[1]))


def _dense(array: Host) -> Product:
    def product(x: Host) -> Host:
        small = x.ndim == 1 and array.size < _LEAST_BLAS_SIZE
        result: Host = np.einsum("ij,j->i", array, x) if small else array @ x
        return result

    return product


def on_host(operator: LinearOperator, dtype: mx.Dtype) -> HostOperator:
    """The user's functions get vectors of that type. All else is in double precision."""
    if operator._matrix is not None:
        return _sparse(operator._matrix)
    if isinstance(operator, DenseOperator):
        array = to_host(operator.array)
        return HostOperator(_dense(array), _dense(array.conj().T))
    if isinstance(operator, ScalarOperator):
        given = operator.scalar
        scalar = to_host(given) if isinstance(given, mx.array) else np.asarray(given)
        return HostOperator(lambda x: scalar * x, lambda x: scalar.conj() * x)
    if isinstance(operator, CompositeOperator):
        parts, combine = [on_host(a, dtype) for a in operator.operands], operator.combine
        return HostOperator(
            lambda x: combine([a.forward for a in parts], x, False),
            lambda x: combine([a.adjoint for a in parts], x, True),
            max(a.rounding for a in parts),
        )
    action = constant_map(operator_map(operator))
    maps = action, action.H, action.H.compose(action), action.compose(action.H)
    forward, adjoint, *grams = (through_mlx(each, dtype) for each in maps)
    return HostOperator(forward, adjoint, epsilon(dtype), (grams[0], grams[1]))


def factored(
    A: SparseArray, operation: str, method: str = "auto", shift: Any = 0, M: Any = None
) -> Product:
    """Factor A - shift M in double precision, and give the function that solves with it."""
    terms = [(A, to_host(A.data))] + ([(M, -shift * to_host(M.data))] if shift else [])

    def total(part: Product) -> Any:
        first, *others = (a.with_data(to_mlx(part(data), mx.float64)) for a, data in terms)
        return sum(others, first)

    with mx.stream(mx.cpu):
        real = total(np.real)
        imag = total(np.imag).data if any(np.iscomplexobj(data) for _, data in terms) else None
        factors = kernels.factor(
            real.pattern, real.data, method if imag is None else "auto", imag=imag
        )
        factors.check(operation)
    solve = through_mlx(factors.solve, mx.float64)

    def solve_complex(b: Host) -> Host:
        x = solve(np.concatenate([b.real, b.imag]))
        return x[: len(b)] + 1j * x[len(b) :]

    return solve if imag is None else solve_complex
