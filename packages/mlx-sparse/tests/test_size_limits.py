import mlx.core as mx
import numpy as np
import pytest

import mlx_sparse as ms


def tall(count):
    return ms.coo_array((np.ones(count), (np.arange(count), np.zeros(count, int))))


def test_memory_follows_the_stored_entries():
    n, places = 10**9, np.arange(10) * 111_111_111
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    a = ms.coo_array((np.arange(1, 11), (places, places[::-1])), (n, n))
    total = a + a.T - 2 * a
    assert (total.format, total.nnz, total[0, n - 1].item()) == ("coo", 10, 9)
    assert "(0, 999999999)  9.0" in str(total)
    assert (a @ a).data.tolist() == [i * (11 - i) for i in range(1, 11)]
    assert (a.sum().item(), a.max().item(), a.min().item(), a.trace().item()) == (55, 10, 0, 0)
    assert (abs(a) * a.T).nnz == a[::-1, :].nnz == a.reshape(n // 2, 2 * n).nnz == 10
    assert ms.triu(a).nnz == 5
    assert ms.softmax(a).data.tolist() == [1] * 10
    assert mx.get_peak_memory() - before < 100_000


@pytest.mark.parametrize(
    "call",
    [
        lambda: ms.eye(2**31),
        lambda: ms.coo_array((10**10, 10)),
        lambda: ms.kron(ms.eye(10**5), ms.eye(10**5)),
        lambda: ms.kron(tall(10**5), tall(10**5).T),
        lambda: ms.kronsum(ms.eye(10**5), ms.eye(10**5)),
        lambda: ms.vstack([ms.coo_array((2**30, 1))] * 2),
        lambda: ms.diags([1, 1, 1], [-1, 0, 1], shape=(10**9, 10**9)),
        lambda: ms.random(10**6, 10**6, density=0.5),
        lambda: tall(10**5) * tall(10**5).T,
        lambda: tall(10**5) * mx.ones(10**5),
        lambda: tall(10**5) @ tall(10**5).T,
        lambda: tall(10**5).T[np.zeros(10**5, int), :],
        lambda: ms.coo_array((10**9, 10**9)).reshape(1, -1),
    ],
)
def test_an_impossible_size_is_refused(call):
    with pytest.raises(OverflowError, match=str(2**31 - 1)):
        call()
