"""Derivatives of results that were computed by iterating, without going through the iterations."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import mlx.core as mx

import mlx_sparse_kernels as kernels

from ._arguments import epsilon, read
from ._iteration import Settings, every, iterate
from ._operator import Arrays, Map


class ConvergenceError(RuntimeError):
    """An iteration did not converge where no status can be returned.

    For an eigenvalue or singular value problem, `values` and `vectors` hold what did converge.
    """

    values: mx.array | None = None
    vectors: mx.array | None = None


def leading(array: mx.array, axis: int | None, count: int) -> mx.array:
    """The array with its mapped axis first, or repeated along a new one if it has none."""
    if axis is None:
        return mx.broadcast_to(array, (count, *array.shape))
    return mx.moveaxis(array, axis, 0)


def mapped_count(inputs: Sequence[mx.array], axes: Sequence[int | None]) -> int:
    sizes = (a.shape[axis] for a, axis in zip(inputs, axes, strict=True) if axis is not None)
    return next(sizes, 1)


def without_derivative(value: mx.array, source: mx.array, message: str) -> mx.array:
    """The value, which raises if it is differentiated in anything that `source` depends on."""
    if not kernels.in_transform():
        return value

    def refuse(*_: object) -> NoReturn:
        raise ValueError(message)

    def vmap(inputs: Arrays, axes: tuple[int | None, ...]) -> tuple[mx.array, int | None]:
        return without_derivative(inputs[0], inputs[1], message), axes[0]

    guarded: Any = mx.custom_function(lambda value, source: value)
    guarded.vjp(refuse)
    guarded.jvp(refuse)
    guarded.vmap(vmap)
    result: mx.array = guarded(value, source)
    return result


def solve_for_derivative(settings: Settings, A: Map, M: Map | None, b: mx.array) -> mx.array:
    """A differentiable solution, whose status nobody sees: a poor one raises, or is NaN."""
    # A tangent has a scale of its own, so only a relative tolerance means anything.
    rtol = max(settings.rtol, epsilon(b.dtype))
    settings = replace(settings, rtol=rtol, atol=0.0, observe=None)
    found = iterate(settings, A, M, b)
    close = found.residual_norm <= max(rtol, math.sqrt(rtol)) * found.right_norm
    good = mx.logical_or(close, every(found.exhausted, found.residual_norm < found.right_norm))
    if read(mx.any(every(~good, mx.isfinite(found.residual_norm)))) is True:
        worst = mx.max(mx.where(good, 0, found.residual_norm / found.right_norm)).item()
        raise ConvergenceError(
            f"[{settings.name}] the solve for a derivative stopped at a relative residual of "
            f"{worst:.1e}. Raise maxiter, or use a better preconditioner."
        )
    return as_solution(settings, A, M, mx.where(good, found.x, math.nan), b)


def as_solution(settings: Settings, A: Map, M: Map | None, x: mx.array, b: mx.array) -> mx.array:
    """x, which solves A x = b, with the derivatives that follow from that equation.

    From A x = b comes A dx = db - dA x. So with A^H y = g, b gets the cotangent y, and the
    parameters get what -y gives them through the product A x. Both rules call this function again,
    which makes derivatives of every order.
    """
    count = len(A.params)

    def split(inputs: Sequence[mx.array]) -> tuple[Map, Map | None, mx.array, mx.array]:
        x, b, *params = inputs
        return A.on(params[:count]), M and M.on(params[count:]), x, b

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
            change = (
                change - mx.jvp(function, [A.params[i] for i in given], [*given.values()])[1][0]
            )
        return solve_for_derivative(settings, A, M, change)

    def vjp(inputs: Arrays, cotangent: mx.array, output: mx.array) -> Arrays:
        A, M, _, _ = split(inputs)
        y = solve_for_derivative(settings, A.H, M and M.H, cotangent)
        results = [mx.zeros_like(a) for a in inputs]
        results[1] = y
        if chosen := [i for i, a in enumerate(A.params) if mx.issubdtype(a.dtype, mx.inexact)]:
            function = product(output, A.params, chosen)
            found = mx.vjp(function, [A.params[i] for i in chosen], [-y])[1]
            for i, part in zip(chosen, found, strict=True):
                results[2 + i] = part
        return tuple(results)

    def vmap(inputs: Arrays, axes: tuple[int | None, ...]) -> tuple[mx.array, int | None]:
        A, M, x, b = split(inputs)
        if all(axis is None for axis in axes):
            return as_solution(settings, A, M, x, b), None
        size = mapped_count(inputs, axes)
        A, M = A.mapped(axes[2 : 2 + count]), M and M.mapped(axes[2 + count :])
        return as_solution(settings, A, M, leading(x, axes[0], size), leading(b, axes[1], size)), 0

    solution: Any = mx.custom_function(lambda x, *_: x)
    solution.jvp(jvp)
    solution.vjp(vjp)
    solution.vmap(vmap)
    # The solution does not depend on the preconditioner.
    unused = [mx.stop_gradient(a) for a in (M.params if M else ())]
    wide = mx.broadcast_to(b, x.shape).astype(x.dtype)
    result: mx.array = solution(mx.stop_gradient(x), wide, *A.params, *unused)
    return result
