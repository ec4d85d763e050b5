import mlx.core as mx
import numpy as np
import pytest
from operation_table import FORMATS
from twins import DTYPES, name_of, to_numpy

import mlx_sparse as ms


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize("format", FORMATS)
def test_random(dtype, format):
    a = ms.random(60, 50, 0.5, format, dtype, rng=1)
    assert (a.format, a.dtype, a.nnz, a.has_canonical_format) == (format, dtype, 1500, True)
    values = to_numpy(a.data)
    for part in (values.real, values.imag) if dtype == mx.complex64 else (values,):
        assert 0 <= part.min() < part.max() < 1
        assert abs(part.mean() - 0.5) < 0.03


def test_random_sources():
    def draw(**source):
        return ms.random.random_array((9, 9), density=0.3, **source).todense().tolist()

    assert draw(rng=4) == draw(random_state=4) == draw(rng=mx.random.key(4)) != draw(rng=5)
    assert draw(rng=np.random.default_rng(0)) == draw(rng=np.random.default_rng(0))
    mx.random.seed(0)
    first, second = draw(), draw()
    mx.random.seed(0)
    assert draw() == first != second
    assert ms.random.random(2, 2, 1, data_rvs=lambda size: mx.arange(size)).data.tolist() == [
        0,
        1,
        2,
        3,
    ]
    assert ms.random.rand(10**9, 10**9, 1e-17).nnz == 10


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ms.random(2, 2, format="dia"), ValueError, "format"),
        (lambda: ms.random(2, 2, 1.5), ValueError, "density"),
        (lambda: ms.random(2, 2, rng=1, random_state=1), TypeError, "not both"),
        (lambda: ms.random(2, 2, rng="seed"), TypeError, "rng"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
