"""Range and rANS coding of symbols, each with a distribution of its own, through constriction.

A stream is a header and then constriction's 32-bit words, little-endian. The header has the
format's version, the kind of stream, a CRC-32 of those and the words, and one of the frequencies
and the symbols. So damage is found before decoding, and told apart from wrong probabilities.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import mlx.core as mx
import numpy as np

from mlx_sparse_kernels.arguments import as_values
from mlx_sparse_kernels.files import import_extra
from mlx_sparse_kernels.tracing import is_traced

from ..core._arguments import as_integers, require_shape
from ..core._indices import to_numpy

Host: TypeAlias = np.ndarray[Any, Any]

_VERSION = 1
_HEADER = struct.Struct("<BBII")
_CDF_BITS, _FINE_BITS = 16, 24
_BLOCK_ENTRIES = 2**16


class _Kind(NamedTuple):
    coder: str
    bits: int  # of the frequencies


_RANGE, _FINE_RANGE = _Kind("range", _CDF_BITS), _Kind("range", _FINE_BITS)
_RANS = _Kind("rans", _FINE_BITS)
_KINDS = [_RANGE, _FINE_RANGE, _RANS]  # streams store a place in this list


def _read(array: mx.array, operation: str, name: str) -> Host:
    if is_traced(array):
        raise ValueError(
            f"[{operation}] needs to read {name}, but it is traced by mx.compile or mx.vmap. Call "
            "it outside that function."
        )
    return to_numpy(array)


def _cumulate(prob: Host, bits: int) -> Host:
    """The float64 (N, A + 1) CDF, in which every symbol has at least 1 of 2**bits."""
    rows, alphabet = prob.shape
    spare, cdf = 2**bits - alphabet, np.zeros((rows, alphabet + 1))
    sums = np.cumsum(np.clip(prob, 0, 1), axis=1, dtype=np.float32 if bits == _CDF_BITS else float)
    np.floor(np.multiply(np.minimum(sums, 1), spare, dtype=float) + 0.5, out=cdf[:, 1:])
    cdf += np.arange(alphabet + 1)
    cdf[:, -1] = 2**bits
    return cdf


class _Model(NamedTuple):
    """The distributions, as float32 (N, A) probabilities or as a uint16 (N, A + 1) CDF."""

    operation: str
    table: Host
    is_cdf: bool

    @property
    def alphabet(self) -> int:
        return int(self.table.shape[1]) - self.is_cdf

    def blocks(self) -> list[slice]:
        step = max(_BLOCK_ENTRIES // self.alphabet, 1)
        return [slice(first, first + step) for first in range(0, len(self.table), step)]

    def frequencies(self, block: slice, bits: int) -> Host:
        """Whole numbers in float64, whose sums are exact on every machine."""
        if not self.is_cdf:
            return np.diff(_cumulate(self.table[block], bits))
        frequencies = np.diff(self.table[block].astype(float))
        frequencies[:, -1] += 2**_CDF_BITS
        return frequencies

    def checksum(self, symbols: Host, of_blocks: dict[int, int]) -> int:
        sums = np.array([self.alphabet, *(of_blocks[i] for i in sorted(of_blocks))], "<u4")
        return zlib.crc32(symbols.astype("<u2").tobytes(), zlib.crc32(sums.tobytes()))

    def walk(
        self, bits: int, of_blocks: dict[int, int], backwards: bool = False
    ) -> Iterator[tuple[slice, Host]]:
        """Each block and its frequencies, whose checksum goes to `of_blocks`."""
        for block in self.blocks()[:: -1 if backwards else 1]:
            frequencies = self.frequencies(block, bits)
            of_blocks[block.start] = zlib.crc32(frequencies.astype("<u4").tobytes())
            if self.alphabet > 1:  # a lone symbol takes no bits
                yield block, np.ascontiguousarray(frequencies)


def _require_alphabet(model: _Model, name: str) -> _Model:
    if not 1 <= model.alphabet <= 2**_CDF_BITS:
        raise ValueError(
            f"[{model.operation}] {name} must describe from 1 to {2**_CDF_BITS} symbols but has "
            f"shape {model.table.shape}."
        )
    return model


def _of_probabilities(operation: str, prob: Any) -> _Model:
    array = as_values(prob, operation, "prob")
    require_shape(array, ("N", "A"), operation, "prob")
    if array.dtype == mx.complex64:
        raise ValueError(f"[{operation}] prob must be real but is complex.")
    table = _read(array.astype(mx.float32, mx.cpu), operation, "prob")
    if not (finite := np.isfinite(table)).all():
        row, symbol = np.argwhere(~finite)[0]
        raise ValueError(
            f"[{operation}] prob must be finite, but prob[{row}, {symbol}] is {table[row, symbol]}."
        )
    return _require_alphabet(_Model(operation, table, False), "prob")


def _of_cdf(operation: str, cdf: Any) -> _Model:
    given = _read(as_integers(cdf, ("N", "A + 1"), operation, "cdf"), operation, "cdf")
    table = given.astype(np.uint16)
    model = _require_alphabet(_Model(operation, table, True), "cdf")
    faults = (
        (table[:, 0] != 0) | (table[:, -1] != 0) | (table[:, 1:-1] <= table[:, :-2]).any(axis=1)
    )
    if given.itemsize > 2:
        faults |= ((given < -(2**15)) | (given > 2**16)).any(axis=1)
    if faults.any():
        raise ValueError(
            f"[{operation}] each row of cdf must start at 0 and rise strictly to 65536, which "
            f"int16 stores as 0, but row {faults.argmax()} is {given[faults.argmax()]}."
        )
    return model


def _as_symbols(model: _Model, symbols: Any) -> Host:
    array = as_integers(symbols, (len(model.table),), model.operation, "symbols")
    host = _read(array, model.operation, "symbols")
    if (faults := (host < 0) | (host >= model.alphabet)).any():
        raise ValueError(
            f"[{model.operation}] symbols must be from 0 to {model.alphabet - 1}, but "
            f"symbols[{faults.argmax()}] is {host[faults.argmax()]}."
        )
    return host.astype(np.int32)


def _encode(model: _Model, symbols: Host, kind: _Kind) -> bytes:
    library = import_extra("constriction", model.operation).stream
    family, is_stack = library.model.Categorical(perfect=False), kind == _RANS
    coder = library.stack.AnsCoder() if is_stack else library.queue.RangeEncoder()
    of_blocks: dict[int, int] = {}
    for block, frequencies in model.walk(kind.bits, of_blocks, backwards=is_stack):
        (coder.encode_reverse if is_stack else coder.encode)(symbols[block], family, frequencies)
    words: bytes = coder.get_compressed().astype("<u4").tobytes()
    start = _VERSION, _KINDS.index(kind)
    intact = zlib.crc32(words, zlib.crc32(bytes(start)))
    return _HEADER.pack(*start, intact, model.checksum(symbols, of_blocks)) + words


def _open(operation: str, stream: Any) -> tuple[_Kind, int, Host]:
    """The kind of an intact stream, the checksum of its contents, and its words."""
    if not isinstance(stream, bytes | bytearray | memoryview):
        raise ValueError(f"[{operation}] stream must be bytes but is {type(stream).__name__}.")
    stream = bytes(stream)
    if len(stream) < _HEADER.size or (len(stream) - _HEADER.size) % 4:
        raise ValueError(f"[{operation}] the stream is damaged: none has {len(stream)} bytes.")
    (version, kind, intact, checksum), words = _HEADER.unpack_from(stream), stream[_HEADER.size :]
    if version != _VERSION or kind >= len(_KINDS):
        raise ValueError(
            f"[{operation}] the stream is damaged or has an unknown format: its version is "
            f"{version} and its kind {kind}."
        )
    if intact != zlib.crc32(words, zlib.crc32(stream[:2])):
        raise ValueError(f"[{operation}] the stream is damaged: its checksum does not match.")
    return _KINDS[kind], checksum, np.frombuffer(words, "<u4").astype(np.uint32)


def _decode(model: _Model, stream: Any, *accepted: _Kind) -> mx.array:
    operation = model.operation
    library = import_extra("constriction", operation).stream
    kind, checksum, words = _open(operation, stream)
    if kind not in accepted:
        raise ValueError(f"[{operation}] this stream needs {kind.coder}_decode_from_prob.")
    family, symbols = library.model.Categorical(perfect=False), np.zeros(len(model.table), np.int32)
    of_blocks: dict[int, int] = {}
    try:
        coder = (library.stack.AnsCoder if kind == _RANS else library.queue.RangeDecoder)(words)
        for block, frequencies in model.walk(kind.bits, of_blocks):
            symbols[block] = coder.decode(family, frequencies)
        matches = model.checksum(symbols, of_blocks) == checksum
    except (AssertionError, ValueError):  # how constriction reports words that no symbol gives
        matches = False
    if not matches:
        raise ValueError(
            f"[{operation}] the stream was not encoded with these probabilities of "
            f"{len(symbols)} symbols. Their shape and their values must be the encoder's exactly."
        )
    return mx.array(symbols)


def normalized_cdf(prob: Any) -> mx.array:
    """Round distributions to 16-bit cumulative frequencies, in which every symbol can be coded.

    With S the float32 sum of a row's first j probabilities, each limited to [0, 1], entry j is
    round(min(S, 1) (65536 - A)) + j. Rows are not normalized: the last symbol takes what is left.

    Args:
        prob: (N, A) finite numbers: a distribution over A symbols in each row.

    Returns:
        int16 (N, A + 1), to be read as uint16. The last entry is stored as 0 and means 65536.

    Example:
        >>> ml.ops.normalized_cdf([[0.25, 0.0, 0.75]]).tolist()
        [[0, 16384, 16385, 0]]
    """
    model = _of_probabilities("normalized_cdf", prob)
    cdf = np.zeros((len(model.table), model.alphabet + 1), np.uint16)
    for block in model.blocks():
        cdf[block, :-1] = _cumulate(model.table[block], _CDF_BITS)[:, :-1]
    return mx.array(cdf.view(np.int16))


def range_encode(cdf: Any, symbols: Any) -> bytes:
    """Compress symbols with a range coder, given cumulative frequencies.

    Like the other coders, it runs at once on the CPU and needs the package ``constriction``.

    Args:
        cdf: (N, A + 1), as from `normalized_cdf`. Rows start at 0 and rise strictly.
        symbols: (N,) integers from 0 to A - 1.

    Returns:
        A stream with a header of 10 bytes, which holds a version and checksums.

    Example:
        >>> cdf = ml.ops.normalized_cdf(mx.full((3, 4), 0.25))
        >>> len(ml.ops.range_encode(cdf, [3, 0, 1]))
        14
    """
    model = _of_cdf("range_encode", cdf)
    return _encode(model, _as_symbols(model, symbols), _RANGE)


def range_decode(cdf: Any, stream: bytes) -> mx.array:
    """Recover the symbols of `range_encode`.

    Args:
        cdf: (N, A + 1): the encoder's.
        stream: Its result.

    Returns:
        int32 (N,).

    Raises:
        ValueError: If the stream is damaged, or was made by another coder or with another CDF.

    Example:
        >>> cdf = ml.ops.normalized_cdf(mx.full((3, 4), 0.25))
        >>> ml.ops.range_decode(cdf, ml.ops.range_encode(cdf, [3, 0, 1])).tolist()
        [3, 0, 1]
    """
    return _decode(_of_cdf("range_decode", cdf), stream, _RANGE)


def range_encode_from_prob(prob: Any, symbols: Any) -> bytes:
    """Compress symbols with a range coder, given their probabilities.

    The stream is that of ``range_encode(normalized_cdf(prob), symbols)``, unless 16 bits would
    waste more than 1% and 8 bytes, as for symbols that are almost certain. It then has 24-bit
    frequencies, and only `range_decode_from_prob` reads it.

    Args:
        prob: (N, A), as in `normalized_cdf`. A symbol of probability 0 can still be coded.
        symbols: (N,) integers from 0 to A - 1.

    Returns:
        A stream with a header of 10 bytes, which holds a version and checksums.

    Example:
        >>> prob = mx.array([[0.99, 0.01]] * 1000)
        >>> len(ml.ops.range_encode_from_prob(prob, [0] * 1000))
        14
    """
    model = _of_probabilities("range_encode_from_prob", prob)
    symbols = _as_symbols(model, symbols)
    stream = _encode(model, symbols, _RANGE)

    def is_wasteful(needed: float) -> bool:
        return len(stream) > needed + max(needed / 100, 8)

    chances = np.clip(model.table[np.arange(len(symbols)), symbols], 2.0**-_FINE_BITS, 1)
    if not is_wasteful(_HEADER.size - np.log2(chances).sum(dtype=float) / 8):
        return stream
    finer = _encode(model, symbols, _FINE_RANGE)
    return finer if is_wasteful(len(finer)) else stream


def range_decode_from_prob(prob: Any, stream: bytes) -> mx.array:
    """Recover the symbols of `range_encode_from_prob`.

    Args:
        prob: (N, A): the encoder's, bit for bit.
        stream: Its result.

    Returns:
        int32 (N,).

    Raises:
        ValueError: If the stream is damaged, or was made by another coder or other probabilities.

    Example:
        >>> prob = [[0.9, 0.1], [0.2, 0.8]]
        >>> stream = ml.ops.range_encode_from_prob(prob, [0, 1])
        >>> ml.ops.range_decode_from_prob(prob, stream).tolist()
        [0, 1]
    """
    return _decode(_of_probabilities("range_decode_from_prob", prob), stream, _RANGE, _FINE_RANGE)


def rans_encode_from_prob(prob: Any, symbols: Any) -> bytes:
    """Compress symbols with asymmetric numeral systems (rANS), at 24-bit frequencies.

    Args:
        prob: (N, A), as in `normalized_cdf`. A symbol of probability 0 can still be coded.
        symbols: (N,) integers from 0 to A - 1.

    Returns:
        A stream with a header of 10 bytes, which holds a version and checksums.

    Example:
        >>> len(ml.ops.rans_encode_from_prob(mx.full((800, 2), 0.5), [0, 1] * 400)) < 120
        True
    """
    model = _of_probabilities("rans_encode_from_prob", prob)
    return _encode(model, _as_symbols(model, symbols), _RANS)


def rans_decode_from_prob(prob: Any, stream: bytes) -> mx.array:
    """Recover the symbols of `rans_encode_from_prob`.

    Args:
        prob: (N, A): the encoder's, bit for bit.
        stream: Its result.

    Returns:
        int32 (N,).

    Raises:
        ValueError: If the stream is damaged, or was made by another coder or other probabilities.

    Example:
        >>> prob = [[0.9, 0.1], [0.2, 0.8]]
        >>> stream = ml.ops.rans_encode_from_prob(prob, [0, 1])
        >>> ml.ops.rans_decode_from_prob(prob, stream).tolist()
        [0, 1]
    """
    return _decode(_of_probabilities("rans_decode_from_prob", prob), stream, _RANS)
