"""Matrix-free operators."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from mlx_sparse_kernels.arguments import as_shape
from mlx_sparse_kernels.tracing import evaluate, is_traced

from .._array import SparseArray
from .._base.dtypes import as_dtype, as_operand, to_numpy
from .._base.stored import issparse
from .._ops.scipy import from_scipy, is_scipy
from ._arguments import as_columns, random_probes, require_callable
from ._linear_map import Arrays, LinearMap, on_matrices, sparse_map


def _pick_alias(name: str, plain: Any, alias: Any) -> Any:
    if plain is not None and alias is not None:
        raise TypeError(f"[LinearOperator] takes {name} or {name}_fn, but got both.")
    function = alias if plain is None else plain
    if function is not None:
        require_callable(function, "LinearOperator", name)
    return function


class LinearOperator:
    """A matrix that is given by its products.

    Args:
        shape: (m, n).
        matvec: Maps a vector (n,) to (m,).
        dtype: The type of the matrix, which matters if it is wider than that of the vectors.
        matmat: Maps (n, k) to (m, k). Without it, columns go through `matvec` one at a time.
        rmatvec: The adjoint of `matvec`. Without it, the solvers derive one by differentiation,
            and raise if `matvec` does not allow that.
        params: A tree of arrays, which may hold sparse arrays. If given, each function is called as
            `f(params, x)`. A solve can be differentiated in these, but not in arrays that the
            functions only close over: that raises.
        matvec_fn: Another name for `matvec`, and the attribute that holds it. `matmat_fn` and
            `rmatvec_fn` likewise.
    """

    ndim = 2

    def __init__(
        self,
        shape: Sequence[int],
        matvec: Callable[..., Any] | None = None,
        *,
        matvec_fn: Callable[..., Any] | None = None,
        dtype: Any = None,
        matmat: Callable[..., Any] | None = None,
        matmat_fn: Callable[..., Any] | None = None,
        rmatvec: Callable[..., Any] | None = None,
        rmatvec_fn: Callable[..., Any] | None = None,
        params: Any = None,
    ) -> None:
        if not isinstance(shape, Sequence | np.ndarray):
            raise ValueError(f"[LinearOperator] shape must be two integers but is {shape!r}.")
        self.shape = as_shape(shape, "LinearOperator")
        self.matvec_fn = _pick_alias("matvec", matvec, matvec_fn)
        self.matmat_fn = _pick_alias("matmat", matmat, matmat_fn)
        self.rmatvec_fn = _pick_alias("rmatvec", rmatvec, rmatvec_fn)
        if self.matvec_fn is None:
            raise TypeError("[LinearOperator] needs matvec.")
        self.dtype = None if dtype is None else as_dtype(dtype, "LinearOperator")
        self.params = params
        # Set if this stands for a sparse array, which the solvers then use directly.
        self._matrix: SparseArray | None = None

    def _call(self, name: str, rows: int, params: Any, x: mx.array) -> mx.array:
        function = getattr(self, f"{name}_fn")
        if function is None:
            raise NotImplementedError(f"[LinearOperator] this operator was given no {name}.")
        result = function(x) if params is None else function(params, x)
        result = as_operand(result, x.dtype, "LinearOperator", f"the result of {name}")
        expected = (rows, *x.shape[1:])
        if result.shape != expected:
            raise ValueError(
                f"[LinearOperator] {name} must return shape {expected} but gave {result.shape}."
            )
        return result

    def _apply(self, params: Any, x: mx.array, *, adjoint: bool = False) -> mx.array:
        name, rows = "rmatvec" if adjoint else "matvec", self.shape[adjoint]
        if self._matrix is not None:
            # It may be a batch, which must broadcast with that of x.
            return cast(mx.array, getattr(self, f"{name}_fn")(params, x))

        def product(matrix: mx.array) -> mx.array:
            if matrix.shape[1] == 0:
                return mx.zeros((rows, 0), matrix.dtype)
            if not adjoint and self.matmat_fn is not None and matrix.shape[1] > 1:
                return self._call("matmat", rows, params, matrix)
            return mx.stack([self._call(name, rows, params, column) for column in matrix.T], axis=1)

        return on_matrices(product, x)

    def matvec(self, x: Any) -> mx.array:
        """The product with (n,) or (..., n, k)."""
        columns, restore = as_columns(x, self.shape[1], self.dtype, "LinearOperator", "x")
        return restore(self._apply(self.params, columns))

    matmat = __matmul__ = __call__ = matvec

    def rmatvec(self, x: Any) -> mx.array:
        """The product of the adjoint with (m,) or (..., m, k)."""
        columns, restore = as_columns(x, self.shape[0], self.dtype, "LinearOperator", "x")
        return restore(self._apply(self.params, columns, adjoint=True))

    def _transposed(self, conjugate: Callable[[mx.array], mx.array]) -> "LinearOperator":
        if self.rmatvec_fn is None:
            raise NotImplementedError("[LinearOperator] T and H need rmatvec, and none was given.")

        def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *given: conjugate(function(*given[:-1], conjugate(given[-1])))

        shape, matvec, rmatvec = self.shape[::-1], wrap(self.rmatvec_fn), wrap(self.matvec_fn)
        return LinearOperator(shape, matvec, rmatvec=rmatvec, dtype=self.dtype, params=self.params)

    @property
    def T(self) -> "LinearOperator":
        """The transpose, which needs `rmatvec`."""
        if self._matrix is not None:
            return aslinearoperator(self._matrix.T)
        return self._transposed(mx.conj)

    @property
    def H(self) -> "LinearOperator":
        """The conjugate transpose, which needs `rmatvec`."""
        if self._matrix is not None:
            return aslinearoperator(self._matrix.H)
        return self._transposed(lambda x: x)

    def __repr__(self) -> str:
        return f"LinearOperator(shape={self.shape}, dtype={self.dtype})"


Operator = SparseArray | LinearOperator


def aslinearoperator(A: Any) -> LinearOperator:
    """Convert a sparse array, a SciPy sparse matrix or (shape, matvec[, matmat])."""
    if isinstance(A, LinearOperator):
        return A
    if is_scipy(A):
        A = from_scipy(A)
    if issparse(A):
        operator = LinearOperator(
            A.shape,
            lambda matrix, x: matrix @ x,
            matmat=lambda matrix, x: matrix @ x,
            rmatvec=lambda matrix, x: matrix.H @ x,
            dtype=A.dtype,
            params=A,
        )
        operator._matrix = A
        return operator
    if type(A) is tuple and len(A) in (2, 3):
        return LinearOperator(A[0], A[1], matmat=A[2] if len(A) == 3 else None)
    raise TypeError(
        "[aslinearoperator] A must be a sparse array, a LinearOperator, a SciPy sparse matrix or "
        f"(shape, matvec), but is {type(A).__name__}."
    )


def _require_adjoint(A: LinearMap, shape: tuple[int, int], dtype: mx.Dtype) -> None:
    """Raise unless <A x, y> = <x, A^H y>."""
    x, y = random_probes(shape[1], 2, dtype), random_probes(shape[0], 2, dtype, seed=1)
    product = A(x)
    parts = [x, y, product.astype(dtype), A.H(y)]
    if is_traced(*parts):
        # Traced, so matvec did not go through NumPy; skip the check.
        return
    evaluate(*parts)
    u, v, Au, AHv = (to_numpy(part).astype(complex) for part in parts)
    # Both sides are about as large as A x, and a function may round more than its type shows.
    rounding = mx.finfo(product.dtype if mx.issubdtype(product.dtype, mx.floating) else mx.float32)
    allowed = max(rounding.eps**0.5, 1e-6) * np.linalg.norm(Au)
    if np.linalg.norm(v.conj().T @ Au - AHv.conj().T @ u) > allowed:
        raise NotImplementedError(
            "[LinearOperator] the adjoint is needed, and differentiating matvec does not give it, "
            "as happens if matvec goes through NumPy or is not linear. Pass rmatvec."
        )


def operator_map(operator: LinearOperator) -> LinearMap:
    if operator._matrix is not None:
        return sparse_map(operator._matrix)
    leaves: list[Any] = []
    tree_map(leaves.append, operator.params)

    def tree_of(params: Arrays) -> Any:
        rest = iter(params)
        return tree_map(lambda a: next(rest) if isinstance(a, mx.array) else a, operator.params)

    def forward(params: Arrays, x: mx.array) -> mx.array:
        return operator._apply(tree_of(params), x)

    def derived_adjoint(params: Arrays, y: mx.array) -> mx.array:
        origin = mx.zeros((*y.shape[:-2], operator.shape[1], y.shape[-1]), y.dtype)
        return mx.vjp(lambda x: forward(params, x).astype(y.dtype), [origin], [y])[1][0]

    checked: set[mx.Dtype] = set()

    def backward(params: Arrays, y: mx.array) -> mx.array:
        if operator.rmatvec_fn is not None:
            return operator._apply(tree_of(params), y, adjoint=True)
        if y.dtype not in checked:
            derived = LinearMap(forward, derived_adjoint, params)
            _require_adjoint(derived.stop_gradient(), operator.shape, y.dtype)
            checked.add(y.dtype)
        return derived_adjoint(params, y)

    arrays = tuple(a for a in leaves if isinstance(a, mx.array))
    return LinearMap(forward, backward, arrays, opaque=True)
