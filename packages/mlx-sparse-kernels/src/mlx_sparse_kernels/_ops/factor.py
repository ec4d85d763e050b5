"""Direct factorizations.

The primitives solve one kind of problem: a square system, in which each stored value is one entry.
Every other kind is rewritten as such a system by a differentiable gather, and so needs no
derivative of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .. import _ext
from .._arguments import StreamOrDevice, require_arrays, require_choice
from .._ext import Backend, Method, Status
from .._structure.pattern import Pattern
from .._tracing import ahead_of_gpu
from .metis import load_metis
from .products import _sparsity, spmm
from .suitesparse import INSTALL_ADVICE, libraries


class FactorizationError(RuntimeError):
    """A matrix could not be factored.

    `member` is its index in the batch, or () without one.

    Example:
        >>> pattern = kernels.Pattern.coo([0], [0], (1, 1))
        >>> try:
        ...     kernels.factor(pattern, mx.array([[1.0], [0.0]])).check()
        ... except kernels.FactorizationError as error:
        ...     print(error.member)
        (1,)
    """

    member: tuple[int, ...] = ()


class SingularMatrixError(FactorizationError):
    """A matrix is singular, or lacks full rank, to double precision.

    Example:
        >>> pattern = kernels.Pattern.coo([0], [0], (1, 1))
        >>> try:
        ...     kernels.factor(pattern, mx.array([0.0])).check()
        ... except kernels.SingularMatrixError:
        ...     print("refused")
        refused
    """


class NotPositiveDefiniteError(FactorizationError):
    """A matrix that must be Hermitian and positive definite is not.

    Example:
        >>> pattern = kernels.Pattern.coo([0], [0], (1, 1))
        >>> try:
        ...     kernels.factor(pattern, mx.array([-1.0]), "cholesky").check()
        ... except kernels.NotPositiveDefiniteError:
        ...     print("refused")
        refused
    """


class _SingularCholeskyError(SingularMatrixError, NotPositiveDefiniteError):
    """A singular matrix is not positive definite either."""


class _FactorMemoryError(FactorizationError, MemoryError):
    """Out of memory while factoring; also a MemoryError."""


_Indefinite = NotPositiveDefiniteError
_UNSTABLE = 'has LU factors that grow too large to be accurate. Use method "qr"'
_NOT_SYMMETRIC = 'is neither symmetric nor Hermitian, and stores both triangles. Use method "lu"'
_FAILURES = {
    Status.singular: (SingularMatrixError, "is singular"),
    Status.not_finite: (FactorizationError, "holds NaN or infinity"),
    Status.not_positive: (_Indefinite, "is not positive definite"),
    Status.not_hermitian: (_Indefinite, "is not Hermitian, and stores more than one triangle"),
    Status.complex_diagonal: (_Indefinite, "is not Hermitian, as its diagonal is not real"),
    Status.out_of_memory: (_FactorMemoryError, "needs more memory to factor than there is"),
    Status.unstable: (FactorizationError, _UNSTABLE),
}


def _memory_fault(needed: int) -> str:
    """`needed` is in bytes, and zero if the back end does not predict it."""
    fault = _FAILURES[Status.out_of_memory][1]
    size = f"{needed / 1e9:,.1f} GB" if needed >= 1e9 else f"{needed / 1e6:.3g} MB"
    advice = "An iterative solver needs far less: cg if it is positive definite, or else gmres"
    return f"{fault}: at least {size}. {advice}" if needed else f"{fault}. {advice}"


_Indices = NDArray[np.int64]


class _Entries(NamedTuple):
    """Entries of a square system. Sources index [values, their conjugates, 1]."""

    rows: _Indices
    columns: _Indices
    sources: _Indices


def _identity(size: int, nnz: int) -> _Entries:
    return _Entries(np.arange(size), np.arange(size), np.full(size, 2 * nnz))


def _filter(entries: _Entries, mask: NDArray[np.bool_]) -> _Entries:
    return _Entries(*(part[mask] for part in entries))


def _adjoint(entries: _Entries, nnz: int) -> _Entries:
    return _Entries(entries.columns, entries.rows, (entries.sources + nnz) % max(1, 2 * nnz))


def _blocks(pattern: Pattern, method: Method, unit_diagonal: bool) -> list[_Entries] | None:
    """The entries of the square system that the method solves, or None if it is the matrix."""
    (m, n), nnz = pattern.shape, pattern.nnz
    a = _Entries(np.array(pattern.row, np.int64), np.array(pattern.col, np.int64), np.arange(nnz))
    below, above = a.rows > a.columns, a.rows < a.columns
    if method in (Method.cholesky, Method.ldl):
        one_triangle = below.any() != above.any()
        return [a, _adjoint(_filter(a, below | above), nnz)] if one_triangle else None
    if method is Method.qr:
        # [[I, B], [B^H, 0]] [r; x] = [b; 0] says that x minimizes |B x - b|. With [0; b] on the
        # right, r is the shortest solution of B^H r = b. B is A or A^H, whichever is tall.
        tall = a if m >= n else _adjoint(a, nnz)
        corner = tall._replace(columns=tall.columns + max(m, n))
        return [_identity(max(m, n), nnz), corner, _adjoint(corner, nnz)]
    wanted, ignored = (below, above) if method is Method.lower else (above, below)
    if unit_diagonal:
        return [_filter(a, wanted), _identity(n, nnz)]
    return [_filter(a, ~ignored)] if ignored.any() else None


def _square_system(
    pattern: Pattern, values: mx.array, method: Method, unit_diagonal: bool, stream: StreamOrDevice
) -> tuple[Pattern, mx.array]:
    def plan() -> tuple[Pattern, Pattern] | None:
        if (blocks := _blocks(pattern, method, unit_diagonal)) is None:
            return None
        rows, columns, sources = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
        size = sum(pattern.shape) if method is Method.qr else pattern.shape[0]
        gather = Pattern.csr(sources, np.arange(rows.size + 1), (rows.size, 2 * pattern.nnz + 1))
        return Pattern.coo(rows, columns, (size, size)), gather

    general = method in (Method.auto, Method.klu, Method.lu)
    if general or not (found := pattern.derived(("square", method, unit_diagonal), plan)):
        return pattern, values
    # Made from the values, so that it follows their batch under shapeless mx.compile.
    empty = pattern.derived("empty row", lambda: Pattern.coo([], [], (1, pattern.nnz)))
    zero = spmm(empty, None, mx.expand_dims(values, -1, stream=stream), stream=stream)
    one = mx.add(mx.squeeze(zero, -1, stream=stream), 1, stream=stream)
    pool = mx.concatenate([values, mx.conj(values, stream=stream), one], axis=-1, stream=stream)
    gathered = spmm(found[1], None, mx.expand_dims(pool, -1, stream=stream), stream=stream)
    return found[0], mx.squeeze(gathered, -1, stream=stream)


def _analysis(square: Pattern, top_rows: int = 0) -> _ext.System:
    load_metis()
    found = libraries()
    return square.derived(
        ("analysis", found), lambda: _ext.System(square._sparsity, top_rows, found.native)
    )


@dataclass(frozen=True, eq=False, repr=False)
class Factorization:
    """The lazy factors of a batch of matrices on one pattern, from `factor`.

    Attributes:
        shape: That of one matrix.
        method: The method that was asked for.

    Example:
        >>> pattern = kernels.Pattern.coo([0], [0], (1, 1))
        >>> factors = kernels.factor(pattern, mx.array([[2.0], [4.0]]))
        >>> factors.batch_shape, factors.solve(mx.ones((1, 1))).tolist()
        ((2,), [[[0.5]], [[0.25]]])
    """

    shape: tuple[int, int]
    method: str
    _method: Method
    _square: Pattern
    _values: mx.array
    # Its buffer owns the factors, so no operation may copy it.
    _owner: mx.array
    _members: mx.array
    _report: mx.array
    _stream: StreamOrDevice
    # The factors are complex, and `_square` and `_values` are the real form of their matrix.
    _paired: bool = False

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes of the values."""
        return self._values.shape[:-1]

    @property
    def dtype(self) -> mx.Dtype:
        """The type of the values, and at least float32."""
        return self._values.dtype

    @property
    def traced(self) -> bool:
        """Whether the values cannot be read, and so neither can the outcome."""
        return _ext.is_traced([self._report])

    @property
    def backend(self) -> str:
        """What did the factoring, such as "klu"; several are joined by "+". Reads the outcome."""
        return "+".join(Backend(int(i)).name for i in np.unique(self._outcome("backend")[..., 1]))

    @property
    def nnz(self) -> int:
        """The most entries in any member's factors. Reads the outcome."""
        outcome = self._outcome("nnz")
        return int(outcome[..., 2].max(initial=0, where=outcome[..., 0] == 0))

    def _outcome(self, name: str) -> NDArray[np.int64]:
        if self.traced:
            raise ValueError(f"[{name}] is not known for values under mx.compile or mx.vmap.")
        _ext.evaluate([self._report])
        return np.array(self._report)

    def check(self, operation: str = "factor", position: tuple[int, ...] = ()) -> None:
        """Factor now, and raise for the first matrix that failed.

        It does nothing if the values are traced.

        Args:
            operation: The name that begins the error message.
            position: This batch's index within a larger one, for the error.
        """
        if self.traced or not (statuses := self._outcome(operation)[..., 0]).any():
            return
        index = tuple(int(i) for i in np.unravel_index(np.argmax(statuses != 0), statuses.shape))
        kind, fault = _FAILURES[Status(int(statuses[index]))]
        if self._method is Method.qr and kind is SingularMatrixError:
            fault = "does not have full rank"
        if self._method is Method.cholesky and kind is SingularMatrixError:
            kind, fault = _SingularCholeskyError, "is singular, and so is not positive definite"
        if self._method is Method.ldl and kind is NotPositiveDefiniteError:
            kind, fault = FactorizationError, _NOT_SYMMETRIC
        if kind is _FactorMemoryError:
            fault = _memory_fault(int(self._outcome(operation)[index][2]))
        member = (*position, *index)
        label = f"batch member {member[0] if len(member) == 1 else member}"
        error = kind(f"[{operation}] {label if member else 'the matrix'} {fault}.")
        error.member = member
        try:
            raise error
        finally:
            # The traceback holds this frame, and the cycle would keep the factors alive.
            del error

    def solve(self, b: mx.array, *, transpose: bool = False) -> mx.array:
        """Solve A x = b.

        Args:
            b: (..., rows, k), whose leading axes broadcast with the batch.
            transpose: Solve with the transpose of A, without conjugating.

        Returns:
            (..., columns, k), which is NaN for a matrix that could not be factored.
        """
        rows, columns = self.shape[::-1] if transpose else self.shape
        require_arrays("solve", b=b)
        if b.shape[-2:-1] != (rows,):
            raise ValueError(f"[solve] b must have {rows} rows but has shape {b.shape}.")
        stream, parts, transpose = self._stream, self._parts(), bool(transpose)
        if self._method is not Method.qr:
            return self._ahead_of_gpu(_ext.solve(*parts, b, transpose, stream))
        # The system is Hermitian, so transposing it conjugates B. That is wanted for A^T, which is
        # conj(B)^H if A is B, and conj(B) if A is B^H.
        on_top = (self.shape[0] >= self.shape[1]) != transpose
        zeros = mx.zeros((*b.shape[:-2], columns, b.shape[-1]), b.dtype, stream=stream)
        padded = mx.concatenate([b, zeros] if on_top else [zeros, b], axis=-2, stream=stream)
        both = self._ahead_of_gpu(_ext.solve(*parts, padded, transpose, stream))
        with mx.stream(stream or mx.default_device()):
            return both[..., rows:, :] if on_top else both[..., :columns, :]

    def rounding_error(
        self, x: mx.array, *, transpose: bool = False, b: mx.array | None = None
    ) -> mx.array:
        """Estimate how much rounding A and b to single precision may have changed a solution.

        It costs one or two solves of one column, and has no derivative.

        Args:
            x: (..., columns, k), from `solve`.
            transpose: As it was given to `solve`.
            b: What `solve` was given. Least squares needs it, and one more solve, for the effect of
                the residual, which grows with the square of the condition number.

        Returns:
            (...), the largest change relative to the largest element, to first order. It is zero
            for factors of float64 values, and where x is zero or not finite.

        Example:
            >>> factors = kernels.factor(kernels.Pattern.coo([0], [0], (1, 1)), mx.array([3.0]))
            >>> factors.rounding_error(factors.solve(mx.ones((1, 1)))).item() < 1e-6
            True
        """
        require_arrays("rounding_error", x=x, b=x if b is None else b)
        size, padding = self.shape[not transpose], self._square.shape[0] - self.shape[not transpose]
        if x.shape[-2:-1] != (size,):
            raise ValueError(f"[rounding_error] x must have {size} rows but has shape {x.shape}.")
        with mx.stream(self._stream or mx.default_device()):
            if self.dtype == mx.float64:
                return mx.zeros(mx.broadcast_shapes(self.batch_shape, x.shape[:-2]))
            # The system for "qr" holds x below the residual, or above the multipliers.
            first = padding if (self.shape[0] >= self.shape[1]) != bool(transpose) else 0
            if b is not None and first > size and x.size and self._values.shape[-1] > first:
                x = mx.concatenate([self._residual(b, x, bool(transpose)), x], axis=-2)
            elif padding:
                x = mx.pad(x, [*[(0, 0)] * (x.ndim - 2), (first, padding - first), (0, 0)])
            if x.dtype == mx.complex64 != self.dtype:
                x = mx.concatenate([x.real, x.imag], axis=-1)
            wanted = first, first + size
            return _ext.rounding_error(
                *self._parts(), x.astype(self.dtype), bool(transpose), wanted
            )

    def _residual(self, b: mx.array, x: mx.array, transpose: bool) -> mx.array:
        """b - A x, cut to the size of A x: an x that is rightly near zero has no digits to lose."""
        rows = b.shape[-2]
        padded = mx.pad(b, [*[(0, 0)] * (b.ndim - 2), (0, x.shape[-2]), (0, 0)])
        residual = _ext.solve(*self._parts(), padded, transpose, self._stream)[..., :rows, :]
        # The system's values start with those of the identity.
        largest = mx.abs(self._values[..., rows:]).max(axis=-1)[..., None, None]
        allowed = largest * mx.abs(x).max(axis=-2, keepdims=True)
        found = mx.abs(residual).max(axis=-2, keepdims=True)
        return residual * mx.where(found > allowed, allowed / found, 1)

    def slogdet(self) -> tuple[mx.array, mx.array]:
        """Compute the determinant as a sign and a logarithm.

        A first derivative costs about two factorizations, and a second two solves for each row.

        Returns:
            The sign and the logarithm of the modulus, each of `batch_shape`: 0 and -inf if
            singular.
        """
        if self._method is Method.qr:
            raise ValueError('[slogdet] needs a factorization by another method than "qr".')
        if self._paired:
            raise ValueError("[slogdet] is not offered for a factorization of two real parts.")
        parts, stream = self._parts(), self._stream
        sign, log = (_ext.determinant(*parts, give_sign, stream) for give_sign in (True, False))
        sign, log = self._ahead_of_gpu(sign), self._ahead_of_gpu(log)
        if self.dtype != mx.complex64:
            return sign, log
        with mx.stream(stream or mx.default_device()):
            # The factor is one, but carries the derivative of the phase.
            phase = mx.imag(log) - mx.stop_gradient(mx.imag(log))
            return sign * mx.exp(1j * phase), mx.real(log)

    def _ahead_of_gpu(self, result: mx.array) -> mx.array:
        # A triangle costs one pass over its entries, and preconditioners solve with one each step.
        quick = self._method in (Method.lower, Method.upper)
        return result if quick else ahead_of_gpu(result)

    def _parts(self) -> tuple[_ext.PatternView, mx.array, mx.array, mx.array]:
        return self._square._sparsity, self._owner, self._members, self._values

    @property
    def arrays(self) -> tuple[mx.array, ...]:
        """The opaque arrays behind `solve`, for passing it through `mx.custom_function`."""
        return tuple(_ext.alias(part) for part in self._parts()[1:])

    def with_arrays(self, arrays: Sequence[mx.array]) -> "Factorization":
        """Rebuild this factorization inside a transform.

        Args:
            arrays: What the transform made of `arrays`. Copies of them give NaN.

        Returns:
            A factorization with the same factors.
        """
        found, own = ([(a.shape, a.dtype) for a in group] for group in (arrays, self.arrays))
        if found != own:
            raise ValueError(f"[with_arrays] the arrays must be like {own} but are {found}.")
        return replace(self, _owner=arrays[0], _members=arrays[1], _values=arrays[2])

    def __reduce__(self) -> Any:
        raise TypeError("A factorization cannot be pickled or copied. Keep the matrix instead.")

    def __repr__(self) -> str:
        return f"Factorization({self.method!r}, shape={self.shape}, batch_shape={self.batch_shape})"


def _require_readable(operation: str, pattern: Pattern, values: mx.array) -> _ext.PatternView:
    sparsity: _ext.PatternView = _sparsity(operation, Pattern, pattern, data=values)
    if pattern.traced:
        raise ValueError(
            f"[{operation}] the pattern depends on traced inputs, so it cannot be analysed. Build "
            "it outside the compiled or mapped function, and pass only values in."
        )
    if values.shape[-1:] != (pattern.nnz,):
        raise ValueError(
            f"[{operation}] values must have {pattern.nnz} entries but has shape {values.shape}."
        )
    return sparsity


def factor(
    pattern: Pattern,
    values: mx.array,
    method: str = "auto",
    *,
    unit_diagonal: bool = False,
    imag: mx.array | None = None,
    stream: StreamOrDevice = None,
) -> Factorization:
    """Factor a batch of matrices in double precision, lazily and on the CPU.

    The pattern is analysed once for each back end. Solves with the result are differentiable in
    `values`, and reuse the factors. Nothing raises for bad values until `check` is called.

    Args:
        pattern: Of shape (m, n); square unless the method is "qr".
        values: (..., nnz). Half types widen to float32.
        method: "auto", "klu" or "lu" for any matrix; "cholesky" for a positive definite one and
            "ldl" for a symmetric or Hermitian one, of which one triangle is enough; "qr" for least
            squares or the shortest solution; "lower" or "upper" to use that triangle alone.
        unit_diagonal: For a triangle, ignore the diagonal too and take it to be ones.
        imag: (..., nnz). The imaginary parts of a complex matrix in double precision, for which MLX
            has no type. The method is "auto", "klu" or "lu". The result solves with the real matrix
            [[Re A, -Im A], [Im A, Re A]], and so takes and gives real above imaginary parts.
        stream: The stream or device to run on.

    Returns:
        A `Factorization`.

    Example:
        >>> pattern = kernels.Pattern.coo([0, 0, 1], [0, 1, 1], (2, 2))
        >>> factors = kernels.factor(pattern, mx.array([1.0, 2.0, 4.0]))
        >>> factors.solve(mx.array([[5.0], [8.0]])).tolist()
        [[1.0], [2.0]]
    """
    _require_readable("factor", pattern, values)
    require_choice(method, Method.__members__, "factor", "method")
    chosen = Method[method]
    if unit_diagonal and chosen not in (Method.lower, Method.upper):
        raise ValueError(f"[factor] unit_diagonal is for a triangle, but method is {method!r}.")
    if chosen is not Method.qr and pattern.shape[0] != pattern.shape[1]:
        raise ValueError(
            f"[factor] method {method!r} needs a square matrix but got shape {pattern.shape}. "
            'For least squares, use "qr".'
        )
    if chosen is Method.klu and "klu" not in libraries().paths:
        raise ImportError(f'[factor] method "klu" needs SuiteSparse. {INSTALL_ADVICE}')

    if imag is not None:
        return _factor_parts(pattern, values, imag, chosen)
    wide = _ext.alias(values.astype(mx.result_type(values.dtype, mx.float32), stream=stream))
    square, wide = _square_system(pattern, wide, chosen, bool(unit_diagonal), stream)
    system = _analysis(square, max(pattern.shape) if chosen is Method.qr else 0)
    owner, members, info = _ext.factor(system, chosen, wide, False, stream)
    return Factorization(pattern.shape, method, chosen, square, wide, owner, members, info, stream)


def _factor_parts(
    pattern: Pattern, real: mx.array, imag: mx.array, method: Method
) -> Factorization:
    def real_form() -> Pattern:
        row, col = np.array(pattern.row, np.int64), np.array(pattern.col, np.int64)
        rows, columns = np.r_[row, row, row + n, row + n], np.r_[col, col + n, col, col + n]
        return Pattern.coo(rows, columns, (2 * n, 2 * n))

    _require_readable("factor", pattern, imag)
    require_choice(method.name, ("auto", "klu", "lu"), "factor", "with imag, method")
    if mx.complex64 in (real.dtype, imag.dtype):
        raise TypeError("[factor] with imag, both parts must be real.")
    n = pattern.shape[0]
    # A GPU has no float64.
    with mx.stream(mx.cpu):
        real, imag = mx.broadcast_arrays(real.astype(mx.float64), imag.astype(mx.float64))
        pairs = mx.stack([real, imag], axis=-1).flatten(-2)
        values = mx.concatenate([real, -imag, imag, real], axis=-1)
    square = pattern.derived("real form", real_form)
    owner, members, info = _ext.factor(_analysis(pattern), method, pairs, True, mx.cpu)
    return Factorization(
        square.shape, method.name, method, square, values, owner, members, info, mx.cpu, True
    )


def incomplete_lu(pattern: Pattern, values: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Compute LU factors without pivoting or fill.

    A matrix with a missing or zero pivot gives NaN throughout. There is no derivative: reverse mode
    raises, and forward mode gives NaN.

    Args:
        pattern: Square, canonical CSR.
        values: (..., nnz).
        stream: The stream or device to run on.

    Returns:
        (..., nnz), with L below the diagonal, whose own is ones, and U from it on.

    Example:
        >>> pattern = kernels.Pattern.csr([0, 1, 0, 1], [0, 2, 4], (2, 2))
        >>> kernels.incomplete_lu(pattern, mx.array([2.0, 4.0, 1.0, 5.0])).tolist()
        [2.0, 4.0, 0.5, 3.0]
    """
    sparsity = _require_readable("incomplete_lu", pattern, values)
    if pattern.format != "csr" or not pattern.canonical or pattern.shape[0] != pattern.shape[1]:
        raise ValueError(f"[incomplete_lu] needs square, canonical CSR but got {pattern!r}.")
    return ahead_of_gpu(_ext.incomplete_lu(sparsity, values, stream))
