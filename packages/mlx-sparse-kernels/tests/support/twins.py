"""Holds a function against its dense twin under MLX's transforms.

A transform here turns a function of arrays into another of the same arrays with one result, so any
of them can be stacked.
"""

import functools
import itertools

import mlx.core as mx
import numpy as np

# Largest error, as a share of the largest expected magnitude. Each half type gets twice its own
# rounding unit; the others allow for sums of a few thousand terms.
TOLERANCE = {
    mx.float32: 1e-5,
    mx.float64: 1e-13,
    mx.complex64: 1e-5,
    mx.float16: 2.0**-10,
    mx.bfloat16: 2.0**-7,
}
DTYPES = list(TOLERANCE)


def name_of(value):
    """A test id for a dtype or a stack of transforms."""
    if isinstance(value, mx.Dtype):
        return str(value).removeprefix("mlx.core.")
    return "-of-".join(value) or "plain" if isinstance(value, tuple) else None


def random_array(rng, shape, dtype=mx.float32):
    values = rng.standard_normal(shape)
    if dtype == mx.complex64:
        return mx.array(np.asarray(values + 1j * rng.standard_normal(shape), np.complex64))
    return mx.array(np.asarray(values), dtype=mx.float64).astype(dtype, stream=mx.cpu)


def exact_array(rng, shape, dtype=mx.float32):
    """Random eighths, whose products sum exactly in float32 even where they nearly cancel."""
    values = random_array(rng, shape, dtype)
    return values if dtype == mx.float64 else mx.round(values * 8) / 8


def widen(array):
    return array if array.dtype == mx.complex64 else array.astype(mx.float64, stream=mx.cpu)


def to_numpy(array):
    return np.array(widen(array)) if isinstance(array, mx.array) else np.asarray(array)


def assert_close(actual, expected, dtype=None):
    """Compare in the precision of `dtype`, which is by default that of `actual`."""
    tolerance = TOLERANCE[dtype or actual.dtype]
    actual, expected = to_numpy(actual), to_numpy(expected)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def _ripple(like):
    """Fixed, uneven factors that every value type holds exactly."""
    steps = np.arange(like.size).reshape(like.shape)
    factors = (steps * 7 % 11 - 4.5) / 4
    if like.dtype == mx.complex64:
        return mx.array(np.asarray(factors + 1j * (steps % 3 - 0.5), np.complex64))
    return mx.array(np.asarray(factors, np.float32)).astype(like.dtype)


def _grad(f):
    def transformed(*arrays):
        # A cotangent that depends on the inputs, so that higher derivatives do not vanish.
        result = f(*arrays)
        _, gradients = mx.vjp(f, arrays, [result * _ripple(result)])
        assert [(g.shape, g.dtype) for g in gradients] == [(a.shape, a.dtype) for a in arrays]
        return mx.concatenate([gradient.flatten() for gradient in gradients])

    return transformed


def _jvp(f):
    return lambda *arrays: mx.jvp(f, arrays, [a * _ripple(a) for a in arrays])[1][0]


def _vmap(f):
    """Maps the first argument, the last, and then all, each on an axis of its own."""

    def transformed(*arrays):
        count = len(arrays)
        results = []
        for mapped in dict.fromkeys([(0,), (count - 1,), tuple(range(count))]):
            axes = tuple(i % (a.ndim + 1) if i in mapped else None for i, a in enumerate(arrays))
            stacks = [
                a if axis is None else mx.stack([a, a * _ripple(a)], axis)
                for a, axis in zip(arrays, axes, strict=True)
            ]
            results.append(mx.vmap(f, axes)(*stacks))
        return mx.stack(results)

    return transformed


TRANSFORMS = {"grad": _grad, "jvp": _jvp, "vmap": _vmap, "compile": mx.compile}
SINGLES = [(name,) for name in TRANSFORMS]
PAIRS = list(itertools.product(TRANSFORMS, repeat=2))
STACKS = [(), *SINGLES, *PAIRS, ("grad", "jvp", "grad"), ("compile", "vmap", "grad")]


def transformed(f, stack):
    """f under these transforms, the outermost first."""
    for name in reversed(stack):
        f = TRANSFORMS[name](f)
    return f


def check_twins(sparse, dense, arrays, stack=()):
    """The dense twin runs in double precision where MLX has it, and is never compiled."""
    actual = transformed(sparse, stack)(*arrays)
    plain = [name for name in stack if name != "compile"]
    with mx.stream(mx.cpu):
        expected = transformed(dense, plain)(*map(widen, arrays))
    assert_close(actual, expected)


def _right_or_raises(compute, expected):
    try:
        actual = compute()
        mx.eval(actual)
    except (ValueError, IndexError):
        return False
    assert_close(actual, expected)
    return True


def check_unmapped(f, arrays):
    """Under mx.vmap with no operand mapped, f must give its plain result or raise.

    MLX calls a primitive's vmap rule so after a custom vmap rule has left its operands unmapped.
    Some of MLX's own rules then raise. Returns whether f gave a result, for a test to demand it.
    """
    passed_on = mx.custom_function(lambda *arrays: tuple(mx.array(a) for a in arrays))
    passed_on.vmap(lambda arrays, axes: (arrays, axes))

    def member(zero):
        zero, *operands = passed_on(zero, *arrays)
        result = f(*operands)
        return result + zero.astype(result.dtype)

    return _right_or_raises(lambda: mx.vmap(member)(mx.zeros(2)), mx.stack([f(*arrays)] * 2))


def batches_of(arrays, sizes=(2, 4, 1, 3), batched=None):
    """For each size, the arrays with a leading axis of that many different members.

    `batched` lists the positions of the arrays that get the axis; by default all do.
    """

    def stack(a, size):
        return mx.stack([a * _ripple(a) * (i % 2) + a * (i + 1) for i in range(size)])

    return [
        [stack(a, size) if batched is None or i in batched else a for i, a in enumerate(arrays)]
        for size in sizes
    ]


def check_shapeless(f, calls):
    """One shapeless trace of f must give f's result for each list of arguments, or raise.

    Returns whether every call gave a result, for a test to demand it.
    """
    compiled = mx.compile(lambda *arrays: f(*arrays), shapeless=True)
    served = [_right_or_raises(functools.partial(compiled, *call), f(*call)) for call in calls]
    return all(served)
