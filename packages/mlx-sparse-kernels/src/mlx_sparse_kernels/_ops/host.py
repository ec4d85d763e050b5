"""The steps of the eigenvalue solvers, on NumPy's arrays."""

import functools
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .. import _ext
from .._arguments import as_integer
from .._structure.pattern import Pattern
from .products import _sparsity, spmm

Doubles = NDArray[np.float64]


def _require_doubles(array: Any, shape: tuple[int | None, ...], operation: str, name: str) -> None:
    """None in the shape stands for any size."""
    if not (isinstance(array, np.ndarray) and array.dtype == np.float64 and array.flags.carray):
        raise TypeError(f"[{operation}] {name} must be a writable C-contiguous float64 ndarray.")
    if array.shape != shape and (
        array.ndim != len(shape)
        or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True))
    ):
        wanted = str(shape).replace("None", "any")
        raise ValueError(f"[{operation}] {name} must have shape {wanted} but has {array.shape}.")


class HostMatrix:
    """A real sparse matrix that multiplies NumPy's arrays at once, in double precision.

    A product with a vector costs no evaluation, and has no derivative.

    Args:
        pattern: Of shape ``(m, n)``, and not traced.
        values: Real, of shape ``(nnz,)``, and not traced.

    Example:
        >>> A = kernels.host.HostMatrix(kernels.Pattern.coo([0], [1], (1, 2)), mx.array([3.0]))
        >>> A.multiply(np.ones(2)).tolist(), A.gram(np.ones(2)).tolist()
        ([3.0], [0.0, 9.0])
    """

    def __init__(self, pattern: Pattern, values: mx.array) -> None:
        _sparsity("HostMatrix", Pattern, pattern, data=values)
        if pattern.traced or _ext.is_traced([values]):
            raise ValueError("[HostMatrix] cannot read the traced inputs of mx.compile or mx.vmap.")
        if values.shape != (pattern.nnz,) or values.dtype == mx.complex64:
            raise ValueError(
                f"[HostMatrix] values must be real, of shape ({pattern.nnz},), but is "
                f"{values.dtype} of shape {values.shape}."
            )
        with mx.stream(mx.cpu):
            values = mx.contiguous(mx.stop_gradient(values).astype(mx.float64))
            if pattern.format == "coo":
                pattern, order = pattern.compress("csr")
                values = values[order]
        _ext.settle([values])
        # CSC is kept as the CSR of the transpose.
        self._flipped = pattern.format == "csc"
        self._pattern, self._values = pattern.T if self._flipped else pattern, values
        self._scatters = pattern.nnz >= 16 * self._pattern.shape[1]

    @staticmethod
    def _native(pattern: Pattern, values: mx.array) -> _ext.HostMatrix:
        arrays = pattern._outer, pattern._inner, values
        _ext.evaluate(arrays)
        indptr, indices, data = (np.ascontiguousarray(array) for array in arrays)
        return _ext.HostMatrix(indptr, indices, data, pattern.shape[1])

    @functools.cached_property
    def _rows(self) -> _ext.HostMatrix:
        return self._native(self._pattern, self._values)

    @functools.cached_property
    def _columns(self) -> _ext.HostMatrix:
        with mx.stream(mx.cpu):
            pattern, order = self._pattern.T.compress("csr")
            return self._native(pattern, self._values[order])

    def _operand(self, x: Any, across: bool, operation: str) -> Doubles:
        x, size = np.asarray(x), self._pattern.shape[not across]
        if x.dtype.kind not in "fiub" or x.shape[:1] != (size,) or x.ndim > 2:
            raise ValueError(
                f"[{operation}] x must be real, of shape ({size},) or ({size}, k), but is "
                f"{x.dtype} of shape {x.shape}."
            )
        return np.ascontiguousarray(x, np.float64)

    def multiply(self, x: Any, *, transpose: bool = False) -> Doubles:
        """Compute A x.

        Args:
            x: Of shape ``(n,)`` or ``(n, k)``.
            transpose: Multiply by the transpose, which swaps m and n.

        Returns:
            A float64 NumPy array of shape ``(m,)`` or ``(m, k)``.
        """
        across = bool(transpose) != self._flipped
        x = self._operand(x, across, "multiply")
        if x.ndim == 2 and x.shape[1] == 1:
            return self.multiply(x[:, 0], transpose=transpose)[:, None]
        if x.ndim == 2 and across and self._scatters:
            sums = np.empty((self._pattern.shape[1], x.shape[1]))
            self._rows.scatter_block(x, sums)
            return sums
        if x.ndim == 2:
            with mx.stream(mx.cpu):
                block = mx.array(x, dtype=mx.float64)
                product = spmm(self._pattern, self._values, block, transpose=across)
            _ext.evaluate([product])
            return np.asarray(product)
        out = np.empty(self._pattern.shape[across])
        if across and self._scatters:
            self._rows.scatter(x, False, out)
        else:
            (self._columns if across else self._rows).multiply(x, out)
        return out

    def gram(self, x: Any, *, transpose: bool = False) -> Doubles:
        """Compute A^T A x, in one pass where the format allows.

        Args:
            x: Of shape ``(n,)`` or ``(n, k)``.
            transpose: Compute A A^T x, for an x of m rows.

        Returns:
            A float64 NumPy array of the shape of `x`.
        """
        across = bool(transpose) != self._flipped
        x = self._operand(x, across, "gram")
        if across or x.ndim == 2 or not self._scatters:
            return self.multiply(self.multiply(x, transpose=transpose), transpose=not transpose)
        out: Doubles = np.empty(x.shape)
        self._rows.scatter(x, True, out)
        return out


def orthogonalize(
    basis: Doubles,
    w: Doubles,
    out: Doubles,
    *,
    dual: Doubles | None = None,
    first: int = 0,
    negligible: float = 0.0,
) -> Doubles:
    """Remove from a vector its components along an orthonormal basis, and normalize it.

    Args:
        basis: Of shape ``(count, n)``, with a vector in each row.
        w: Of shape ``(n,)``. It is overwritten with what remains of it.
        out: Of shape ``(n,)``. It receives that with a 2-norm of one, or zeros.
        dual: The rows of `basis` times M, if they are orthonormal in the inner product of M.
        first: Components before this one are expected to be small, which saves a pass.
        negligible: A component below this fraction of what remains is left in it.

    Returns:
        The components and then the length of what remains, of shape ``(count + 1,)``.

    Example:
        >>> w = np.array([3.0, 4.0])
        >>> kernels.host.orthogonalize(np.eye(1, 2), w, w).tolist(), w.tolist()
        ([3.0, 4.0], [0.0, 1.0])
    """
    _require_doubles(w, (None,), "orthogonalize", "w")
    _require_doubles(out, w.shape, "orthogonalize", "out")
    _require_doubles(basis, (None, w.size), "orthogonalize", "basis")
    if dual is not None:
        _require_doubles(dual, basis.shape, "orthogonalize", "dual")
    first = min(as_integer(first, "orthogonalize", "first", least=0), len(basis))
    components = np.empty(len(basis) + 1)
    dual = basis if dual is None else dual
    _ext.orthogonalize(basis, dual, first, float(negligible), w, out, components)
    return components


def combine_rows(weights: Doubles, basis: Doubles) -> None:
    """Overwrite the first rows of a basis with `weights @ basis`, with no copy of it.

    Args:
        weights: Of shape ``(kept, count)``, where kept is at most count.
        basis: Of shape ``(count, n)``.

    Example:
        >>> basis = np.eye(2)
        >>> kernels.host.combine_rows(np.array([[2.0, 3.0]]), basis)
        >>> basis.tolist()
        [[2.0, 3.0], [0.0, 1.0]]
    """
    _require_doubles(basis, (None, None), "combine_rows", "basis")
    _require_doubles(weights, (None, len(basis)), "combine_rows", "weights")
    if len(weights) > len(basis):
        raise ValueError(
            f"[combine_rows] weights must have at most {len(basis)} rows but has {len(weights)}."
        )
    _ext.combine_rows(weights, basis)
