"""Implicit differentiation: derivatives from the equation, not from the iterations."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast

import mlx.core as mx

from mlx_sparse_kernels.tracing import all_of, in_transform

from .._arguments import epsilon, random_probes, read
from .._linear_map import Arrays, LinearMap
from .driver import Settings, iterate

_USE_PARAMS = "Pass it as LinearOperator(shape, matvec, params=...), with matvec(params, x)."


class ConvergenceError(RuntimeError):
    """An iteration did not converge where no status can be returned.

    The eigenvalue solvers raise it. So does the derivative of an iterative solve, if its own solve
    stops above a relative residual of √`rtol`.

    Attributes:
        values: The eigenvalues or singular values that did converge, or None for a linear solve.
        vectors: Their vectors, or None.

    Example:
        >>> A = ms.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(100, 100))
        >>> try:
        ...     mx.grad(lambda b: ms.linalg.cg(A, b, maxiter=2)[0].sum())(mx.ones(100))
        ... except ms.linalg.ConvergenceError:
        ...     print("needs more iterations")
        needs more iterations
    """

    values: mx.array | None = None
    vectors: mx.array | None = None


def _batch_first(array: mx.array, axis: int | None, count: int) -> mx.array:
    """The array with its mapped axis first, or repeated along a new one if it has none."""
    if axis is None:
        return mx.broadcast_to(array, (count, *array.shape))
    return mx.moveaxis(array, axis, 0)


def without_derivative(value: mx.array, source: mx.array, message: str) -> mx.array:
    """The value, which raises if it is differentiated in anything that `source` depends on."""
    if not in_transform():
        return value

    def refuse(*_: object) -> NoReturn:
        raise ValueError(message)

    def vmap(inputs: Arrays, axes: tuple[int | None, ...]) -> tuple[mx.array, int | None]:
        return without_derivative(inputs[0], inputs[1], message), axes[0]

    guarded: Any = mx.custom_function(lambda value, source: value)
    guarded.vjp(refuse)
    guarded.jvp(refuse)
    guarded.vmap(vmap)
    return cast(mx.array, guarded(value, source))


def guard_captured(name: str, A: LinearMap, x: mx.array) -> mx.array:
    """x, which raises if it is differentiated in an array that A only closes over."""
    if not (A.opaque and in_transform()):
        return x
    message = f"[{name}] the operator closes over an array that is being differentiated. "
    # Nothing else that has a derivative is left in this product.
    product = A.stop_gradient()(mx.stop_gradient(x))
    return x + without_derivative(mx.zeros((), x.dtype), product, message + _USE_PARAMS)


def _fingerprint(A: LinearMap | None, x: mx.array) -> mx.array:
    """The product of an opaque map with a fixed vector, to detect a change in what it captures."""
    if A is None or not A.opaque:
        return mx.zeros((), x.dtype)
    trial = mx.broadcast_to(random_probes(x.shape[-2], 1, x.dtype), (*x.shape[:-1], 1))
    return mx.stop_gradient(A.stop_gradient()(trial))


def _if_unchanged(name: str, A: LinearMap, before: mx.array, b: mx.array) -> mx.array:
    """b, if A is still the map of the forward pass. Otherwise this raises, or is NaN if traced."""
    if not A.opaque or b.size == 0:
        return b
    allowed = 256 * epsilon(b.dtype) * mx.max(mx.abs(before), axis=-2, keepdims=True)
    changed = mx.any(mx.abs(_fingerprint(A, b) - before) > allowed, axis=-2, keepdims=True)
    if read(mx.any(changed)) is True:
        raise ValueError(
            f"[{name}] the operator has changed since the solve, so the derivative would be wrong. "
            f"Does it close over a variable that was assigned again, as in a loop? {_USE_PARAMS}"
        )
    return mx.where(changed, math.nan, b)


def _mapped(
    name: str, A: LinearMap, axes: Sequence[int | None], fingerprint_axis: int | None
) -> LinearMap:
    """A under mx.vmap. It raises if it captured a mapped array, which a derivative cannot read."""
    if fingerprint_axis is None or any(axis is not None for axis in axes):
        return A.mapped(axes)

    def refuse(*_: object) -> NoReturn:
        raise ValueError(
            f"[{name}] cannot differentiate through mx.vmap when the operator or M closes over "
            f"an array that mx.vmap maps. {_USE_PARAMS}"
        )

    return replace(A, forward=refuse, backward=refuse)


def solve_for_derivative(
    settings: Settings, A: LinearMap, M: LinearMap | None, b: mx.array
) -> mx.array:
    """Solve differentiably. No status is returned, so a poor solution raises, or is NaN."""
    # A tangent has a scale of its own, so only a relative tolerance means anything.
    name, rtol = settings.method.name, max(settings.rtol, epsilon(b.dtype))
    settings = replace(settings, rtol=rtol, atol=0.0, observe=None)
    outcome = iterate(settings, A, M, b)
    close = outcome.residual_norm <= max(rtol, math.sqrt(rtol)) * outcome.rhs_norm
    good = mx.logical_or(close, all_of(outcome.stalled, outcome.residual_norm < outcome.rhs_norm))
    if read(mx.any(all_of(~good, mx.isfinite(outcome.residual_norm)))) is True:
        worst = mx.max(mx.where(good, 0, outcome.residual_norm / outcome.rhs_norm)).item()
        raise ConvergenceError(
            f"[{name}] the solve for a derivative stopped at a relative residual of "
            f"{worst:.1e}. Raise maxiter, or use a better preconditioner."
        )
    x = as_solution(settings, A, M, mx.where(good, outcome.x, math.nan), b)
    return guard_captured(name, A, x)


def as_solution(
    settings: Settings,
    A: LinearMap,
    M: LinearMap | None,
    x: mx.array,
    b: mx.array,
    fingerprints: Arrays = (),
) -> mx.array:
    """x, which solves A x = b, with the derivatives that follow from that equation.

    From A x = b comes A dx = db - dA x. So with A^H y = g, b gets the cotangent y, and the
    parameters get what -y gives them through the product A x. Both rules call this function again,
    which makes derivatives of every order. They run later, so they are given the `fingerprints`
    that A and M had at the solve.
    """
    name, count = settings.method.name, len(A.params)
    fingerprints = fingerprints or (_fingerprint(A, x), _fingerprint(M, x))

    def split(inputs: Sequence[mx.array]) -> tuple[LinearMap, LinearMap | None, mx.array, mx.array]:
        x, b, *params, _, _ = inputs
        return A.with_params(params[:count]), M and M.with_params(params[count:]), x, b

    def product(x: mx.array, params: Sequence[mx.array], chosen: list[int]) -> Any:
        """A x as a function of the chosen parameters."""

        def function(*given: mx.array) -> mx.array:
            changed = dict(zip(chosen, given, strict=True))
            result = A.forward(tuple(changed.get(i, a) for i, a in enumerate(params)), x)
            return result.astype(x.dtype)

        return function

    def jvp(inputs: Arrays, tangents: tuple[mx.array | None, ...]) -> mx.array:
        A, M, x, b = split(inputs)
        change = mx.zeros_like(b) if tangents[1] is None else tangents[1]
        given = {i: t for i, t in enumerate(tangents[2 : 2 + count]) if t is not None}
        if given:
            function = product(as_solution(settings, A, M, x, b), A.params, list(given))
            primals = [A.params[i] for i in given]
            change = change - mx.jvp(function, primals, [*given.values()])[1][0]
        return solve_for_derivative(settings, A, M, _if_unchanged(name, A, inputs[-2], change))

    def vjp(inputs: Arrays, cotangent: mx.array, output: mx.array) -> Arrays:
        A, M, _, _ = split(inputs)
        cotangent = _if_unchanged(name, A, inputs[-2], cotangent)
        y = solve_for_derivative(settings, A.H, M and M.H, cotangent)
        results = [mx.zeros_like(a) for a in inputs]
        results[1] = y
        if chosen := [i for i, a in enumerate(A.params) if mx.issubdtype(a.dtype, mx.inexact)]:
            function = product(output, A.params, chosen)
            parts = mx.vjp(function, [A.params[i] for i in chosen], [-y])[1]
            for i, part in zip(chosen, parts, strict=True):
                results[2 + i] = part
        return tuple(results)

    def vmap(inputs: Arrays, axes: tuple[int | None, ...]) -> tuple[mx.array, int | None]:
        A, M, x, b = split(inputs)
        if all(axis is None for axis in axes):
            return as_solution(settings, A, M, x, b, inputs[-2:]), None
        size = next(inputs[i].shape[axis] for i, axis in enumerate(axes) if axis is not None)
        A = _mapped(name, A, axes[2 : 2 + count], axes[-2])
        M = M and _mapped(name, M, axes[2 + count : -2], axes[-1])
        x, b, *fingerprints = (_batch_first(inputs[i], axes[i], size) for i in (0, 1, -2, -1))
        return as_solution(settings, A, M, x, b, tuple(fingerprints)), 0

    solution: Any = mx.custom_function(lambda x, *_: x)
    solution.jvp(jvp)
    solution.vjp(vjp)
    solution.vmap(vmap)
    # The solution does not depend on the preconditioner.
    unused = M.stop_gradient().params if M else ()
    wide = mx.broadcast_to(b, x.shape).astype(x.dtype)
    return cast(mx.array, solution(mx.stop_gradient(x), wide, *A.params, *unused, *fingerprints))
