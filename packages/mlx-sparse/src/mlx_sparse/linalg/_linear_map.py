"""The solvers' internal form of a matrix, an operator or a preconditioner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import mlx.core as mx

import mlx_sparse_kernels as kernels

from .._array import SparseArray

Arrays = tuple[mx.array, ...]
Action = Callable[[Arrays, mx.array], mx.array]


@dataclass(frozen=True)
class LinearMap:
    """A linear map and its adjoint on (..., n, k) arrays, as functions of explicit parameters."""

    forward: Action
    backward: Action
    params: Arrays = ()
    # Whether it calls the user's functions, which may depend on more than the parameters.
    opaque: bool = False

    def __call__(self, x: mx.array) -> mx.array:
        return self.forward(self.params, x)

    @property
    def H(self) -> "LinearMap":
        return replace(self, forward=self.backward, backward=self.forward)

    def with_params(self, params: Sequence[mx.array]) -> "LinearMap":
        return replace(self, params=tuple(params))

    def stop_gradient(self) -> "LinearMap":
        """The map with no derivative in its parameters."""
        return self.with_params([mx.stop_gradient(a) for a in self.params])

    def mapped(self, axes: Sequence[int | None]) -> "LinearMap":
        """The map for parameters with those extra axes, on arrays with an extra first axis."""

        def lift(action: Action) -> Action:
            flat = mx.vmap(lambda x, *params: action(params, x), in_axes=(0, *axes))
            return lambda params, x: flat(x, *params)

        return replace(self, forward=lift(self.forward), backward=lift(self.backward))

    def shifted(self, shift: mx.array) -> "LinearMap":
        """The map minus shift times the identity."""

        def lower(action: Action) -> Action:
            return lambda params, x: add_scaled(action(params[1:], x), -params[0], x)

        params = shift, *self.params
        return LinearMap(lower(self.forward), lower(self.backward), params, self.opaque)

    def compose(self, first: "LinearMap") -> "LinearMap":
        split = len(self.params)
        return LinearMap(
            lambda params, x: self.forward(params[:split], first.forward(params[split:], x)),
            lambda params, y: first.backward(params[split:], self.backward(params[:split], y)),
            self.params + first.params,
            self.opaque or first.opaque,
        )


def add_scaled(y: mx.array, scalar: mx.array, x: mx.array) -> mx.array:
    """y + scalar x. The scalar's gradient is a long sum, which would drift in MLX's own product."""
    ones = mx.ones((1, x.shape[-1]))
    return kernels.column_combine(ones, y, scalar * ones, x)


@dataclass(frozen=True)
class SparseAction:
    """The product with a sparse matrix or its adjoint, which a solver can fuse into its steps."""

    pattern: kernels.Pattern
    adjoint: bool

    def __call__(self, params: Arrays, x: mx.array) -> mx.array:
        if not self.adjoint:
            return kernels.spmm(self.pattern, params[0], x)
        return mx.conj(kernels.spmm(self.pattern, params[0], mx.conj(x), transpose=True))

    def matrix(self, params: Arrays) -> tuple[kernels.Pattern, mx.array]:
        return (self.pattern.T, mx.conj(params[0])) if self.adjoint else (self.pattern, params[0])


@dataclass(frozen=True)
class DiagonalAction:
    """Likewise for a diagonal matrix."""

    adjoint: bool

    def __call__(self, params: Arrays, x: mx.array) -> mx.array:
        return (self.column(params) * x).astype(x.dtype)

    def column(self, params: Arrays) -> mx.array:
        return (mx.conj(params[0]) if self.adjoint else params[0])[..., None]


def sparse_map(A: SparseArray) -> LinearMap:
    # Rows are converted once, since only a product by rows uses every thread.
    rows = A if A.format == "csr" else A.tocsr()
    pattern = rows.pattern
    return LinearMap(SparseAction(pattern, False), SparseAction(pattern, True), (rows.data,))


def diagonal_map(diagonal: mx.array) -> LinearMap:
    return LinearMap(DiagonalAction(False), DiagonalAction(True), (diagonal,))


def on_matrices(function: Callable[[mx.array], mx.array], x: mx.array) -> mx.array:
    """Apply a function of (n, k) arrays to (..., n, k), by folding the batch into the columns."""
    if x.ndim == 2:
        return function(x)
    moved = mx.moveaxis(x, -2, 0)
    result = function(mx.flatten(moved, 1))
    return mx.moveaxis(result.reshape(result.shape[0], *moved.shape[1:]), 0, -2)
