"""First derivatives of eigenpairs and singular triplets.

Let A V = M V diag(values) and V^H M V = I. With V and the values held fixed, the products
R = A V - M V diag(values) and Q = M V are ordinary functions of whatever A and M depend on, and

    d values[i] = v_i^H dr_i
    dv_i = sum over j of v_j (v_j^H dr_i) / (values[i] - values[j])      for other values found
           - sum over j of v_j (v_j^H dq_i) / 2                          for copies of values[i]
           - (A - values[i] M)^-1 dr_i                                   beside all that were found

So each rule is a linear map from dR and dQ. The second line leaves out the rotation among the
copies of a repeated value, which is not defined: a loss has a derivative only if it ignores that.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import mlx.core as mx
import numpy as np

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels.tracing import is_traced

from .._iterative.implicit_diff import ConvergenceError, without_derivative
from .._linear_map import Arrays
from .complement import Complement
from .host import EPSILON, Host, inner, norms, to_host, to_mlx
from .problem import Problem, scrambled


def _reference(size: int) -> Host:
    return np.random.default_rng(5).random(size)


def phases(vectors: Host) -> Host:
    """The factors that make each column's inner product with a fixed positive vector positive.

    The sign of the largest element would jump on a symmetric shape, where two of them tie.
    """
    overlaps = np.einsum("i,ij->j", _reference(len(vectors)), vectors)
    overlaps[overlaps == 0] = 1
    factors: Host = np.abs(overlaps) / overlaps
    return factors


def margins(problem: Problem, values: Host, left: Host, right: Host, errors: Host) -> Host:
    """How far rounding, and residuals of these sizes, may have moved values u^H A v."""
    rounding = 8 * np.abs(values) + 16 * norms(left * problem.A(scrambled(right)))
    # The error of a value is of the second order in its residual, down to that of the iteration.
    squares = 100 * errors * (errors / (np.abs(values).max() or 1))
    least = 1000 * EPSILON * problem.size * norms(left) * norms(right)
    found: Host = problem.precision * rounding + np.minimum(errors, np.maximum(squares, least))
    return found


@dataclass
class Spectrum:
    """The eigenpairs that were found, with what their derivatives need.

    Attributes:
        complement: The space beside them. Their vectors are its first ones.
        margins: Values closer than the sum of theirs count as copies of one.
        edges: The positions of the least wanted values, of which copies may have been left out.
        shown: The values as the user sees them.
    """

    problem: Problem
    values: Host
    complement: Complement
    margins: Host
    edges: Host
    tol: float
    shown: Host

    def __post_init__(self) -> None:
        self.vectors = self.complement.vectors[:, : len(self.values)]
        order = np.argsort(self.values)
        apart = np.diff(self.values[order]) > self.margins[order][1:] + self.margins[order][:-1]
        self._groups = np.r_[0, np.cumsum(apart)][np.argsort(order)]
        self.copies: Host = self._groups[:, None] == self._groups
        self._repeated: Host = self.copies.sum(axis=0) > 1
        self._left_out: dict[int, bool] = {}
        self.slack = math.sqrt(max(self.problem.precision, self.tol))
        if self.problem.is_opaque:
            # The rules run later, when the user's functions may have changed.
            self._incomplete(np.ones(len(self.values), bool))
            self._fingerprint = self._products()

    def _products(self) -> list[Host]:
        trial, space = _reference(len(self.vectors)) - 0.5, self.complement
        return [product(trial) for product in (space.A, space.M) if product is not None]

    def _incomplete(self, used: Host) -> Host:
        """Which of the used values have a copy that was left out."""
        found = np.zeros(len(used), bool)
        for i in self.edges:
            group, members = self._groups[i], self.copies[i] & used
            if members.any():
                if group not in self._left_out:
                    margin = 2 * self.margins[i]
                    self._left_out[group] = self.complement.may_hold(self.values[i], margin)
                found |= members & self._left_out[group]
        return found

    def refuse(self, where: Host, fault: str) -> None:
        if where.any():
            kind = "singular value" if self.problem.name == "svds" else "eigenvalue"
            i = int(np.argmax(where))
            raise ValueError(
                f"[{self.problem.name}] the {kind} {self.shown[i]:.6g} at index {i} {fault}"
            )

    def _require_complete(self, used: Host) -> None:
        self.refuse(
            self._incomplete(used),
            "is repeated, or too close to the next to tell, and k leaves out a copy. So it has no "
            "derivative. Choose a k that takes all of its copies or none.",
        )

    def read(self, array: mx.array) -> Host:
        if is_traced(array):
            raise ValueError(
                f"[{self.problem.name}] the derivative of a vector or of a repeated value is "
                "computed on the host, so it cannot be traced by mx.compile or mx.vmap."
            )
        return to_host(array)

    def _is_simple(self) -> bool:
        return not (self._repeated.any() or self._incomplete(np.ones(len(self.values), bool)).any())

    def check_value_cotangent(self, cotangent: mx.array) -> None:
        if is_traced(cotangent) and self._is_simple():
            return
        weights = self.read(cotangent)
        spread = np.abs((weights[:, None] - weights) * self.copies).max(axis=0)
        self.refuse(
            spread > self.slack * np.abs(weights).max(),
            "is repeated, so it has no derivative of its own. A loss has one if it treats all the "
            "copies alike, as their sum does.",
        )
        self._require_complete(weights != 0)

    def check_value_tangent(self, left: Host, tangent: mx.array) -> None:
        if self._is_simple():
            return
        self._require_complete(np.ones(len(self.values), bool))
        coupling = left.conj().T @ self.read(tangent)
        coupling = (coupling + coupling.conj().T) / 2
        means = self.copies @ coupling.diagonal() / self.copies.sum(axis=0)
        split = np.abs(coupling * self.copies - np.diag(means)).max(axis=0)
        self.refuse(
            split > self.slack * np.abs(coupling).max(),
            "is repeated, and splits in this direction, so it has no derivative. mx.grad gives "
            "that of a loss which treats all the copies alike.",
        )

    def _response(self, b: Host) -> Host:
        """The first and the third line of dV, which are a Hermitian map of each column."""
        name, V = self.problem.name, self.vectors
        if self.problem.is_opaque and not all(
            norms(now - before) <= 256 * self.problem.precision * norms(before)
            for now, before in zip(self._products(), self._fingerprint, strict=True)
        ):
            raise ValueError(
                f"[{name}] the operator has changed since the call, so the derivative would be "
                "wrong. Does it close over a variable that was assigned again, as in a loop?"
            )
        lengths = norms(b)
        finite = np.isfinite(lengths)
        lengths = np.where(finite & (lengths > 0), lengths, 1)
        targets = np.full(len(lengths), max(self.problem.precision, 1e-5 * self.slack))
        y, converged = self.complement.solve(self.values, b / lengths, targets)
        if not converged[finite].all():
            raise ConvergenceError(
                f"[{name}] the solve for the derivative of a vector did not converge. Is its value "
                "close to one that k leaves out?"
            )
        gaps = np.where(self.copies, np.inf, self.values - self.values[:, None])
        response: Host = V @ (V.conj().T @ b / gaps) - y * lengths
        return response

    def vector_tangent(self, dR: Host, dQ: Host, dZ: Host) -> Host:
        V, reference = self.vectors, _reference(len(self.vectors))
        self.refuse(
            self._repeated,
            "is repeated, so its vectors have no derivative. mx.grad gives that of a loss which "
            "depends only on the space that they span.",
        )
        self._require_complete(np.ones(len(self.values), bool))
        dV: Host = self._response(dR) - V * inner(V, dQ) / 2 + dZ
        if self.problem.is_complex:
            # The inner product with the reference stays real.
            dV = dV - 1j * V * ((reference @ dV).imag / (reference @ V).real)
        return dV

    def vector_cotangents(self, G: Host) -> tuple[Host, Host, Host]:
        V, reference = self.vectors, _reference(len(self.vectors))
        if self.problem.is_complex:
            G = G + 1j * np.outer(reference, inner(G, -1j * V) / (reference @ V).real)
        overlaps = (V.conj().T @ G) * self.copies
        rotation = np.abs(overlaps - overlaps.conj().T).max(axis=0) * self._repeated
        self.refuse(
            rotation > self.slack * (self.copies * norms(G) * norms(V)).max(axis=1),
            "is repeated, so its vectors have no derivative of their own. A loss has one if it "
            "depends only on the space that they span.",
        )
        self._require_complete(norms(G) != 0)
        return self._response(G), -V @ overlaps / 2, G


def _with_rules(
    problem: Problem,
    value: mx.array,
    products: Arrays,
    jvp: Callable[..., mx.array],
    vjp: Callable[..., Arrays],
) -> mx.array:
    """The value, with derivatives in the products. Each rule gets a converter, then its arrays."""

    def convert(inputs: Arrays, host: Host, *others: mx.array) -> mx.array:
        """To an array that raises in a second derivative, which would need its change."""
        result, message = to_mlx(host, problem.dtype), "has first derivatives only."
        for source in (*inputs[1:], *others):
            result = without_derivative(result, source, f"[{problem.name}] {message}")
        return result

    def forward(inputs: Arrays, tangents: tuple[mx.array | None, ...]) -> Any:
        given = zip(inputs[1:], tangents[1:], strict=True)
        changes = (mx.zeros_like(a) if t is None else t for a, t in given)
        return jvp(functools.partial(convert, inputs), *changes)

    def backward(inputs: Arrays, cotangent: mx.array, _: mx.array) -> Arrays:
        return mx.zeros_like(inputs[0]), *vjp(functools.partial(convert, inputs), cotangent)

    attach: Any = mx.custom_function(lambda value, *_: value)
    attach.jvp(forward)
    attach.vjp(backward)
    attached: mx.array = attach(value, *(a.astype(problem.dtype) for a in products))
    return attached


def attach_values(spectrum: Spectrum, left: Host, R: mx.array) -> mx.array:
    """The values that the user sees, which change by Re(u^H dr) for each column u of `left`."""

    def jvp(convert: Callable[..., mx.array], dR: mx.array) -> mx.array:
        spectrum.check_value_tangent(left, dR)
        return mx.real(kernels.column_inner(convert(left), dR)).squeeze(0)

    def vjp(convert: Callable[..., mx.array], cotangent: mx.array) -> Arrays:
        spectrum.check_value_cotangent(cotangent)
        return (convert(left) * cotangent,)

    values = to_mlx(spectrum.shown, spectrum.problem.real_dtype)
    return _with_rules(spectrum.problem, values, (R,), jvp, vjp)


def attach_vectors(spectrum: Spectrum, R: mx.array, Q: mx.array, Z: mx.array) -> mx.array:
    """The vectors. R and Q are products with Z, which is constant unless constraints move it."""

    def jvp(convert: Callable[..., mx.array], *tangents: mx.array) -> mx.array:
        return convert(spectrum.vector_tangent(*map(spectrum.read, tangents)), *tangents)

    def vjp(convert: Callable[..., mx.array], G: mx.array) -> Arrays:
        return tuple(convert(part, G) for part in spectrum.vector_cotangents(spectrum.read(G)))

    vectors = to_mlx(spectrum.vectors, spectrum.problem.dtype)
    return _with_rules(spectrum.problem, vectors, (R, Q, Z), jvp, vjp)


def except_columns(spectrum: Spectrum, array: mx.array, where: Host, fault: str) -> mx.array:
    """The array, which raises if its derivative is needed at those places of the last axis."""

    def jvp(*_: object) -> NoReturn:
        spectrum.refuse(where, fault)
        raise AssertionError

    def vjp(_: mx.array, cotangent: mx.array, output: mx.array) -> mx.array:
        used = spectrum.read(cotangent).reshape(-1, len(where)).any(axis=0)
        spectrum.refuse(where & used, fault)
        return cotangent

    if not where.any():
        return array
    guard: Any = mx.custom_function(lambda array: array)
    guard.jvp(jvp)
    guard.vjp(vjp)
    guarded: mx.array = guard(array)
    return guarded


def change_of(array: mx.array) -> mx.array:
    """Zero, with the derivatives of the array."""
    return array - mx.stop_gradient(array)


def differentiable_pairs(
    problem: Problem,
    values: Host,
    vectors: Host,
    edges: Host,
    tol: float,
    preconditioner: Callable[[Host], Host] | None,
    constraints: mx.array | None = None,
) -> tuple[mx.array, mx.array]:
    """The eigenpairs of a Hermitian problem, kept M-orthogonal to the columns of `constraints`."""
    as_array = functools.partial(to_mlx, dtype=problem.dtype)
    A, M = problem.maps()
    weighted = problem.weighted(vectors)
    residuals = problem.A(vectors) - weighted * values
    V, spanned = as_array(vectors), vectors

    def hermitian_part(action: Any) -> Callable[[mx.array], mx.array]:
        # The gradient in a matrix is then Hermitian too, so a step along it keeps A so.
        if action is None:
            return lambda x: x
        return action if action.opaque else lambda x: (action(x) + action.H(x)) / 2

    stiffness, mass = hermitian_part(A), hermitian_part(M)
    reactions = mx.zeros((), problem.dtype)
    if constraints is not None:
        # A v - value M v = M Y multipliers. V moves along Y to stay orthogonal to it.
        Y = to_host(constraints)
        inverse = np.linalg.inv(np.linalg.cholesky(Y.conj().T @ problem.weighted(Y)))
        orthonormal = Y @ inverse.conj().T
        dual = orthonormal @ inverse
        multipliers, MY = dual.conj().T @ residuals, mass(constraints.astype(problem.dtype))
        V = V - as_array(dual) @ change_of(mx.conj(MY.T) @ V)
        reactions = MY @ as_array(multipliers)
        residuals = residuals - problem.weighted(Y @ multipliers)
        spanned = np.hstack([vectors, orthonormal])
        weighted = problem.weighted(spanned)

    space = Complement(problem.A, problem.M, spanned, weighted, preconditioner)
    widths = margins(problem, values, vectors, vectors, norms(residuals) * norms(vectors))
    spectrum = Spectrum(problem, values, space, widths, edges, tol, values)
    Q = mass(V)
    R = stiffness(V) - Q * to_mlx(values, problem.real_dtype) - reactions
    return attach_values(spectrum, vectors, R), attach_vectors(spectrum, R, Q, V)
