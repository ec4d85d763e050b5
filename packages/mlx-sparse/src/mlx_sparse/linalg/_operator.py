"""Matrix-free operators, and their algebra."""

import functools
import itertools
import operator as operators
from collections.abc import Callable, Sequence
from numbers import Complex
from typing import Any, cast

import mlx.core as mx
import numpy as np
from mlx.utils import tree_map

from mlx_sparse_kernels.arguments import as_integer, as_shape
from mlx_sparse_kernels.tracing import evaluate, is_traced

from .._array import SparseArray
from .._base.dtypes import as_dtype, as_floating, as_operand, to_numpy
from .._base.masks import as_numbers
from .._base.stored import issparse
from .._ops.scipy import from_scipy, is_scipy, sparse_or_none
from ._arguments import as_columns, random_probes, require_callable, require_square, working_type
from ._linear_map import Arrays, LinearMap, add_scaled, on_matrices, sparse_map


def _pick_alias(name: str, plain: Any, alias: Any) -> Any:
    if plain is not None and alias is not None:
        raise TypeError(f"[LinearOperator] takes {name} or {name}_fn, but got both.")
    function = alias if plain is None else plain
    if function is not None:
        require_callable(function, "LinearOperator", name)
    return function


class LinearOperator:
    """A matrix that is given by its products.

    `A + B`, `A - B`, `A @ B`, `A * scalar`, `A / scalar`, `A ** p`, `A.T` and `A.H` are operators
    too, and keep the derivatives of their parts. As in SciPy, `*` is `@` unless given a scalar.

    A solve can be differentiated in `params`. These derivatives raise a `ValueError` instead:

    - One in an array that the functions only close over.
    - One after the operator has changed, as a `lambda` does when its loop variable moves on. Where
      `mx.compile` or `mx.vmap` traces the product, it is NaN instead.
    - One from outside `mx.vmap`, if the operator or the preconditioner closes over a mapped array.

    Args:
        shape: ``(m, n)``.
        matvec: Maps a vector ``(n,)`` to ``(m,)``.
        dtype: The type of the matrix, which matters if it is wider than that of the vectors.
        matmat: Maps ``(n, k)`` to ``(m, k)``. Without it, columns go through `matvec` one at a
            time.
        rmatvec: The adjoint of `matvec`, which `lsmr`, `lsqr`, `svds` and backward passes need.
            Without it, they derive one by differentiation and check it on random vectors, unless
            those give traced products. If it is wrong, as for a function that goes through NumPy,
            they raise `NotImplementedError`.
        params: A tree of arrays, which may hold sparse arrays. If given, each function is called as
            `f(params, x)`.
        matvec_fn, matmat_fn, rmatvec_fn: Other names for the three functions, and the attributes
            that hold them.

    Example:
        >>> double = ms.linalg.LinearOperator((2, 2), lambda x: 2 * x)
        >>> ((double @ double - ms.eye(2)) @ mx.ones(2)).tolist()
        [3.0, 3.0]
    """

    ndim = 2
    # So that NumPy's arrays and scalars defer to the reflected operators.
    __array_ufunc__ = None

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
        """Multiply by a vector or a matrix.

        Args:
            x: Of shape ``(n,)`` or ``(..., n, k)``.

        Returns:
            A dense array of shape ``(m,)`` or ``(..., m, k)``.
        """
        columns, restore = as_columns(x, self.shape[1], self.dtype, "LinearOperator", "x")
        return restore(self._apply(self.params, columns))

    matmat = __call__ = matvec

    def rmatvec(self, x: Any) -> mx.array:
        """Multiply the conjugate transpose by a vector or a matrix.

        Args:
            x: Of shape ``(m,)`` or ``(..., m, k)``.

        Returns:
            A dense array of shape ``(n,)`` or ``(..., n, k)``.

        Raises:
            NotImplementedError: If the operator was given no `rmatvec`.
        """
        columns, restore = as_columns(x, self.shape[0], self.dtype, "LinearOperator", "x")
        return restore(self._apply(self.params, columns, adjoint=True))

    rmatmat = rmatvec

    def _transposed(self, conjugate: bool) -> "LinearOperator":
        if self._matrix is not None:
            return aslinearoperator(self._matrix.H if conjugate else self._matrix.T)
        if self.rmatvec_fn is None:
            raise NotImplementedError("[LinearOperator] T and H need rmatvec, and none was given.")

        def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
            def conjugated(*given: Any) -> mx.array:
                result = function(*given[:-1], mx.conj(given[-1]))
                return mx.conj(as_operand(result, given[-1].dtype, "LinearOperator", "a product"))

            return function if conjugate else conjugated

        shape, matvec, rmatvec = self.shape[::-1], wrap(self.rmatvec_fn), wrap(self.matvec_fn)
        return LinearOperator(shape, matvec, rmatvec=rmatvec, dtype=self.dtype, params=self.params)

    @property
    def T(self) -> "LinearOperator":
        """The transpose, which needs `rmatvec`."""
        return self._transposed(conjugate=False)

    @property
    def H(self) -> "LinearOperator":
        """The conjugate transpose, which needs `rmatvec`."""
        return self._transposed(conjugate=True)

    def _coerce(self, other: Any) -> "LinearOperator":
        return operator_beside(other, self.dtype, "LinearOperator")

    def __add__(self, other: Any) -> "LinearOperator":
        # The built-in sum starts from zero.
        if isinstance(other, int) and other == 0:
            return self
        return SumOperator(self, self._coerce(other))

    __radd__ = __add__

    def __sub__(self, other: Any) -> "LinearOperator":
        return self + -self._coerce(other)

    def __rsub__(self, other: Any) -> "LinearOperator":
        return SumOperator(self._coerce(other), -self)

    def __neg__(self) -> "LinearOperator":
        return ProductOperator(ScalarOperator(-1, self.shape[0]), self)

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, LinearOperator) or issparse(other) or is_scipy(other):
            return ProductOperator(self, self._coerce(other))
        return self.matvec(other)

    def __rmatmul__(self, other: Any) -> Any:
        if issparse(other) or is_scipy(other):
            return ProductOperator(self._coerce(other), self)
        x = as_operand(other, self.dtype or mx.float32, "LinearOperator", "the left operand")
        return self.T(x) if x.ndim < 2 else self.T(x.swapaxes(-1, -2)).swapaxes(-1, -2)

    def __mul__(self, other: Any) -> Any:
        if _is_scalar(other):
            return ProductOperator(ScalarOperator(other, self.shape[0]), self)
        return self @ other

    def __rmul__(self, other: Any) -> Any:
        return self * other if _is_scalar(other) else self.__rmatmul__(other)

    def dot(self, other: Any) -> Any:
        """Multiply by a scalar, a vector, a matrix or an operator, as `*` does.

        Args:
            other: A scalar, or anything with n rows.

        Returns:
            A dense array for a dense vector or matrix, and otherwise an operator.
        """
        return self * other

    def __truediv__(self, other: Any) -> "LinearOperator":
        if not _is_scalar(other):
            raise TypeError("[LinearOperator] can be divided only by a scalar.")
        return ProductOperator(ScalarOperator(1 / other, self.shape[0]), self)

    def __pow__(self, power: int) -> "LinearOperator":
        size = require_square(self.shape, "LinearOperator")
        count = as_integer(power, "LinearOperator", "the power", least=0)
        return ProductOperator(*[self] * count) if count else ScalarOperator(1, size)

    def __repr__(self) -> str:
        return f"LinearOperator(shape={self.shape}, dtype={self.dtype})"


def _is_scalar(value: Any) -> bool:
    return isinstance(value, Complex) or (
        isinstance(value, mx.array | np.ndarray) and value.ndim == 0
    )


class _KnownOperator(LinearOperator):
    """An operator of ours, whose `_apply` takes any number of columns and any batch."""

    def __init__(
        self, shape: tuple[int, int], dtype: mx.Dtype | None, has_adjoint: bool = True
    ) -> None:
        self.shape, self.dtype, self._has_adjoint = shape, dtype, has_adjoint
        self.params = self._matrix = None

    # Not stored, since a reference to a bound method would be a cycle that keeps the arrays alive.
    def __getattr__(self, name: str) -> Any:
        if name == "rmatvec_fn":
            return self.rmatvec if self._has_adjoint else None
        if name in ("matvec_fn", "matmat_fn"):
            return self.matvec
        raise AttributeError(f"'LinearOperator' object has no attribute {name!r}")


class DenseOperator(_KnownOperator):
    def __init__(self, array: mx.array) -> None:
        super().__init__((array.shape[0], array.shape[1]), array.dtype)
        self.array = array

    def _apply(self, params: Any, x: mx.array, *, adjoint: bool = False) -> mx.array:
        array: mx.array = params[0] if params else self.array
        return (mx.conj(array.T) if adjoint else array) @ x

    def _transposed(self, conjugate: bool) -> LinearOperator:
        return DenseOperator(mx.conj(self.array.T) if conjugate else self.array.T)


class ScalarOperator(_KnownOperator):
    """A multiple of the identity. A Python number takes the precision of what it multiplies."""

    def __init__(self, scalar: Any, size: int) -> None:
        dtype = None
        if isinstance(scalar, mx.array):
            scalar = as_floating(scalar, "LinearOperator", "the scalar")
            dtype = scalar.dtype
        elif np.iscomplexobj(scalar):
            scalar, dtype = complex(scalar), mx.complex64
        else:
            scalar = float(scalar)
        super().__init__((size, size), dtype)
        self.scalar = scalar

    def _apply(self, params: Any, x: mx.array, *, adjoint: bool = False) -> mx.array:
        scalar = params[0] if params else self.scalar
        if isinstance(scalar, mx.array):
            return add_scaled(mx.zeros_like(x), mx.conj(scalar) if adjoint else scalar, x)
        dtype = self.dtype or (x.dtype if mx.issubdtype(x.dtype, mx.inexact) else mx.float32)
        return x * mx.array(scalar.conjugate() if adjoint else scalar, dtype=dtype)

    def _transposed(self, conjugate: bool) -> LinearOperator:
        if not conjugate:
            return self
        conj = mx.conj if isinstance(self.scalar, mx.array) else np.conj
        return ScalarOperator(conj(self.scalar), self.shape[0])


class CompositeOperator(_KnownOperator):
    def __init__(self, shape: tuple[int, int], operands: Sequence[LinearOperator]) -> None:
        # Flat, so that a long sum needs no deep recursion.
        self.operands: list[LinearOperator] = [
            part for a in operands for part in (a.operands if isinstance(a, type(self)) else [a])
        ]
        known = {a.dtype for a in self.operands if a.dtype is not None}
        dtype = working_type(*known) if len(known) > 1 else next(iter(known), None)
        super().__init__(shape, dtype, all(a.rmatvec_fn is not None for a in self.operands))

    @staticmethod
    def combine(products: Sequence[Callable[[Any], Any]], x: Any, adjoint: bool) -> Any:
        """Its product with an array of MLX or NumPy, from that of each operand or its adjoint."""
        raise NotImplementedError

    def _apply(self, params: Any, x: mx.array, *, adjoint: bool = False) -> mx.array:
        products = [functools.partial(a._apply, a.params, adjoint=adjoint) for a in self.operands]
        return cast(mx.array, self.combine(products, x, adjoint))


class SumOperator(CompositeOperator):
    def __init__(self, *terms: LinearOperator) -> None:
        for term in terms:
            if term.shape != terms[0].shape:
                raise ValueError(
                    f"[LinearOperator] the terms of a sum must have one shape but have "
                    f"{terms[0].shape} and {term.shape}."
                )
        super().__init__(terms[0].shape, terms)

    @staticmethod
    def combine(products: Sequence[Callable[[Any], Any]], x: Any, adjoint: bool) -> Any:
        return functools.reduce(operators.add, (product(x) for product in products))

    def _transposed(self, conjugate: bool) -> LinearOperator:
        return SumOperator(*(a._transposed(conjugate) for a in self.operands))


class ProductOperator(CompositeOperator):
    def __init__(self, *factors: LinearOperator) -> None:
        for left, right in itertools.pairwise(factors):
            if left.shape[1] != right.shape[0]:
                raise ValueError(
                    "[LinearOperator] the inner dimensions of a product must match, but the "
                    f"shapes are {left.shape} and {right.shape}."
                )
        super().__init__((factors[0].shape[0], factors[-1].shape[1]), factors)

    @staticmethod
    def combine(products: Sequence[Callable[[Any], Any]], x: Any, adjoint: bool) -> Any:
        for product in products if adjoint else reversed(products):
            x = product(x)
        return x

    def _transposed(self, conjugate: bool) -> LinearOperator:
        return ProductOperator(*(a._transposed(conjugate) for a in reversed(self.operands)))


Operator = SparseArray | LinearOperator


def aslinearoperator(A: Any) -> LinearOperator:
    """Convert a matrix to an operator, whose sums and products are never formed.

    Args:
        A: A sparse array, a dense matrix of MLX or NumPy, a SciPy sparse matrix or operator, or
            ``(shape, matvec[, matmat])``. A `LinearOperator` is returned as it is.

    Returns:
        An operator with the derivatives of A's values.

    Example:
        >>> X, operator = ms.csr_array([[1.0, 0.0], [3.0, 4.0]]), ms.linalg.aslinearoperator
        >>> centered = operator(X) - operator(mx.ones((2, 1))) @ operator(X.mean(axis=0)[None])
        >>> (centered @ mx.eye(2)).tolist()
        [[-1.0, -2.0], [1.0, 2.0]]
    """
    if isinstance(A, LinearOperator):
        return A
    if isinstance(A, mx.array | np.ndarray):
        if A.ndim != 2:
            raise ValueError(f"[aslinearoperator] A must have two axes but has shape {A.shape}.")
        return DenseOperator(as_floating(A, "aslinearoperator", "A"))
    if is_scipy(A):
        A = from_scipy(A)
    if issparse(A):
        A = as_numbers(A)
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
    if hasattr(A, "shape") and hasattr(A, "matvec"):
        return _from_foreign(A)
    raise TypeError(
        "[aslinearoperator] A must be a sparse array, a LinearOperator, a dense matrix, a SciPy "
        f"sparse matrix or (shape, matvec), but is {type(A).__name__}."
    )


def operator_beside(A: Any, other: Any, operation: str) -> LinearOperator:
    """`aslinearoperator`, which keeps NumPy's and SciPy's float64 if the other type is MLX's."""
    dtype = other if isinstance(other, mx.Dtype) else mx.float32
    if isinstance(A, np.ndarray):
        A = as_operand(A, dtype, operation, "the matrix")
    matrix = sparse_or_none(A, dtype)
    return aslinearoperator(A if matrix is None else matrix)


def _from_foreign(A: Any) -> LinearOperator:
    """Wrap an operator on NumPy's arrays, such as SciPy's."""

    def wrap(name: str) -> Callable[[mx.array], Any] | None:
        function = getattr(A, name, None)
        return None if function is None else lambda x: function(to_numpy(x))

    dtype = as_floating(np.zeros(0, getattr(A, "dtype", None)), "aslinearoperator", "A").dtype
    matvec, matmat, rmatvec = map(wrap, ("matvec", "matmat", "rmatvec"))
    return LinearOperator(A.shape, matvec, matmat=matmat, rmatvec=rmatvec, dtype=dtype)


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


def _composite_map(operator: CompositeOperator) -> LinearMap:
    maps = [operator_map(a) for a in operator.operands]
    spans = list(itertools.pairwise([0, *itertools.accumulate(len(m.params) for m in maps)]))

    def apply(params: Arrays, x: mx.array, adjoint: bool = False) -> mx.array:
        products = [
            functools.partial(m.backward if adjoint else m.forward, params[begin:end])
            for m, (begin, end) in zip(maps, spans, strict=True)
        ]
        return cast(mx.array, operator.combine(products, x, adjoint))

    params, opaque = tuple(a for m in maps for a in m.params), any(m.opaque for m in maps)
    return LinearMap(apply, functools.partial(apply, adjoint=True), params, opaque=opaque)


def leaves_of(operator: LinearOperator) -> list[LinearOperator]:
    if not isinstance(operator, CompositeOperator):
        return [operator]
    return [leaf for a in operator.operands for leaf in leaves_of(a)]


def values_of(leaf: LinearOperator) -> Arrays | None:
    """The arrays that define it, or None if the user's functions do."""
    if isinstance(leaf, ScalarOperator):
        return (leaf.scalar,) if isinstance(leaf.scalar, mx.array) else ()
    if isinstance(leaf, DenseOperator):
        return (leaf.array,)
    return None if leaf._matrix is None else (leaf._matrix.data,)


def operator_map(operator: LinearOperator) -> LinearMap:
    if operator._matrix is not None:
        return sparse_map(operator._matrix)
    if isinstance(operator, CompositeOperator):
        return _composite_map(operator)
    if (values := values_of(operator)) is not None:
        return LinearMap(operator._apply, functools.partial(operator._apply, adjoint=True), values)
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
