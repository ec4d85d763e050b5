"""Seeded ways to spoil an argument or a file. MLX_SPARSE_FUZZ multiplies the number of rounds."""

import os
import re
import zlib

import mlx.core as mx
import numpy as np

INTEGERS = [mx.int8, mx.int16, mx.int32, mx.int64, mx.uint8, mx.uint16, mx.uint32, mx.uint64]
VALUES = [mx.float32, mx.float16, mx.bfloat16, mx.float64, mx.complex64]
EDGES = [-1, 0, 1, 2, 9, 2**31 - 1, 2**31, -(2**31), -(2**31) - 1, 2**32, 2**63 - 1, -(2**63)]
STRANGERS = [None, "csr", 1.5, float("nan"), True, 3, [], (), [[1], [1, 2]], {}, object(), b"1"]


def generators(name, rounds):
    """Each round's number and generator, which depends on that number and the name alone."""
    for number in range(rounds * int(os.environ.get("MLX_SPARSE_FUZZ") or 1)):
        yield number, np.random.default_rng([zlib.crc32(name.encode()), number])


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def on_host(array):
    if array.dtype == mx.complex64 or mx.issubdtype(array.dtype, mx.integer):
        return np.array(array)
    return np.array(array.astype(mx.float64))


def restride(rng, array):
    """The same elements, in memory that is transposed, reversed, spaced out or offset."""
    if array.ndim == 0 or array.size == 0:
        return array
    axis, way = int(rng.integers(array.ndim)), rng.integers(4)
    if way == 0:
        return mx.contiguous(array.swapaxes(axis, -1)).swapaxes(axis, -1)
    if way == 1:
        backwards = (slice(None),) * axis + (slice(None, None, -1),)
        return mx.contiguous(array[backwards])[backwards]
    if way == 2:
        return mx.stack([array + 1, array], -1).astype(array.dtype)[..., 1]
    return mx.concatenate([array, array], axis).split(2, axis)[1]


def _spoil_array(rng, array):
    host, way = on_host(array), rng.integers(9)
    if way <= 1:
        dtype = pick(rng, [*INTEGERS, *VALUES, mx.bool_])
        # Small, so that no sum overflows the half types.
        return mx.array(np.asarray(abs(host.real.astype(float)) % 100, np.int32)).astype(dtype)
    if way == 2:
        return pick(
            rng, [host, host.tolist(), np.flip(host), host.astype(host.dtype.newbyteorder())]
        )
    if way == 3 or array.ndim == 0:
        extended = mx.broadcast_to(array, (int(rng.integers(4)), *array.shape))
        return pick(rng, [extended, array[..., None], array.flatten(), mx.zeros((), array.dtype)])
    axis = int(rng.integers(array.ndim))
    before = (slice(None),) * axis
    if way == 4:
        return mx.broadcast_to(array[(*before, slice(1))], array.shape)
    if way == 5:
        return array[(*before, slice(pick(rng, [0, 1, -1])))]
    if way == 6 or host.dtype.kind not in "iu" or array.size == 0:
        return mx.concatenate([array, array[(*before, slice(pick(rng, [1, None])))]], axis)
    wide = host.astype(np.int64)
    wide.flat[rng.integers(wide.size)] = pick(rng, [*EDGES, min(int(wide.max()), 2**31) + 1])
    return mx.array(wide.astype(pick(rng, [np.int32, np.int64, np.uint32, np.uint64])))


def spoil(rng, value):
    """Another type, dtype, shape, size or index. The outcome may happen to be valid."""
    if rng.random() < 0.15:
        return pick(rng, STRANGERS)
    if isinstance(value, mx.array):
        return restride(rng, new) if isinstance(new := _spoil_array(rng, value), mx.array) else new
    if type(value) is int:
        return pick(rng, [value + 1, value - 1, np.int8(value % 99), -1, 0, 2**31, 2**64, 2.0])
    if type(value) in (list, tuple) and value:
        at = rng.integers(len(value))
        changed = [spoil(rng, item) if i == at else item for i, item in enumerate(value)]
        return type(value)(pick(rng, [changed, changed, value[1:], [*value, value[0]]]))
    return pick(rng, STRANGERS)


_WORDS = [b"0", b"-1", b"1e999", b"nan", b"1.5", b"", b"9" * 30, b"9" * 5000, "²".encode()]
_WORDS += [str(edge).encode() for edge in EDGES]


def damage(rng, data):
    """The bytes with up to three faults, which favour numbers and so the sizes in a header."""
    data = bytearray(data)
    for _ in range(pick(rng, [1, 1, 2, 3])):
        at, length, way = int(rng.integers(len(data) + 1)), int(rng.integers(1, 9)), rng.integers(9)
        numbers = list(re.finditer(rb"\d+", bytes(data)))
        if way <= 2 and numbers:
            data[slice(*pick(rng, numbers).span())] = pick(rng, _WORDS)
        elif way == 3:
            del data[at:]
        elif way == 4:
            del data[at : at + length]
        elif way == 5:
            data[at:at] = pick(rng, [rng.bytes(length), data[at : at + 8 * length], b"\n", b'"'])
        elif way == 6:
            word = pick(rng, EDGES).to_bytes(8, "little", signed=True)[: pick(rng, [2, 4, 8])]
            data[at : at + len(word)] = word
        elif at < len(data):
            data[at] ^= 1 << int(rng.integers(8))
    return bytes(data)
