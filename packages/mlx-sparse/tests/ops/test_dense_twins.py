"""Operation x format x type x transform, against the dense twins and the manual's table."""

import functools
import itertools
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest
from operation_table import CASES, FORMATS, SHAPE, example
from structures import repeat
from twins import (
    DTYPES,
    PAIRS,
    SINGLES,
    assert_close,
    batches_of,
    check_shapeless,
    check_twins,
    check_unmapped,
    name_of,
    random_array,
    widen,
)

import mlx_sparse as ms

CAPABILITIES = ["Complex", "Batched values", "Traced values", "Traced indices"]


def documented():
    lines = (Path(__file__).parents[4] / "docs/operations.md").read_text().splitlines()
    header, _, *rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|")
    )
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


TABLE = documented()
# The operations whose result has another type than their operands.
AS_FLOAT32 = {
    **dict.fromkeys([mx.float16, mx.bfloat16], ("vdot", "row-norms", "col-norms", "norms")),
    mx.complex64: ("parts", "abs", "root", "row-norms", "col-norms", "norms"),
}


def promised(name, capability):
    return TABLE[CASES[name].label][capability] == "yes"


def operands(dtype, batch=()):
    """Values in general position, so that no maximum ties and no duplicates cancel."""
    rng = np.random.default_rng(3)
    return [random_array(rng, (*batch, *shape), dtype) for shape in [(11,), (7,), SHAPE[::-1]]]


def twins(name, format, rebuild=lambda array: array):
    other = FORMATS[(FORMATS.index(format) + list(CASES).index(name)) % 3]
    (a, densify_a), (b, densify_b) = example(format), example(other, 1)
    mask = densify_a(a.data) != 0

    def sparse(values_a, values_b, x):
        result = CASES[name].sparse(
            rebuild(a.with_data(values_a)), rebuild(b.with_data(values_b)), x
        )
        return result.todense() if ms.issparse(result) else result

    return sparse, lambda u, v, x: CASES[name].dense(densify_a(u), densify_b(v), x, mask)


def test_the_manual_lists_exactly_these_operations():
    assert set(TABLE) == {case.label for case in CASES.values()}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("format", FORMATS)
def test_values_in_every_type(name, format):
    for dtype in DTYPES:
        if dtype != mx.complex64 or promised(name, "Complex"):
            sparse, dense = twins(name, format)
            # Eighths of different sizes: sums of them are exact in every type, and do not tie.
            arrays = [mx.round(a * 8) / 8 for a in operands(dtype)]
            result = sparse(*arrays)
            assert result.dtype == (mx.float32 if name in AS_FLOAT32.get(dtype, ()) else dtype)
            assert mx.any(result != 0)
            assert_close(result, dense(*map(widen, arrays)), dtype)


UNCOMPILED_PAIRS = [pair for pair in PAIRS if "compile" not in pair]


def having(*capabilities):
    return [name for name in CASES if all(promised(name, c) for c in capabilities)]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, mx.float64) for name in CASES] + [(name, mx.complex64) for name in having("Complex")],
    ids=name_of,
)
def test_transforms(name, format, dtype):
    # Each format takes a third of the pairs, a different third for each operation.
    turn = (FORMATS.index(format) + list(CASES).index(name)) % 3
    for stack in SINGLES[:3] + UNCOMPILED_PAIRS[turn::3]:
        if "vmap" not in stack or promised(name, "Traced values"):
            check_twins(*twins(name, format), operands(dtype), stack)


def with_traced_indices(array):
    """Makes the indices depend on the values, which the caller then maps over."""
    build, indices, constants = array.pattern.decompose()
    zero = mx.stop_gradient(0 * array.data.real.sum()).astype(mx.int32)
    return ms.from_pattern(build(*(i + zero for i in indices), *constants), array.data)


def check_capability(name, format, capability):
    if capability == "Complex":
        check_twins(*twins(name, format), operands(mx.complex64))
    elif capability == "Batched values":
        check_twins(*twins(name, format), operands(mx.float64, (3,)), ("grad",))
    elif capability == "Traced values":
        check_twins(*twins(name, format), operands(mx.float64), ("vmap",))
    else:
        check_twins(
            *twins(name, format, with_traced_indices), operands(mx.float64), ("vmap", "grad")
        )


@pytest.mark.parametrize(("name", "capability"), list(itertools.product(CASES, CAPABILITIES)))
def test_each_yes_in_the_manual_works_and_each_no_raises(name, capability):
    for format in FORMATS:
        if promised(name, capability):
            check_capability(name, format, capability)
        else:
            with pytest.raises((TypeError, ValueError), match=r"^\[\w+\] .*(traced|real|vector)"):
                check_capability(name, format, capability)


@pytest.mark.parametrize("format", FORMATS)
def test_compiled(format):
    """Each format takes a third of the operations, as MLX runs a compiler for every fused chain."""
    for name in list(CASES)[FORMATS.index(format) :: 3]:
        if promised(name, "Traced values"):
            sparse, dense = twins(name, format)
            arrays = operands(mx.float32)
            check_twins(sparse, dense, arrays, ("compile",))
            expected = mx.grad(lambda arrays, f=dense: f(*arrays).sum())(arrays)
            actual = mx.compile(mx.grad(lambda arrays, f=sparse: f(*arrays).sum()))(arrays)
            assert_close(
                1 + mx.concatenate([g.flatten() for g in actual]),
                1 + mx.concatenate([g.flatten() for g in expected]),
            )


# These use MLX's expand_dims, squeeze or matmul, which raise when vmap maps no operand.
MAY_RAISE_UNMAPPED = {
    *("max", "min", "max-rows", "min-all", "softmax-rows", "softmax-columns", "row-norms"),
    *("col-norms", "element", "sum-None", "mean-None", "trace", "vdot", "sampled", "times-row"),
    *("kronsum", "diags", "argmax", "nanmin", "norms", "laplacian-normed"),
}


@pytest.mark.parametrize("name", having("Traced values"))
def test_vmap_with_nothing_mapped(name):
    for format in FORMATS:
        gave_result = check_unmapped(twins(name, format)[0], operands(mx.float64))
        assert gave_result or name in MAY_RAISE_UNMAPPED


@pytest.mark.parametrize("name", having("Traced values", "Batched values"))
def test_shapeless_compile_at_other_batch_sizes(name):
    for format, batched in zip(FORMATS, [None, [0], [1, 2]], strict=True):
        calls = batches_of(operands(mx.float64), batched=batched)
        assert check_shapeless(twins(name, format)[0], calls)


@pytest.mark.parametrize("name", having("Traced values", "Batched values"))
def test_a_shapeless_gradient_is_right_or_raises(name):
    sparse, _ = twins(name, FORMATS[list(CASES).index(name) % 3])
    gradient = mx.grad(lambda *arrays: sparse(*arrays).square().sum(), (0, 1, 2))
    # No batch of one: MLX's own sum crashes on that in a shapeless trace.
    calls = batches_of(operands(mx.float64), (2, 4, 3), batched=[0])
    for position in (0, 2):
        check_shapeless(lambda *arrays, i=position: gradient(*arrays)[i], calls)


def test_shapeless_compile_with_one_batch_that_broadcasts_later():
    sparse, _ = twins("add", "csr")
    a, b, x = operands(mx.float32)
    sizes = [(2, 2), (4, 1), (1, 3), (1, 1)]
    calls = [[*batches_of([a], [m])[0], *batches_of([b], [n])[0], x] for m, n in sizes]
    assert check_shapeless(sparse, calls)


@pytest.mark.parametrize("name", having("Traced indices"))
def test_a_traced_structure_built_twice(name):
    format = FORMATS[list(CASES).index(name) % 3]
    a, b, x = example(format)[0], example("csr", 1)[0], operands(mx.float32)[2]

    def twice(a, b, x):
        results = [CASES[name].sparse(a + b, b + a, x) for _ in range(2)]
        return [r.todense() if ms.issparse(r) else r for r in results]

    for actual, expected in zip(ms.compile(twice)(a, b, x), twice(a, b, x), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("format", FORMATS)
def test_editing_a_result_leaves_the_operands_alone(name, format):
    for a in (example(format)[0], example(format)[0].sum_duplicates()):
        b, x = example(format, 1)[0], operands(mx.float32)[2]
        before = [values.tolist() for values in (a.data, b.data, x)]
        result = CASES[name].sparse(a, b, x)
        values = result.data if ms.issparse(result) else result
        values *= np.nan
        assert [values.tolist() for values in (a.data, b.data, x)] == before


# Their patterns depend on values or on index arrays, or come from a dense operand.
UNCACHED = {
    *("fromdense", "element", "submatrix", "blocks", "kronsum", "diags", "select", "at-set"),
    *("at-add", "matrix-power", "laplacian", "laplacian-normed"),
}


@pytest.mark.large
@pytest.mark.parametrize("name", CASES)
def test_repeating_200_times(name):
    format = FORMATS[list(CASES).index(name) % 3]
    b, x = example("csr", 1)[0], operands(mx.float32)[2]
    eye = functools.cache(ms.eye)

    def step(a):
        result = CASES[name].sparse(a, b, x)
        mx.eval(result)
        if not ms.issparse(result):
            return a
        # The next operand is derived from this result, so the structures form a chain.
        if result.shape != SHAPE:
            result = eye(5, result.shape[0]) @ result @ eye(result.shape[1], 4)
        return result.with_data(mx.arange(1.0, result.nnz + 1))

    built = repeat(step, example(format)[0])
    assert built == 0 or name in UNCACHED
