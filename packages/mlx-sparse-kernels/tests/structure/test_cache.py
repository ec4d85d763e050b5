"""What `Structure.derived` keeps, and what it lets go. The garbage collector is off."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse_kernels as kernels
from mlx_sparse_kernels import Pattern, Structure


@pytest.fixture(autouse=True)
def _no_collector():
    gc.disable()
    yield
    gc.enable()


def alive(references):
    return sum(reference() is not None for reference in references)


def never():
    raise AssertionError("built again")


def child(parent, key="child", *others):
    return parent.derived(key, lambda: Structure(), *others)


def banded(offsets, size=6, format="csr"):
    row, col = np.nonzero(sum(np.eye(size, k=offset) for offset in offsets))
    listed = Pattern.coo(row, col, (size, size))
    return listed if format == "coo" else listed.compress(format)[0]


@pytest.mark.parametrize("paired", [False, True])
def test_a_sweep_evicts_only_the_least_recently_used_of_its_own_kind(paired):
    root, others = Structure(), [Structure()] * paired
    analysis = weakref.ref(root.derived("analysis", lambda: Structure(), *others))
    made = []
    for k in range(200):
        made.append(weakref.ref(child(root, k, *others)))
        assert child(root, 0, *others) is made[0]()
    assert 32 <= alive(made) <= 32 * (1 + paired)
    assert alive([analysis, *made[-31:]]) == 32
    del root
    assert alive([analysis, *made]) == 0


def test_one_structure_can_be_paired_with_a_data_set():
    constant, many = Structure(), [Structure() for _ in range(200)]
    for each in many:
        for k in range(20):
            each.derived(k, int), each.derived(-1 - k, float)
    made = [weakref.ref(child(constant, "left", each)) for each in many]
    made += [weakref.ref(child(each, "right", constant)) for each in many]
    assert alive(made) == 400
    del many, each
    assert alive(made) == 0


def test_an_evicted_structure_that_is_in_use_is_found_again():
    root = Structure()

    def pair(k):
        return root.derived(("pair", k), lambda: (Structure(), k))

    alone, (first, _) = child(root), pair(0)
    for k in range(1, 100):
        child(root, k), pair(k)
    assert root.derived("child", never) is alone
    assert pair(0) == (first, 0)


def held_twice(s, _):
    return s.derived("outer", lambda: (child(s), 1))[0]


@pytest.mark.parametrize(
    "step",
    [
        lambda s, _: child(s),
        lambda s, constant: child(s, "k", constant),
        lambda s, constant: child(constant, "k", s),
        held_twice,
    ],
)
def test_a_loop_frees_its_earlier_structures(step):
    kept, constant, made = [Structure()], Structure(), []
    current = kept[0]
    for count in range(200):
        current = step(current, constant)
        made.append(weakref.ref(current))
        kept += [current] * (count == 10)
        assert alive(made) <= 25
    assert alive(made) == 2


def test_a_loop_through_transposes_frees_its_earlier_patterns():
    first = current = banded([0, 1])
    made = []
    for _ in range(60):
        current = current.T.compress("csr")[0]
        made.append(weakref.ref(current))
    assert alive(made) == 1
    assert current.indices.tolist() == first.indices.tolist()


def test_the_chain_of_a_deep_network_is_kept():
    def forward(s):
        return [weakref.ref(s := child(s)) for _ in range(24)]

    # Ancestors that are gone do not count.
    root = Structure()
    for _ in range(20):
        root = child(root)
    made = forward(root)
    forward(root)
    assert alive(made) == 24


def test_a_result_may_be_an_operand():
    a, b = Structure(), Structure()
    for _ in range(2):
        assert a.derived("self", lambda a=a: a) is a
        assert a.derived("both", lambda a=a, b=b: (b, 1, a), b) == (b, 1, a)
    first, second = weakref.ref(a), weakref.ref(b)
    del b
    assert second() is None
    del a
    assert first() is None


def test_threads_get_one_result_while_others_evict():
    root = Structure()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: [child(root, k) for k in range(500)], range(8)))
    assert all(result == results[0] for result in results)


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
def test_a_sum_with_an_operand_s_entries_has_its_pattern(format):
    wide, narrow = banded([-1, 0, 2], format=format), banded([0])
    for operands in ([wide, narrow], [narrow, wide], [wide]):
        union, plan = kernels.union_pattern(operands, format)
        assert union is wide
        assert kernels.union_pattern(operands, format)[1] is plan
    assert kernels.spmm(plan, None, mx.arange(15.0)).tolist() == list(range(15))
    freed = weakref.ref(wide)
    del wide, union, operands
    assert freed() is None


def test_a_product_or_a_sorted_pattern_with_an_operand_s_entries_has_its_pattern():
    band, diagonal = banded([-1, 0, 2]), banded([0])
    assert kernels.product_pattern(band, diagonal) is band
    assert kernels.product_pattern(diagonal, band) is band
    assert band.compress("csr")[0] is band
    assert band.compress("csr")[1].tolist() == list(range(band.nnz))


def test_the_same_number_of_entries_is_not_enough():
    swap = Pattern.csr([1, 0], [0, 1, 2], (2, 2))
    assert kernels.product_pattern(swap, swap).indices.tolist() == [0, 1]
    unsorted = Pattern.csr([1, 0], [0, 2, 2], (2, 2))
    assert kernels.union_pattern([unsorted])[0].indices.tolist() == [0, 1]
    upper = Pattern.coo([0], [1], (2, 2))
    assert kernels.union_pattern([upper.T], "coo")[0] == upper.T
    long = Pattern.coo(np.array([0], np.int64), np.array([1], np.int64), (2, 2))
    assert kernels.union_pattern([upper, long], "coo")[0].index_dtype == mx.int64
