import sys

import mlx.core as mx
import numpy as np
import pytest
from fuzzing import damage, generators

from mlx_lattice import ops

CODERS = {
    "range": (ops.range_encode_from_prob, ops.range_decode_from_prob),
    "rans": (ops.rans_encode_from_prob, ops.rans_decode_from_prob),
    "cdf": (
        lambda prob, symbols: ops.range_encode(ops.normalized_cdf(prob), symbols),
        lambda prob, stream: ops.range_decode(ops.normalized_cdf(prob), stream),
    ),
}
# Of the format's first version.
STORED = {
    "range": "01007a043785986ee66db8bc1d7baf5ca1e4d4a70e65",
    "rans": "0102f18e6bca2b9fded786cfd3d9800382df4c006dff0a000000",
}


@pytest.fixture(params=CODERS)
def coder(request):
    return CODERS[request.param]


def sample(rows, alphabet, sharpness=1.0):
    rng = np.random.default_rng(rows)
    prob = np.exp(sharpness * rng.standard_normal((rows, alphabet)))
    prob /= prob.sum(axis=1, keepdims=True)
    symbols = (prob.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
    return prob.astype(np.float32), symbols


def information(prob, symbols):
    return -np.log2(prob[np.arange(len(prob)), symbols].astype(float)).sum() / 8


def test_the_cdf_follows_its_formula():
    prob = np.vstack([sample(20, 5)[0], [[2, 0, 0, 0, 0], [-1, 0.5, 0, 0, 0], [0] * 5]])
    found = ops.normalized_cdf(prob)
    assert found.dtype == mx.int16
    for row, cdf in zip(prob.astype(np.float32), np.asarray(found).view(np.uint16), strict=True):
        sums = np.cumsum(row.clip(0, 1), dtype=np.float32)[:-1].tolist()
        middle = [min(int(s * 65531 + 0.5), 65531) + j for j, s in enumerate(sums, 1)]
        assert cdf.tolist() == [0, *middle, 0]


@pytest.mark.parametrize("shape", [(0, 3), (1, 2), (9, 1), (40_000, 2), (3000, 256), (2, 65536)])
def test_round_trips_near_the_entropy(coder, shape):
    (encode, decode), (prob, symbols) = coder, sample(*shape, sharpness=2)
    stream = encode(mx.array(prob), symbols)
    assert len(stream) <= 1.01 * information(prob, symbols) + 18
    decoded = decode(prob, stream)
    assert decoded.dtype == mx.int32
    np.testing.assert_array_equal(decoded, symbols)


def test_symbols_of_probability_zero(coder):
    (encode, decode), prob = coder, [[1.0, 0, 0], [0, 0, 0], [0, 0, 1], [3, 3, -1]]
    assert decode(prob, encode(prob, [2, 0, 1, 2])).tolist() == [2, 0, 1, 2]


def test_a_cdf_and_its_probabilities_give_one_stream():
    prob, symbols = sample(500, 16)
    stream, cdf = ops.range_encode_from_prob(prob, symbols), ops.normalized_cdf(prob)
    wide = np.asarray(cdf).view(np.uint16).astype(np.int64)
    wide[:, -1] = 65536
    assert stream == ops.range_encode(cdf, symbols) == ops.range_encode(wide, symbols)


@pytest.mark.parametrize("name", ["range", "rans"])
def test_almost_certain_symbols_stay_near_the_entropy(name):
    (encode, decode), symbols = CODERS[name], np.zeros(40_000, int)
    prob = np.tile(np.float32([0.998] + [0.002 / 255] * 255), (len(symbols), 1))
    symbols[::500] = 7
    stream = encode(prob, symbols)
    assert len(stream) <= 1.02 * information(prob, symbols) + 18
    np.testing.assert_array_equal(decode(prob, stream), symbols)


def test_stored_streams_still_open():
    prob, symbols = np.tile(np.float32([0.5, 0.25, 0.125, 0.125]), (40, 1)), [0, 3, 1, 2, 0] * 8
    for name, stored in STORED.items():
        assert CODERS[name][1](prob, bytes.fromhex(stored)).tolist() == symbols


def test_damage_is_an_error(coder):
    (encode, decode), (prob, symbols) = coder, sample(60, 5)
    stream = encode(prob, symbols)
    flipped = [bytes(b ^ 4 * (i == at) for i, b in enumerate(stream)) for at in range(len(stream))]
    random = [damage(rng, stream) for _, rng in generators("streams", 40)]
    for broken in {b"", stream[:-4], stream + bytes(4), "text", *flipped, *random} - {stream}:
        with pytest.raises(ValueError, match=r"\] .*stream"):
            decode(prob, broken)


def test_other_probabilities_are_an_error(coder):
    (encode, decode), (prob, symbols) = coder, sample(200, 5)
    stream, nudged = encode(prob, symbols), prob.copy()
    nudged[-1, 0] += 1e-4
    others = [np.roll(prob, shift, axis=0) for shift in range(1, 30)]
    for other in nudged, prob[:-1], prob[:0], np.tile(prob, (2, 1)), prob[:, :4], *others:
        with pytest.raises(ValueError, match="not encoded with these probabilities"):
            decode(other, stream)


def test_the_other_coder_is_an_error():
    prob, symbols = sample(5, 3)
    for first, second in ("range", "rans"), ("rans", "range"), ("rans", "cdf"):
        with pytest.raises(ValueError, match=f"needs {first}_decode_from_prob"):
            CODERS[second][1](prob, CODERS[first][0](prob, symbols))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.normalized_cdf([[0.5, np.nan]]), r"prob\[0, 1\] is nan"),
        (lambda: ops.normalized_cdf([0.5, 0.5]), "must have shape"),
        (lambda: ops.normalized_cdf(mx.zeros((2, 0))), "from 1 to 65536 symbols"),
        (lambda: mx.compile(ops.normalized_cdf)(mx.ones((1, 1))), "traced"),
        (lambda: ops.range_encode_from_prob([[0.5, 0.5]], [2]), "from 0 to 1"),
        (lambda: ops.rans_encode_from_prob([[0.5, 0.5]], [-1]), "from 0 to 1"),
        (lambda: ops.rans_encode_from_prob([[0.5, 0.5]], [0, 1]), "must have shape"),
        (lambda: ops.range_encode([[1, 5, 0]], [0]), "start at 0"),
        (lambda: ops.range_encode([[0, 5, 5, 0]], [0]), "rise strictly"),
        (lambda: ops.range_encode([[0, 65541, 0]], [0]), "rise strictly"),
        (lambda: ops.range_encode([[0, 5, 9]], [0]), "to 65536"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "constriction", None)
    with pytest.raises(ImportError, match="pip install constriction"):
        ops.rans_encode_from_prob([[1.0]], [0])
