import re

import mlx.core as mx
import numpy as np
import pytest
from fuzzing import generators, pick, restride, spoil
from problems import FORMATS, random_entries
from systems import as_mlx
from twins import (
    SINGLES,
    STACKS,
    assert_close,
    check_twins,
    exact_array,
    name_of,
    to_numpy,
)

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, multigrid


def rows_of(dense, dtype=mx.float64):
    row, col = np.nonzero(dense)
    indptr = np.searchsorted(row, np.arange(len(dense) + 1))
    return Pattern.csr(col, indptr, dense.shape), as_mlx(dense[row, col], dtype)


def dense_of(pattern, values):
    dense = np.zeros(pattern.shape)
    np.add.at(dense, (np.array(pattern.row), np.array(pattern.col)), to_numpy(values))
    return dense


def laplacian(rng, n, density=0.1):
    weights = np.triu(rng.uniform(1, 2, (n, n)) * (rng.random((n, n)) < density), 1)
    weights += np.eye(n, k=1)
    return np.diag((weights + weights.T).sum(1)) - weights - weights.T


def relax_twins(entries, given):
    def sparse(values, x, *rest):
        return multigrid.relax(
            entries.pattern, values, x, weight=-1.5, **dict(zip(given, rest, strict=True))
        )

    def dense(values, x, *rest):
        parts = {"b": 0, "scale": mx.ones(1), "base": 0, **dict(zip(given, rest, strict=True))}
        product = entries.sum_into_rows(values[..., None] * entries.gather_columns(x))
        return parts["base"] - 1.5 * parts["scale"][..., None] * (parts["b"] - product)

    return sparse, dense


@pytest.mark.parametrize("stack", STACKS, ids=name_of)
def test_relax_under_transforms(rng, stack):
    twins = relax_twins(random_entries(rng, (5, 4), 9), ("b", "scale", "base"))
    shapes = (9,), (4, 2), (5, 2), (5,), (5, 2)
    check_twins(*twins, [exact_array(rng, shape) for shape in shapes], stack)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("given", [(), ("b",), ("scale",), ("base",)], ids=str)
def test_relax_with_operands_left_out_and_batches(rng, format, given):
    twins = relax_twins(random_entries(rng, (5, 4), 9, format), given)
    shapes = [(9,), (3, 4, 1), *((2, 1, 5) if name == "scale" else (2, 1, 5, 1) for name in given)]
    for stack in [(), *SINGLES[:2]]:
        check_twins(*twins, [exact_array(rng, shape, mx.float64) for shape in shapes], stack)


@pytest.mark.parametrize("balanced", [False, True])
def test_row_norms_bound_the_eigenvalues(rng, balanced):
    dense = rng.standard_normal((30, 30)) * (rng.random((30, 30)) < 0.4) + np.diag(
        np.arange(30) > 5
    )
    weights = np.where(dense.diagonal() == 0, 1, abs(dense.diagonal())) ** (-0.5 * balanced)
    diagonal, norms = multigrid.row_norms(*rows_of(dense), balanced=balanced)
    assert_close(diagonal, dense.diagonal())
    assert_close(norms, np.where(dense.diagonal() < 0, -1, 1) * (abs(dense) @ weights) / weights)
    assert abs(np.linalg.eigvals(dense / to_numpy(norms)[:, None])).max() <= 1


@pytest.mark.parametrize("sign", [1, -1])
def test_classical_interpolation_keeps_constants(rng, sign):
    pattern, values = rows_of(sign * laplacian(rng, 200, 0.03))
    sources, interpolation = multigrid.split_points(pattern, values, most=3)
    weights = multigrid.interpolation_weights(pattern, values, sources)
    dense = dense_of(interpolation, weights)
    assert interpolation.canonical
    assert 10 < dense.shape[1] < 100
    assert (dense > 0).sum(1).max() == 3
    np.testing.assert_allclose(dense.sum(1), 1)
    np.testing.assert_array_equal(dense[np.unique(sources.col)], np.eye(dense.shape[1]))


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64])
@pytest.mark.parametrize("density", [0.02, 0.1, 0.6])
def test_weights_follow_their_formula(rng, dtype, density):
    size = 90
    links = rng.uniform(0.5, 1, (size, size)) * (rng.random((size, size)) < density)
    np.fill_diagonal(links, 0)
    coarse = np.arange(size) % 4 == 3
    chosen = coarse & (rng.random((size, size)) < np.linspace(0, 1, size)[:, None])
    chosen[coarse] = np.eye(size, dtype=bool)[coarse]
    # Every link is strong, and each neighbour's is shared by the point and their common sources.
    expected = links * chosen
    for i, k in zip(*np.nonzero(links), strict=True):
        shared = links[k] * chosen[k] * chosen[i]
        if shared.any() and not coarse[k]:
            expected[i] += links[i, k] * shared / (shared.sum() + links[k, i])
    expected /= expected.sum(1, keepdims=True) + 1
    expected[coarse] = chosen[coarse]
    sources, _ = rows_of(chosen.astype(float))
    matrix = rows_of(np.diag(links.sum(1) + 1) - links, dtype)
    found = dense_of(sources, multigrid.interpolation_weights(*matrix, sources))
    np.testing.assert_allclose(found, expected, atol=1e-4 if dtype == mx.float32 else 1e-12)


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64])
@pytest.mark.parametrize(("width", "density"), [(9, 0), (30, 0.1), (300, 0.2), (1500, 0.5)])
def test_repeated_products_match_dense_ones(rng, dtype, width, density):
    one = rng.integers(1, 9, (40, 20)) * (rng.random((40, 20)) < np.linspace(0, 0.5, 40)[:, None])
    other = rng.integers(1, 9, (20, width)) * (rng.random((20, width)) < density)
    (left, a), (right, b) = rows_of(one, dtype), rows_of(other, dtype)
    pattern, multiply = multigrid.repeated_product(left, right)
    np.testing.assert_array_equal(dense_of(pattern, multiply(a, b)), one @ other)
    with mx.stream(mx.cpu):
        batch = multiply(mx.stack([a, -2 * a]), b)
        np.testing.assert_array_equal(dense_of(pattern, batch[1]), -2 * one @ other)
        slopes = mx.grad(lambda a: multiply(a, b).sum())(a)
    np.testing.assert_array_equal(dense_of(left, slopes), (one != 0) * other.sum(1))
    with pytest.raises(ValueError, match="canonical CSR"):
        multigrid.repeated_product(right.T, left.T)


def test_aggregates_follow_strong_couplings():
    line = 2 * np.eye(9) - np.eye(9, k=1) - np.eye(9, k=-1)
    dense = np.kron(np.eye(9), line) + 1e-3 * np.kron(line, np.eye(9))
    dense[0, 1:] = dense[1:, 0] = 0
    labels, count = multigrid.aggregate_nodes(*rows_of(np.kron(dense, [[2, 1], [1, 2]])), 2)
    labels = np.array(labels).reshape(9, 9)
    assert (labels[0, 0], count) == (-1, 27)
    assert all(len(set(np.nonzero(labels == label)[0])) == 1 for label in range(count))


def test_the_set_up_has_no_silent_derivative(rng):
    pattern, values = rows_of(laplacian(rng, 20), mx.float32)
    sources, _ = multigrid.split_points(pattern, values)
    for function in (
        lambda v: multigrid.row_norms(pattern, v)[1].sum(),
        lambda v: multigrid.interpolation_weights(pattern, v, sources).sum(),
    ):
        with pytest.raises(ValueError, match="no derivative"):
            mx.grad(function)(values)
        assert mx.isnan(mx.jvp(function, [values], [values])[1][0])


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
@pytest.mark.parametrize("blocks", [(2, 3, 1), (3, 3, 6), (6, 3, 6), (11, 7, 2)], ids=str)
def test_products_of_blocks(rng, instruction_set, dtype, blocks):
    def matrix(shape, block):
        stored = np.kron(rng.random(shape) < 0.6, np.ones(block))
        stored[rng.integers(len(stored))] = rng.random(stored.shape[1]) < 0.5
        return stored * rng.integers(1, 5, stored.shape)

    a, b = matrix((9, 12), blocks[:2]), matrix((12, 7), blocks[1:])
    mask, _ = rows_of(1.0 * (rng.random((len(a), b.shape[1])) < 0.7))
    (right, second), expected = rows_of(b, dtype), (a @ b)[np.array(mask.row), np.array(mask.col)]
    by_column, values = rows_of(a.T, dtype)
    for left, first in (rows_of(a, dtype), (by_column.T, values)):
        found = kernels.masked_spgemm(mask, left, first, right, mx.stack([second, second]))
        np.testing.assert_array_equal(to_numpy(found), [expected, expected])


@pytest.mark.parametrize("dtype", [mx.float32, mx.float64], ids=name_of)
def test_products_with_rows_of_every_short_length(rng, instruction_set, dtype):
    a, b = (rng.integers(-4, 5, s) * (rng.random(s) < 0.4) for s in ((61, 20), (20, 60)))
    mask, _ = rows_of(1.0 * rng.permuted(np.tri(61, 60, -1), axis=1))
    found = kernels.masked_spgemm(mask, *rows_of(a, dtype), *rows_of(b, dtype))
    np.testing.assert_array_equal(to_numpy(found), (a @ b)[np.array(mask.row), np.array(mask.col)])


@pytest.mark.large
def test_the_same_bits_on_any_threads(rng, assert_same_bits_on_any_threads):
    scalar = laplacian(rng, 400, 0.3)
    pattern, values = rows_of(np.kron(scalar, np.eye(3) + 0.1))

    def compute():
        sources, _ = multigrid.split_points(pattern, values)
        return (
            sources.indices,
            multigrid.interpolation_weights(pattern, values, sources),
            multigrid.aggregate_nodes(pattern, values, 3)[0],
            multigrid.row_norms(pattern, values, balanced=True)[1],
            kernels.masked_spgemm(pattern, pattern, values, pattern, values, stream=mx.cpu),
        )

    assert_same_bits_on_any_threads(compute)


@pytest.mark.large
@pytest.mark.parametrize("name", multigrid.__all__)
def test_any_input_gives_a_result_or_a_clear_error(name):
    refused = set()
    for _, rng in generators(name, 150):
        n = pick(rng, [0, 1, 2, 6, 12])
        odd = rng.choice([0, 0, 1, -1, -1, 3, 1e-40, 1e38, np.inf, np.nan], (n, n))
        pattern, values = rows_of(pick(rng, [odd, laplacian(rng, n)]), mx.float32)
        arguments = {"pattern": pattern, "values": restride(rng, values)} | {
            "row_norms": {"balanced": True},
            "repeated_product": {"right": rows_of(rng.integers(2, size=(n, 3)))[0]},
            "split_points": {"most": pick(rng, [1, 2, 9])},
            "interpolation_weights": {"sources": rows_of(rng.integers(2, size=(n, n)))[0]},
            "aggregate_nodes": {"block_size": pick(rng, [1, 2])},
            "relax": {"x": mx.ones((n, 2)), "b": mx.ones((n, 2)), "scale": mx.ones(n)},
        }[name]
        if name == "repeated_product":
            arguments = {"left": pattern, "right": arguments["right"]}
        if rng.random() < 0.5 and (key := pick(rng, list(arguments))) != "balanced":
            other = random_entries(rng, (n, pick(rng, [n, 3])), 5, pick(rng, FORMATS)).pattern
            is_pattern = isinstance(arguments[key], Pattern) and rng.random() < 0.7
            with np.errstate(invalid="ignore"):
                arguments[key] = other if is_pattern else spoil(rng, arguments[key])
        message = None
        try:
            result = getattr(multigrid, name)(**arguments)
        except (TypeError, ValueError, OverflowError) as error:
            message = str(error)
        refused.add(message is not None)
        if message is not None:
            assert re.match(rf"\[{name}\] ", message)
        elif name == "split_points":
            # The constructor checks the indices.
            assert all(
                Pattern.csr(np.array(p.indices), p.indptr, p.shape).canonical for p in result
            )
        elif name == "repeated_product":
            factors = (mx.ones(factor.nnz) for factor in arguments.values())
            assert (np.array(result[1](*factors)) >= 1).all()
        elif name == "aggregate_nodes":
            assert set(result[0].tolist()) - {-1} == set(range(result[1]))
        else:
            mx.eval(result)
    assert refused == {False, True}
