"""Running out of memory, in a process whose address space is capped."""

import pytest

pytestmark = pytest.mark.large

PRELUDE = """
import mlx.core as mx, numpy as np, mlx_sparse_kernels as k
from mlx_sparse_kernels import Pattern, Relation
def ones(*shape):
    return mx.broadcast_to(mx.array(1.0), shape)
def diagonal(n):
    return Pattern.csr(np.arange(n), np.arange(n + 1), (n, n))
def laplacian(side):
    at = np.arange(side**3)
    steps = [0, 1, -1, side, -side, side**2, -(side**2)]
    col = np.concatenate([(at + step) % side**3 for step in steps])
    values = mx.array(np.repeat(np.float32([7, -1, -1, -1, -1, -1, -1]), side**3))
    return Pattern.coo(np.tile(at, 7), col, (side**3, side**3)), values
one, tall, wide = (Pattern.coo([0], [0], shape) for shape in [(1, 1), (2**30, 1), (1, 2**30)])
one_long_row = Pattern.csr(np.zeros(2**20, np.int32), [0, 2**20], (1, 1))
many_taps = Relation(one, [0], 2**22)
n = 2**19
identity, values = diagonal(n), mx.ones(n)
lu = k.factor(identity, values, "lower")
lu.check()
cube = laplacian(40)
row, coords = mx.ones((1, 2**17)), mx.ones((2**22, 4), mx.int32)
mx.eval(row, coords)
"""

# Each needs more than the cap leaves. In the second group the result itself would fit.
REFUSED = [
    ("spmm", "k.spmm(tall, None, ones(1, 1))"),
    ("spmm", "np.array(k.spmm(tall, None, ones(1, 1)))"),
    ("spmm", "mx.async_eval(k.spmm(tall, None, ones(1, 1)))"),
    ("spmm", "mx.compile(lambda x: k.spmm(tall, None, x))(ones(1, 1))"),
    ("sddmm", "k.sddmm(identity, ones(2**12, n, 1), ones(n, 1))"),
    ("channel_affine", "k.channel_affine(ones(2**30, 1))"),
    ("join_channels", "k.join_channels([ones(2**30, 1)] * 2)"),
    ("group_entries", "tall.compress()"),
    ("hash_coordinates", "k.hash_coordinates(coords)"),
    ("solve", "lu.solve(ones(n, 2**10))"),
    #
    ("sddmm", "k.sddmm(one, ones(1, 2**30), ones(1, 2**30))"),
    ("count_product", "k.product_pattern(one, wide)"),
    ("spmm", "k.spmm(one_long_row, None, row)"),
    ("masked_spgemm", "k.masked_spgemm(wide, one, ones(1), wide, ones(1))"),
    ("relation_matmul", "k.relation_matmul(many_taps, ones(1, 1), ones(2**22, 1, 64))"),
    ("relation_outer", "k.relation_outer(many_taps, ones(1, 2), ones(1, 1))"),
    ("channel_sums", "k.channel_sums(mx.broadcast_to(row, (2**20, 2**17)))"),
    ("solve", "lu.solve(ones(n, 16))"),
]


def test_what_does_not_fit_raises_and_loses_nothing(run_capped):
    check = "k.spmm(identity, values, values).sum().item() == n"
    outcomes = run_capped(PRELUDE, [*(call for _, call in REFUSED), check], megabytes=64)
    for (operation, call), outcome in zip(REFUSED, outcomes, strict=False):
        assert outcome.startswith(f"MemoryError: [{operation}] needs "), call
    assert outcomes[-1] == "True"


def test_many_refusals_neither_hang_nor_leak(run_capped):
    prelude = f"""{PRELUDE}
def refusals():
    for _ in range(1000):
        try:
            mx.eval(k.spmm(tall, None, k.spmm(one, None, ones(1, 1) + 1)) + 1)
        except MemoryError:
            yield 1
before = mx.get_active_memory()
"""
    calls = ["sum(refusals())", "mx.get_active_memory() - before < 2**20"]
    assert run_capped(prelude, calls, megabytes=64) == ["1000", "True"]


def test_factors_that_do_not_fit(run_capped, libraries):
    # OpenBLAS takes its buffer on first use, and crashes if that is refused.
    prelude = f"""{PRELUDE}
k.set_suitesparse({"auto" if libraries else "none"!r})
k.factor(*laplacian(8), "lu").check()
"""
    calls = [f"k.factor(*cube, {method!r}).check()" for method in ("cholesky", "lu")]
    for outcome in run_capped(prelude, calls, megabytes=64):
        assert outcome.startswith("MemoryError: [factor] the matrix needs more memory")


def test_lu_factors_that_outgrow_the_first_guess(run_capped):
    prelude = f"{PRELUDE}k.set_suitesparse('none')\ncube = laplacian(30)"
    (outcome,) = run_capped(prelude, ["k.factor(*cube, 'lu').check()"], megabytes=100)
    assert outcome.startswith("MemoryError: [factor] the matrix needs more memory")
