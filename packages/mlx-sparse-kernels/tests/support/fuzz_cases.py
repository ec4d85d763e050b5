"""For each public function: valid arguments, the call, and its answer in dense NumPy.

A case takes a generator and gives (arguments, call, reference). The reference is strict, and raises
for whatever the function should refuse. Values are small integers, so most answers are exact.
"""

import math
import operator

import mlx.core as mx
import numpy as np
from fuzzing import INTEGERS, VALUES, on_host, pick
from mlx.utils import tree_map
from problems import FORMATS, random_entries

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import CoordinateTable, Pattern, Relation

INT32 = np.iinfo(np.int32)
CASES = {}
# What each structure was made from, so that no reference asks the library.
_facts = {}


def case(*names):
    def register(function):
        def start(rng):
            _facts.clear()
            return function(rng)

        CASES[names] = start

    return register


def extent(rng):
    return pick(rng, [0, 1, 1, 2, 3, 4, 5, 8, 17, 35])


def numbers(rng, *shape, dtype=None):
    dtype = dtype or pick(rng, VALUES)
    real = mx.array(rng.integers(-3, 4, shape)).astype(dtype)
    return real + 1j * mx.array(rng.integers(-3, 4, shape)) if dtype == mx.complex64 else real


def batched(rng, *shape):
    return numbers(rng, *pick(rng, [(), (), (), (2,), (1,), (3, 1)]), *shape)


def real(rng, *shape):
    return numbers(rng, *shape, dtype=pick(rng, VALUES[:-1]))


def maybe(rng, value):
    return pick(rng, [value, value, None])


def integers(rng, values):
    signed = (np.asarray(values) < 0).any()
    return mx.array(np.asarray(values, np.int64)).astype(pick(rng, INTEGERS[: 4 if signed else 8]))


def some_pattern(rng, shape=None):
    shape = shape or (extent(rng), extent(rng))
    e = random_entries(rng, shape, extent(rng), pick(rng, FORMATS), pick(rng, [np.int32, np.int64]))
    _facts[e.pattern], _facts[e.pattern.T] = (e.row, e.col, shape), (e.col, e.row, shape[::-1])
    return pick(rng, [e.pattern, e.pattern.T]) if shape[0] == shape[1] else e.pattern


def some_relation(rng):
    pattern, count = some_pattern(rng), int(rng.integers(1, 5))
    taps = rng.integers(0, count, pattern.nnz)
    relation = Relation(pattern, taps, count)
    _facts[relation] = (*_facts[pattern], taps, count)
    return relation


def some_table(rng):
    rows = rng.integers(-1, 2, (extent(rng), 4)) + pick(rng, [0, INT32.max - 1, INT32.min + 1])
    table = kernels.hash_coordinates(rows)
    _facts[table] = list(dict.fromkeys(map(tuple, rows.tolist())))
    return table


def some_structure(rng):
    return pick(rng, [some_pattern, some_pattern, some_relation, some_table])(rng)


def facts(structure, kind):
    assert isinstance(structure, kind)
    return _facts[structure]


def operand(array, *core):
    """The values, whose last axes must be `core`, where None stands for any length."""
    assert isinstance(array, mx.array)
    assert array.ndim >= len(core)
    found = array.shape[array.ndim - len(core) :]
    assert all(wanted in (None, length) for wanted, length in zip(core, found, strict=True))
    return on_host(array) * np.float64(1)


def indices(value, *shape, low=INT32.min, high=INT32.max):
    host = np.asarray(value)
    assert host.dtype.kind in "iu" or (host.size == 0 and isinstance(value, list | tuple))
    assert all(wanted in (None, length) for wanted, length in zip(shape, host.shape, strict=True))
    assert all(low <= item <= high for item in host.ravel().tolist())
    return host.astype(np.int64)


def size(value, least=0):
    assert least <= operator.index(value) <= INT32.max
    return operator.index(value)


def dense(pattern, values):
    row, col, (m, n) = facts(pattern, Pattern)
    values = np.ones(len(row)) if values is None else operand(values, len(row))
    return (np.eye(m)[row].T * values[..., None, :]) @ np.eye(n)[col]


def listed(pattern):
    return pattern.row, pattern.col, pattern.shape


@case("spmm")
def _(rng):
    def reference(pattern, values, x, transpose):
        matrix = dense(pattern, values)
        matrix = matrix.swapaxes(-1, -2) if transpose else matrix
        return matrix @ operand(x)

    pattern, transpose = some_pattern(rng), pick(rng, [False, True])
    n = pattern.shape[not transpose]
    x = pick(rng, [batched(rng, n, extent(rng)), batched(rng, n, 1), numbers(rng, n)])
    values = maybe(rng, batched(rng, pattern.nnz))
    arguments = {"pattern": pattern, "values": values, "x": x, "transpose": transpose}
    return arguments, kernels.spmm, reference


@case("sddmm")
def _(rng):
    def reference(pattern, a, b):
        row, col, (m, n) = facts(pattern, Pattern)
        return (operand(a, m, None) @ operand(b, n, None).swapaxes(-1, -2))[..., row, col]

    pattern, width = some_pattern(rng), extent(rng)
    a, b = (batched(rng, rows, width) for rows in pattern.shape)
    return {"pattern": pattern, "a": a, "b": b}, kernels.sddmm, reference


@case("segment_argmax", "segment_max")
def _(rng):
    def reference(pattern, values, x):
        row, col, (m, n) = facts(pattern, Pattern)
        terms = operand(x, n, None)[..., col, :]
        terms = terms if values is None else terms * operand(values, len(row))[..., None]
        entries = np.full((*terms.shape[:-2], m, terms.shape[-1]), -1)
        best = np.zeros(entries.shape, terms.dtype)
        for p in np.argsort(col, kind="stable"):
            at = np.s_[..., row[p], :]
            wins = (entries[at] < 0) | (terms[..., p, :] > best[at])
            entries[at], best[at] = (
                np.where(wins, p, entries[at]),
                np.where(wins, terms[..., p, :], best[at]),
            )
        return entries, best

    def call(**arguments):
        return kernels.segment_argmax(**arguments), kernels.segment_max(**arguments)

    pattern = some_pattern(rng)
    values, x = maybe(rng, batched(rng, pattern.nnz)), batched(rng, pattern.shape[1], extent(rng))
    return {"pattern": pattern, "values": values, "x": x}, call, reference


@case("segment_softmax")
def _(rng):
    def reference(pattern, scores):
        row, _, (m, _) = facts(pattern, Pattern)
        assert mx.issubdtype(scores.dtype, mx.floating)
        weights, members = np.exp(operand(scores, len(row), None)), np.eye(m)[row]
        return weights / (members @ members.T @ weights)

    pattern = some_pattern(rng)
    scores = real(rng, *pick(rng, [(), (2,)]), pattern.nnz, extent(rng))
    return {"pattern": pattern, "scores": scores}, kernels.segment_softmax, reference


@case("multihead_spmm")
def _(rng):
    def reference(pattern, weights, x):
        row, col, (m, n) = facts(pattern, Pattern)
        x = operand(x, n, None, None)
        terms = operand(weights, len(row), x.shape[-2])[..., None] * x[..., col, :, :]
        return np.einsum("pi,...phk->...ihk", np.eye(m)[row], terms)

    pattern, heads = some_pattern(rng), extent(rng)
    weights, x = (
        batched(rng, pattern.nnz, heads),
        batched(rng, pattern.shape[1], heads, extent(rng)),
    )
    return {"pattern": pattern, "weights": weights, "x": x}, kernels.multihead_spmm, reference


@case("masked_spgemm")
def _(rng):
    def reference(mask, left, a, right, b):
        row, col, shape = facts(mask, Pattern)
        assert a is not None
        assert b is not None
        product = dense(left, a) @ dense(right, b)
        assert product.shape[-2:] == shape
        return product[..., row, col]

    m, k, n = extent(rng), extent(rng), extent(rng)
    mask, left, right = (some_pattern(rng, shape) for shape in [(m, n), (m, k), (k, n)])
    a, b = batched(rng, left.nnz), batched(rng, right.nnz)
    arguments = {"mask": mask, "left": left, "a": a, "right": right, "b": b}
    return arguments, kernels.masked_spgemm, reference


def _by_tap(relation):
    """(taps, outputs, inputs): how often each pair occurs."""
    row, col, shape, taps, count = facts(relation, Relation)
    counts = np.zeros((count, *shape))
    np.add.at(counts, (taps, row, col), 1)
    return counts


def _channels(rng):
    groups = pick(rng, [1, 1, 2, 3])
    return groups, extent(rng), groups * extent(rng)


@case("relation_matmul")
def _(rng):
    def reference(relation, x, weights, bias, groups):
        pairs, groups = _by_tap(relation), size(groups, 1)
        gathered = pairs @ operand(x, pairs.shape[2], None)[..., None, :, :]
        weights = operand(weights, len(pairs), None, None)
        blocks = zip(np.split(gathered, groups, -1), np.split(weights, groups, -1), strict=True)
        y = np.concatenate([a @ w for a, w in blocks], -1).sum(-3)
        return y if bias is None else y + operand(bias, y.shape[-1])[..., None, :]

    relation, (groups, depth, width) = some_relation(rng), _channels(rng)
    arguments = {
        "relation": relation,
        "x": batched(rng, relation.shape[1], groups * depth),
        "weights": batched(rng, relation.tap_count, depth, width),
        "bias": maybe(rng, batched(rng, width)),
        "groups": groups,
    }
    return arguments, kernels.relation_matmul, reference


@case("quantized_relation_matmul")
def _(rng):
    def reference(relation, x, codes, scales, biases, bias, group_size, bits, groups):
        pairs, groups, bits, run = _by_tap(relation), size(groups, 1), size(bits), size(group_size)
        assert (bits in (4, 8), run in (32, 64, 128), codes.dtype) == (True, True, mx.uint32)
        gathered = np.split(pairs @ operand(x, pairs.shape[2], None)[..., None, :, :], groups, -1)
        depth = gathered[0].shape[-1]
        runs, width = -(-depth // run), codes.shape[-1]
        words = operand(codes, len(pairs), runs * run * bits // 32, width)
        i = np.arange(depth)
        q = words[..., i * bits // 32, :] // 2.0 ** (i * bits % 32)[:, None] % 2**bits
        s, z = (operand(a, len(pairs), runs, width)[..., i // run, :] for a in (scales, biases))
        blocks = zip(gathered, np.split(s * q + z, groups, -1), strict=True)
        y = np.concatenate([a @ w for a, w in blocks], -1).sum(-3)
        return y if bias is None else y + operand(bias, width)[..., None, :]

    relation, (groups, depth, width) = some_relation(rng), _channels(rng)
    bits, runs, taps = pick(rng, [4, 8]), -(-depth // 32), relation.tap_count
    # Small codes, whose weights every type holds.
    codes = rng.integers(0, 2**32, (taps, runs * bits, width), np.uint32) & 0x03030303
    arguments = {
        "relation": relation,
        "x": real(rng, *pick(rng, [(), (2,)]), relation.shape[1], groups * depth),
        "codes": mx.array(codes),
        "scales": real(rng, *pick(rng, [(), (3, 1)]), taps, runs, width),
        "biases": real(rng, taps, runs, width),
        "bias": maybe(rng, real(rng, width)),
        "group_size": 32,
        "bits": bits,
        "groups": groups,
    }
    return arguments, kernels.quantized_relation_matmul, reference


@case("relation_outer")
def _(rng):
    def reference(relation, a, b, groups):
        pairs, groups = _by_tap(relation), size(groups, 1)
        gathered = pairs @ operand(a, pairs.shape[2], None)[..., None, :, :]
        b = operand(b, pairs.shape[1], None)[..., None, :, :]
        blocks = zip(np.split(gathered, groups, -1), np.split(b, groups, -1), strict=True)
        return np.concatenate([left.swapaxes(-1, -2) @ right for left, right in blocks], -1)

    relation, (groups, depth, width) = some_relation(rng), _channels(rng)
    a, b = batched(rng, relation.shape[1], groups * depth), batched(rng, relation.shape[0], width)
    arguments = {"relation": relation, "a": a, "b": b, "groups": groups}
    return arguments, kernels.relation_outer, reference


def _exactly(array, shape, otherwise):
    assert array is None or array.shape == shape
    return otherwise if array is None else operand(array)


def _active(x, active_rows):
    rows, _ = x.shape
    return np.arange(rows)[:, None] < (rows if active_rows is None else indices(active_rows, 1))


def _rows(rng):
    x = real(rng, extent(rng), extent(rng))
    active = pick(rng, [None, mx.array([extent(rng)])])
    return x, {"x": x, "centre": maybe(rng, real(rng, x.shape[1])), "active_rows": active}


@case("channel_affine")
def _(rng):
    def reference(x, scale, shift, centre, residual, relu, active_rows):
        line = x.shape[1:]
        y = (operand(x) - _exactly(centre, line, 0)) * _exactly(scale, line, 1)
        y = y + _exactly(shift, line, 0) + _exactly(residual, x.shape, 0)
        return _active(x, active_rows) * (np.maximum(y, 0) if relu else y)

    x, arguments = _rows(rng)
    arguments |= {name: maybe(rng, real(rng, x.shape[1])) for name in ("scale", "shift")}
    arguments |= {"residual": maybe(rng, real(rng, *x.shape)), "relu": pick(rng, [False, True])}
    return arguments, kernels.channel_affine, reference


@case("channel_sums")
def _(rng):
    def reference(x, weights, centre, active_rows):
        centred = operand(x) - _exactly(centre, x.shape[1:], 0)
        weights = _active(x, active_rows) * _exactly(weights, x.shape, centred)
        return np.stack([weights.sum(0), (weights * centred).sum(0)])

    x, arguments = _rows(rng)
    return arguments | {"weights": maybe(rng, real(rng, *x.shape))}, kernels.channel_sums, reference


@case("batch_norm")
def _(rng):
    def reference(x, weight, bias, running_mean, residual, active_rows):
        line, active = x.shape[1:], _active(x, active_rows)
        count = active.sum()
        mean = (active * operand(x)).sum(0) / max(count, 1)
        squares = (active * (operand(x) - mean) ** 2).sum(0)
        y = (operand(x) - mean) / np.sqrt(squares / max(count, 1) + 1) * _exactly(weight, line, 1)
        y = y + _exactly(bias, line, 0) + _exactly(residual, x.shape, 0)
        step, before = 0.5 * (count > 1), _exactly(running_mean, line, 0)
        return active * y, before + step * (mean - before), step * squares / max(count - 1, 1)

    x, arguments = _rows(rng)
    del arguments["centre"]
    for name in ("weight", "bias", "running_mean"):
        arguments[name] = maybe(rng, real(rng, x.shape[1]))
    arguments["residual"] = maybe(rng, real(rng, *x.shape))
    return arguments, lambda **given: kernels.batch_norm(**given, eps=1, momentum=0.5), reference


def _real_operand(array, *core):
    assert array.dtype != mx.complex64
    return operand(array, *core)


def _softmax(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)


@case("attention")
def _(rng):
    def reference(q, k, v, offsets, key_offsets):
        rows, heads, dim = q.shape[-3:]
        q, k = _real_operand(q), _real_operand(k, None, heads, dim)
        v = _real_operand(v, k.shape[-3], heads, None)
        assert key_offsets is not None or k.shape[-3] == rows
        ends = indices(offsets, None, low=0, high=rows)
        key_offsets = offsets if key_offsets is None else key_offsets
        key_ends = indices(key_offsets, len(ends), low=0, high=k.shape[-3])
        assert len(ends) > 0
        assert (np.diff([ends, key_ends]) >= 0).all()
        batch = np.broadcast_shapes(*(a.shape[:-3] for a in (q, k, v)))
        out = np.zeros((*batch, rows, heads, v.shape[-1]))
        for group in range(len(ends) - 1):
            i, j = (np.s_[..., e[group] : e[group + 1], :, :] for e in (ends, key_ends))
            weights = _softmax(np.einsum("...ihc,...jhc->...hij", q[i], k[j]) / 64)
            out[i] = np.einsum("...hij,...jhc->...ihc", weights, v[j])
        return out

    rows, heads, dim, groups = extent(rng), pick(rng, [0, 1, 2]), extent(rng), extent(rng)
    key_rows = pick(rng, [rows, extent(rng)])
    ends = [integers(rng, np.sort(rng.integers(0, n + 1, groups + 1))) for n in (rows, key_rows)]
    arguments = {
        "q": real(rng, *pick(rng, [(), (2,)]), rows, heads, dim),
        "k": real(rng, key_rows, heads, dim),
        "v": abs(real(rng, key_rows, heads, extent(rng))),
        "offsets": ends[0],
        "key_offsets": maybe(rng, ends[1]) if key_rows == rows else ends[1],
    }
    return arguments, lambda **given: kernels.attention(**given, scale=1 / 64), reference


@case("sigmoid", "silu", "gelu")
def _(rng):
    gates = {
        kernels.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
        kernels.silu: lambda x: x / (1 + np.exp(-x)),
        kernels.gelu: lambda x: x * np.vectorize(math.erfc, [float])(-x / math.sqrt(2)) / 2,
    }
    function = pick(rng, list(gates))
    x = real(rng, *(extent(rng) for _ in range(rng.integers(4))))
    return {"x": x}, function, lambda x: gates[function](_real_operand(x))


@case("softmax")
def _(rng):
    def reference(x, axis):
        assert x.ndim > 0
        return _softmax(_real_operand(x), operator.index(axis))

    x = real(rng, extent(rng), extent(rng))
    return {"x": x, "axis": pick(rng, [-1, 0, 1])}, kernels.softmax, reference


@case("layer_norm")
def _(rng):
    def reference(x, weight, bias):
        line, share = x.shape[-1:], 1 / max(x.shape[-1], 1)
        x = _real_operand(x) - share * operand(x).sum(-1, keepdims=True)
        x = x / np.sqrt(share * (x * x).sum(-1, keepdims=True) + 1)
        return x * _exactly(weight, line, 1) + _exactly(bias, line, 0)

    x = real(rng, *(extent(rng) for _ in range(rng.integers(1, 4))))
    vectors = {name: maybe(rng, real(rng, x.shape[-1])) for name in ("weight", "bias")}
    return {"x": x, **vectors}, lambda **given: kernels.layer_norm(**given, eps=1), reference


@case("join_channels")
def _(rng):
    def reference(parts):
        assert all(part.ndim == 2 for part in parts)
        return np.concatenate([operand(part) for part in parts], 1)

    rows = extent(rng)
    parts = [numbers(rng, rows, extent(rng)) for _ in range(rng.integers(1, 4))]
    return {"parts": parts}, kernels.join_channels, reference


@case("log1p")
def _(rng):
    def reference(x):
        with np.errstate(all="ignore"):
            return np.log1p(operand(x))

    return {"x": mx.abs(batched(rng, extent(rng)))}, kernels.log1p, reference


@case("column_inner")
def _(rng):
    def reference(a, b):
        return (operand(a, None, None).conj() * operand(b, *a.shape[-2:])).sum(-2, keepdims=True)

    core = extent(rng), extent(rng)
    return {"a": batched(rng, *core), "b": batched(rng, *core)}, kernels.column_inner, reference


@case("column_combine")
def _(rng):
    def reference(alpha, x, beta, y):
        n, k = x.shape[-2:]
        return operand(alpha, 1, k) * operand(x) + operand(beta, 1, k) * operand(y, n, k)

    n, k = extent(rng), extent(rng)
    shapes = {"alpha": (1, k), "x": (n, k), "beta": (1, k), "y": (n, k)}
    arguments = {name: batched(rng, *shape) for name, shape in shapes.items()}
    return arguments, kernels.column_combine, reference


def _system(rng):
    """Canonical CSR with a dominant diagonal."""
    n = pick(rng, [1, 2, 3, 6])
    half = rng.integers(-1, 2, (n, n)) * (rng.random((n, n)) < 0.5)
    matrix = half + half.T + 16 * np.eye(n)
    row, col = np.nonzero(matrix)
    pattern = Pattern.csr(col, np.searchsorted(row, np.arange(n + 1)), (n, n))
    _facts[pattern] = row, col, (n, n)
    return pattern, mx.array(matrix[row, col]).astype(pick(rng, VALUES))


@case("factor", "Factorization")
def _(rng):
    def call(pattern, values, method, b, transpose):
        factors = kernels.factor(pattern, values, method)
        factors.check()
        x = factors.solve(b, transpose=transpose)
        return x.astype(mx.complex64), 0 if method == "qr" else factors.slogdet()[1].astype(
            mx.float32
        )

    def reference(pattern, values, method, b, transpose):
        matrix = dense(pattern, values)
        lower, strict = np.tril(matrix), np.tril(matrix, -1)
        if method == "cholesky":
            matrix = lower + strict.swapaxes(-1, -2).conj()
        matrix = {"lower": lower, "upper": np.triu(matrix)}.get(method, matrix)
        inverse = np.linalg.pinv(matrix.swapaxes(-1, -2) if transpose else matrix)
        x = inverse @ operand(b, None, None)
        return x, 0 if method == "qr" else np.linalg.slogdet(matrix)[1]

    pattern, values = _system(rng)
    arguments = {
        "pattern": pattern,
        "values": values,
        "method": pick(rng, ["auto", "lu", "cholesky", "qr", "lower", "upper"]),
        "b": batched(rng, pattern.shape[0], extent(rng)),
        "transpose": pick(rng, [False, True]),
    }
    return arguments, call, reference


@case("incomplete_lu")
def _(rng):
    def reference(pattern, values):
        row, col, (n, _) = facts(pattern, Pattern)
        lu, stored = dense(pattern, values), dense(pattern, None) > 0
        with np.errstate(all="ignore"):
            for k in range(n):
                rest = np.s_[k + 1 :]
                lu[..., rest, k] /= lu[..., k, k, None]
                update = lu[..., rest, k, None] * lu[..., k, None, rest]
                lu[..., rest, rest] -= update * stored[rest, rest]
        regular = (abs(lu.diagonal(0, -1, -2)) > 0).all(-1, keepdims=True)
        return np.where(regular, lu[..., row, col], np.nan)

    pattern, values = _system(rng)
    return {"pattern": pattern, "values": values}, kernels.incomplete_lu, reference


@case("threshold_lu")
def _(rng):
    def call(pattern, values, fill_factor):
        *triangles, rows, columns = kernels.threshold_lu(
            pattern, values, drop_tol=0, fill_factor=fill_factor
        )
        product, (L, U) = np.zeros(pattern.shape, complex), np.zeros((2, *pattern.shape), complex)
        for matrix, (part, entries) in zip((L, U), triangles, strict=True):
            matrix[np.array(part.row), np.array(part.col)] = np.array(entries)
        product[np.ix_(np.array(rows), np.array(columns))] = L @ U
        # A small fill factor drops entries.
        return np.allclose(product, dense(pattern, values), atol=1e-4) or fill_factor < 6

    pattern, values = _system(rng)
    row, col, shape = facts(pattern, Pattern)
    _facts[columns := pattern.T] = col, row, shape
    return {"pattern": columns, "values": values, "fill_factor": 6}, call, lambda **_: True


def _index_arrays(rng):
    """A format, the arguments of its constructor, and the reference for those."""

    def positions(first, second, shape):
        m, n = shape = tuple(map(size, shape))
        if format == "coo":
            row = indices(first, None, low=0, high=m - 1)
            return row, indices(second, len(row), low=0, high=n - 1), shape
        groups, members = shape if format == "csr" else shape[::-1]
        inner, indptr = indices(first, None, low=0, high=members - 1), indices(second, groups + 1)
        assert (indptr[0], indptr[-1]) == (0, len(inner))
        assert (np.diff(indptr) >= 0).all()
        outer = np.repeat(np.arange(groups), np.diff(indptr))
        return (outer, inner, shape) if format == "csr" else (inner, outer, shape)

    format, shape = pick(rng, FORMATS), (extent(rng), extent(rng))
    arrays = random_entries(rng, shape, extent(rng), format).pattern.decompose().arrays
    first, second = (integers(rng, array) for array in arrays)
    return format, {"first": first, "second": second, "shape": shape}, positions


@case("Pattern")
def _(rng):
    format, arguments, positions = _index_arrays(rng)

    def call(target, **arguments):
        pattern = getattr(Pattern, format)(*arguments.values())
        compressed, order = pattern.compress(target)
        return listed(pattern), listed(compressed), order

    def reference(target, **arguments):
        row, col, shape = positions(**arguments)
        order = np.lexsort({"csr": (col, row), "csc": (row, col)}[target])
        return (row, col, shape), (row[order], col[order], shape), order

    return arguments | {"target": pick(rng, FORMATS[1:])}, call, reference


@case("Structure")
def _(rng):
    """Traced indices, which cannot be refused, must give NaN."""
    format, arguments, positions = _index_arrays(rng)
    m, n = shape = arguments.pop("shape")

    def product(*arrays):
        pattern = getattr(Pattern, format)(*arrays, shape)
        return kernels.spmm(pattern, None, mx.array(np.eye(n)))

    def call(first, second):
        if not (isinstance(first, mx.array) and isinstance(second, mx.array)):
            return product(first, second)
        return mx.vmap(product)(first[None], second[None])[0]

    def reference(first, second):
        try:
            row, col, _ = positions(first, second, shape)
        except AssertionError:
            return np.full((m, n), np.nan)
        return np.eye(m)[row].T @ np.eye(n)[col]

    return arguments, call, reference


@case("union_pattern")
def _(rng):
    def call(patterns, format):
        union, plan = kernels.union_pattern(patterns, format)
        return listed(union), kernels.spmm(plan, None, mx.ones(plan.shape[1]))

    def reference(patterns, format):
        counts = np.stack([dense(pattern, None) for pattern in patterns]).sum(0)
        row, col = np.nonzero(counts.T)[::-1] if FORMATS.index(format) == 2 else np.nonzero(counts)
        return (row, col, counts.shape), counts[row, col]

    shape = extent(rng), extent(rng)
    patterns = [some_pattern(rng, shape) for _ in range(rng.integers(1, 4))]
    return {"patterns": patterns, "format": pick(rng, FORMATS)}, call, reference


@case("product_pattern")
def _(rng):
    def reference(left, right):
        counts = dense(left, None) @ dense(right, None)
        return *np.nonzero(counts), counts.shape

    left = some_pattern(rng)
    arguments = {"left": left, "right": some_pattern(rng, (left.shape[1], extent(rng)))}
    return arguments, lambda **given: listed(kernels.product_pattern(**given)), reference


def _pairs(relation):
    return listed(relation.pattern), relation.taps, relation.tap_count


def _pairs_in(neighbors, inputs):
    row, taps = np.nonzero(neighbors >= 0)
    return (row, neighbors[row, taps], (len(neighbors), inputs)), taps, size(neighbors.shape[1], 1)


@case("Relation")
def _(rng):
    def reference(pattern, taps, tap_count):
        taps = indices(taps, len(facts(pattern, Pattern)[0]), low=0, high=size(tap_count, 1) - 1)
        return facts(pattern, Pattern), taps, tap_count

    pattern = some_pattern(rng)
    taps = integers(rng, rng.integers(0, 3, pattern.nnz))
    arguments = {"pattern": pattern, "taps": taps, "tap_count": 3}
    return arguments, lambda **given: _pairs(Relation(**given)), reference


def _stride(rng):
    return pick(rng, [1, 1, 2, 3, INT32.max, (1, 2, 3)])


def _steps(stride):
    x, y, z = (size(step, 1) for step in (stride if np.ndim(stride) else [stride] * 3))
    return np.array([1, x, y, z])


@case("hash_coordinates")
def _(rng):
    def call(**arguments):
        table = kernels.hash_coordinates(**arguments)
        return table.coords, table.inverse, table.active_rows

    def reference(coords, active_rows, stride, clip_active):
        coords = np.asarray(coords)
        count = len(coords) if active_rows is None else np.asarray(active_rows).item()
        count = min(max(count, 0), len(coords)) if clip_active else count
        assert size(count) <= len(coords)
        cells = list(map(tuple, indices(coords[:count], None, 4) // _steps(stride)))
        distinct = list(dict.fromkeys(cells))
        inverse = [distinct.index(cell) for cell in cells] + [-1] * (len(coords) - count)
        return np.reshape(distinct, (-1, 4)), np.array(inverse), [len(distinct)]

    rows = extent(rng)
    arguments = {
        "coords": integers(rng, rng.integers(-2, 3, (rows, 4))),
        "active_rows": maybe(rng, integers(rng, [rng.integers(rows + 1)])),
        "stride": _stride(rng),
        "clip_active": pick(rng, [False, True]),
    }
    return arguments, call, reference


def _find(table, positions):
    rows = {cell: row for row, cell in enumerate(facts(table, CoordinateTable))}
    return np.array([rows.get(tuple(position), -1) for position in positions.tolist()], int)


@case("CoordinateTable")
def _(rng):
    table = some_table(rng)
    queries = np.reshape(_facts[table], (-1, 4)).astype(np.int64)
    queries += (rng.random(queries.shape) < 0.1) * pick(rng, [1, 2**32])

    def reference(queries):
        indices(queries, None, 4, low=-np.inf, high=np.inf)
        return _find(table, np.asarray(queries))

    return {"queries": mx.array(queries)}, table.lookup, reference


@case("map_kernel", "map_kernels")
def _(rng):
    def reference(inputs, outputs, offsets, stride):
        offsets = np.pad(indices(offsets, None, 3), [(0, 0), (1, 0)])
        centres = np.reshape(facts(outputs, CoordinateTable), (-1, 1, 4)).astype(np.int64)
        positions = centres * _steps(stride) + offsets
        neighbors = _find(inputs, positions.reshape(-1, 4)).reshape(positions.shape[:2])
        return _pairs_in(neighbors, len(_facts[inputs]))

    inputs = some_table(rng)
    arguments = {
        "inputs": inputs,
        "outputs": pick(rng, [inputs, some_table(rng)]),
        "offsets": integers(rng, rng.integers(-1, 2, (1 + extent(rng), 3))),
        "stride": _stride(rng),
    }
    return arguments, lambda **given: _pairs(kernels.map_kernel(**given)), reference


@case("map_neighbors")
def _(rng):
    def reference(neighbors, inputs):
        return _pairs_in(indices(neighbors, None, None, low=-1, high=size(inputs) - 1), inputs)

    inputs = extent(rng)
    neighbors = integers(rng, rng.integers(-1, inputs, (extent(rng), 1 + extent(rng))))
    arguments = {"neighbors": neighbors, "inputs": inputs}
    return arguments, lambda **given: _pairs(kernels.map_neighbors(**given)), reference


def _transform(rng, transform, answer):
    """A case for a transform of x -> A x, with A in a container."""
    pattern = some_pattern(rng, (3, 3))
    values = numbers(rng, pattern.nnz, dtype=mx.float32)
    matrix = kernels.pack(kernels.Container, values, pattern)

    def product(x=None, *_):
        values, pattern = kernels.unpack(matrix)
        return kernels.spmm(pattern, values, x)

    def call(**trees):
        # What a derivative means for other types is MLX's business.
        trees = tree_map(lambda a: a.astype(mx.float32) if isinstance(a, mx.array) else a, trees)
        return transform(product, *trees.values())

    def reference(primals, others):
        y = dense(pattern, values) @ operand(primals[0]).real
        first = answer(dense(pattern, values)) @ operand(others[0]).real
        assert y.shape == first.shape
        unused = [np.zeros(x.shape) for x in primals[1:]] * (transform is kernels.vjp)
        return [y], [first, *unused]

    arguments = {name: [numbers(rng, 3, 2)] for name in ("primals", "others")}
    return arguments, call, reference


@case("jvp")
def _(rng):
    return _transform(rng, kernels.jvp, np.asarray)


@case("vjp")
def _(rng):
    return _transform(rng, kernels.vjp, np.transpose)


@case("compile", "Container", "pack", "unpack")
def _(rng):
    def product(matrix, x):
        values, pattern = kernels.unpack(matrix)
        return kernels.spmm(pattern, values, x)

    def call(values, x):
        return kernels.compile(product)(kernels.pack(kernels.Container, values, pattern), x)

    pattern = some_pattern(rng)
    arguments = {"values": batched(rng, pattern.nnz), "x": batched(rng, pattern.shape[1], 2)}
    return arguments, call, lambda values, x: dense(pattern, values) @ operand(x)


@case("set_num_threads", "get_num_threads")
def _(rng):
    def call(count):
        before = kernels.get_num_threads()
        try:
            kernels.set_num_threads(count)
            return kernels.get_num_threads()
        finally:
            kernels.set_num_threads(before)

    return {"count": 1 + extent(rng)}, call, lambda count: size(count, 1)


@case("set_instruction_set", "get_instruction_set", "available_instruction_sets")
def _(rng):
    def call(name):
        before = kernels.get_instruction_set()
        try:
            kernels.set_instruction_set(name)
            return names.index(kernels.get_instruction_set())
        finally:
            kernels.set_instruction_set(before)

    names = kernels.available_instruction_sets()
    return {"name": pick(rng, names)}, call, lambda name: names.index(name)


@case("set_suitesparse", "get_suitesparse")
def _(rng):
    def call(location):
        try:
            kernels.set_suitesparse(location)
            return len(kernels.get_suitesparse())
        finally:
            kernels.set_suitesparse(None)

    counts = {"none": 0, None: len(kernels.get_suitesparse())}
    return {"location": "none"}, call, lambda location: counts[location]


@case("arguments")
def _(rng):
    def call(index, value, shape):
        return (
            kernels.arguments.as_indices(index, "arguments", "index"),
            kernels.arguments.as_values(value, "arguments", "value"),
            kernels.arguments.as_shape(shape, "arguments"),
        )

    def reference(index, value, shape):
        rows, columns = map(size, shape)
        index = indices(index, *[None] * np.ndim(index), low=-np.inf, high=np.inf)
        return (
            index,
            on_host(value) if isinstance(value, mx.array) else np.asarray(value) * 1.0,
            (rows, columns),
        )

    index, shape = integers(rng, rng.integers(0, 9, (extent(rng), 2))), (extent(rng), extent(rng))
    return {"index": index, "value": batched(rng, 3), "shape": shape}, call, reference
