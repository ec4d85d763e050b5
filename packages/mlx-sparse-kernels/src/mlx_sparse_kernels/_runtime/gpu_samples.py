"""Sample problems with known answers, which between them reach every Metal kernel instance.

Values are small integers, so sums are exact in any order, and results that need no exponential must
match to the bit. The samples call the extension directly, since they may run in the middle of a
traced function.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from .. import _ext
from .._arguments import StreamOrDevice

_TAPS = 27
_REALS = (mx.float32, mx.float16, mx.bfloat16)
_VALUES = (*_REALS, mx.complex64)
_WIDE = (mx.float32, mx.complex64)


class Problem(NamedTuple):
    run: Callable[[StreamOrDevice], list[mx.array]]
    answer: Callable[[], list[NDArray[Any]]]
    tolerance: float = 0  # as a share of a result's largest magnitude


class Graph:
    """A square pattern with repeats, an empty row and a row of `hub` entries, and operands."""

    def __init__(self, dtype: mx.Dtype, size: int, degree: int, hub: int) -> None:
        self.rng, self.dtype, self.size = np.random.default_rng(0), dtype, size
        lengths = self.rng.integers(1, 2 * degree, size)
        lengths[1:3] = 0, hub
        self.row = np.repeat(np.arange(size), lengths)
        self.col = self.rng.integers(0, size, self.row.size)
        self.taps = self.rng.integers(0, _TAPS, self.row.size)
        # The hub repeats two taps, over several chunks. Most others occur once in a row.
        self.taps[self.row == 2] %= 2
        self.transposed = False
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        plain = _ext.PatternView(_int32(indptr), _int32(self.col), True, size, size)
        self.pattern, self.relation = plain, plain.with_taps(_int32(self.taps), _TAPS)

    def transpose(self) -> None:
        self.row, self.col, self.transposed = self.col, self.row, not self.transposed
        self.pattern, self.relation = self.pattern.transpose(), self.relation.transpose()

    def operand(self, *shape: int, dtype: mx.Dtype | None = None) -> tuple[mx.array, NDArray[Any]]:
        values: NDArray[Any] = self.rng.integers(-2, 3, shape).astype(np.float32)
        if self.dtype == mx.complex64:
            values = (values + 1j * self.rng.integers(-2, 3, shape)).astype(np.complex64)
        return mx.array(values).astype(dtype or self.dtype, stream=mx.cpu), values


def _int32(values: Any) -> mx.array:
    return mx.array(np.asarray(values, np.int32))


def _sum_by(keys: NDArray[Any], count: int, terms: NDArray[Any]) -> NDArray[Any]:
    sums = np.zeros((count, *terms.shape[1:]), terms.dtype)
    np.add.at(sums, keys, terms)
    return sums


def _spmm(g: Graph, width: int) -> Problem:
    (values, v), (xs, x) = g.operand(g.row.size), g.operand(2, g.size, width)
    return Problem(
        lambda stream: [_ext.spmm(g.pattern, values, xs, stream)],
        lambda: [np.stack([_sum_by(g.row, g.size, v[:, None] * member[g.col]) for member in x])],
    )


def _sddmm(g: Graph, width: int) -> Problem:
    (left, a), (right, b) = g.operand(g.size, width), g.operand(g.size, width)
    if width == 1:
        # One row repeated, which reaches the GPU by a path of its own.
        right, b = mx.broadcast_to(right[3], right.shape, stream=mx.cpu), b[[3] * g.size]
    return Problem(
        lambda stream: [_ext.sddmm(g.pattern, left, right, stream)],
        lambda: [(a[g.row] * b[g.col]).sum(1)],
    )


def _masked_spgemm(g: Graph, width: int) -> Problem:
    (left, a), (right, b) = g.operand(g.row.size), g.operand(g.row.size)

    def answer() -> list[NDArray[Any]]:
        first, second = (_sum_by(g.row * g.size + g.col, g.size**2, v) for v in (a, b))
        return [(first.reshape(g.size, -1)[g.row] * second.reshape(g.size, -1).T[g.col]).sum(1)]

    return Problem(
        lambda stream: [_ext.masked_spgemm(g.pattern, g.pattern, left, g.pattern, right, stream)],
        answer,
    )


def _segment_argmax(g: Graph, width: int) -> Problem:
    (values, v), (xs, x) = g.operand(g.row.size), g.operand(g.size, width)

    def answer() -> list[NDArray[Any]]:
        winners = np.full((g.size, width), -1)
        for channel, terms in enumerate((v[:, None] * x[g.col]).T):
            ranked = np.lexsort((g.col, -terms.imag, -terms.real))
            rows, firsts = np.unique(g.row[ranked], return_index=True)
            winners[rows, channel] = ranked[firsts]
        return [winners]

    return Problem(
        lambda stream: [_ext.segment_argmax(g.pattern, values, xs, False, stream)], answer
    )


def _relation_matmul(g: Graph, width: int) -> Problem:
    (xs, x), (bias, b) = g.operand(g.size, width), g.operand(width)
    weights, w = g.operand(_TAPS, width, width)
    if g.transposed:
        # A strided view, as in a gradient, which is read along its other axis.
        weights, w = mx.swapaxes(weights, 1, 2, stream=mx.cpu), w.swapaxes(1, 2)

    def answer() -> list[NDArray[Any]]:
        terms = (x @ w)[g.taps, g.col]
        return [_sum_by(g.row, g.size, terms) + b]

    return Problem(
        lambda stream: [_ext.relation_matmul(g.relation, xs, weights, bias, 1, stream)], answer
    )


def _quantized_matmul(g: Graph, width: int) -> Problem:
    """Forward at 4 bits; on the transposed graph, as in a gradient, the adjoint at 8 bits."""
    bits, runs = 8 if g.transposed else 4, -(-width // 32)
    (xs, x), (bias, b) = g.operand(g.size, width), g.operand(width)
    # These keep the weights within 256, up to which bfloat16 holds every integer.
    s, z = g.rng.integers(-1, 2, (2, _TAPS, runs, width)).astype(np.float32)
    scales, biases = (mx.array(a).astype(g.dtype, stream=mx.cpu) for a in (s, z))
    q = g.rng.integers(0, 2**bits, (_TAPS, runs * bits, 32 // bits, width))
    codes = mx.array((q << np.arange(0, 32, bits)[:, None]).sum(2).astype(np.uint32))
    arguments = xs, codes, scales, biases, bias, 1, 32, bits, g.transposed, width

    def answer() -> list[NDArray[Any]]:
        w = q.reshape(_TAPS, runs, 32, width) * s[:, :, None] + z[:, :, None]
        w = w.reshape(_TAPS, -1, width)[:, :width]
        terms = (x @ (w.swapaxes(1, 2) if g.transposed else w))[g.taps, g.col]
        return [_sum_by(g.row, g.size, terms) + b]

    return Problem(
        lambda stream: [_ext.quantized_relation_matmul(g.relation, *arguments, stream)], answer
    )


def _relation_outer(g: Graph, width: int) -> Problem:
    (left, a), (right, b) = g.operand(g.size, width), g.operand(g.size, width)
    return Problem(
        lambda stream: [_ext.relation_outer(g.relation, left, right, 1, stream)],
        lambda: [np.stack([a[g.col[g.taps == t]].T @ b[g.row[g.taps == t]] for t in range(_TAPS)])],
    )


def _channel_operands(g: Graph, width: int) -> tuple[list[mx.array], list[NDArray[Any]]]:
    """The slots of the channel operations, with the last row as padding."""
    rows = 4 * g.size
    pairs = [g.operand(rows, width) for _ in range(3)]
    pairs += [g.operand(width, dtype=mx.float32) for _ in range(3)]
    x, other, gate, *factors = (values for _, values in pairs)
    passes = (gate > 0) & (np.arange(rows) < rows - 1)[:, None]
    return [*(array for array, _ in pairs), _int32([rows - 1])], [x, other, passes, *factors]


def _channel_affine(g: Graph, width: int) -> Problem:
    slots, (x, other, passes, centre, scale, shift) = _channel_operands(g, width)
    return Problem(
        lambda stream: [_ext.channel_affine(slots, True, stream)],
        lambda: [np.maximum((x - centre) * scale + shift + other, 0) * passes],
    )


def _channel_sums(g: Graph, width: int) -> Problem:
    slots, (x, other, passes, centre, *_) = _channel_operands(g, width)
    return Problem(
        lambda stream: [_ext.channel_sums([*slots[:4], None, None, slots[6]], stream)],
        lambda: [np.stack([other * passes, other * passes * (x - centre)]).sum(1)],
    )


def _batch_norm(g: Graph, width: int) -> Problem:
    """The kernels on vectors, for two active rows, so that every division is exact."""
    pairs = [g.operand(2, width), *(g.operand(width) for _ in range(7))]
    (first, second), center, offset, inverse, weight, bias, mean, var = (v for _, v in pairs)
    eps, momentum = 2.0, 0.25
    slots = [g.operand(3, width)[0], *(array for array, _ in pairs)]
    slots += [mx.array([eps, momentum]), _int32([2])]

    def answer() -> list[NDArray[Any]]:
        variance, scale = np.maximum(second / 2 - (first / 2) ** 2, 0), inverse * weight
        dweight = inverse * (second - offset * first)
        slope = -scale * inverse * dweight / 2
        return [
            *(first / 2, variance + eps),
            mean + momentum * (center + first / 2 - mean),
            var + momentum * (2 * variance - var),
            *(scale, bias - offset * scale),
            *(slope, -scale * first / 2 - slope * offset, dweight, first),
        ]

    return Problem(
        lambda stream: [a for outputs in _ext.batch_norm_vectors(slots, stream) for a in outputs],
        answer,
    )


class _Heads:
    """Operands of attention. Every 70 rows make two groups, and the first row is padding."""

    def __init__(self, g: Graph, width: int) -> None:
        self.g, self.shape, self.scale = g, (g.size, 2 if width < 64 else 1, width), 1 / width
        starts = np.arange(0, g.size, 70)[:, None]
        self.ends = [np.minimum(starts + cut, g.size).ravel() for cut in ([1, 38, 70], [1, 6, 70])]
        (q, self.q), (k, self.k), (v, self.v) = (self.operand() for _ in range(3))
        self.slots = [*map(_int32, self.ends), q, k, v]

    def operand(self) -> tuple[mx.array, NDArray[Any]]:
        return self.g.operand(*self.shape)

    def weights(self) -> NDArray[Any]:
        """exp(score) as (heads, queries, keys), or zero between groups."""
        mine, theirs = (np.searchsorted(e, np.arange(self.g.size), "right") for e in self.ends)
        together = (mine[:, None] == theirs) & (theirs > 0)
        return np.asarray(np.exp(self.scale * _dots(self.q, self.k)) * together)


def _dots(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.einsum("ihc,jhc->hij", a, b))


def _weigh(weights: NDArray[Any], values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.einsum("hij,jhc->ihc", weights, values))


def _attention(g: Graph, width: int) -> Problem:
    heads = _Heads(g, width)
    cotangent, c = heads.operand()

    def run(stream: StreamOrDevice) -> list[mx.array]:
        found = _ext.attention(heads.slots, heads.scale, stream)
        slots = [*heads.slots, cotangent, *found]
        return [found[0], *_ext.attention_gradient(slots, heads.scale, stream)]

    def answer() -> list[NDArray[Any]]:
        p, dp = heads.weights(), _dots(c, heads.v)
        p /= np.maximum(p.sum(-1, keepdims=True), 1e-30)
        ds = heads.scale * p * (dp - (p * dp).sum(-1, keepdims=True))
        terms = (p, heads.v), (ds, heads.k), (ds.swapaxes(1, 2), heads.q), (p.swapaxes(1, 2), c)
        return [_weigh(*pair) for pair in terms]

    return Problem(run, answer, max(2e-5, 2 * mx.finfo(g.dtype).eps))


def _attention_sum(g: Graph, width: int) -> Problem:
    heads = _Heads(g, width)
    statistics, largest = g.operand(*heads.shape[:2], 2)
    # The kernel relies on these being no less than the scores.
    statistics, largest = mx.add(statistics, 6, stream=mx.cpu), largest[..., 0].T + 6
    factors = [heads.operand() for _ in range(4)]
    slots, transposed = [*heads.slots, statistics, *(a for a, _ in factors)], g.transposed

    def answer() -> list[NDArray[Any]]:
        a, b, c, d = (values for _, values in factors)
        weights = heads.weights() / 2 ** np.expand_dims(largest, 1 if transposed else 2)
        return [_weigh(w, heads.v) for w in (weights, weights * _dots(a, b) * _dots(c, d))]

    return Problem(
        lambda stream: [
            _ext.attention_sum(given, heads.scale, transposed, stream)
            for given in (slots[:6], slots)
        ],
        answer,
        2e-5,
    )


def _coordinates(g: Graph, width: int) -> Problem:
    axes = 4 if width == 4 else 3
    reach, halve = round(g.row.size ** (1 / axes)), [2] * axes
    points = g.rng.integers([0] + [-reach] * axes, [2] + [reach] * axes, (g.row.size, 1 + axes))
    steps = g.rng.integers(-1, 2, (min(width, 27), axes))
    coords, active, offsets = _int32(points), _int32([len(points)]), _int32(steps)

    def run(stream: StreamOrDevice) -> list[mx.array]:
        table, cells, inverse, count = _ext.hash_coordinates(coords, active, halve, stream)
        found = _ext.find_neighbors(table, cells, cells, count, [1] * axes, offsets, stream)
        indptr = _ext.count_neighbors(found, stream)
        return [inverse, indptr, *_ext.list_neighbors(found, indptr, found.size, stream)]

    def answer() -> list[NDArray[Any]]:
        rows: dict[tuple[int, ...], int] = {}
        inverse = [rows.setdefault(tuple(c), len(rows)) for c in (points // [1, *halve]).tolist()]
        found = np.full((len(points), len(steps)), -1)
        wanted = np.array(list(rows))[:, None] + np.pad(steps, ((0, 0), (1, 0)))
        found[: len(rows)] = [[rows.get(tuple(c), -1) for c in near] for near in wanted.tolist()]
        pairs = found[found >= 0], np.nonzero(found >= 0)[1]
        padded = [np.pad(part, (0, found.size - part.size)) for part in pairs]
        return [np.array(inverse), np.cumsum([0, *(found >= 0).sum(1)]), *padded]

    return Problem(run, answer)


def _column_inner(g: Graph, width: int) -> Problem:
    (left, a), (right, b) = g.operand(2, 3 * g.size, width), g.operand(3 * g.size, width)
    return Problem(
        lambda stream: [_ext.column_inner(left, right, stream)],
        lambda: [(a.conj() * b).sum(1, keepdims=True)],
    )


def _column_combine(g: Graph, width: int) -> Problem:
    pairs = [g.operand(*shape, width) for shape in ((2, 1), (g.size,), (1,), (2, g.size))]
    (alphas, alpha), (xs, x), (betas, beta), (ys, y) = pairs
    return Problem(
        lambda stream: [_ext.column_combine(alphas, xs, betas, ys, stream)],
        lambda: [alpha * x + beta * y],
    )


def _recurrence_stage(g: Graph, width: int) -> Problem:
    """Every vector instruction, and then every kind of scalar one on their sums."""
    rows = 3 * g.size
    (x, u), (y, v) = g.operand(rows, width), g.operand(rows, width)
    (basis, vectors), (registers, r) = g.operand(2 * rows, width), g.operand(24, width)

    def words(*code: tuple[Any, ...]) -> list[list[int]]:
        return [[_ext.Opcode[name].value, *rest, *[-1] * (7 - len(rest))] for name, *rest in code]

    vector_code = words(
        *(("combine", 2, 0, 0, 1, 1, -1, 0), ("multiply", 3, -1, 0, -1, 1)),
        *(("subtract", 3, 0, 3, 2, -1, 0), ("inner", 2, 0, 2, -1, 3), ("abs_sum", 3, -1, 0)),
        ("project", 4, 0, 1, 2),
    )
    scalar_code = words(
        *(("equal", 6, 0, 0), ("plus", 7, 6, 6), ("times", 8, 7, 7), ("sqrt", 9, 8)),
        *(("divide", 10, 2, 7), ("conj", 11, 4), ("real_part", 12, 1), ("abs", 13, 12)),
        *(("less", 14, 0, 1), ("less_equal", 15, 0, 1), ("select", 16, 14, 4, 5)),
        *(("load", 17, 6, -1, 4, 2), ("store_triangle", 3, 6, 6), ("jump_unless", 0, 14, 2)),
        ("minus", 18, 0, 1),
    )
    program = _ext.Program([(vector_code, scalar_code)], [], (2, 2, 0), 21, -1)

    def answer() -> list[NDArray[Any]]:
        parts, s, less = vectors.reshape(2, rows, width), r.copy(), r[0].real < r[1].real
        first, second = r[0] * u + r[1] * v + u, u * v - r[0] * parts[0] - r[1] * parts[1]
        s[2], s[3] = ((r[0] * first).conj() * second).sum(0), (abs(u.real) + abs(u.imag)).sum(0)
        s[4:6], s[6:10] = (parts.conj() * v).sum(1), [[1], [2], [4], [2]]
        s[10:16] = s[2] / 2, s[4].conj(), r[1].real, abs(r[1].real), less, r[0].real <= r[1].real
        s[16:19] = np.where(less, s[4], s[5]), s[5], np.where(less, r[0] - r[1], r[18])
        s[23] = s[3]
        return [s, first, second]

    return Problem(lambda stream: program.run_stage([registers, x, y, basis], [1], stream), answer)


class Operation(NamedTuple):
    pose: Callable[[Graph, int], Problem]
    dtypes: tuple[mx.Dtype, ...]
    # One for each kernel that the number of channels can select.
    widths: tuple[int, ...]


OPERATIONS = {
    "spmm": Operation(_spmm, _VALUES, (1, 5, 37)),
    "sddmm": Operation(_sddmm, _VALUES, (1, 37)),
    "masked_spgemm": Operation(_masked_spgemm, _VALUES, (1,)),
    "segment_argmax": Operation(_segment_argmax, _VALUES, (5,)),
    "relation_matmul": Operation(_relation_matmul, _VALUES, (3, 20, 37)),
    "quantized_relation_matmul": Operation(_quantized_matmul, _REALS, (3, 20, 37)),
    "relation_outer": Operation(_relation_outer, _VALUES, (3, 20, 37)),
    "channel_affine": Operation(_channel_affine, _REALS, (37,)),
    "channel_sums": Operation(_channel_sums, _REALS, (5, 37)),
    "batch_norm": Operation(_batch_norm, (mx.float32,), (137,)),
    "attention": Operation(_attention, _REALS, (5, 70)),
    "attention_sum": Operation(_attention_sum, (mx.float32,), (5, 70)),
    "coordinates": Operation(_coordinates, (mx.int32,), (3, 4)),
    "column_inner": Operation(_column_inner, _WIDE, (1, 37)),
    "column_combine": Operation(_column_combine, _WIDE, (37,)),
    "recurrence_stage": Operation(_recurrence_stage, _WIDE, (1, 5)),
}


def _tiny_problems(operation: str, dtype: mx.Dtype) -> Iterator[Problem]:
    pose, _, widths = OPERATIONS[operation]
    graph = Graph(dtype, size=70, degree=4, hub=1100)
    for _ in range(2):
        yield from (pose(graph, width) for width in widths)
        graph.transpose()


def _to_numpy(array: mx.array) -> NDArray[Any]:
    return np.array(array.astype(mx.float32, stream=mx.cpu) if array.dtype in _REALS else array)


def find_fault(operation: str, dtype: mx.Dtype, stream: StreamOrDevice) -> str | None:
    """What is wrong with the operation's kernels for this type on this stream, if anything."""
    for run, answer, tolerance in _tiny_problems(operation, dtype):
        try:
            results = run(stream)
            # Reading an array through NumPy can lose the error of its evaluation.
            mx.eval(results)
        except (RuntimeError, ValueError) as error:
            return str(error)
        for result, exact in zip(results, answer(), strict=True):
            expected = _to_numpy(mx.array(exact).astype(result.dtype, stream=mx.cpu))
            allowed = tolerance * np.abs(expected).max(initial=0)
            if wrong := np.count_nonzero(~(np.abs(_to_numpy(result) - expected) <= allowed)):
                return f"{wrong} values of a result of shape {result.shape} are wrong"
    return None
