import mlx.core as mx
import numpy as np
import pytest
import scipy.io

import mlx_sparse as ms
from mlx_sparse import linalg


@pytest.mark.parametrize("name", ["west0479", "bayer10", "adder_dcop_05"])
def test_spilu_serves_where_the_diagonal_has_zeros(data_folder, name):
    matrix = scipy.io.mmread(data_folder / f"matrices/{name}.mtx.gz").tocsr()
    A, b = ms.from_scipy(matrix, dtype=mx.float64), matrix @ np.ones(matrix.shape[0])
    with pytest.raises(linalg.FactorizationError, match="spilu"):
        linalg.preconditioners.ilu0(A)
    x, status = linalg.gmres(A, mx.array(b, mx.float64), M=linalg.spilu(A), rtol=1e-9, maxiter=100)
    assert status == 0
    assert np.linalg.norm(matrix @ np.array(x) - b) <= 1e-9 * np.linalg.norm(b)
