import mlx.core as mx
import pytest
from operation_table import FORMATS, example
from twins import assert_close, exact_array

import mlx_sparse as ms


@pytest.mark.parametrize("format", FORMATS)
def test_the_functions_for_one_format(format, rng):
    a, densify = example(format)
    dense, x = densify(a.data), exact_array(rng, (2, 4, 4))
    expected = {
        "matvec": ([x[0, 0]], dense @ x[0, 0]),
        "matmul": ([x], dense @ x),
        "batched_matvec": ([x], x @ dense.T),
        "batched_matmul": ([x], dense @ x),
        "row_sums": ([], dense.sum(1)),
        "col_sums": ([], dense.sum(0)),
        "column_sums": ([], dense.sum(0)),
        "row_norms": ([], mx.linalg.norm(dense, axis=1)),
        "col_norms": ([], mx.linalg.norm(dense, axis=0)),
        "column_norms": ([], mx.linalg.norm(dense, axis=0)),
        "diagonal": ([], mx.diagonal(dense)),
        "trace": ([], mx.trace(dense)),
    }
    other = a.asformat(FORMATS[FORMATS.index(format) - 1])
    for name, (arguments, result) in expected.items():
        assert_close(getattr(ms, f"{format}_{name}")(a, *arguments), result)
        with pytest.raises(TypeError, match=type(a).__name__):
            getattr(ms, f"{format}_{name}")(other, *arguments)
    assert_close(
        getattr(ms, f"{format}_matmat")(a, a.T.asformat(format)).todense(), dense @ dense.T
    )
    assert_close(ms.csc_matvec_transpose(a.tocsc(), dense[:, 0]), dense.T @ dense[:, 0])
    with pytest.raises(ValueError, match="rank"):
        getattr(ms, f"{format}_matvec")(a, x)
